#include "gpu/transform/copy_rings.h"

#include "gpu/layout/access_pattern.h"
#include "support/support.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

constexpr int64_t kSmallestCopy = 4;
/// Of each thread's registers, beside 128 sums.
constexpr int64_t kMostBytesAhead = 256;

/// Adds the operations of `loop`'s body that the operands of `op` come from, if they can be done for any
/// iteration at any time.
bool add_sources(const KernelAnalysis& kernel, const Op& loop, const Op& op, std::set<const Op*>& sources) {
  return std::ranges::all_of(op.operands, [&](Value value) {
    if (!value || kernel.dataflow.block_of(value) != &loop.body() || value == loop.body().arguments[0] ||
        kernel.function.type(value).is_token())
      return true;
    const Op* source = kernel.dataflow.definition(value);
    if (!source || !source->regions.empty() || is_product(*source)) return false;
    const bool is_a_table_entry = source->family() == ir::Family::Read && kernel.effects.is_stable(*source) &&
                                  kernel.function.type(value).size() == 1;
    if (source->is_access() && !is_a_table_entry) return false;
    return !sources.insert(source).second || add_sources(kernel, loop, *source, sources);
  });
}

std::optional<Obstacle> why_not_copied(const KernelAnalysis& kernel, ThreadShape threads, const Op& loop,
                                       const Op& load, std::set<const Op*>& sources) {
  if (loop.code != Opcode::For)
    return Obstacle{"its loop is not a `for` over a range", "count the iterations before the loop"};
  if (load.is_atomic() || !kernel.effects.is_stable(load))
    return Obstacle{"the kernel may write to its array", "write to an array that does not overlap it"};
  const Value padding = analysis::is_view_access(load) ? Value{} : analysis::masked_result(load);
  if (analysis::is_view_access(load) ? kernel.function.type(load.operands[0]).padding_bits() != 0
                                     : padding && kernel.dataflow.splat(padding) != 0)
    return Obstacle{"its padding is not zero", "pad with zeros"};
  const ir::Element element = kernel.function.type(load.result()).element;
  if (element.scalar == ir::Scalar::I1 ||
      AccessPattern(kernel.dataflow, kernel.facts, load).uncut_width(threads) * element.bytes() <
          kSmallestCopy)
    return Obstacle{"its rows are not known to be contiguous, aligned and whole in runs of four bytes",
                    "align the array, and make its rows a multiple of 16 bytes"};
  if (analysis::may_jump_out(loop) || std::any_of(loop.body().ops.data(), &load, analysis::may_jump_out))
    return Obstacle{"the kernel may jump out of the loop or past it", "load before any `continue`"};
  if (!add_sources(kernel, loop, load, sources))
    return Obstacle{"its place depends on more of the loop than the counter",
                    "work out its index from the loop's counter"};
  return std::nullopt;
}

bool is_only_a_factor(const KernelAnalysis& kernel, Value tile) {
  return std::ranges::all_of(kernel.dataflow.users(tile), [&](const Op* user) {
    return user->family() == ir::Family::Rearrange ? is_only_a_factor(kernel, user->result())
                                                   : is_product(*user) && user->operands[2] != tile;
  });
}

}  // namespace

void plan_copy_rings(const KernelAnalysis& kernel, const Target& target, ThreadShape threads,
                     PipelinePlan& plan, Notes& notes) {
  std::set<const Op*> factors;
  ir::walk(kernel.function.body, [&](const Op& op) {
    for (size_t factor = 0; is_product(op) && factor < 2; ++factor)
      for (const Op* load : kernel.sources.loads_behind(kernel.dataflow, op.operands[factor]))
        factors.insert(load);
  });
  std::map<const Op*, int64_t> bytes_ahead;
  ir::walk(kernel.function.body, [&](const Op& op) {
    const Op* loop = kernel.dataflow.owner(kernel.dataflow.block_of(op));
    if (!factors.contains(&op) || !loop || !loop->is_loop()) return;
    std::set<const Op*> sources;
    const ir::Type& tile = kernel.function.type(op.result());
    const int64_t bytes = bytes_ahead[loop] + tile.size() * tile.element.bytes() / threads.threads();
    const std::optional<Obstacle> obstacle =
        !target.has_async_copy && bytes > kMostBytesAhead
            ? Obstacle{"its registers would leave too few for the product", "use a tile of less depth"}
            : why_not_copied(kernel, threads, *loop, op, sources);
    if (obstacle) return notes.push_back({op.location, "the load is not started ahead", *obstacle});
    bytes_ahead[loop] = bytes;
    CopyRing& ring = plan.copy_rings[loop];
    ring.loads.push_back(&op);
    ring.sources.merge(sources);
    ring.goes_through_registers = !target.has_async_copy;
    plan.copied.insert(op.result());
    if (!is_only_a_factor(kernel, op.result())) plan.read_by_threads.insert(op.result());
  });
}

}  // namespace anytile::codegen::gpu
