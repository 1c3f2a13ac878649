#include "gpu/layout/mma_layouts.h"

#include <deque>

#include "support/support.h"

namespace anytile::gpu {

MmaShape mma_shape(const ir::Function& function, const Op& mma) {
  const ir::Shape& shape = function.type(mma.result()).shape;
  return {shape.size() == 3 ? shape[0] : 1, shape[shape.size() - 2], shape.back(),
          function.type(mma.operands[0]).shape.back()};
}

OperandPositions operand_positions(MmaShape shape, size_t operand) {
  const ir::Shape extents =
      operand == 0 ? ir::Shape{shape.batch, shape.m, shape.k} : ir::Shape{shape.batch, shape.k, shape.n};
  LinearMap from_accumulator;
  const auto append = [&](const std::vector<uint32_t>& bits) {
    from_accumulator.bases.insert(from_accumulator.bases.end(), bits.begin(), bits.end());
  };
  append(operand == 1 ? axis_bits(extents, 2) : std::vector<uint32_t>(exponent_of(shape.n)));
  append(operand == 0 ? axis_bits(extents, 1) : std::vector<uint32_t>(exponent_of(shape.m)));
  append(axis_bits(extents, 0));
  return {from_accumulator, {axis_bits(extents, 2 - operand)}};
}

std::optional<Obstacle> why_not_wgmma(MmaShape shape, ir::Scalar operand, ir::Scalar accumulator) {
  using ir::Scalar;
  constexpr std::array kOperands{Scalar::F16,      Scalar::BF16,   Scalar::TF32,
                                 Scalar::F8E4M3FN, Scalar::F8E5M2, Scalar::I8};
  if (!contains(kOperands, operand))
    return Obstacle{fmt::format("its operands are {}, not f16, bf16, tf32, FP8 or i8", ir::name_of(operand)),
                    "convert both to one of those, if their precision is enough"};
  if (accumulator != Scalar::F32 && accumulator != Scalar::I32)
    return Obstacle{fmt::format("its accumulator is {}, not f32 or i32", ir::name_of(accumulator)),
                    "accumulate in f32, and convert the result"};
  if (shape.batch > 1)
    return Obstacle{"it is a batch of MMAs", "give each matrix of the batch a tile block of its own"};
  const int64_t least_k = kWgmmaKBytes / ir::byte_size(operand);
  if (shape.m < kWgmmaM || shape.n < 8 || shape.k < least_k)
    return Obstacle{fmt::format("its tile is smaller than {}x8x{}", kWgmmaM, least_k),
                    "use tiles at least that large, padded with zeros"};
  if (shape.m * shape.n > kMaxAccumulator)
    return Obstacle{"its accumulator is too large for the registers", "use a tile of at most 256x256"};
  return std::nullopt;
}

Layout wgmma_layout(MmaShape shape, ThreadShape threads) {
  const auto row = [&](int64_t i) { return static_cast<uint32_t>(i * shape.n); };
  Layout layout{{{1, row(8)}}, {{2, 4, row(1), row(2), row(4)}}, {{row(16), row(32)}}};
  int64_t next_row = kWgmmaM, columns = shape.n;
  for (int groups = threads.warps / kWarpsInGroup; groups > 1; groups /= 2) {
    if (next_row < shape.m)
      layout.warps.bases.push_back(row(std::exchange(next_row, 2 * next_row)));
    else
      layout.warps.bases.push_back(columns > 64 ? columns /= 2 : 0);
  }
  for (uint32_t column = 8; column < columns; column *= 2) layout.registers.bases.push_back(column);
  for (; next_row < shape.m; next_row *= 2) layout.registers.bases.push_back(row(next_row));
  return layout;
}

Layout wgmma_operand_layout(MmaShape shape, int element_bytes, ThreadShape threads) {
  const auto row = [&](int64_t i) { return static_cast<uint32_t>(i * shape.k); };
  const uint32_t word = 4 / element_bytes;
  Layout layout{LinearMap::identity(exponent_of(word)), {{word, 2 * word, row(1), row(2), row(4)}}, {}};
  layout.registers.bases.push_back(row(8));
  for (uint32_t k = 4 * word; k < shape.k; k *= 2) layout.registers.bases.push_back(k);
  const Layout accumulator = wgmma_layout(shape, threads);
  for (const uint32_t base : accumulator.warps.bases) layout.warps.bases.push_back(row(base / shape.n));
  for (const uint32_t base : accumulator.registers.bases)
    if (base / shape.n >= kWgmmaM) layout.registers.bases.push_back(row(base / shape.n));
  return layout;
}

Layout register_tiled_layout(MmaShape shape, ThreadShape threads) {
  const ir::Shape extents{shape.batch, shape.m, shape.n};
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

std::optional<WgmmaOperand> as_wgmma_operand(const ir::Type& shared, size_t operand) {
  const int64_t rows = shared.shape[shared.rank() - 2], columns = shared.shape.back();
  for (const bool is_transposed : {false, true}) {
    const WgmmaOperand seen{
        {is_transposed ? rows : columns, is_transposed ? columns : rows, shared.element.bytes()},
        is_transposed == (operand == 1)};
    // Only 16-bit operands may be contiguous along M or N.
    if (seen.matrix.swizzle_bytes() >= kWgmmaKBytes && (seen.is_k_major || seen.matrix.element_bytes == 2) &&
        seen.matrix.offsets(is_transposed) == shared.offsets)
      return seen;
  }
  return std::nullopt;
}

LinearMap swizzled_offsets(const ir::Shape& shape, size_t inner_axis, int element_bytes) {
  LinearMap order{axis_bits(shape, inner_axis)};
  const uint32_t inner = order.reach();
  for (uint32_t bit = 1; bit < ir::size_of(shape); bit *= 2)
    if (!(bit & inner)) order.bases.push_back(bit);
  const SwizzledMatrix matrix{shape[inner_axis], ir::size_of(shape) / shape[inner_axis], element_bytes};
  return order.inverse().then(matrix.offsets(false));
}

}  // namespace anytile::gpu
