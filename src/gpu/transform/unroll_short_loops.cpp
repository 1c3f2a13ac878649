#include "analysis/dataflow.h"
#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kMostUnrolledTrips = 8, kMostUnrolledOps = 512;
/// Over all trips. The loads of a longer row are not in flight together anyway.
constexpr int64_t kMostUnrolledElements = 16384;

/// The counter of each trip, if they are known and few.
std::optional<std::vector<int64_t>> few_counters(const analysis::Dataflow& dataflow, const Op& loop) {
  std::array<int64_t, 3> bounds{};
  for (size_t i = 0; i < bounds.size(); ++i) {
    const std::optional<uint64_t> bits = dataflow.splat(loop.operands[i]);
    if (!bits || *bits > low_bits(ir::bit_width(dataflow.function().type(loop.operands[i]).scalar())) / 4)
      return std::nullopt;
    bounds[i] = number(*bits);
  }
  const auto [lower, upper, step] = bounds;
  if (step == 0 || upper <= lower || ceil_div(upper - lower, step) > kMostUnrolledTrips) return std::nullopt;
  std::vector<int64_t> counters;
  for (int64_t counter = lower; counter < upper; counter += step) counters.push_back(counter);
  return counters;
}

bool is_worth_unrolling(const ir::Function& kernel, const Op& loop, int64_t trips) {
  const std::vector<Op>& ops = loop.body().ops;
  if (ops.back().code != Opcode::Continue || std::any_of(ops.begin(), ops.end() - 1, analysis::may_jump_out))
    return false;
  int64_t count = 0, largest_load = 0;
  bool is_plain = true;
  ir::walk(loop.body(), [&](const Op& op) {
    ++count;
    is_plain &= !op.is_loop() && !is_mma(op);
    if (is_load(op)) largest_load = std::max(largest_load, kernel.type(op.result()).size());
  });
  return trips == 1 || (is_plain && largest_load > 1 && trips * largest_load <= kMostUnrolledElements &&
                        trips * count <= kMostUnrolledOps);
}

/// One round, of the loops that hold no other that it unrolls. Returns whether there were any.
bool unroll_innermost(ir::Function& kernel) {
  const analysis::Dataflow dataflow(kernel);
  transform::Editor editor(kernel);
  std::set<const Op*> unrolled;
  transform::for_each_block(kernel.body, [&](const ir::Block& body) {
    const Op* loop = dataflow.owner(&body);
    const auto counters = loop && loop->code == Opcode::For ? few_counters(dataflow, *loop) : std::nullopt;
    if (!counters || !is_worth_unrolling(kernel, *loop, std::ssize(*counters)) ||
        transform::has_op(body, [&](const Op& op) { return unrolled.contains(&op); }))
      return;
    transform::Rewriter out = editor.before(*loop);
    std::vector<Value> carried(loop->list().begin(), loop->list().end());
    for (const int64_t counter : *counters) {
      transform::Cloner trip(kernel);
      trip.bind(body.arguments[0], out.constant(kernel.type(body.arguments[0]).scalar(), counter));
      trip.bind(loop->carried(), carried);
      for (const Op& op : std::span(body.ops).first(body.ops.size() - 1)) out.append(trip.clone(op));
      carried = trip[body.ops.back().operands];
    }
    for (size_t i = 0; i < carried.size(); ++i) editor.replace_uses(loop->results[i], carried[i]);
    editor.erase(*loop);
    unrolled.insert(loop);
  });
  editor.apply();
  return !unrolled.empty();
}

}  // namespace

void unroll_short_loops(ir::Function& kernel, PassContext& /*context*/) {
  while (unroll_innermost(kernel)) {
    transform::simplify(kernel);
    transform::remove_dead_code(kernel);
  }
}

}  // namespace anytile::gpu
