// Converting small integers to 16-bit floats, two at a time, as dequantising does.
#pragma once

#include "gpu/lower/context.h"

namespace anytile::gpu {

/// For an `itof`, or a whole number added to one, of integers that are fields of at most a byte in some
/// register. Nothing for any other operation.
std::optional<Fragment> convert_bit_fields(Context& context, const Op& op);

}  // namespace anytile::gpu
