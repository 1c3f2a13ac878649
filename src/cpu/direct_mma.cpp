#include "cpu/direct_mma.h"

#include "cpu/loops.h"
#include "cpu/microkernel.h"
#include "cpu/transposes.h"
#include "cpu/vector_run.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Scalar;
using ir::Value;

/// Of a K-major B. The lanes of so many sums are added up together.
constexpr int64_t kColumnsAtOnce = 4;
/// With more rows, a B that is not K-major is packed.
constexpr int64_t kMostRowsAlongColumns = 4;

bool is_k_major(const Context& context, Value b) {
  return context.tiles.fastest_axis(b) == context.type(b).rank() - 2;
}

class DirectMma {
 public:
  DirectMma(Context& context, const Op& mma, const Buffer& sums)
      : context_(context),
        out_(context.out),
        b_(mma.operands[1]),
        sums_(sums),
        rank_(context.type(b_).rank()),
        rows_(context.type(mma.result()).shape[rank_ - 2]),
        columns_(context.type(b_).shape.back()),
        k_(context.type(b_).shape[rank_ - 2]),
        a_(rows_of_floats(mma.operands[0])) {}

  /// Each sum is a dot product of two runs along K.
  void along_k(const Expr& wanted_rows) {
    const int64_t height = context_.target.vector_registers * 3 / 4 / kColumnsAtOnce,
                  length = std::min(k_, kLongestRun);
    std::vector<std::pair<int64_t, int64_t>> passes;  // The first row, and how many.
    for (int64_t first = 0; const RowBlocks& blocks : cover_rows(rows_, height))
      for (int64_t i = 0; i < blocks.count; ++i, first += blocks.height)
        passes.emplace_back(first, blocks.height);
    repeat(out_, std::to_string(columns_ / kColumnsAtOnce), false, [&](const Expr& group) {
      repeat(out_, std::to_string(k_ / length), false, [&](const Expr& piece) {
        const Expr column = format("{} * {}", group, kColumnsAtOnce), k = format("{} * {}", piece, length);
        std::vector<VectorRun> columns;
        for (int64_t j = 0; j < kColumnsAtOnce; ++j) {
          columns.emplace_back(context_, Run{at(k, format("({} + {})", column, j)), rank_ - 2, length}, b_);
          if (passes.size() > 1) columns.back().compute_once();
        }
        for (size_t pass = 0; pass < passes.size(); ++pass) {
          const int64_t first = passes[pass].first, count = passes[pass].second;
          out_.open(ScopeKind::Plain, format("if ({} < {})", first, wanted_rows));
          const Sums sums = declare_sums(count, kColumnsAtOnce);
          const int64_t part = std::min(length, kElementsBetweenPrefetches);
          repeat(out_, std::to_string(length / part), false, [&](const Expr& which) {
            // The passes share the prefetches, so that memory is busy during all of them.
            for (size_t j = pass; j < columns.size(); j += passes.size())
              columns[j].prefetch_at(format("{} * {}", which, part), part, kColumnsAtOnce);
            repeat(out_, std::to_string(part / context_.lanes()), false, [&](const Expr& step) {
              const Expr offset = format("{} * {} + {} * {}", which, part, step, context_.lanes());
              std::vector<Expr> left;
              for (int64_t i = 0; i < count; ++i)
                left.push_back(out_.let(
                    "at_floats", "left",
                    format("at_load_f32({} + {})", a_.address(at(std::to_string(first + i), k)), offset)));
              for (size_t j = 0; j < columns.size(); ++j)
                accumulate(sums, j, left, columns[j].vector_at(offset));
            });
          });
          for (int64_t i = 0; i < count; ++i)
            out_.emit("at_add_totals({}, {});", sums_.address(at(std::to_string(first + i), column)),
                      fmt::join(sums[i], ", "));
          out_.close();
        }
      });
    });
  }

