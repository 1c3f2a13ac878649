#include "ir/verifier.h"

#include "test_support.h"

namespace anytile::ir {
namespace {

TEST(Verifier, RefusesEachKindOfFault) {
  const std::vector<std::pair<const char*, const char*>> faults{
      {"%r: i32 = addi %i", "addi has the wrong number of operands"},
      {"%r: i32 = addi %i, _", "uses a value that is not defined"},
      {"addi %i, %i", "wrong number of results"},
      {"%r: f32 = addf %f, %i", "does not take these element types"},
      {"%r: i32 = addi<axis=0> %i, %i", "does not take this 'axis'"},
      {"%r: i32[3] = iota", "not a power of two"},
      {"%r: i32[8192,4096] = constant<values=[0]>", "more than 16777216 elements"},
      {"%r: i32[4] = constant<values=[1,2]>", "one for each element"},
      {"%r: i32[2] = reshape %i", "cannot give this shape"},
      {"%r: i16 = exti %i", "does not take these element types"},
      {"%r: i32, %t: token = load_ptr %p, _, _, _", "needs a pointer for each element"},
      {"%v: tensor<f32[?] strides [?]> = make_tensor_view %p, %i", "an integer for each '?'"},
      {"%a: f32[2,4] = constant<values=[0]>\n%r: f32[2,4] = mmaf %a, %a, %a", "shapes that do not multiply"},
      {"continue", "is not the last of its block"},
      {"if %b () {\n break\n } () {\n yield\n }", "must be in a 'loop'"},
      {"if %b () {\n } () {\n yield\n }", "lacks its terminator"},
      {"%r: i32 = if %b () {\n yield %f\n } () {\n yield %i\n }", "passes on the wrong types"},
      {"if %b () {\n %x: i32 = negi %i\n yield\n } () {\n yield\n }\n%y: i32 = negi %x", "not defined there"},
      {"%r: i32 = for %i, %i, %i, %i (%k: i32) {\n continue %k\n }", "wrong region arguments"},
      {"%a: f16[2] = constant<values=[0]>\n%r: f16 = reduce<identities=[0]> %a (%x: f16, %y: f16) {\n"
       "%s: f16 = reduce<identities=[0]> %a (%v: f16, %w: f16) {\n yield %v\n }\n yield %s\n }",
       "cannot be in the function of a reduction"},
      {R"(%r: f32 = negf %i at "user.py":7:1)", "user.py:7: invalid IR"},
  };
  for (const auto& fault : faults)
    EXPECT_TRUE(fails_with(fault.second, [&] {
      kernel_of("%p: ptr<f32>, %i: i32, %f: f32, %b: i1", fault.first);
    })) << fault.first;
}

TEST(Verifier, RefusesAValueWiderThanItsType) {
  Function kernel = kernel_of("", "%r: i8 = constant<values=[-1]>");
  kernel.body.ops[0].attrs.set(Attr::Values, Integers{256});
  EXPECT_TRUE(fails_with("too wide for its type", [&] { verify(kernel); }));
}

}  // namespace
}  // namespace anytile::ir
