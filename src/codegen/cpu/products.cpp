// Matrix products: both factors are packed in the accumulator's working type, and a microkernel
// keeps a block of the accumulator in vector registers for the whole depth of the tile.
#include "codegen/cpu/loop_lowering.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Value;

/// With the vectors across, these fill all but a few registers.
constexpr int64_t kRowsInRegisters = 6;

/// c[rows, vectors * lanes] += a[rows, depth] * b[depth, vectors * lanes], with `b` dense.
struct Microkernel {
  ir::Scalar scalar;
  int64_t rows, vectors, lanes, depth, c_stride;

  std::string name() const {
    return format("multiply_{}_{}x{}x{}_{}", c_type({scalar}), rows, vectors * lanes, depth, c_stride);
  }

  std::string text() const {
    SourceWriter out;
    const std::string_view element = c_type({scalar});
    const auto for_each_sum = [&](const std::function<void(int64_t, int64_t)>& body) {
      for (int64_t i = 0; i < rows * vectors; ++i) body(i / vectors, i % vectors);
    };
    // Only here may the compiler fuse a multiply with an add.
    out.directive("#ifndef __clang__\n__attribute__((optimize(\"fp-contract=fast\")))\n#endif");
    out.open(format("__attribute__((noinline)) static void {0}(const {1}* a, const {1}* b, {1}* c)", name(),
                    element));
    out.directive("#pragma STDC FP_CONTRACT ON");
    out.line(format("typedef {} vector __attribute__((vector_size({}), aligned(4), may_alias));", element,
                    lanes * ir::byte_size(scalar)));
    for_each_sum([&](int64_t i, int64_t j) {
      out.line(format("vector c{}_{} = *(vector*)(c + {});", i, j, i * c_stride + j * lanes));
    });
    out.directive("#pragma GCC unroll 4");
    out.open(format("for (i64 k = 0; k < {}; ++k, ++a, b += {})", depth, vectors * lanes));
    for (int64_t j = 0; j < vectors; ++j)
      out.line(format("const vector b{} = *(const vector*)(b + {});", j, j * lanes));
    for_each_sum(
        [&](int64_t i, int64_t j) { out.line(format("c{0}_{1} += a[{2}] * b{1};", i, j, i * depth)); });
    out.close();
    for_each_sum([&](int64_t i, int64_t j) {
      out.line(format("*(vector*)(c + {}) = c{}_{};", i * c_stride + j * lanes, i, j));
    });
    out.close();
    return out.text();
  }
};

/// Covers `rows` with (height, count) pairs. Two rows alone would leave the multipliers waiting.
std::vector<std::pair<int64_t, int64_t>> row_blocks(int64_t rows) {
  if (rows < kRowsInRegisters) return {{rows, 1}};
  const int64_t fours = rows % kRowsInRegisters == 4 ? 1 : 2;
  return {{kRowsInRegisters, (rows - 4 * fours) / kRowsInRegisters}, {4, fours}};
}

}  // namespace

void LoopLowering::lower_product(const Op& op) {
  const Value a = op.operands[0], b = op.operands[1], c = op.operands[2];
  const ir::Type& result = type(op.result());
  const ir::Scalar working = working_type(result.scalar());
  const size_t rank = result.rank();
  const int64_t batch = rank == 3 ? result.shape[0] : 1, rows = result.shape[rank - 2],
                columns = result.shape[rank - 1];
  const int64_t depth = type(a).shape.back();
  const int64_t lanes = std::min<int64_t>(columns, target_.vector_bytes / ir::byte_size(working));
  const int64_t vectors = std::min<int64_t>(columns / lanes, target_.vector_registers / 8),
                width = vectors * lanes;
  const auto widened = [&](Value value, const Coordinates& at, ir::Attr sign) {
    return widen(type(value).scalar(), element(value, at), op.attrs.flag(sign));
  };

  const Buffer packed_a = allocate({working}, type(a).shape);
  for_each({type(a).shape}, [&](const Coordinates& at) {
    emit("{} = {};", packed_a.at(at), widened(a, at, ir::Attr::Signed));
  });
  // In panels of `width` columns, but filled row by row, as memory is best read.
  const Buffer packed_b = allocate({working}, {batch, columns / width, depth, width});
  for_each({{batch, depth, columns / width, width}}, [&](const Coordinates& at) {
    Coordinates source{at[1], format("({} * {} + {})", at[2], width, at[3])};
    if (rank == 3) source.insert(source.begin(), at[0]);
    emit("{} = {};", packed_b.at({at[0], at[2], at[1], at[3]}), widened(b, source, ir::Attr::SignedRhs));
  });

  const bool in_place = working == result.scalar() && buffers_[c] && buffers_[c]->is_own &&
                        dataflow().users(c).size() == 1 && dataflow().block_of(c) == dataflow().block_of(op);
  Buffer sums = in_place ? *buffers_[c] : allocate({working}, result.shape);
  if (!in_place)
    for_each({result.shape},
             [&](const Coordinates& at) { emit("{} = {};", sums.at(at), widened(c, at, ir::Attr::Signed)); });

  for_each({.shape = {batch, columns / width}, .independent = false}, [&](const Coordinates& panel) {
    int64_t first_row = 0;
    for (const auto& [height, count] : row_blocks(rows)) {
      const Microkernel kernel{working, height, vectors, lanes, depth, columns};
      functions_[kernel.name()] = kernel.text();
      const Expr row = format("({} * {} + row)", panel[0], rows);
      emit("for (i64 row = {}; row < {}; row += {}) {}({} + {} * {}, &{}, {} + {} * {} + {} * {});",
           first_row, first_row + height * count, height, kernel.name(), packed_a.pointer, row, depth,
           packed_b.at({panel[0], panel[1], "0", "0"}), sums.pointer, row, columns, panel[1], width);
      first_row += height * count;
    }
  });

  if (working == result.scalar()) return bind(op.result(), std::move(sums));
  Buffer rounded = allocate(result.element, result.shape);
  for_each({result.shape}, [&](const Coordinates& at) {
    emit("{} = {};", rounded.at(at), narrow(result.scalar(), sums.at(at)));
  });
  bind(op.result(), std::move(rounded));
}

}  // namespace anytile::codegen::cpu