  /// Each row of B, times one element of A, is added to a row of sums.
  void along_columns() {
    const int64_t lanes = context_.lanes(),
                  vectors = std::min(columns_ / lanes, context_.target.vector_registers / 2 / rows_);
    repeat(out_, std::to_string(columns_ / lanes / vectors), false, [&](const Expr& panel) {
      const Expr column = format("{} * {}", panel, vectors * lanes);
      const Sums sums = declare_sums(rows_, vectors);
      repeat(out_, std::to_string(k_), false, [&](const Expr& k) {
        VectorRun row(context_, Run{at(k, column), rank_ - 1, vectors * lanes}, b_);
        std::vector<Expr> left;
        for (int64_t i = 0; i < rows_; ++i)
          left.push_back(
              out_.let("at_floats", "left", format("at_same_floats({})", a_.at(at(std::to_string(i), k)))));
        row.prefetch_at("0", vectors * lanes, k_);
        for (int64_t j = 0; j < vectors; ++j)
          accumulate(sums, j, left, row.vector_at(std::to_string(j * lanes)));
      });
      for (int64_t i = 0; i < rows_; ++i)
        for (int64_t j = 0; j < vectors; ++j)
          out_.emit("*(at_floats*)({} + {}) += {};", sums_.address(at(std::to_string(i), column)), j * lanes,
                    sums[i][j]);
    });
  }

 private:
  using Sums = std::vector<std::vector<Expr>>;

  Coordinates at(const Expr& row, const Expr& column) const {
    return rank_ == 2 ? Coordinates{row, column} : Coordinates{"0", row, column};
  }

  Buffer rows_of_floats(Value a) {
    const ir::Type& tile = context_.type(a);
    if (const std::optional<Buffer>& given = context_.tiles.buffer(a);
        given && tile.scalar() == Scalar::F32 && given->strides.back() == "1")
      return *given;
    Buffer floats = context_.tiles.allocate({Scalar::F32}, tile.shape);
    along(context_, rank_ - 1, a, [&] {
      for_each_run(context_, {.shape = tile.shape, .inner = rank_ - 1}, [&](const Run& run) {
        write_run(context_, run, a, floats.address(run.first), {}, Scalar::F32);
      });
    });
    return floats;
  }

  /// They start from minus zero, which changes no sum.
  Sums declare_sums(int64_t rows, int64_t vectors) {
    Sums sums(rows);
    for (std::vector<Expr>& row : sums)
      for (int64_t j = 0; j < vectors; ++j)
        out_.emit("at_floats {} = -(at_floats){{0}};", row.emplace_back(out_.fresh("sum")));
    return sums;
  }

  void accumulate(const Sums& sums, size_t vector, std::span<const Expr> left, const Expr& right) {
    for (size_t i = 0; i < sums.size(); ++i)
      out_.emit("{0} = at_fmas({1}, {2}, {0});", sums[i][vector], left[i], right);
  }

  Context& context_;
  Code& out_;
  const Value b_;
  const Buffer& sums_;
  const size_t rank_;
  const int64_t rows_, columns_, k_;
  const Buffer a_;
};

}  // namespace

bool suits_direct_mma(const Context& context, const Op& mma) {
  const Microkernel packed(context.target, context.out.function(), mma);
  if (!context.target.has_avx() || packed.accumulator != Scalar::F32 || packed.uses_tiles ||
      packed.k < context.lanes() || context.type(mma.result()).size() > packed.rows * packed.columns)
    return false;
  if (!is_k_major(context, mma.operands[1]))
    return packed.rows <= kMostRowsAlongColumns && packed.columns >= context.lanes();
  // Packing this B would transpose it too. Adding up the lanes of each sum costs about as much as a few more
  // steps along K.
  const int64_t most_rows = packed.per_word > 1 ? 8
                            : packed.k >= 256   ? 32
                                                : std::min<int64_t>(16, packed.k / 4);
  return packed.columns >= kColumnsAtOnce && packed.rows <= most_rows;
}

void multiply_directly(Context& context, const Op& mma, const Buffer& sums, const Expr& wanted_rows) {
  context.out.nest([&] {
    DirectMma direct(context, mma, sums);
    is_k_major(context, mma.operands[1]) ? direct.along_k(wanted_rows) : direct.along_columns();
  });
}

}  // namespace anytile::codegen::cpu
