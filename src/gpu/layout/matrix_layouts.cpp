#include "gpu/layout/matrix_layouts.h"

#include <deque>

#include "support/support.h"

namespace anytile::codegen::gpu {

ProductShape product_shape(const ir::Function& function, const ir::Op& product) {
  const ir::Shape& shape = function.type(product.result()).shape;
  return {shape.size() == 3 ? shape[0] : 1, shape[shape.size() - 2], shape.back(),
          function.type(product.operands[0]).shape.back()};
}

std::pair<LinearMap, LinearMap> factor_positions(ProductShape shape, size_t factor) {
  const ir::Shape extents = factor == 0 ? ir::Shape{shape.batch, shape.rows, shape.depth}
                                        : ir::Shape{shape.batch, shape.depth, shape.columns};
  LinearMap from_sums;
  const auto append = [&](const std::vector<uint32_t>& bits) {
    from_sums.bases.insert(from_sums.bases.end(), bits.begin(), bits.end());
  };
  append(factor == 1 ? axis_bits(extents, 2) : std::vector<uint32_t>(exponent_of(shape.columns)));
  append(factor == 0 ? axis_bits(extents, 1) : std::vector<uint32_t>(exponent_of(shape.rows)));
  append(axis_bits(extents, 0));
  return {from_sums, {axis_bits(extents, 2 - factor)}};
}

std::optional<Obstacle> why_not_wgmma(const ir::Function& function, const ir::Op& product) {
  return why_not_wgmma(product_shape(function, product), function.type(product.operands[0]).scalar(),
                       function.type(product.result()).scalar());
}

std::optional<Obstacle> why_not_wgmma(ProductShape shape, ir::Scalar factor, ir::Scalar sum) {
  using ir::Scalar;
  constexpr std::array kFactors{Scalar::F16,      Scalar::BF16,   Scalar::TF32,
                                Scalar::F8E4M3FN, Scalar::F8E5M2, Scalar::I8};
  if (!contains(kFactors, factor))
    return Obstacle{fmt::format("its factors are {}, not f16, bf16, tf32, FP8 or i8", ir::name_of(factor)),
                    "convert both to one of those, if their precision is enough"};
  if (sum != Scalar::F32 && sum != Scalar::I32)
    return Obstacle{fmt::format("its accumulator is {}, not f32 or i32", ir::name_of(sum)),
                    "accumulate in f32, and convert the result"};
  if (shape.batch > 1)
    return Obstacle{"it is a batch of products", "give each product of the batch a block of its own"};
  const int64_t least_depth = kWgmmaDepthBytes / ir::byte_size(factor);
  if (shape.rows < kWgmmaRows || shape.columns < 16 || shape.depth < least_depth)
    return Obstacle{fmt::format("its tile is smaller than {}x16x{}", kWgmmaRows, least_depth),
                    "use tiles at least that large, padded with zeros"};
  if (shape.rows * shape.columns > kMaxAccumulator)
    return Obstacle{"its accumulator is too large for the registers", "use a tile of at most 256x256"};
  return std::nullopt;
}

bool needs_partial_sums(const ir::Function& function, const ir::Op& product) {
  return product.code == ir::Opcode::MmaF && function.type(product.operands[0]).element.bytes() == 1 &&
         !product.attrs.flag(ir::Attr::FastAccumulation);
}

Layout wgmma_layout(ProductShape shape, ThreadShape threads) {
  const auto row = [&](int64_t i) { return static_cast<uint32_t>(i * shape.columns); };
  Layout layout{{{1, row(8)}}, {{2, 4, row(1), row(2), row(4)}}, {{row(16), row(32)}}};
  int64_t next_row = kWgmmaRows, columns = shape.columns;
  for (int groups = threads.warps / kWarpsInGroup; groups > 1; groups /= 2) {
    if (next_row < shape.rows)
      layout.warps.bases.push_back(row(std::exchange(next_row, 2 * next_row)));
    else
      layout.warps.bases.push_back(columns > 64 ? columns /= 2 : 0);
  }
  for (uint32_t column = 8; column < columns; column *= 2) layout.registers.bases.push_back(column);
  for (; next_row < shape.rows; next_row *= 2) layout.registers.bases.push_back(row(next_row));
  return layout;
}

Layout wgmma_factor_layout(ProductShape shape, int element_bytes, ThreadShape threads) {
  const auto row = [&](int64_t i) { return static_cast<uint32_t>(i * shape.depth); };
  const uint32_t word = 4 / element_bytes;
  Layout layout{LinearMap::identity(exponent_of(word)), {{word, 2 * word, row(1), row(2), row(4)}}, {}};
  layout.registers.bases.push_back(row(8));
  for (uint32_t depth = 4 * word; depth < shape.depth; depth *= 2) layout.registers.bases.push_back(depth);
  const Layout sums = wgmma_layout(shape, threads);
  for (const uint32_t base : sums.warps.bases) layout.warps.bases.push_back(row(base / shape.columns));
  for (const uint32_t base : sums.registers.bases)
    if (base / shape.columns >= kWgmmaRows) layout.registers.bases.push_back(row(base / shape.columns));
  return layout;
}

Layout register_tiled_layout(ProductShape shape, ThreadShape threads) {
  const ir::Shape extents{shape.batch, shape.rows, shape.columns};
  std::array<std::deque<uint32_t>, 3> left;
  for (size_t axis = 0; axis < 3; ++axis)
    for (const uint32_t bit : axis_bits(extents, axis)) left[axis].push_back(bit);
  auto &batch = left[0], &rows = left[1], &columns = left[2];
  const auto take = [](std::deque<uint32_t>& bits, LinearMap& into) {
    into.bases.push_back(bits.empty() ? 0 : bits.front());
    if (!bits.empty()) bits.pop_front();
  };
  const auto longer = [&]() -> std::deque<uint32_t>& {
    return rows.size() > columns.size() ? rows : columns;
  };

  Layout layout;
  const int register_bits = exponent_of(ir::size_of(extents)) - exponent_of(threads.threads());
  for (auto* bits : {&columns, &rows, &columns, &rows})  // up to 4x4 neighbours, for 16-byte reads
    if (layout.registers.bits() < register_bits && !bits->empty()) take(*bits, layout.registers);
  for (int bit = 0; bit < exponent_of(threads.threads()); ++bit) {
    auto& preferred = bit < 3 ? columns : bit < 5 ? rows : batch;
    take(!preferred.empty()  ? preferred
         : !longer().empty() ? longer()
                             : batch,
         bit < exponent_of(threads.lanes) ? layout.lanes : layout.warps);
  }
  for (auto* bits : {&columns, &rows, &batch})
    while (!bits->empty()) take(*bits, layout.registers);
  return layout;
}

int64_t SwizzledMatrix::start_of(int64_t along_inner, int64_t along_outer) const {
  return (along_inner / panel_width() * outer + along_outer) * swizzle_bytes() +
         along_inner % panel_width() * element_bytes;
}

LinearMap SwizzledMatrix::offsets(bool transposed) const {
  LinearMap map;
  for (const bool is_inner : {!transposed, transposed})
    for (int64_t step = 1; step < (is_inner ? inner : outer); step *= 2) {
      const int64_t start = is_inner ? start_of(step, 0) : start_of(0, step);
      map.bases.push_back((start ^ (start >> 3 & std::max<int64_t>(swizzle_bytes() - 16, 0))) /
                          element_bytes);
    }
  return map;
}

LinearMap swizzled_offsets(const ir::Shape& shape, size_t inner_axis, int element_bytes) {
  LinearMap order{axis_bits(shape, inner_axis)};
  const uint32_t inner = order.reach();
  for (uint32_t bit = 1; bit < ir::size_of(shape); bit *= 2)
    if (!(bit & inner)) order.bases.push_back(bit);
  const SwizzledMatrix matrix{shape[inner_axis], ir::size_of(shape) / shape[inner_axis], element_bytes};
  return order.inverse().then(matrix.offsets(false));
}

}  // namespace anytile::codegen::gpu
