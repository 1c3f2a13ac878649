// The loops that compute tiles.
#pragma once

#include "cpu/context.h"

namespace anytile::codegen::cpu {

/// A prefetch stops the compiler from vectorising its loop, so prefetches go in an outer loop, around an
/// inner one of this length.
constexpr int64_t kElementsBetweenPrefetches = 64;

struct Nest {
  ir::Shape shape;
  std::vector<Expr> limits = {};     ///< Instead of the shape's extents.
  std::optional<size_t> inner = {};  ///< The axis to run fastest, if not the last.
  bool independent = true;           ///< Whether the inner loop's iterations may overlap.
};
using Elements = std::function<Expr(const Coordinates&)>;
/// Emits code that runs at intervals while a run is written. It is given the number of elements so far.
using Progress = std::function<void(const Expr&)>;

void repeat(Code& out, const Expr& count, bool independent, const std::function<void(const Expr&)>& body);
/// Loops over a tile, or over those of its rows that are in the current strip.
void for_each(Context& context, const Nest& nest, const std::function<void(const Coordinates&)>& body);
/// Cuts the axis `nest.inner` into runs that fit in L1. The last run may reach past the axis's limit.
void for_each_run(Context& context, Nest nest, const std::function<void(const Run&)>& body);

/// Writes a run of `value` to the pointer `to`, widened to `as` if that is given.
void write_run(Context& context, const Run& run, ir::Value value, const Expr& to,
               const Progress& progress = {}, std::optional<ir::Scalar> as = {}, bool is_signed = false);
/// A pointer to a run of `value`, which is first written to the workspace unless it is contiguous in memory.
Expr run_in_memory(Context& context, const Run& run, ir::Value value);
/// The first loop that reads an array's tile prefetches the next tile, to overlap memory with computation.
void prefetch(Context& context, const Run& run, ir::Value value);
void fill(Context& context, const Buffer& buffer, ir::Value value);

/// A buffer for `value`, which within a strip may hold only its rows.
Buffer allocate_for(Context& context, ir::Value value, std::optional<size_t> inner = {});

}  // namespace anytile::codegen::cpu
