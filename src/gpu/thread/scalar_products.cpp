// Matrix products by scalar multiply-adds, from factors in shared memory.
#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;
using ir::Op;
using Step = ChannelStep::Kind;

/// Steps of depth whose reads the compiler may schedule together.
constexpr int64_t kUnrolledDepth = 16;
constexpr int64_t kDepthOfAVector = 4;

}  // namespace

size_t ThreadLowering::open_thread_channel(bool feeds_wgmma) {
  program_.channels.push_back({.feeds_wgmma = feeds_wgmma});
  add(ChannelStep{Step::Acquire, program_.channels.size() - 1});
  return program_.channels.size() - 1;
}

void ThreadLowering::lower_scalar_product(const Op& op) {
  const ProductShape shape = product_shape(function(), op);
  const Layout& layout = layouts_.operations.at(&op);
  const std::array<FactorType, 2> types = factor_types(function(), op);
  const ir::Element result_type = type(op.result()).element;
  const ir::Scalar working = working_type(result_type.scalar);

  const size_t channel = open_thread_channel(false);
  std::array<SharedTile, 2> tiles;
  std::array<Layout, 2> wanted;
  std::array<LinearMap, 2> depth_positions;
  int64_t chunk = 1;  // The steps of depth that are read together, because they may be neighbours.
  for (const size_t i : {0, 1}) {
    const auto [from_sums, from_depth] = factor_positions(shape, i);
    std::tie(wanted[i], depth_positions[i]) = std::pair(layout.then(from_sums), from_depth);
    tiles[i] = share_factor(op, i, wanted[i], channel, false);
    if (is_read_in_place(op.operands[i]) && layout.register_count() <= 128)
      chunk = std::min(shape.depth, kDepthOfAVector);
  }
  add(ChannelStep{Step::Commit, channel});

  const Elements initial = prepared_elements(op.operands[2], layout);
  const Fragment sums = fill_fragment(fresh("sums"), {working}, layout, [&](const Layout& in, const Expr& r) {
    return widen(result_type.scalar, initial(in, r));
  });
  add(ChannelStep{Step::Wait, channel});
  const int64_t unrolled = layout.register_count() <= 128 ? std::min(shape.depth, kUnrolledDepth) : 1;
  const Expr outer = fresh("k");
  open(ScopeKind::Plain, format("for (u32 {0} = 0; {0} < {1}; {0} += {2})", outer, shape.depth, unrolled));
  set_trips(shape.depth / unrolled);
  for (uint32_t inner = 0; inner < unrolled; inner += chunk) {
    std::array<Fragment, 2> factors;
    std::array<Layout, 2> by_step = wanted;  // Its registers are the accumulator's, for each step in turn.
    for (const size_t i : {0, 1}) {
      for (int bit = 0; bit < exponent_of(chunk); ++bit)
        by_step[i].registers.bases.push_back(depth_positions[i].bases[bit]);
      factors[i] = read_shared(tiles[i], {types[i].scalar}, by_step[i].compact(),
                               tiles[i].shift(depth_positions[i], inner, outer, unrolled));
    }
    repeat(chunk, 1, [&](const Expr& step) {
      repeat(layout.register_count(), 1, [&](const Expr& r) {
        const Expr index = format("({} * {} + {})", step, layout.register_count(), r);
        const auto factor = [&](size_t i) {
          return format("({}){}", c_type({working}),
                        widen(types[i].scalar, factors[i].at(by_step[i], index), types[i].is_signed));
        };
        const Expr a = factor(0), b = factor(1), sum = sums.registers.at(r);
        if (ir::is_float(working))
          emit("{} = fma({}, {}, {});", sum, a, b, sum);
        else
          emit("{} += {} * {};", sum, a, b);
      });
    });
  }
  close();
  add(ChannelStep{Step::Release, channel});
  bind(op.result(),
       working == result_type.scalar
           ? sums
           : fill_fragment(fresh("narrowed"), result_type, layout, [&](const Layout& in, const Expr& r) {
               return narrow(result_type.scalar, sums.at(in, r));
             }));
}

}  // namespace anytile::codegen::gpu
