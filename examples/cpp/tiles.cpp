// Runs and checks each kernel of kernels.h. ANYTILE_BACKEND chooses the device.
#include <numeric>

#include "example.h"
#include "kernels.h"

using namespace anytile;

int main() try {
  const Stream stream;
  const Device device = stream.device();
  std::cout << device.name() << ": " << device.description() << '\n';

  const int n = 200;  // no multiple of a tile
  const std::vector<float> x = example::random_numbers(n * n), y = example::random_numbers(n * n);
  const Buffer<float, 2> a(device, {n, n}), b(device, {n, n});
  stream.copy(x, a);
  stream.copy(y, b);
  const auto flat = [&](const View<float, 2>& matrix) {
    return View<float, 1>(matrix.data(), {n * n}, device);
  };
  const auto run = [&](const std::string& name, const auto& launch, const auto& expected,
                       double tolerance = 0) {
    const Buffer<float, 2> c(device, {n, n});
    launch(c);
    example::verify(name, stream.read(c), expected, tolerance);
  };

  const auto added = [&](size_t i) { return x[i] + y[i]; };
  for (const auto& named :
       {std::pair("vector_add", &kernels::vector_add), {"vector_add_gather", &kernels::vector_add_gather}}) {
    const auto add = kernel(named.first, named.second);
    run(
        named.first,
        [&](auto& c) { stream.launch(add, {ceil_div(n * n, 1024)}, flat(a), flat(b), flat(c), 1024); },
        added);
  }
  const auto matrix_add = kernel("matrix_add_gather", kernels::matrix_add_gather);
  run(
      "matrix_add_gather",
      [&](auto& c) {
        stream.launch(matrix_add, {ceil_div(n, 8), ceil_div(n, 128)}, a, b, c, 8, 128);
      },
      added);

  const auto multiplied = [&](size_t i) {
    float total = 0;
    for (int k = 0; k < n; ++k) total += x[i / n * n + k] * y[k * n + i % n];
    return total;
  };
  const int64_t tiles = ceil_div(n, 64);
  const auto matmul = kernel("matmul", kernels::matmul<float>),
             grouped = kernel("matmul_grouped_order", kernels::matmul_grouped_order<float>),
             transposed = kernel("matmul_transposed", kernels::matmul_transposed<float>);
  run(
      "matmul",
      [&](auto& c) {
        stream.launch(matmul, {tiles, tiles}, a, b, c, 64, 64, 32);
      },
      multiplied);
  run(
      "matmul_grouped_order", [&](auto& c) { stream.launch(grouped, {tiles * tiles}, a, b, c, 64, 64, 32); },
      multiplied);
  run(
      "matmul_transposed",
      [&](auto& c) {
        stream.launch(transposed, {tiles, tiles}, a, b.transpose(), c, 64, 64, 32);
      },
      multiplied);

  const auto weighted = [&](size_t i) {
    double total = 0;
    for (int k = 0; k < n; ++k) total += std::exp(double{x[i / n * n + k]});
    return std::exp(double{x[i]}) / total;
  };
  const auto softmax = kernel("softmax", kernels::softmax<float>);
  run(
      "softmax", [&](auto& c) { stream.launch(softmax, {n}, a, c, 1, 256); }, weighted, 1e-5);

  // One head of 32 features, whose keys are its queries. Its values are positive, so their sums do not
  // cancel.
  std::vector<float> positions(n * 32);
  std::iota(positions.begin(), positions.end(), 1);
  const auto attended = [&](size_t i) {
    double total = 0, weight = 0;
    for (size_t seen = 0; seen <= i / 32; ++seen) {
      const double score = std::exp(
          std::inner_product(&x[i / 32 * 32], &x[i / 32 * 32 + 32], &x[seen * 32], 0.0) / std::sqrt(32));
      total += score * positions[seen * 32 + i % 32];
      weight += score;
    }
    return total / weight;
  };
  std::vector<float> out(n * 32);
  const auto head = [&](auto& numbers) {
    return View<std::remove_pointer_t<decltype(numbers.data())>, 3>(numbers.data(), {1, n, 32});
  };
  stream.launch(kernel("attention", kernels::attention<float>), {tiles}, head(x), head(x), head(positions),
                head(out), 32, true, 64, 64);
  example::verify("attention", out, attended, 1e-4);
} catch (const std::exception& error) {
  return example::report(error);
}
