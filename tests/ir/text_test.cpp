#include "test_support.h"

namespace anytile::ir {
namespace {

TEST(Text, PrintsWhatItParsed) {
  const std::string text = R"(kernel "caf\c3\a9 \22"<hints=["sm_90" "occupancy" 2]> (%0: ptr<f16>, %1: i32) {
  %2: f16[4] = constant<values=[0.5,-0,inf,0x7e01]> at "a b.py":3:4 from "main.py":9:0
  %3: tensor<f16[?,8] strides [8,1]> = make_tensor_view %0, %1
  %4: partition<f16[?,8] strides [8,1] tile [2,4] order [1,0] padding neg_inf> = make_partition_view %3
  %5: f16[2,4], %6: token = load_view<semantics=weak> %4, _, %1, %1
  %7: f16[2] = reduce<axis=1, identities=[-inf]> %5 (%8: f16, %9: f16) {
    %10: f16 = maxf<propagate_nan=1> %8, %9
    yield %10
  }
  %11: i32 = for %1, %1, %1, %1 (%12: i32, %13: i32) {
    %14: i32 = constant<values=[-3]>
    continue %14
  }
  return
}
)";
  EXPECT_EQ(print(parse_one(text)), text);
}

TEST(Text, ErrorsNameTheLine) {
  EXPECT_TRUE(fails_with("line 2: unknown operation 'frob'", [] { kernel_of("", "frob"); }));
  EXPECT_TRUE(fails_with("line 3: %b is not defined",
                         [] { kernel_of("%a: i32", "// note\n%c: i32 = addi %a, %b"); }));
  EXPECT_TRUE(fails_with("%a is defined twice", [] { kernel_of("%a: i32", "%a: i32 = negi %a"); }));
  EXPECT_TRUE(fails_with("unknown type 'f24'", [] { kernel_of("%a: f24", ""); }));
  EXPECT_TRUE(fails_with("the string does not end", [] { parse("kernel \"k"); }));
}

TEST(Text, RefusesDeepNesting) {
  std::string body;
  for (int i = 0; i < 100000; ++i) body += "loop () {\n";
  EXPECT_TRUE(fails_with("nest more than 64", [&] { kernel_of("", body); }));
}

}  // namespace
}  // namespace anytile::ir
