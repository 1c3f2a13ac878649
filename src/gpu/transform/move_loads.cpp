// The passes that move loads within their IR block. The platform's compiler cannot: it does not know which
// arrays are apart, and moves nothing across a barrier.
#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/early_addresses.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

/// Of each thread: what its loads have in flight together, and the elements that it keeps for a second use.
constexpr int64_t kMostBytesInFlight = 128, kMostElementsKept = 64;

bool may_start_early(const Op& op) {
  return is_load(op) && !op.is_atomic() && !op.attrs.flag(Attr::Follows) && copy_of(op) == Copy::None;
}

/// Adds to `slice` what the operands of `op` need from `place` on. False unless that is only arithmetic on
/// indices.
bool add_address(const KernelAnalysis& kernel, const Op& op, const Op* place, std::set<const Op*>& slice) {
  return std::ranges::all_of(op.operands, [&](Value operand) {
    const Op* maker = operand ? kernel.dataflow.definition(operand) : nullptr;
    if (!maker || kernel.dataflow.block_of(*maker) != kernel.dataflow.block_of(op) || maker < place)
      return true;
    return maker->family() <= ir::Family::Pure && maker->regions.empty() &&
           kernel.sources.is_rematerialised(operand) &&
           (!slice.insert(maker).second || add_address(kernel, *maker, place, slice));
  });
}

void merge_equal_loads(ir::Function& kernel) {
  const int64_t threads = consumer_threads(kernel).threads();
  transform::Editor editor(kernel);
  transform::for_each_block(kernel.body, [&](const ir::Block& block) {
    std::map<std::vector<Value>, const Op*> earlier;
    std::set<const Op*> kept;
    int64_t elements = 0;
    for (const Op& op : block.ops) {
      if (op.is_loop() || is_mma(op)) earlier.clear();
      if (!may_start_early(op) || !op.attrs.flag(Attr::ReadOnly)) continue;
      const Op* first = earlier.try_emplace(op.operands, &op).first->second;
      if (first == &op || kernel.type(first->result()) != kernel.type(op.result())) continue;
      if (kept.insert(first).second) elements += ceil_div(kernel.type(op.result()).size(), threads);
      if (elements > kMostElementsKept) return;
      editor.replace_uses(op.result(), first->result());
    }
  });
  editor.apply();
}

class Hoister {
 public:
  Hoister(const KernelAnalysis& kernel, transform::Editor& editor, const Target& target)
      : kernel_(kernel), editor_(editor), target_(target) {}

  void run(const ir::Block& block) {
    const Op *leader = nullptr, *first_slow = nullptr;
    int64_t bytes = 0;
    for (const Op& op : block.ops) {
      if (is_mma(op) || op.family() == ir::Family::Control || op.family() == ir::Family::Effect)
        leader = nullptr;
      if (analysis::may_jump_out(op))
        first_slow = nullptr;
      else if (!first_slow && has_mma(op))
        first_slow = &op;
      if (!is_load(op) || op.is_atomic() || copy_of(op) != Copy::None) continue;
      const int64_t own =
          ceil_div(bytes_of(kernel_.type(op.result())), consumer_threads(kernel_.function).threads());
      if (first_slow) prefetch(op, *first_slow);
      if (leader && bytes + own <= kMostBytesInFlight && may_start_early(op) && move(op, *leader))
        bytes += own;
      else
        std::tie(leader, bytes) = std::pair(&op, own);
    }
  }

 private:
  static bool has_mma(const Op& op) {
    return is_mma(op) || std::ranges::any_of(op.regions, [](const ir::Block& region) {
             return transform::has_op(region, is_mma);
           });
  }

  /// To just after `leader`, and the loads that have joined it.
  bool move(const Op& load, const Op& leader) {
    std::set<const Op*> slice{&load};
    if (!add_address(kernel_, load, &leader, slice)) return false;
    for (const Op* op : slice) {
      if (!moved_.insert(op).second) continue;
      editor_.after(leader).append(*op);
      editor_.erase(*op);
    }
    return true;
  }

  /// Registers cannot hold a tile all through the MMAs before it, but L2 can.
  void prefetch(const Op& load, const Op& place) {
    std::set<const Op*> slice;
    if (target_.dialect != Dialect::Cuda || !add_address(kernel_, load, &place, slice)) return;
    transform::Rewriter out = editor_.before(place);
    transform::Cloner early(out.function());
    for (const Op* op : slice) out.append(early.clone(*op));
    out.stand_for(load);
    add_prefetch(out, early.clone(load));
  }

  const KernelAnalysis& kernel_;
  transform::Editor& editor_;
  const Target& target_;
  std::set<const Op*> moved_;
};

/// `op`, and the operations that only rearrange its tile, go to `group`. Returns the first other user.
const Op* first_reader(const analysis::Dataflow& dataflow, const Op& op, std::set<const Op*>& group) {
  const ir::Block* block = dataflow.block_of(op);
  const Op* first = &block->ops.back();
  group.insert(&op);
  for (const Op* user : dataflow.users(op.result())) {
    const bool only_rearranges = user->family() == ir::Family::Rearrange && dataflow.block_of(*user) == block;
    first = std::min(
        first, only_rearranges ? first_reader(dataflow, *user, group) : dataflow.ancestor_in(block, *user));
  }
  return first;
}

}  // namespace

void sink_operand_loads(ir::Function& kernel, PassContext& context) {
  if (!context.target.has_tma) return;
  const analysis::Dataflow dataflow(kernel);
  transform::Editor editor(kernel);
  ir::walk(kernel.body, [&](const Op& op) {
    if (!is_load(op) || !op.attrs.flag(Attr::ReadOnly) || !loop_around(dataflow, op)) return;
    std::set<const Op*> group;
    const Op* reader = first_reader(dataflow, op, group);
    const auto precedes_a_reduction = [&](const Op& other) {
      return is_mma(other) &&
             std::any_of(&other, reader, [](const Op& later) { return later.code == Opcode::Reduce; });
    };
    if (!is_mma(*reader) || std::none_of(&op, reader, precedes_a_reduction)) return;
    for (const Op* member : group) {
      if (member > reader) break;
      editor.before(*reader).append(*member);
      editor.erase(*member);
    }
  });
  editor.apply();
}

void hoist_loads(ir::Function& kernel, PassContext& context) {
  merge_equal_loads(kernel);
  transform::remove_dead_code(kernel);
  const KernelAnalysis analysis(kernel);
  transform::Editor editor(kernel);
  transform::for_each_block(
      kernel.body, [&](const ir::Block& block) { Hoister(analysis, editor, context.target).run(block); });
  editor.apply();
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
