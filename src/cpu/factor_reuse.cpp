#include "cpu/factor_reuse.h"

#include "analysis/block_dependence.h"
#include "codegen/emit/scalar.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using analysis::kAlongX;
using analysis::kAlongY;
using ir::Op;
using ir::Opcode;
using ir::Value;

constexpr int64_t kLineBytes = 2 << 20, kMostBytes = 32 << 20, kMostSlotsInLine = 256;
/// Kernels that number their blocks themselves tend to go down groups of eight.
constexpr int64_t kLinesForAnyOrder = 8;

class Planner {
 public:
  Planner(const analysis::Dataflow& dataflow, const analysis::MemoryEffects& effects)
      : dataflow_(dataflow), effects_(effects), axes_(analysis::block_dependence(dataflow.function())) {}

  FactorReuse run() && {
    std::vector<std::pair<const Op*, size_t>> sites;
    uint8_t varying_alone = 0;
    ir::walk(dataflow_.function().body, [&](const Op& op) {
      if (op.code != Opcode::MmaF && op.code != Opcode::MmaI) return;
      for (const size_t i : {0, 1}) {
        std::optional<KeptFactor> factor = consider(op, op.operands[i]);
        if (!factor) continue;
        const uint8_t along = axes_[op.operands[i]] & (kAlongX | kAlongY);
        if (factor->repeats_along && along != (kAlongX | kAlongY)) varying_alone |= along;
        plan_.kept.emplace(sites.emplace_back(&op, i), std::move(*factor));
      }
    });
    plan_.in_bands =
        varying_alone == (kAlongX | kAlongY) && !analysis::may_wait_for_other_blocks(dataflow_.function());
    int64_t room = kMostBytes;
    for (const auto& site : sites)
      if (!size(plan_.kept.at(site), *site.first, site.first->operands[site.second], room))
        plan_.kept.erase(site);
    return std::move(plan_);
  }

 private:
  const ir::Type& type(Value value) const { return dataflow_.function().type(value); }

  /// Whether `value` is made of nothing but such loads, parameters and constants.
  bool gather_loads(Value value, std::set<Value>& seen, std::vector<const Op*>& loads) const {
    if (!seen.insert(value).second || dataflow_.parameter(value)) return true;
    const Op* op = dataflow_.definition(value);
    if (op && op->code == Opcode::LoadView && effects_.is_stable(*op)) {
      loads.push_back(op);
      return true;
    }
    return op &&
           (op->is_elementwise() || op->family() == ir::Family::Rearrange || op->code == Opcode::Constant ||
            op->code == Opcode::Iota) &&
           std::ranges::all_of(op->operands,
                               [&](Value operand) { return gather_loads(operand, seen, loads); });
  }

  const Op* loop_around(const Op& op) const {
    const Op* owner = dataflow_.owner(dataflow_.block_of(op));
    return !owner || owner->is_loop() ? owner : loop_around(*owner);
  }

  bool follows(Value value, Value counter, int depth = 8) const {
    const Op* op = dataflow_.definition(value);
    return value == counter ||
           (depth > 0 && op && op->is_elementwise() && std::ranges::any_of(op->operands, [&](Value operand) {
              return follows(operand, counter, depth - 1);
            }));
  }

  std::optional<KeptFactor> consider(const Op& product, Value value) const {
    KeptFactor factor;
    std::set<Value> seen;
    if (type(product.result()).rank() > 2 && type(product.result()).shape[0] > 1) return std::nullopt;
    if (!gather_loads(value, seen, factor.loads) || factor.loads.empty()) return std::nullopt;
    std::ranges::stable_sort(factor.loads, std::greater{},
                             [&](const Op* op) { return type(op->result()).size(); });
    const Op &load = *factor.loads[0], *loop = loop_around(load);
    if (loop && loop->code == Opcode::For) factor.loop = loop;
    if (loop != loop_around(product)) return factor;

    bool is_renumbered = false;
    for (const Value index : load.list()) {
      if (factor.loop && follows(index, loop->body().arguments[0])) continue;
      is_renumbered |= axes_[index] & kAlongX && !dataflow_.grid_axis(index);
      if (axes_[index] & kAlongX) factor.line_indices.push_back(index);
    }
    if (is_renumbered) return factor;
    factor.repeats_along = (kAlongX | kAlongY | analysis::kAlongZ) & ~axes_[value];
    return factor.repeats_along ? std::optional(factor) : std::nullopt;
  }

  bool size(KeptFactor& factor, const Op& product, Value value, int64_t& room) const {
    const int64_t bytes = type(value).size() * ir::byte_size(working_type(type(product.result()).scalar()));
    if (!factor.line_indices.empty()) factor.lines = plan_.in_bands ? kBand : kLinesForAnyOrder;
    if (factor.loop) factor.slots_in_line = std::clamp<int64_t>(kLineBytes / bytes, 1, kMostSlotsInLine);
    const int64_t total = bytes * factor.lines * factor.slots_in_line;
    if (total > room) return false;
    room -= total;
    return true;
  }

  const analysis::Dataflow& dataflow_;
  const analysis::MemoryEffects& effects_;
  ir::ValueMap<uint8_t> axes_;
  FactorReuse plan_;
};

}  // namespace

FactorReuse plan_factor_reuse(const analysis::Dataflow& dataflow, const analysis::MemoryEffects& effects) {
  return Planner(dataflow, effects).run();
}

}  // namespace anytile::codegen::cpu
