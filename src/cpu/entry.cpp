#include "cpu/entry.h"

#include "cpu/polls.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;

/// A kernel that transposes reads along one axis of the grid and writes along the other. Grouped
/// rasterisation keeps both accesses local.
std::optional<RasterGroups> groups_for_transposing(const analysis::Dataflow& dataflow) {
  constexpr int64_t kTransposingWidth = 8;
  std::optional<size_t> read, written;
  ir::walk(dataflow.function().body, [&](const ir::Op& op) {
    if (!analysis::is_view_access(op)) return;
    for (const analysis::ViewAxis& axis : analysis::accessed_view(dataflow, op).axes)
      if (const std::optional<size_t> along = dataflow.grid_axis(axis.index);
          axis.stride.is(1) && along && along < 2)
        (op.family() == ir::Family::Read ? read : written) = along;
  });
  if (!read || !written || read == written || analysis::may_wait_for_other_blocks(dataflow.function()))
    return std::nullopt;
  return RasterGroups{*read, kTransposingWidth};
}

/// The tile block's code may use `step_x` and `step_y`, the likely offset to the next tile block, to
/// prefetch.
void loop_over_blocks(Code& out, const std::optional<RasterGroups>& groups,
                      const std::function<void()>& lower_tile_block) {
  for (const char* name : {"block", "step_x", "step_y"}) out.note_variable(name, "i64");
  for (const char* name : {"block_x", "block_y", "block_z", "grid_x", "grid_y", "grid_z"})
    out.note_variable(name, "u32");
  if (!groups) {
    out.statement("const i64 step_x = 1, step_y = 0;");
    out.statement(
        "u32 block_x = first_block % grid_x, block_y = first_block / grid_x % grid_y, block_z = first_block "
        "/ grid_x / grid_y;");
  }
  out.open(ScopeKind::Loop, "for (i64 block = first_block; block < end_block; ++block)");
  if (groups) {
    const char across = "xy"[groups->axis], along = "yx"[groups->axis];
    out.emit("const i64 plane = (i64)grid_x * grid_y, group = block % plane / ({0}l * grid_{1}) * {0};",
             groups->width, along);
    out.emit("const i64 width = at_lesser(grid_{} - group, {}), rest = block % plane - group * grid_{};",
             across, groups->width, along);
    out.emit("const u32 block_{} = group + rest % width, block_{} = rest / width, block_z = block / plane;",
             across, along);
    out.emit("const i64 step_{0} = rest % width == width - 1, step_{1} = 1 - step_{0} * width;", along,
             across);
  }
  out.open(ScopeKind::Plain, "");
  lower_tile_block();
  out.close();
  out.directive("next_block:;");
  if (!groups)
    out.statement(
        "if (++block_x == grid_x) { block_x = 0; if (++block_y == grid_y) { block_y = 0; ++block_z; } }");
  out.close();
}

}  // namespace

std::string write_entry(Context& context, const Mmas& mmas, std::string_view name,
                        const std::function<void()>& lower_tile_block) {
  Code& out = context.out;
  const std::vector<ir::Value>& parameters = out.function().body.arguments;
  for (size_t i = 0; i < parameters.size(); ++i)
    out.declare_at_entry(format("{0} {1}; __builtin_memcpy(&{1}, arguments + {2}, sizeof {1});",
                                c_type(out.type(parameters[i]).element), Lowering::name(parameters[i]), i));
  out.declare_at_entry("const u32 grid_x = grid[0], grid_y = grid[1], grid_z = grid[2];");

  context.raster_groups = mmas.reuse().wants_raster_groups ? RasterGroups{0, kRasterGroupWidth}
                                                           : groups_for_transposing(context.dataflow);
  loop_over_blocks(out, context.raster_groups, lower_tile_block);
  out.directive("stop:;");
  if (context.has_streamed) out.statement("at_asm_end_streams();");
  if (mmas.uses_tiles()) out.statement("at_asm_release_tiles();");

  out.declare_at_entry("*workspace = 1;");  // See Code::reserve_cleared.
  const std::string_view configure = mmas.uses_tiles() ? "at_configure_tiles();" : "";
  if (mmas.uses_tiles()) out.declare_at_entry(configure);
  for (const std::string& text : Polls::declarations(configure)) out.declare_at_entry(text);
  return out.text(format(
      "void {}(const u64* arguments, const i64* grid, i64 first_block, i64 end_block, char* workspace, "
      "i32 (*poll)(void*, i32), void* host)",
      name));
}

}  // namespace anytile::codegen::cpu
