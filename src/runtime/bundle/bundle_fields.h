// The fields that a bundle stores of each struct, in order.
//
// A struct that gains a member fails to compile here. Add it at the end of the tuple: a record says how many
// fields it has, so older bundles still load, and the member keeps its default. Once bundles without it have
// been released, raise kBundleVersion too, so that an older anytile says that the file is newer.
#pragma once

#include <tuple>

#include "runtime/bundle/bundle.h"

namespace anytile::runtime {

inline auto fields_of(codegen::HostValue& value) {
  auto& [parameter, constant] = value;
  return std::tie(parameter, constant);
}

inline auto fields_of(codegen::TensorMapPlan& map) {
  auto& [base_parameter, element_bytes, extents, strides, box, swizzle_bytes, rounds_to_tf32] = map;
  return std::tie(base_parameter, element_bytes, extents, strides, box, swizzle_bytes, rounds_to_tf32);
}

inline auto fields_of(codegen::LaunchPlan& plan) {
  auto& [entry, parameter_bytes, fastest_axis, workspace_bytes, threads, shared_bytes, cluster,
         ctas_per_tile_block, has_tile_counter, is_dependent_launch, is_persistent, tensor_maps,
         blocks_per_cta] = plan;
  return std::tie(entry, parameter_bytes, fastest_axis, workspace_bytes, threads, shared_bytes, cluster,
                  ctas_per_tile_block, has_tile_counter, is_dependent_launch, is_persistent, tensor_maps,
                  blocks_per_cta);
}

inline auto fields_of(ArrayTraits& traits) {
  auto& [unit_strides, vector_strides, vector_extents, overlap_group, is_aligned, overlaps_another,
         overlaps_itself, has_negative_stride] = traits;
  return std::tie(unit_strides, vector_strides, vector_extents, overlap_group, is_aligned, overlaps_another,
                  overlaps_itself, has_negative_stride);
}

inline auto fields_of(ExampleArray& example) {
  auto& [origin, rank, traits] = example;
  return std::tie(origin, rank, traits);
}

inline auto fields_of(TargetCode& code) {
  auto& [target, toolkit, plan, bytes] = code;
  return std::tie(target, toolkit, plan, bytes);
}

inline auto fields_of(Variant& variant) {
  auto& [function, examples, code, unsigned_parameters, module] = variant;
  return std::tie(function, examples, code, unsigned_parameters, module);
}

}  // namespace anytile::runtime
