// Recognises a gather or scatter that touches a box of memory, as an access to a view does:
//
//   pointers = base + the sum of position * stride     each position counts up along one axis, or is uniform
//   mask     = the `and` of position < limit           and of conditions that are uniform
//
// A tile is *uniform* if all its elements are equal. The sum is exact modulo 2^64, as an address is. So
// narrower arithmetic is followed only where the index facts prove that it does not wrap, or in a small
// array. There the sum is only right modulo 2^32, but that fixes the strides, as no two elements are further
// apart than 2^31.
#pragma once

#include "analysis/index_facts.h"

namespace anytile::analysis {

struct AffineAccess {
  /// `position`, sign-extended, times all of `factors`, which are uniform.
  struct Term {
    ir::Value position;
    std::optional<size_t> axis;  ///< Of the access, along which the position counts up. None if uniform.
    std::vector<ir::Value> factors;
    bool may_wrap = false;  ///< At 32 bits.
  };

  /// `position < limit`, with a uniform limit. Along `axis` it holds for a prefix of the elements.
  struct Bound {
    ir::Value position, limit;
    std::optional<size_t> axis;
    bool is_signed = false;
    bool is_inclusive = false;  ///< `<=`
    ir::Value condition;        ///< The comparison's result.
  };

  ir::Value base;           ///< Uniform pointers.
  std::vector<Term> terms;  ///< Exactly one for each axis longer than 1, and any number that are uniform.
  std::vector<Bound> bounds;
  std::vector<ir::Value> conditions;  ///< The rest of the mask, all uniform.
};

/// `access` is a `load_ptr` or a `store_ptr`.
std::optional<AffineAccess> match_affine_access(const Dataflow& dataflow, const IndexFacts& facts,
                                                const ir::Op& access);

/// The value that holds the same signed numbers as `value`, before any rearrangement or extension.
ir::Value source_of_integers(const Dataflow& dataflow, const IndexFacts& facts, ir::Value value);

/// Whether an `addi` or `muli` gives the exact result for its operands, read as signed.
bool never_wraps(const ir::Function& function, const IndexFacts& facts, const ir::Op& op);

}  // namespace anytile::analysis
