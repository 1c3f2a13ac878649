// The target-independent passes.
#pragma once

#include <functional>
#include <string_view>

#include "ir/function.h"

namespace anytile::transform {

/// Throws unless every backend can run the kernel, naming the first thing that they cannot.
void require_supported(const ir::Function& function, bool runs_ptx = false);

/// Throws if a chain of element-wise operations and rearrangements is too long, since code generators recurse
/// along it.
void require_short_chains(const ir::Function& function);

/// For a kernel with no host to read a log, ahead of `optimise`. Then each `print` is one call of a GPU's
/// printf, on scalars that suit it, and each `assert` only stops the launch.
void print_on_device(ir::Function& function);

/// Rewrites the rarer operations in terms of the others, which are all that code generators know.
void expand(ir::Function& function);

/// Turns accesses to 4-bit elements into accesses to the bytes that hold them.
void address_nibbles(ir::Function& function);

/// Computes the values that a `for` loop only advances by an invariant step from the loop's counter, instead
/// of carrying them.
void rewrite_inductions(ir::Function& function);

/// Rolls long runs of repeated statements, such as an unrolled static loop leaves, into `for` loops.
void reroll_loops(ir::Function& function);

/// Masks the loads whose positions are wrapped or clamped at an edge, if what they give past it is never
/// stored.
void mask_clamped_loads(ir::Function& function);

/// Turns gathers and scatters into accesses to views, where their addresses are affine in the tile's axes and
/// their masks are bounds.
void raise_affine_accesses(ir::Function& function);

/// Merges a view's last axis with the one before it, where its rows are dense and shorter than a vector.
void merge_short_axes(ir::Function& function);

/// Folds constants, applies identities and merges equal pure operations.
void simplify(ir::Function& function);

/// Removes what no effect depends on, down to single values carried by loops and branches.
void remove_dead_code(ir::Function& function);

/// As `remove_dead_code`, but keeps only the control flow and what the operations chosen by `is_root` depend
/// on.
void slice(ir::Function& function, const std::function<bool(const ir::Op&)>& is_root);

/// Removes all assumed lower bounds, because cuTile's front end always assumes that strides are not negative.
void forget_lower_bounds(ir::Function& function);

/// Tile blocks start in order of x, so x should be the axis along which they are neighbours in memory.
/// Exchanges that axis with x and returns it; the launch must exchange the grid's extents to match.
size_t order_blocks(ir::Function& function);

struct Pass {
  std::string_view name;
  void (*run)(ir::Function&);
};

/// In the order in which `optimise` runs them.
std::span<const Pass> pipeline();

/// Receives the text of a kernel after each stage of compiling it.
using Dump = std::function<void(std::string_view stage, std::string_view text)>;

/// Verifies and dumps what the pass of this name has made.
void finish_pass(std::string_view name, const ir::Function& function, const Dump& dump);

/// Computes each MMA whose accumulator has more than `most_bytes` in a loop over pieces that do not, where
/// the work is separable. The size depends on the target, so a code generator runs this after `optimise`.
void split_large_tiles(ir::Function& function, int64_t most_bytes);

class Rewriter;

/// Leaves one piece of the work on an MMA's accumulator, whose number `add_piece` works out. The caller must
/// run every piece, and keep the order of accesses between them. False, with no change, if the work is not
/// separable.
bool keep_one_piece(ir::Function& function, ir::Value accumulator, int64_t pieces,
                    const std::function<ir::Value(Rewriter&)>& add_piece);

/// Runs the pipeline, verifying after each pass.
void optimise(ir::Function& function, const Dump& dump = {});

}  // namespace anytile::transform
