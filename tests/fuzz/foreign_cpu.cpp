#include "fuzz/foreign_cpu.h"

#include <cstring>
#include <sstream>

#include "compiler/generate.h"
#include "platform/files.h"
#include "platform/host/host.h"
#include "support/support.h"

namespace anytile::fuzz {
namespace {

using fmt::format;
using Output = platform::Compiler::Output;

/// After the instructions' descriptions in Intel's manual.
constexpr std::string_view kEmulation = R"(
static float bf16(unsigned word, int i) { word = word >> 16 * i << 16; float x; __builtin_memcpy(&x, &word, 4); return x; }
#define LANES(vector) for (unsigned lane = 0; lane < sizeof(vector) / sizeof((vector)[0]); ++lane)
__attribute__((noinline, unused)) static void fuse(float* c, float* a, float* b, int lanes, int direction) {
  for (int i = 0; i < lanes; ++i) {
    const double product = (double)a[i] * b[i], sum = product + c[i], part = sum - product;
    const float nearest = __builtin_fmaf(a[i], b[i], c[i]);
    const double error = __builtin_isinf(nearest) ? sum - nearest : sum - nearest + ((product - (sum - part)) + (c[i] - part));
    c[i] = error * direction > 0 ? __builtin_nextafterf(nearest, direction * __builtin_inff())
           : direction < 0 && sum == 0 ? -(-product - c[i]) : nearest;
  }
}
#define FUSE(c, a, b, direction) ({ __typeof__(c) x = a, y = b, z = c; fuse((float*)&z, (float*)&x, (float*)&y, sizeof z / 4, direction); c = z; })
#define at_asm_vfmadd231ps(c, a, b) FUSE(c, a, b, 0)
#define at_asm_vfnmadd231ps(c, a, b) FUSE(c, -a, b, 0)
#define at_asm_fma_down(c, a, b) FUSE(c, a, b, -1)
#define at_asm_fma_up(c, a, b) FUSE(c, a, b, 1)
#define at_asm_times_sign(x, y) LANES(x) x[lane] *= (((at_ints)y)[lane] > 0) - (((at_ints)y)[lane] < 0)
#define at_asm_signs(bits, x) bits = 0; LANES(x) bits |= (x[lane] < 0) << lane
#define at_asm_widen_bytes(to, from) LANES(to) to[lane] = (from)[lane]
#define at_asm_widen_halves at_asm_widen_bytes
#define at_asm_vfmadd231pd(c, a, b) c += a * b
#define at_asm_vdpbf16ps(c, a, b) ({ __typeof__(c) x = a, y = b, z = c; add_bf16_pairs(&z, &x, &y, sizeof z / 4); c = z; })
#define at_asm_vpdpwssd(c, a, b) ({ __typeof__(c) x = a, y = b, z = c; add_i16_pairs(&z, &x, &y, sizeof z / 4); c = z; })
#define at_asm_vpmaddwd at_asm_vpdpwssd
__attribute__((noinline, unused)) static void add_bf16_pairs(void* c, void* a, void* b, int words) {
  for (int i = 0; i < 2 * words; ++i) ((float*)c)[i / 2] += bf16(((unsigned*)a)[i / 2], i % 2) * bf16(((unsigned*)b)[i / 2], i % 2);
}
__attribute__((noinline, unused)) static void add_i16_pairs(void* c, void* a, void* b, int words) {
  for (int i = 0; i < 2 * words; ++i) ((unsigned*)c)[i / 2] += ((short*)a)[i] * ((short*)b)[i];
}
#define at_asm_stream(to, vector) *(to) = (vector)
#define at_asm_end_streams()
typedef union { unsigned short bits; _Float16 number; } half;
#define at_asm_widen_f16(to, from) LANES(to) to[lane] = (half){.bits = (from)[lane]}.number
#define at_asm_narrow_f16(to, from) LANES(from) to[lane] = (half){.number = from[lane]}.bits

static __thread union { unsigned words[16][16]; float floats[16][16]; signed char s[16][64]; unsigned char u[16][64]; } tiles[8];
static __thread int has_tiles;
#define TILE(number) tiles[has_tiles ? number : (__builtin_trap(), 0)]
#define ROWS for (int row = 0; row < 16; ++row)
#define at_asm_configure_tiles(shapes) has_tiles = 1
#define at_asm_release_tiles() has_tiles = 0
#define at_asm_zero_tile(tile) __builtin_memset(&TILE(tile), 0, 1024)
#define at_asm_load_tile(tile, place, stride) ROWS __builtin_memcpy(TILE(tile).u[row], (char*)(place) + row * stride, 64)
#define at_asm_load_passing_tile at_asm_load_tile
#define at_asm_store_tile(tile, place, stride) ROWS __builtin_memcpy((char*)(place) + row * stride, TILE(tile).u[row], 64)
#define at_asm_multiply_tiles(name, c, a, b) name(c, a, b)
#define DOTS(name, per_word) __attribute__((noinline, unused)) static void name(int c, int a, int b) { \
  ROWS for (int n = 0; n < 16; ++n) for (int k = 0; k < 16; ++k) for (int i = 0; i < per_word; ++i)
#define BYTES(x, y) DOTS(tdpb##x##y##d, 4) TILE(c).words[row][n] += tiles[a].x[row][4 * k + i] * tiles[b].y[k][4 * n + i]; }
DOTS(tdpbf16ps, 2) TILE(c).floats[row][n] += bf16(tiles[a].words[row][k], i) * bf16(tiles[b].words[k][n], i); }
BYTES(s, s) BYTES(s, u) BYTES(u, s) BYTES(u, u)
)";

