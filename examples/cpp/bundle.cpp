// Compiles a kernel ahead of time, and runs it later with no compiler.
//
//   example_bundle add.bundle cpu sm_90a compute_80    writes the bundle, for these targets
//   example_bundle add.bundle                          runs it
#include "example.h"
#include "kernels.h"

using namespace anytile;

constexpr int kTile = 1024;

void write(const char* file, const std::vector<std::string>& targets) {
  const auto add = kernel("add", kernels::vector_add);
  // One variant for lengths that allow wide accesses, and then one for any length.
  const auto for_length = [&](int64_t n) {
    return add.specialise(std::vector<float>(n), std::vector<float>(n), std::vector<float>(n), kTile);
  };
  (for_length(4) + for_length(1)).compile(targets).save(file);
}

void run(const char* file) {
  const Stream stream;
  const StoredKernel add = Bundle::load(file).kernel("add");
  for (const int n : {5000, 5001}) {
    const std::vector<float> x = example::random_numbers(n);
    const Buffer<float, 1> a(stream.device(), {n}), c(stream.device(), {n});
    stream.copy(x, a);
    stream.launch(add, {ceil_div(n, kTile)}, a, a, c);
    example::verify(to_string(add.prepare(stream.device(), a, a, c)), stream.read(c),
                    [&](size_t i) { return 2 * x[i]; });
  }
}

int main(int count, char** words) try {
  if (count < 2) throw std::runtime_error("usage: example_bundle FILE [TARGET...]");
  count > 2 ? write(words[1], {words + 2, words + count}) : run(words[1]);
} catch (const std::exception& error) {
  return example::report(error);
}
