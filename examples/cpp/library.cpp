// A classifier's last layer, from the library's kernels.
#include <numeric>

#include "example.h"

using namespace anytile;

int main() try {
  const Stream stream;
  constexpr int64_t kRows = 100, kFeatures = 300, kClasses = 10;
  const auto inputs = example::random_numbers(kRows * kFeatures);
  const auto weights = example::random_numbers(kClasses * kFeatures);
  Buffer<float, 2> x(stream.device(), {kRows, kFeatures}), w(stream.device(), {kClasses, kFeatures});
  Buffer<float, 2> scores(stream.device(), {kRows, kClasses});
  Buffer<float, 1> best(stream.device(), {kRows});
  stream.copy(inputs, x);
  stream.copy(weights, w);

  ops::matmul(stream, x, w.transpose(), scores, {.activation = ops::Activation::Relu});
  ops::max(stream, scores, best, 1);

  example::verify("the best score", stream.read(best), [&](size_t row) {
    float largest = 0;
    for (auto weight = weights.begin(); weight != weights.end(); weight += kFeatures)
      largest =
          std::max(largest, std::inner_product(weight, weight + kFeatures, &inputs[row * kFeatures], 0.0F));
    return largest;
  });
} catch (const std::exception& error) {
  return example::report(error);
}
