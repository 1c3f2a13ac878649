// The matrix instructions, with their elements where the PTX manual puts them.
#include <cstring>

#include "gpu/layout/warp_mma.h"
#include "simulator/machine.h"

namespace anytile::simulator {
namespace {

using gpu::Attr;
using gpu::Op;
using gpu::Opcode;
using gpu::Scalar;

/// How to read the elements of operand 0 or 1.
struct Format {
  Format(const Op& op, size_t operand)
      : scalar(op.attrs.get<Scalar>(operand == 0 ? Attr::AType : Attr::BType)),
        is_signed(op.attrs.flag(operand == 0 ? Attr::Signed : Attr::SignedRhs)),
        bytes(ir::byte_size(scalar)),
        per_word(4 / bytes) {}

  double value(uint64_t bits) const {
    bits &= low_bits(8 * bytes);
    if (scalar == Scalar::I8)
      return static_cast<double>(is_signed ? sign_extend(bits, 8) : static_cast<int64_t>(bits));
    return ir::decode_float(scalar, scalar == Scalar::TF32 ? bits & 0xffffe000 : bits);
  }
  double in_words(const uint64_t* words, int element) const {
    return value(words[element / per_word] >> element % per_word * 8 * bytes);
  }

  Scalar scalar;
  bool is_signed;
  int bytes, per_word;
};

/// By row of A or column of B, and then by k.
using Matrix = std::vector<double>;

/// Four lanes hold a row, a word each in turn. With 16 rows, every second word is of the row eight below.
Matrix in_registers(Warp warp, const Op& op, size_t operand, int rows, int depth) {
  const Format format(op, operand);
  Matrix matrix;
  for (int row = 0; row < rows; ++row)
    for (int k = 0; k < depth; ++k) {
      const int word = k / (4 * format.per_word) * (rows / 8) + row / 8;
      matrix.push_back(
          format.in_words(warp[row % 8 * 4 + k / format.per_word % 4].registers(op, 2 + 2 * operand),
                          word * format.per_word + k % format.per_word));
    }
  return matrix;
}

Matrix in_shared(Cta& cta, const Op& op, size_t operand, uint64_t start, int first, int count, int depth) {
  const Format format(op, operand);
  const ir::Integers& shape = op.attrs.integers(operand == 0 ? Attr::AMatrix : Attr::BMatrix);
  const uint64_t swizzle = shape[0], panel_stride = shape[1];
  Matrix matrix;
  for (int across = first; across < first + count; ++across)
    for (int k = 0; k < depth; ++k) {
      const uint64_t inner = static_cast<uint64_t>(shape[2] ? k : across) * format.bytes,
                     line = shape[2] ? across : k;
      uint64_t bits = 0;
      std::memcpy(
          &bits,
          shared_bytes(
              cta,
              swizzled(start + inner / swizzle * panel_stride + line * swizzle + inner % swizzle, swizzle),
              format.bytes),
          format.bytes);
      matrix.push_back(format.value(bits));
    }
  return matrix;
}

/// `sums` has each lane's registers. Each four are of eight columns: two neighbours, and two in the row eight
/// below.
void accumulate(const Op& op, std::span<uint64_t* const> sums, const Matrix& a, const Matrix& b,
                size_t depth) {
  const bool is_integer = op.attrs.get<Scalar>(Attr::AType) == Scalar::I8,
             overwrites = op.attrs.flag(Attr::Overwrites);
  const size_t count = a.size() / depth * (b.size() / depth) / kLanes;
  for (size_t lane = 0; lane < kLanes; ++lane)
    for (size_t r = 0; r < count; ++r) {
      const double *row = &a[(lane / 4 + r / 2 % 2 * 8) * depth],
                   *column = &b[(r / 4 * 8 + lane % 4 * 2 + r % 2) * depth];
      double product = 0;
      for (size_t k = 0; k < depth; ++k) product += row[k] * column[k];
      uint64_t& sum = sums[lane][r];
      if (overwrites) sum = 0;
      sum = is_integer ? static_cast<uint32_t>(sum + static_cast<int64_t>(product))
                       : std::bit_cast<uint32_t>(
                             static_cast<float>(std::bit_cast<float>(static_cast<uint32_t>(sum)) + product));
    }
}

std::vector<uint64_t*> accumulators_of(Warp warp, const Op& op) {
  std::vector<uint64_t*> sums;
  for (Thread& thread : warp) sums.push_back(thread.registers(op, 0));
  return sums;
}

}  // namespace

/// Lanes 8 m to 8 m + 7 name the rows of matrix m, and each lane has two neighbours of a row, or else of a
/// column.
void move_matrices(Warp warp, const Op& op) {
  const bool is_transposed = op.attrs.flag(Attr::Transposed);
  for (size_t matrix = 0; matrix < op.attrs.get<size_t>(Attr::Count); ++matrix)
    for (size_t lane = 0; lane < kLanes; ++lane) {
      uint64_t& word = warp[lane].registers(op, 0)[matrix];
      if (op.code == Opcode::LoadMatrices) word = 0;
      for (size_t half = 0; half < 2; ++half) {
        const size_t row = is_transposed ? lane % 4 * 2 + half : lane / 4,
                     column = is_transposed ? lane / 4 : lane % 4 * 2 + half;
        uint8_t* place =
            shared_bytes(*warp[0].cta, offset_of(warp[8 * matrix + row], op, 2), 16) + 2 * column;
        uint8_t* own = reinterpret_cast<uint8_t*>(&word) + 2 * half;
        op.code == Opcode::LoadMatrices ? std::memcpy(own, place, 2) : std::memcpy(place, own, 2);
      }
    }
}

void multiply_in_warp(Warp warp, const Op& op, gpu::MatrixUnit unit) {
  const gpu::WarpMma shape =
      gpu::warp_mma_for(unit, op.attrs.get<Scalar>(Attr::AType)).value_or(gpu::WarpMma{});
  const auto depth = static_cast<int>(shape.k);
  accumulate(op, accumulators_of(warp, op), in_registers(warp, op, 0, static_cast<int>(shape.m), depth),
             in_registers(warp, op, 1, 8, depth), depth);
}

void start_wgmma(Warp warp, const Op& op) {
  const int depth = 32 / Format(op, 0).bytes, first_row = static_cast<int>(warp[0].index / kLanes % 4 * 16);
  const bool has_a = !op.attrs.has(Attr::AMatrix);
  warp[0].mmas.add([&op, depth, first_row, has_a, cta = warp[0].cta, sums = accumulators_of(warp, op),
                    a = has_a ? in_registers(warp, op, 0, 16, depth) : Matrix{},
                    a_start = has_a ? 0 : offset_of(warp[0], op, 2), b_start = offset_of(warp[0], op, 4)] {
    accumulate(op, sums, has_a ? a : in_shared(*cta, op, 0, a_start, first_row, 16, depth),
               in_shared(*cta, op, 1, b_start, 0, op.attrs.get<int>(Attr::Count), depth), depth);
  });
}

}  // namespace anytile::simulator
