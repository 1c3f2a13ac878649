#include "gpu/transform/early_addresses.h"

#include "gpu/layout/mma_layouts.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kMaxIndices = 1024;

Need own_need(const ir::Function& kernel, const Op& op) {
  if (is_mma(op) || (op.is_access() && !(op.attrs.flag(Attr::ReadOnly) && is_index_load(kernel, op))))
    return Need::Everything;
  Need need = Need::OneThread;
  for (const Value result : op.results) {
    const ir::Type& type = kernel.type(result);
    if (op.family() != ir::Family::Control && type.is_tile() && type.size() > 1)
      need = std::max(need, type.element.is_float() ? Need::Everything : Need::Warps);
  }
  return need;
}

}  // namespace

bool is_index_load(const ir::Function& kernel, const Op& load) {
  const ir::Type& tile = kernel.type(load.result());
  return tile.size() == 1 ||
         (!tile.element.is_float() && tile.element.bytes() >= 4 && tile.size() <= kMaxIndices);
}

std::set<const Op*> loads_that_steer(const analysis::Dataflow& dataflow) {
  std::vector<Value> work;
  ir::walk(dataflow.function().body, [&](const Op& op) {
    // Some loads may have become copies by now.
    constexpr std::array kCopies{Opcode::TmaLoad, Opcode::CopyView, Opcode::CopyPtr};
    if (!is_load(op) && !contains(kCopies, op.code) && op.family() != ir::Family::Control) return;
    const std::span<const Value> steering = op.deciding_operands();
    work.insert(work.end(), steering.begin(), steering.end());
  });
  std::multimap<Value, Value> sources;
  for (const analysis::Flow& flow : analysis::control_flows(dataflow.function()))
    sources.emplace(flow.to, flow.from);
  std::set<const Op*> loads;
  for (std::set<Value> seen; !work.empty();) {
    const Value value = work.back();
    work.pop_back();
    if (!value || !seen.insert(value).second) continue;
    for (auto [source, end] = sources.equal_range(value); source != end; ++source)
      work.push_back(source->second);
    const Op* op = dataflow.definition(value);
    if (op && is_load(*op)) loads.insert(op);
    if (op && op->family() != ir::Family::Control)
      work.insert(work.end(), op->operands.begin(), op->operands.end());
  }
  return loads;
}

void add_prefetch(ir::Builder& out, const Op& load) {
  std::vector<Value> operands{load.operands[0]};
  if (load.code == Opcode::LoadView) operands.insert(operands.end(), load.list().begin(), load.list().end());
  out.add(load.code == Opcode::LoadView ? Opcode::PrefetchView : Opcode::PrefetchPtr, operands);
}

ProducerNeeds::ProducerNeeds(const analysis::Dataflow& dataflow)
    : dataflow_(dataflow), needs_(dataflow.function()) {
  const ir::Function& kernel = dataflow.function();
  const std::vector<analysis::Flow> flows = analysis::control_flows(kernel);
  for (bool changed = true; std::exchange(changed, false);) {
    const auto raise = [&](Need& need, Need to) { changed |= std::exchange(need, std::max(need, to)) < to; };
    ir::walk(kernel.body, [&](const Op& op) {
      Need need = std::max({of(op.deciding_operands()), to_enter(op), own_need(kernel, op)});
      if (op.family() != ir::Family::Control && !op.regions.empty())
        need = std::max(need, of(op.body().ops.back().operands));
      for (const Value result : op.results) raise(needs_[result], need);
      for (const ir::Block& region : op.regions)
        for (const Value argument : region.arguments) raise(needs_[argument], need);
      if (op.code == Opcode::Loop || (op.code == Opcode::If && analysis::may_jump_out(op)))
        raise(of_jumps_, need);
    });
    for (const analysis::Flow& flow : flows) raise(needs_[flow.to], needs_[flow.from]);
  }
}

Need ProducerNeeds::to_issue(const Op& load) const {
  const std::span<const Value> address =
      std::span(load.operands).first(load.code == Opcode::LoadPtr ? 2 : load.operands.size());
  return std::max({of(address), to_enter(load), of_jumps_});
}

Need ProducerNeeds::of(std::span<const Value> values) const {
  Need need = Need::OneThread;
  for (const Value value : values)
    if (value) need = std::max(need, needs_[value]);
  return need;
}

Need ProducerNeeds::to_enter(const Op& op) const {
  const Op* owner = dataflow_.owner(dataflow_.block_of(op));
  return owner ? std::max(of(owner->deciding_operands()), to_enter(*owner)) : Need::OneThread;
}

bool LoopSlice::add(const analysis::Dataflow& dataflow, const Op& loop, Value value) {
  const ir::Block& body = loop.body();
  if (!value || dataflow.block_of(value) != &body || value == body.arguments[0]) return true;
  const Op* op = dataflow.definition(value);
  if (!op) {
    const size_t slot = std::ranges::find(loop.carried(), value) - loop.carried().begin();
    const bool has_one_way_round = std::none_of(body.ops.begin(), body.ops.end() - 1, analysis::may_jump_out);
    return has_one_way_round &&
           (!carried.insert(slot).second || add(dataflow, loop, body.ops.back().operands[slot]));
  }
  // A constant may be of the data's type, as the padding of a gather is.
  if (!op->regions.empty() ||
      (own_need(dataflow.function(), *op) == Need::Everything && !dataflow.splat(value)))
    return false;
  return !ops.insert(op).second ||
         std::ranges::all_of(op->operands, [&](Value operand) { return add(dataflow, loop, operand); });
}

}  // namespace anytile::gpu
