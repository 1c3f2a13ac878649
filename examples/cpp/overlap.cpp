// Works through an array in chunks. On two streams, a GPU copies one chunk while it computes another.
#include <span>

#include "example.h"

using namespace anytile;

int main() try {
  const Device device = Device::preferred();
  const bool is_gpu = device.backend() == Backend::Cuda;
  const int64_t chunks = 16, chunk = is_gpu ? 1 << 22 : 1 << 12, tile = 1024;
  const int turns = is_gpu ? 2000 : 10;

  const auto count_up = kernel("count_up", [&](Array<float, 1> x) {
    auto numbers = load(x, {block_id(0)}, {tile});
    for ([[maybe_unused]] auto turn : range(turns)) numbers += 1;
    store(x, {block_id(0)}, numbers);
  });

  // Only copies of pinned memory are asynchronous.
  const auto input = Buffer<float, 1>::pinned(device, {chunks * chunk}),
             output = Buffer<float, 1>::pinned(device, {chunks * chunk});
  const std::array streams{Stream(device), Stream(device)};
  const std::array staged{Buffer<float, 1>(device, {chunk}), Buffer<float, 1>(device, {chunk})};
  streams[0].copy(example::random_numbers(input.size()), input);

  const auto run_on = [&](int stream_count) {
    streams[1].wait(streams[0].record());
    for (int64_t i = 0; i < chunks; ++i) {
      const int64_t turn = i % stream_count;
      streams[turn].copy(input.slice(0, i * chunk, (i + 1) * chunk), staged[turn]);
      streams[turn].launch(count_up, {chunk / tile}, staged[turn]);
      streams[turn].copy(staged[turn], output.slice(0, i * chunk, (i + 1) * chunk));
    }
    streams[0].wait(streams[1].record());
  };

  run_on(2);
  streams[0].synchronize();
  example::verify("count_up", std::span(output.data(), output.size()),
                  [&](size_t i) { return input.data()[i] + turns; });
  const std::vector<double> seconds = streams[0].benchmark({[&] { run_on(1); }, [&] { run_on(2); }}, 3);
  std::cout << device.name() << ": " << seconds[0] * 1e3 << " ms on one stream, and " << seconds[1] * 1e3
            << " ms on two\n";
} catch (const std::exception& error) {
  return example::report(error);
}
