#include "frontend/bytecode/writer.h"

#include <random>

#include "frontend/bytecode/reader.h"
#include "fuzz/random_kernel.h"
#include "test_support.h"
#include "transform/passes.h"

namespace anytile::bytecode {
namespace {

/// Bytecode spells out attributes that the IR may leave at their default.
std::string without_defaults(ir::Function function) {
  ir::walk(function.body, [](ir::Op& op) {
    for (const auto& [attr, value] : ir::Attributes(op.attrs))
      if (op.code != ir::Opcode::Assume && value == ir::AttrValue{0}) op.attrs.erase(attr);
  });
  return ir::print(function);
}

int minor_version_of(const ir::Function& kernel) { return write({&kernel, 1})[kMagic.size() + 1]; }

TEST(BytecodeWriter, RandomKernelsRoundTrip) {
  std::mt19937_64 random(0);
  for (int round = 0; round < 300; ++round) {
    std::vector<uint64_t> steps(20);
    std::ranges::generate(steps, std::ref(random));
    ir::Function kernel = fuzz::random_kernel(steps, 2).function;
    transform::forget_lower_bounds(kernel);  // Beside a divisor, a bound needs its own operation.
    const std::string file = write({&kernel, 1});
    const std::vector<ir::Function> again = read(file);
    ASSERT_EQ(without_defaults(again.at(0)), without_defaults(kernel));
    ASSERT_EQ(write(again), file);
  }
}

TEST(BytecodeWriter, KeepsHintsLocationsConstantsAndGlobals) {
  const std::vector<ir::Function> kernels = ir::parse(R"(
    kernel "first \c3\a9"<hints=["default" "occupancy" 2, "sm_90" "num_cta_in_cga" 4]> (%p: ptr<f32>) {
      %x: f32, %t: token = load_ptr<hints=["default" "allow_tma" 0]> %p, _, _, _ at "a.h":3:1 from "b.cpp":9:2
      %bits: i1[4] = constant<values=[1,0,0,1]>
      %thirds: tf32[2] = constant<values=[0.375,-2]>
      %g: ptr<i32> = get_global<alignment=8, count=2, text="counter", values=[5,6]>
      return
    }
    kernel "second" (%n: i64) {
      %m: i64 = assume<lower=-3, upper=7> %n
      return
    })");
  const std::vector<ir::Function> again = read(write(kernels));
  ASSERT_EQ(again.size(), 2);
  for (const size_t i : {0, 1}) EXPECT_EQ(without_defaults(again[i]), without_defaults(kernels[i]));
}

TEST(BytecodeWriter, SplitsAnAssumptionOfTwoKinds) {
  const ir::Function both =
      kernel_of("%n: i32", "%m: i32 = assume<divisible_by=4, lower=0> %n\n%r: i32 = absi %m");
  EXPECT_EQ(ir::print(read(write({&both, 1})).at(0)), ir::print(kernel_of("%n: i32", R"(
      %d: i32 = assume<divisible_by=4> %n
      %m: i32 = assume<lower=0> %d
      %r: i32 = absi %m)")));
}

TEST(BytecodeWriter, SpellsOutTheRoundingThatIsImplied) {
  const ir::Function kernel = kernel_of("%x: f32", "%n: i32 = ftoi %x\n%q: i32 = divi %n, %n");
  const ir::Function again = read(write({&kernel, 1})).at(0);
  EXPECT_EQ(again.body.ops[0].rounding(), ir::Rounding::IntegerToZero);
  EXPECT_EQ(again.body.ops[1].rounding(), ir::Rounding::Zero);
}

TEST(BytecodeWriter, TakesTheOldestVersionThatFits) {
  EXPECT_EQ(minor_version_of(kernel_of("%x: f32", "%y: f32 = sin %x")), 3);
  EXPECT_EQ(minor_version_of(kernel_of("%x: f32, %n: i32", "%y: f32 = powi %x, %n")), 4);
  EXPECT_TRUE(fails_with("erf is in no bytecode",
                         [] { require_standard(kernel_of("%x: f32", "%y: f32 = erf %x")); }));
}

TEST(BytecodeWriter, RefusesTwoKernelsOfOneName) {
  EXPECT_TRUE(fails_with("two kernels are named 'k'", [] { write(std::vector(2, kernel_of("", ""))); }));
}

}  // namespace
}  // namespace anytile::bytecode
