#include "gpu/transform/narrow_accesses.h"

namespace anytile::gpu {
namespace {

/// Whether `pointers` are offsets from a parameter that is not known to be aligned.
bool is_from_misaligned_array(const KernelAnalysis& kernel, Value pointers) {
  if (kernel.dataflow.parameter(pointers)) return kernel.facts[pointers].divisibility < kVectorBytes;
  const Op* op = kernel.dataflow.definition(kernel.dataflow.without_assumptions(pointers));
  return op && (op->code == Opcode::Offset || op->family() == ir::Family::Rearrange) &&
         is_from_misaligned_array(kernel, op->operands[0]);
}

Obstacle misaligned_array() {
  return {"its array is not aligned to 16 bytes, or is empty",
          "pass an array that starts at a multiple of 16 bytes"};
}

Obstacle misaligned_runs(const KernelAnalysis& kernel, const Op& access, int64_t vector) {
  if (analysis::is_view_access(access)) {
    const analysis::View view = analysis::accessed_view(kernel.dataflow, access);
    if (kernel.facts[view.base].divisibility < kVectorBytes) return misaligned_start(kernel, view);
    return {"a stride is not a multiple of 16 bytes", "pad the array's rows to a multiple of 16 bytes"};
  }
  if (is_from_misaligned_array(kernel, access.operands[0])) return misaligned_array();
  return {
      "their first indices may be any numbers",
      fmt::format("if the offsets and strides in them are multiples of {}, say so with `assume_divisible_by`",
                  vector)};
}

}  // namespace

Obstacle misaligned_start(const KernelAnalysis& kernel, const analysis::View& view) {
  if (is_from_misaligned_array(kernel, view.base)) return misaligned_array();
  return {"it may start anywhere in its array",
          fmt::format("if it starts at a multiple of {} elements, say so with `assume_divisible_by`",
                      kVectorBytes / ir::byte_size(view.scalar))};
}

std::optional<Obstacle> why_narrower_than(int64_t bytes, const KernelAnalysis& kernel, const Op& access) {
  const AccessPattern pattern = kernel.pattern(access);
  const int64_t element = ir::byte_size(kernel.type(analysis::accessed_location(access)).scalar()),
                wanted = bytes / element, vector = kVectorBytes / element, run = pattern.contiguous_run();
  if (run < wanted && run == 1) return codegen::lack_of_neighbours(access);
  if (run < wanted)
    return Obstacle{fmt::format("only {} elements of its tile are known to be neighbours in memory", run),
                    fmt::format("take at least {} neighbours along the contiguous axis", vector)};
  if (pattern.aligned_run() < wanted) {
    const Obstacle why = misaligned_runs(kernel, access, vector);
    return Obstacle{"its runs are not known to start at multiples of 16 bytes: " + why.reason, why.cure};
  }
  if (pattern.uniform_run() >= wanted) return std::nullopt;
  if (analysis::is_view_access(access))
    return Obstacle{"the end of a row may cut a vector", "pad the array's rows to a multiple of 16 bytes"};
  return Obstacle{
      fmt::format("its mask or bounds may differ between {} neighbours", vector),
      "load it as a tile of the array, or compare the indices with a bound that `assume_divisible_by` "
      "says is a multiple of that many"};
}

}  // namespace anytile::gpu
