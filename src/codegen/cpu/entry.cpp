// The function that runs a range of blocks.
#include "codegen/cpu/loop_lowering.h"

namespace anytile::codegen::cpu {

using fmt::format;

Expr LoopLowering::reserve(std::string_view stem, std::string_view c_type, int64_t bytes) {
  Expr pointer = fresh(stem);
  declarations_.line(format("{0}* const {1} = ({0}*)(workspace + {2});", c_type, pointer, workspace_bytes_));
  // The spare line keeps buffers of power-of-two sizes out of each other's cache sets.
  workspace_bytes_ += round_up(bytes, kCacheLine) + kCacheLine;
  return pointer;
}

std::string LoopLowering::lower_kernel(std::string_view entry) {
  if (!reuse_.in_bands)
    statement(
        "u32 block_x = first_block % grid_x, block_y = first_block / grid_x % grid_y, block_z = first_block / "
        "grid_x / grid_y;");
  open(ScopeKind::Loop, "for (i64 block = first_block; block < end_block; ++block)");
  if (reuse_.in_bands) {
    emit("const i64 plane = (i64)grid_x * grid_y, band = block % plane / ({0}l * grid_y) * {0};", kBand);
    emit("const i64 width = grid_x - band < {0} ? grid_x - band : {0}, rest = block % plane - band * grid_y;", kBand);
    statement("const u32 block_x = band + rest % width, block_y = rest / width, block_z = block / plane;");
  }
  open(ScopeKind::Plain, "");
  lower_block(function().body);
  close();
  out_.directive("next_block:;");
  if (!reuse_.in_bands)
    statement("if (++block_x == grid_x) { block_x = 0; if (++block_y == grid_y) { block_y = 0; ++block_z; } }");
  close();
  if (streams_) statement("at_asm_end_streams();");
  if (uses_tiles_) statement("at_asm_release_tiles();");

  const std::vector<ir::Value>& parameters = function().body.arguments;
  for (size_t i = 0; i < parameters.size(); ++i)
    declarations_.line(format("{0} {1}; __builtin_memcpy(&{1}, arguments + {2}, sizeof {1});",
                              c_type(type(parameters[i]).element), name(parameters[i]), i));
  declarations_.line("const u32 grid_x = grid[0], grid_y = grid[1], grid_z = grid[2];");
  for (const auto& [pointer, bytes] : cleared_)
    declarations_.line(format("if (!*workspace) __builtin_memset({}, 0, {});", pointer, bytes));
  if (!cleared_.empty()) declarations_.line("*workspace = 1;");
  if (uses_tiles_) declarations_.line("at_configure_tiles();");
  return format(
      "void {}(const u64* arguments, const i64* grid, i64 first_block, i64 end_block, char* workspace) {{\n{}{}}}\n",
      entry, declarations_.text(), out_.text());
}

}  // namespace anytile::codegen::cpu