void emulate(const codegen::GeneratedKernel& kernel, const ir::Grid& grid, std::span<const uint64_t> words) {
  std::string source(kEmulation);
  std::istringstream lines(kernel.source);
  for (std::string line; std::getline(lines, line);)
    if (!line.starts_with("#define at_asm_")) source += line + '\n';
  const auto compiler = platform::host::c_compiler("", platform::host::native_target(""));
  platform::host::Kernel(compiler->compile(source, Output::Binary).bytes, kernel.plan).launch(grid, words, 0);
}

/// The program reads all the regions from its input, and writes them to its output.
void run_in_qemu(const codegen::Target& target, const codegen::GeneratedKernel& kernel, const ir::Grid& grid,
                 std::span<const uint64_t> words, std::span<const Region> regions) {
  std::vector<std::string> arguments;
  for (const uint64_t word : words) arguments.push_back(format("{}ul", word));
  std::string memory;
  std::vector<size_t> starts;
  for (const Region& region : regions) {
    memory.resize(starts.emplace_back(round_up(std::ssize(memory), 16)));
    arguments[region.word] = format("(u64)memory + {}", memory.size() + words[region.word] -
                                                            reinterpret_cast<uint64_t>(region.bytes.data()));
    memory.append(region.bytes.data(), region.bytes.size());
  }
  const std::string source =
      kernel.source + format(R"(#include <stdio.h>
static _Alignas(64) char memory[{}], workspace[{}];
static i32 go_on(void* host, i32 reason) {{ return 0; }}
int main(void) {{
  if (fread(memory, sizeof memory, 1, stdin) != 1) return 1;
  {}((u64[]){{{}}}, (i64[]){{{}}}, 0, {}, workspace, go_on, 0);
  return fwrite(memory, sizeof memory, 1, stdout) != 1;
}})",
                             memory.size(), kernel.plan.workspace_bytes, kernel.plan.entry,
                             fmt::join(arguments, ", "), fmt::join(kernel.plan.grid_for(grid), ", "),
                             ir::block_count(grid));
  const platform::TemporaryDirectory directory;
  platform::write_file(directory / "in", memory);
  platform::write_file(
      directory / "kernel.s",
      platform::host::c_compiler("aarch64-linux-gnu-gcc", target)->compile(source, Output::Assembly).bytes);
  setenv("FUZZ_FOLDER", (directory / "").c_str(), 1);
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed
  if (std::system(
          R"(cd "$FUZZ_FOLDER" && aarch64-linux-gnu-gcc -static kernel.s -lm && qemu-aarch64 a.out <in >out)") !=
      0)
    fail("the kernel did not run under qemu-aarch64");
  memory = platform::read_file(directory / "out");
  for (size_t i = 0; i < regions.size(); ++i)
    std::memcpy(regions[i].bytes.data(), &memory[starts[i]], regions[i].bytes.size());
}

}  // namespace

void run_on_foreign_cpu(const codegen::Target& target, const ir::Function& function, const ir::Grid& grid,
                        std::span<const uint64_t> words, std::span<const Region> regions) {
  const codegen::GeneratedKernel kernel = codegen::generate(function, target);
  contains(codegen::kX86Levels, target.name) ? emulate(kernel, grid, words)
                                             : run_in_qemu(target, kernel, grid, words, regions);
}

}  // namespace anytile::fuzz
