// Turns Triton's IR, TTIR, into the tile IR. docs/triton.md says what each construct means here.
#pragma once

#include "ir/function.h"

namespace anytile::triton {

/// Whether this text starts as a file of TTIR does.
bool is_ttir(std::string_view text);

/// Each public function, with the TTIR's own parameters; a tensor descriptor is its pointer. Calls are
/// inlined. The accesses have no order yet, since that depends on which arrays overlap: see
/// `transform::order_accesses`.
std::vector<ir::Function> read(std::string_view text);

/// For a kernel whose arrays are not known: any of them may overlap.
void order_all_accesses(ir::Function& kernel);

}  // namespace anytile::triton
