#include "explain/account.h"

#include <set>

#include "analysis/views.h"
#include "codegen/choices.h"
#include "cpu/microkernel.h"
#include "gpu/layout/mma_layouts.h"
#include "inventory/units.h"

namespace anytile::explain {
namespace {

using codegen::Obstacle;
using fmt::format;
using ir::Op;

bool is_for(const ir::Hint& hint, const codegen::Target& target) {
  return hint.target == "default" || hint.target == target.architecture();
}

Obstacle why_not_followed(const ir::Hint& hint, const codegen::Target& target) {
  if (!is_for(hint, target)) return {format("it is for {}", hint.target), ""};
  if (target.dialect == codegen::Dialect::C || target.dialect == codegen::Dialect::OpenCl)
    return {"it is for NVIDIA's compiler", ""};
  const std::map<std::string_view, std::string_view> own{{"occupancy", "warps"},
                                                         {"num_worker_warps_per_cta", "warps"},
                                                         {"num_cta_in_cga", "cluster"},
                                                         {"latency", "stages"}};
  const auto found = own.find(hint.name);
  return {"anytile makes that choice itself",
          found == own.end() ? "" : format("pin `{}` at the launch, or tune it", found->second)};
}

}  // namespace

std::string name_of(const ir::Function& function, const Op& op) {
  const auto with_type = [&](std::string_view verb, ir::Value tile) {
    const ir::Type& type = function.type(tile);
    return format("{} {}[{}]", verb, ir::name_of(type.scalar()), fmt::join(type.shape, ", "));
  };
  if (op.is_access()) {
    const bool is_load = op.family() == ir::Family::Read, is_tiled = analysis::is_view_access(op);
    return with_type(op.is_atomic() ? "atomic"
                     : is_load      ? (is_tiled ? "load" : "gather")
                                    : (is_tiled ? "store" : "scatter"),
                     analysis::accessed_tile(op));
  }
  if (gpu::is_mma(op)) {
    const gpu::MmaShape shape = gpu::mma_shape(function, op);
    return format("mma {} {}x{}x{}", ir::name_of(function.type(op.operands[0]).scalar()), shape.m, shape.n,
                  shape.k);
  }
  if (op.code == ir::Opcode::Reduce || op.code == ir::Opcode::Scan)
    return with_type(op.name(), op.operands[0]);
  return op.is_elementwise() ? with_type(op.name(), op.result()) : std::string(op.name());
}

void Account::add_unfollowed_hints(const ir::Function& function) const {
  const codegen::Target& target = target_;
  const auto add = [&](const ir::Attributes& attrs, const ir::Location& location) {
    for (const auto& [attr, value] : attrs) {
      const auto* hints = std::get_if<ir::Hints>(&value);
      for (const ir::Hint& hint : hints ? *hints : ir::Hints{})
        if (hint.target != codegen::kPinnedTarget && hint.name != "allow_tma" &&
            !(gpu_kernel_ && gpu_kernel_->followed_hints.contains(hint.name) &&
              attrs.hint(target.architecture(), hint.name) == hint.value && is_for(hint, target)))
          sheet_.add_note({location, format("the hint {}={} is not followed", hint.name, hint.value),
                           why_not_followed(hint, target)});
    }
  };
  add(function.attrs, {});
  ir::walk(function.body, [&](const Op& op) { add(op.attrs, op.location); });
  if ((target.dialect == codegen::Dialect::C || target.dialect == codegen::Dialect::OpenCl) &&
      codegen::pinned_choices(function) != Choices{})
    sheet_.add_note({{},
                     "the pinned `warps`, `stages` and `cluster` are not followed",
                     {format("code for {} has no such choices", target.name), "leave them out"}});
}

void Account::on_cpu_kernel(const ir::Function& function) {
  function_ = function;
  ir::walk(function_.body, [&](const Op& op) {
    if (op.is_atomic())
      sheet_.line_at(op.location)
          .steps.push_back({.operation = name_of(function_, op),
                            .instruction = "an atomic instruction for each element",
                            .access = op.result()});
  });
}

void Account::on_cpu_mma(const Op& mma, bool is_direct) {
  if (is_direct)
    return sheet_.line_at(mma.location)
        .steps.push_back({.operation = name_of(function_, mma),
                          .instruction = "vfmadd231ps, with no packing for so few rows",
                          .width = format("vectors of {} bytes", target_.vector_bytes)});
  const codegen::cpu::Microkernel kernel(target_, function_, mma);
  const std::string instruction = kernel.instruction().empty() ? "multiply-adds" : kernel.instruction();
  sheet_.line_at(mma.location)
      .steps.push_back(
          {.operation = name_of(function_, mma),
           .instruction = format("{} on operands packed as {}", instruction, ir::name_of(kernel.packed)),
           .width = format("panels of {}", inventory::counted(kernel.panel_width, "column"))});
  const ir::Type& operand = function_.type(mma.operands[0]);
  if (target_.has_amx && !kernel.uses_tiles) {
    const bool suits = operand.scalar() == ir::Scalar::BF16 || operand.scalar() == ir::Scalar::I8;
    sheet_.add_note(
        {mma.location, "the MMA does not use AMX",
         suits ? Obstacle{format("it is smaller than 16x16x{}, or its accumulator is not f32 or i32",
                                 64 / operand.element.bytes()),
                          "use tiles at least that large, and such an accumulator"}
               : Obstacle{format("its operands are {}, not bf16 or i8", ir::name_of(operand.scalar())),
                          "convert both to bf16, if its precision is enough"}});
  }
}

void Account::on_cpu_access(const Op& access, int64_t run, bool is_in_place) {
  const ir::Type& tile = function_.type(analysis::accessed_tile(access));
  const bool is_load = access.family() == ir::Family::Read;
  const std::string operation = name_of(function_, access);
  sheet_.line_at(access.location)
      .steps.push_back({.operation = operation,
                        .instruction = is_in_place ? "read where it lies"
                                       : run == 1  ? "one element at a time"
                                       : is_load   ? "copied to the workspace"
                                                   : "written as it is computed",
                        .width = format("runs of {}", inventory::in_bytes(run * tile.element.bytes())),
                        .access = access.result()});
  if (tile.size() < kTileWorthANote) return;
  if (run == 1)
    sheet_.add_note({access.location, format("the {} moves one element at a time", operation),
                     codegen::lack_of_neighbours(access)});
  else if (is_load && !is_in_place && analysis::is_view_access(access))
    sheet_.add_note(
        {access.location, format("the {} is not read where it lies", operation),
         tile.scalar() == ir::Scalar::I1
             ? Obstacle{"a bool in memory may be any byte", "load the array as bytes"}
             : Obstacle{"the kernel may write to its array", "write to an array that does not overlap it"}});
}

}  // namespace anytile::explain
