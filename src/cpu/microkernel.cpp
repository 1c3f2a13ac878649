#include "cpu/microkernel.h"

#include <functional>

#include "codegen/emit/source_writer.h"
#include "cpu/buffer.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Scalar;

constexpr int64_t kMostPairs = 16;
constexpr int64_t kUnrolledWords = 4;
/// An AMX tile has 16 rows of 16 words.
constexpr int64_t kTileSide = 16;

}  // namespace

std::vector<RowBlocks> cover_rows(int64_t rows, int64_t height) {
  const int64_t whole = rows / height, rest = rows % height;
  if (whole == 0) return {{rows, 1}};
  if (rest == 0) return {{height, whole}};
  if (2 * rest > height) return {{height, whole}, {rest, 1}};
  return {{height, whole - 1}, {(height + rest) / 2, 2}};
}

Microkernel::Microkernel(const Target& target, const ir::Function& function, const ir::Op& mma) {
  const ir::Type &first = function.type(mma.operands[0]), &result = function.type(mma.result());
  packed = accumulator = working_type(result.scalar());
  rows = result.shape[result.rank() - 2];
  columns = result.shape.back();
  k = first.shape.back();
  lanes_ = std::min<int64_t>(columns, target.vector_bytes / ir::byte_size(accumulator));

  const bool is_bf16 = first.scalar() == Scalar::BF16 && accumulator == Scalar::F32,
             is_i8 = first.scalar() == Scalar::I8 && accumulator == Scalar::I32;
  // Processors with AMX multiply pairs of bf16 at little more than half the speed of f32.
  const bool has_fast_pairs = is_bf16 ? target.has_bf16_pairs && !target.has_amx : is_i8 && target.has_avx();
  uses_tiles = target.has_amx && (is_bf16 || is_i8) && std::min(rows, columns) >= kTileSide &&
               k * first.element.bytes() >= 4 * kTileSide;
  if (uses_tiles) {
    const auto sign = [&](ir::Attr attr) { return mma.attrs.flag(attr) ? 's' : 'u'; };
    instruction_ =
        is_bf16 ? "tdpbf16ps" : format("tdpb{}{}d", sign(ir::Attr::Signed), sign(ir::Attr::SignedRhs));
    packed = first.scalar();
  } else if (lanes_ >= 4 && k >= 2 && has_fast_pairs) {
    instruction_ = is_bf16 ? "vdpbf16ps" : target.has_vnni ? "vpdpwssd" : "vpmaddwd";
    packed = is_bf16 ? Scalar::BF16 : Scalar::I16;
  } else if (target.has_avx() && ir::is_float(accumulator) && lanes_ * ir::byte_size(accumulator) >= 16) {
    // Left to choose among the three forms of this instruction, gcc moves accumulators between registers
    // until they spill.
    instruction_ = accumulator == Scalar::F32 ? "vfmadd231ps" : "vfmadd231pd";
  }
  per_word = ir::byte_size(accumulator) / ir::byte_size(packed);
  // Three quarters of the registers hold the accumulator.
  const int64_t vectors = std::min<int64_t>(columns / lanes_, uses_tiles ? 2 : target.vector_registers / 8);
  panel_width = vectors * lanes_;
  block_rows_ = uses_tiles ? 2 * kTileSide : target.vector_registers * 3 / 4 / std::max<int64_t>(vectors, 2);
  if (instruction_ == "vpmaddwd") block_rows_ = block_rows_ * 2 / 3;  // Products need temporary registers.
}

int64_t Microkernel::pairs_worth_gathering() const {
  const int64_t panel_bytes = (uses_tiles ? 32 : 16) << 10;
  return std::clamp<int64_t>(panel_bytes / (panel_width * k * ir::byte_size(packed)), 1, kMostPairs);
}

class Microkernel::Writer {
 public:
  explicit Writer(const Microkernel& kernel)
      : kernel_(kernel),
        word_(c_type({kernel.accumulator})),
        words_(kernel.k / kernel.per_word),
        step_(kernel.uses_tiles ? kTileSide : std::min(words_, kUnrolledWords)),
        blocks_(cover_rows(kernel.rows, kernel.block_rows_)) {}

