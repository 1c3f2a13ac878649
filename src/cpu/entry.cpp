// The function that runs a range of blocks.
#include "cpu/loop_lowering.h"

namespace anytile::codegen::cpu {

using fmt::format;

Expr LoopLowering::reserve(std::string_view stem, std::string_view c_type, int64_t bytes) {
  Expr pointer = fresh(stem);
  declarations_.line(format("{0}* const {1} = ({0}*)(workspace + {2});", c_type, pointer, workspace_bytes_));
  // The spare line keeps buffers of power-of-two sizes out of each other's cache sets.
  workspace_bytes_ += round_up(bytes, kCacheLine) + kCacheLine;
  return pointer;
}

/// A kernel that transposes reads along one axis of the grid and writes along the other. Grouped
/// rasterisation keeps both accesses local.
std::optional<LoopLowering::RasterGroups> LoopLowering::choose_raster_groups() const {
  constexpr int64_t kTransposingWidth = 8;
  if (reuse_.wants_raster_groups) return RasterGroups{0, kRasterGroupWidth};
  std::optional<size_t> read, written;
  ir::walk(function().body, [&](const ir::Op& op) {
    if (!analysis::is_view_access(op)) return;
    for (const analysis::ViewAxis& axis : analysis::accessed_view(dataflow(), op).axes)
      if (const std::optional<size_t> along = dataflow().grid_axis(axis.index);
          axis.stride.is(1) && along && along < 2)
        (op.family() == ir::Family::Read ? read : written) = along;
  });
  if (!read || !written || read == written || analysis::may_wait_for_other_blocks(function()))
    return std::nullopt;
  return RasterGroups{*read, kTransposingWidth};
}

/// The generated code may use `step_x` and `step_y`, the likely offset to the next tile block, to prefetch.
std::string LoopLowering::lower_kernel(std::string_view entry) {
  if (!raster_groups_) {
    statement("const i64 step_x = 1, step_y = 0;");
    statement(
        "u32 block_x = first_block % grid_x, block_y = first_block / grid_x % grid_y, block_z = first_block "
        "/ grid_x / grid_y;");
  }
  open(ScopeKind::Loop, "for (i64 block = first_block; block < end_block; ++block)");
  if (raster_groups_) {
    const char across = "xy"[raster_groups_->axis], along = "yx"[raster_groups_->axis];
    emit("const i64 plane = (i64)grid_x * grid_y, group = block % plane / ({0}l * grid_{1}) * {0};",
         raster_groups_->width, along);
    emit("const i64 width = at_lesser(grid_{} - group, {}), rest = block % plane - group * grid_{};", across,
         raster_groups_->width, along);
    emit("const u32 block_{} = group + rest % width, block_{} = rest / width, block_z = block / plane;",
         across, along);
    emit("const i64 step_{0} = rest % width == width - 1, step_{1} = 1 - step_{0} * width;", along, across);
  }
  open(ScopeKind::Plain, "");
  lower_block(function().body);
  close();
  out_.directive("next_block:;");
  if (!raster_groups_)
    statement(
        "if (++block_x == grid_x) { block_x = 0; if (++block_y == grid_y) { block_y = 0; ++block_z; } }");
  close();
  out_.directive("stop:;");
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
  const std::string_view configure = uses_tiles_ ? "at_configure_tiles();" : "";
  if (uses_tiles_) declarations_.line(configure);
  for (const std::string& text : Polls::declarations(configure)) declarations_.line(text);
  return format(
      "void {}(const u64* arguments, const i64* grid, i64 first_block, i64 end_block, char* workspace, "
      "i32 (*poll)(void*, i32), void* host) {{\n{}{}}}\n",
      entry, declarations_.text(), out_.text());
}

}  // namespace anytile::codegen::cpu
