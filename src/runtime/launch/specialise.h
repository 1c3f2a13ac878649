#pragma once

#include "frontend/cpp/recording.h"
#include "runtime/launch/specialisation.h"

namespace anytile::runtime {

/// The kernel that cuTile's front end would export for arrays of these traits.
ir::Function specialise(const language::Recording& recording, const ir::Signature& signature,
                        std::span<const ArrayTraits> traits);

/// Orders the accesses of any kernel afresh, for arrays that overlap as these do.
void order_accesses(ir::Function& function, const ir::Signature& signature,
                    std::span<const ArrayTraits> traits);

/// Says at the top of a kernel that this value of a parameter is compiled in, for `Contract` to find.
void state_value(ir::Function& function, size_t parameter, int64_t number);

}  // namespace anytile::runtime
