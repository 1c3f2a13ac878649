// The functions that generated C may call besides those of the prelude.
#pragma once

#include <vector>

#include "codegen/emit/prelude.h"

namespace anytile::codegen::cpu {

/// Maths functions with no branch, table or call, so that loops over them vectorise.
std::vector<Helper> maths_helpers();

/// What a C compiler does not vectorise well by itself. Each instruction that C cannot spell is a macro of
/// one line whose name starts with `at_asm_`, so that a test can put an emulation in its place.
std::vector<Helper> vector_helpers(const Target& target);

/// Whole vectors of narrow numbers, on x86.
std::vector<Helper> half_helpers(const Target& target);

/// `void NAME(T* to, i64 to_stride, const T* from, i64 from_stride)`, where `from` has `rows` rows.
Helper transpose_helper(const Target& target, int element_bytes, int64_t rows, int64_t columns);
constexpr int64_t kSmallestTranspose = 4;

}  // namespace anytile::codegen::cpu