  std::string text() && {
    // Only here may the compiler fuse a multiply with an add.
    if (kernel_.instruction_.empty())
      out_.directive("#ifndef __clang__\n__attribute__((optimize(\"fp-contract=fast\")))\n#endif");
    out_.open(format(
        "static __attribute__((noinline)) void at_multiply_{}_{}x{}x{}_{}_{:d}{:d}{:d}({}* c, const void* "
        "const* a, const void* const* b, i64 count, i64 rows, i64 columns)",
        word_, kernel_.rows, kernel_.columns, kernel_.k, kernel_.instruction_, kernel_.overwrites,
        kernel_.prefetches[0], kernel_.prefetches[1], word_));
    out_.directive("#pragma STDC FP_CONTRACT ON");
    line("typedef {} vector __attribute__((vector_size({}), aligned(4), may_alias));", word_,
         kernel_.lanes_ * ir::byte_size(kernel_.accumulator));
    for (const size_t i : {0, 1})
      if (kernel_.prefetches[i])
        line("const char* next_{0} = (const char*){0}[count - 1] + {1};", "ab"[i], bytes_of(i));
    out_.open(format("for (i64 column = 0; column < columns; column += {})", kernel_.panel_width));
    int64_t first = 0;
    for (const auto& [height, count] : blocks_) {
      if (count == 0) continue;
      out_.directive("#pragma GCC unroll 1");
      out_.open(format("for (i64 row = {}; row < {} && row < rows; row += {})", first, first + height * count,
                       height));
      line("{}* const sums = c + row * {} + column;", word_, kernel_.columns);
      kernel_.uses_tiles ? write_tiles(height / kTileSide) : write_vectors(height);
      out_.close();
      first += height * count;
    }
    out_.close();
    out_.close();
    return out_.text();
  }

 private:
  template <typename... Args>
  void line(fmt::format_string<Args...> pattern, Args&&... args) {
    out_.line(format(pattern, std::forward<Args>(args)...));
  }

  int64_t bytes_of(size_t operand) const {
    return (operand == 0 ? kernel_.rows : kernel_.columns) * kernel_.k * ir::byte_size(kernel_.packed);
  }

  /// Emits the loop over K. `body` sees `step_` words of K at `left` and `right`. Prefetches are spread over
  /// all the steps.
  void for_each_step(const std::function<void()>& body) {
    int64_t steps = 0;
    for (const RowBlocks& blocks : blocks_)
      steps += blocks.count * (kernel_.columns / kernel_.panel_width) * (words_ / step_);
    out_.open("for (i64 pair = 0; pair < count; ++pair)");
    line("const {0} *left = (const {0}*)a[pair] + row * {1}, *right = (const {0}*)b[pair] + column * {1};",
         word_, words_);
    out_.directive("#pragma GCC unroll 1");
    out_.open(format("for (i64 k = 0; k < {0}; k += {1}, left += {1}, right += {2})", words_, step_,
                     step_ * kernel_.panel_width));
    body();
    for (const size_t i : {0, 1}) {
      if (!kernel_.prefetches[i]) continue;
      const int64_t bytes = ceil_div(bytes_of(i), steps);
      for (int64_t offset = 0; offset < bytes; offset += kCacheLine)
        line("at_prefetch(next_{} + {});", "ab"[i], offset);
      line("next_{} += {};", "ab"[i], bytes);
    }
    out_.close();
    out_.close();
  }

  void write_vectors(int64_t height) {
    const int64_t lanes = kernel_.lanes_, vectors = kernel_.panel_width / lanes;
    const auto for_each_vector =
        [&](const std::function<void(const Expr& accumulator, const Expr& place)>& body) {
          for (int64_t i = 0; i < height * vectors; ++i)
            body(format("c{}_{}", i / vectors, i % vectors),
                 format("*(vector*)(sums + {})", i / vectors * kernel_.columns + i % vectors * lanes));
        };
    // Small terms would lose their last bits if they were added to `c` one by one, so the registers start
    // from zero. It is minus zero, which changes no sum.
    for_each_vector([&](const Expr& accumulator, const Expr& /*place*/) {
      line("vector {} = {};", accumulator, kernel_.overwrites ? "{0}" : "-(vector){0}");
    });
    for_each_step([&] {
      for (int64_t k = 0; k < step_; ++k) {
        out_.open("");
        for (int64_t j = 0; j < vectors; ++j)
          line("const vector b{} = *(const vector*)(right + {});", j, k * kernel_.panel_width + j * lanes);
        for (int64_t i = 0; i < height; ++i) {
          const Expr word = format("left[{}]", i * words_ + k);
          if (!kernel_.instruction_.empty())
            line("const vector a{} = {{{}}};", i, fmt::join(std::vector(lanes, word), ", "));
          for (int64_t j = 0; j < vectors; ++j)
            kernel_.instruction_.empty()
                ? line("c{0}_{1} += {2} * b{1};", i, j, word)
                : line("at_asm_{2}(c{0}_{1}, a{0}, b{1});", i, j, kernel_.instruction_);
        }
        out_.close();
      }
    });
    for_each_vector([&](const Expr& accumulator, const Expr& place) {
      line("{} {} {};", place, kernel_.overwrites ? "=" : "+=", accumulator);
    });
  }

