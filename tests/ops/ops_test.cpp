// What only C++ reaches. The kernels themselves are tested from Python, against NumPy and PyTorch.
#include "api_support.h"

namespace anytile {
namespace {

using Ops = OnDevice;
using F = std::vector<float>;

TEST_P(Ops, BuffersViewsAndNumbersAreArguments) {
  const Stream stream(device());
  Buffer<float, 2> a(device(), {2, 3}), product(device(), {2, 2});
  Buffer<float, 1> bias(device(), {2});
  stream.copy(counting<float>(6), a);
  ops::subtract(stream, bias, 10, bias);
  ops::matmul(stream, a, a.transpose(), product, {.bias = bias, .activation = ops::Activation::Relu});
  EXPECT_EQ(stream.read(product), (F{0, 4, 4, 40}));
}

TEST_P(Ops, ScratchMemoryLastsUntilItsKernelsEnd) {
  const Stream stream(device());
  Buffer<float, 1> x(device(), {1 << 18}), totals(device(), {3});
  for (int i = 0; i < 3; ++i) {
    ops::add(stream, x, 1, x);
    ops::sum(stream, x, totals.slice(0, i, i + 1), 0, true);
  }
  EXPECT_EQ(stream.read(totals), (F{1 << 18, 2 << 18, 3 << 18}));
}

TEST_P(Ops, ContainersOfTheHostAreArguments) {
  F x{3, 3, 3, 3};
  ops::softmax(Stream(device()), x, x);
  EXPECT_EQ(x, F(4, 0.25));
}

ANYTILE_ON_DEVICES(Ops, "check", "cpu", "opencl", "cuda", "hip");

TEST(OpsErrors, AnOutputMustBeThereAndWritable) {
  const Stream stream(Device::check());
  const F x(4);
  std::vector<double> other(4);
  EXPECT_TRUE(
      fails_with("softmax: out is missing, and must be float32 [4]", [&] { ops::softmax(stream, x, {}); }));
  EXPECT_TRUE(fails_with("softmax: out is read-only", [&] { ops::softmax(stream, x, x); }));
  EXPECT_TRUE(fails_with("(x is float32 [4], out is float64 [4])", [&] { ops::softmax(stream, x, other); }));
}

}  // namespace
}  // namespace anytile
