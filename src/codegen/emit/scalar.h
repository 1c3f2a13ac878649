// Single elements in C, CUDA C++ and OpenCL C.
//
// Integers are held unsigned, so they wrap; an i1 is a byte that is 0 or 1. f16 and bf16 are held as
// their bits. A pointer is an `address`, which counts bytes. Names that start with `at_` are
// functions of the prelude. The results match ir/arithmetic.h.
#pragma once

#include <span>
#include <string>

#include "codegen/target.h"
#include "ir/function.h"

namespace anytile::codegen {

/// A C expression without side effects.
using Expr = std::string;

std::string_view c_type(ir::Element element);
Expr literal(ir::Scalar scalar, uint64_t bits);

/// An integer as an i32 or, if it is wider, an i64.
Expr as_signed(ir::Scalar scalar, const Expr& value);
/// The type that arithmetic on `scalar` is done in: f32, f64, i32 or i64.
ir::Scalar working_type(ir::Scalar scalar);
/// To the working type, exactly. `is_signed` matters for integers only.
Expr widen(ir::Scalar scalar, const Expr& value, bool is_signed = false);
/// From the working type, rounding or wrapping.
Expr narrow(ir::Scalar scalar, const Expr& value, ir::Rounding rounding = ir::Rounding::NearestEven);
/// The same bits as another type of their width.
Expr bitcast(ir::Scalar from, ir::Scalar to, const Expr& value);

/// One element of the result of an element-wise operation. Operands are names or subscripts.
Expr elementwise(Dialect dialect, const ir::Function& function, const ir::Op& op,
                 std::span<const Expr> operands);

}  // namespace anytile::codegen
