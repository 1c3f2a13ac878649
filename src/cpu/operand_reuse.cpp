#include "cpu/operand_reuse.h"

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
/// Kernels that compute their own tile ids tend to use grouped rasterisation with groups of eight.
constexpr int64_t kLinesForAnyOrder = 8;

class Planner {
 public:
  Planner(const analysis::Dataflow& dataflow, const analysis::MemoryEffects& effects)
      : dataflow_(dataflow), effects_(effects), axes_(analysis::block_dependence(dataflow.function())) {}

  OperandReuse run() && {
    std::vector<std::pair<const Op*, size_t>> sites;
    uint8_t varying_alone = 0;
    ir::walk(dataflow_.function().body, [&](const Op& op) {
      if (op.code != Opcode::MmaF && op.code != Opcode::MmaI) return;
      for (const size_t i : {0, 1}) {
        std::optional<CachedOperand> entry = consider(op, op.operands[i]);
        if (!entry) continue;
        const uint8_t along = axes_[op.operands[i]] & (kAlongX | kAlongY);
        if (entry->repeats_along && along != (kAlongX | kAlongY)) varying_alone |= along;
        plan_.cached.emplace(sites.emplace_back(&op, i), std::move(*entry));
      }
    });
    plan_.wants_raster_groups =
        varying_alone == (kAlongX | kAlongY) && !analysis::may_wait_for_other_blocks(dataflow_.function());
    int64_t room = kMostBytes;
    for (const auto& site : sites) {
      CachedOperand& entry = plan_.cached.at(site);
      if (!size(entry, *site.first, site.first->operands[site.second], room))
        plan_.cached.erase(site);
      else if (entry.loop)
        plan_.loops.insert(entry.loop);
    }
    return std::move(plan_);
  }

 private:
  const ir::Type& type(Value value) const { return dataflow_.function().type(value); }

  /// Whether `value` depends only on read-only loads, parameters and constants. Collects the loads.
  bool gather_loads(Value value, std::set<Value>& seen, std::vector<const Op*>& loads) const {
    if (!seen.insert(value).second || dataflow_.parameter(value)) return true;
    const Op* op = dataflow_.definition(value);
    if (op && op->code == Opcode::LoadView && effects_.is_read_only(*op)) {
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

  /// Whether `value` goes through a division of a block id, as in a kernel that works out its own tile ids.
  bool is_renumbered(Value value, std::set<Value>& seen) const {
    const Op* op = dataflow_.definition(value);
    if (!(axes_[value] & kAlongX) || dataflow_.grid_axis(value) || !seen.insert(value).second) return false;
    if (!op || !op->is_elementwise() || op->code == Opcode::DivI || op->code == Opcode::RemI ||
        op->code == Opcode::ShrI || op->code == Opcode::AndI)
      return true;
    return std::ranges::any_of(op->operands, [&](Value operand) { return is_renumbered(operand, seen); });
  }

  std::optional<CachedOperand> consider(const Op& mma, Value value) const {
    CachedOperand entry;
    std::set<Value> seen;
    if (type(mma.result()).rank() > 2 && type(mma.result()).shape[0] > 1) return std::nullopt;
    if (!gather_loads(value, seen, entry.loads) || entry.loads.empty()) return std::nullopt;
    std::ranges::stable_sort(entry.loads, std::greater{},
                             [&](const Op* op) { return type(op->result()).size(); });
    const Op &load = *entry.loads[0], *loop = loop_around(load);
    if (loop && loop->code == Opcode::For) entry.loop = loop;
    if (loop != loop_around(mma)) return entry;

    std::vector<Value> place(load.list().begin(), load.list().end());
    place.push_back(analysis::accessed_view(dataflow_, load).base);
    entry.varies_along_x = axes_[load.result()] & kAlongX;
    seen.clear();
    if (std::ranges::any_of(place, [&](Value part) { return is_renumbered(part, seen); })) return entry;
    entry.repeats_along = (kAlongX | kAlongY | analysis::kAlongZ) & ~axes_[value];
    return entry.repeats_along ? std::optional(entry) : std::nullopt;
  }

  bool size(CachedOperand& entry, const Op& mma, Value value, int64_t& room) const {
    const int64_t bytes = type(value).size() * ir::byte_size(working_type(type(mma.result()).scalar()));
    if (entry.varies_along_x) entry.lines = plan_.wants_raster_groups ? kRasterGroupWidth : kLinesForAnyOrder;
    if (entry.loop) entry.slots_in_line = std::clamp<int64_t>(kLineBytes / bytes, 1, kMostSlotsInLine);
    const int64_t total = bytes * entry.lines * entry.slots_in_line;
    if (total > room) return false;
    room -= total;
    return true;
  }

  const analysis::Dataflow& dataflow_;
  const analysis::MemoryEffects& effects_;
  ir::ValueMap<uint8_t> axes_;
  OperandReuse plan_;
};

}  // namespace

OperandReuse plan_operand_reuse(const analysis::Dataflow& dataflow, const analysis::MemoryEffects& effects) {
  return Planner(dataflow, effects).run();
}

}  // namespace anytile::codegen::cpu