  /// AMX tiles 0 to 3 hold the accumulator, 4 and 5 the A operand, and 6 and 7 the B operand.
  void write_tiles(int64_t down) {
    const int64_t across = kernel_.panel_width / kTileSide, stride = 4 * kernel_.columns;
    const auto place = [&](int64_t tile) {
      return format("sums + {}", (tile / across * kernel_.columns + tile % across) * kTileSide);
    };
    for (int64_t tile = 0; tile < down * across; ++tile)
      kernel_.overwrites ? line("at_asm_zero_tile({});", tile)
                         : line("at_asm_load_passing_tile({}, {}, {});", tile, place(tile), stride);
    for_each_step([&] {
      for (int64_t i = 0; i < down; ++i) {
        line("at_asm_load_passing_tile({}, left + {}, {});", 4 + i, i * kTileSide * words_, 4 * words_);
        for (int64_t j = 0; j < across; ++j) {
          if (i == 0)
            line("at_asm_load_tile({}, right + {}, {});", 6 + j, j * kTileSide, 4 * kernel_.panel_width);
          line("at_asm_multiply_tiles({}, {}, {}, {});", kernel_.instruction_, i * across + j, 4 + i, 6 + j);
        }
      }
    });
    for (int64_t tile = 0; tile < down * across; ++tile)
      line("at_asm_store_tile({}, {}, {});", tile, place(tile), stride);
  }

  const Microkernel& kernel_;
  std::string_view word_;
  int64_t words_, step_;  ///< Words along K: of an operand, and of one iteration of the inner loop.
  std::vector<RowBlocks> blocks_;
  SourceWriter out_;
};

std::vector<Helper> Microkernel::helpers() const {
  std::vector<Helper> all;
  if (instruction_ == "vpmaddwd")
    all.push_back(
        {R"(#define at_asm_vpmaddwd(c, a, b) { vector p; __asm__("vpmaddwd %2, %1, %0" : "=v"(p) : "v"(a), "v"(b)); c += p; })"});
  else if (!instruction_.empty() && !uses_tiles)
    all.push_back(
        {format(R"(#define at_asm_{0}(c, a, b) __asm__("{0} %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)))",
                instruction_)});
  all.push_back({Writer(*this).text()});
  return all;
}

std::vector<Helper> tile_helpers() {
  const auto access = [](std::string_view name, std::string_view instruction) -> Helper {
    return {format(
        R"(#define at_asm_{}(tile, place, stride) __asm__ volatile({} :: "r"(place), "r"((i64)stride) : "memory"))",
        name, instruction)};
  };
  return {
      access("load_tile", R"("tileloadd (%0,%1,1), %%tmm" #tile)"),
      access("load_passing_tile",
             R"("tileloaddt1 (%0,%1,1), %%tmm" #tile)"),  // Does not evict lines from L1.
      access("store_tile", R"x("tilestored %%tmm" #tile ", (%0,%1,1)")x"),
      {R"(#define at_asm_zero_tile(tile) __asm__ volatile("tilezero %%tmm" #tile :))"},
      {R"(#define at_asm_multiply_tiles(name, c, a, b) __asm__ volatile(#name " %%tmm" #b ", %%tmm" #a ", %%tmm" #c :))"},
      {R"(#define at_asm_configure_tiles(shapes) __asm__ volatile("ldtilecfg %0" :: "m"(shapes)))"},
      {R"(#define at_asm_release_tiles() __asm__ volatile("tilerelease"))"},
      {R"(void at_configure_tiles(void) {
  static const struct { u8 palette, reserved[15]; u16 row_bytes[16]; u8 rows[16]; } shapes = {
      1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  at_asm_configure_tiles(shapes);
})"},
  };
}

}  // namespace anytile::codegen::cpu
