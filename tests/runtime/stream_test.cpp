#include <random>
#include <set>
#include <thread>

#include "api_support.h"
#include "platform/cuda/driver.h"
#include "platform/gpu/stream.h"

namespace anytile {
namespace {

using Streams = OnDevice;
ANYTILE_ON_DEVICES(Streams, "check", "cpu", "opencl", "cuda", "hip");
using Gpu = OnDevice;
ANYTILE_ON_DEVICES(Gpu, "cuda", "hip");
using Cuda = OnDevice;
ANYTILE_ON_DEVICES(Cuda, "cuda");

using I = std::vector<int>;

auto make_adder() {
  return kernel("adder", [](const Ints& x, const Scalar<int>& n) {
    store(x, {block_id(0)}, load(x, {block_id(0)}, {64}) + n);
  });
}

/// Keeps a GPU busy for a while, and ends at 2.
auto make_dawdler() {
  return kernel([](const Array<float, 1>& x, const Scalar<int>& turns) {
    auto y = load_scalar(x, {0});
    for ([[maybe_unused]] auto turn : range(turns)) y = y * 0.5 + 1;
    store(x, {0}, y);
  });
}

TEST_P(Streams, BuffersStartAsZerosAndMove) {
  const Stream stream(device());
  Buffer<int, 1> first(device(), {100}), second(device(), {0});
  stream.launch(make_adder(), {1}, first.slice(0, 98, 100), -7);
  second = std::move(first);
  EXPECT_EQ(stream.read(second.slice(0, 96, 100)), (I{0, 0, -7, -7}));
  EXPECT_EQ(first.size(), 0);  // NOLINT(bugprone-use-after-move)
  stream.launch(make_adder(), {0}, Buffer<int, 1>(device(), {0}), 1);
  EXPECT_TRUE(fails_with("no buffer can have the shape [-1]", [] { return Buffer<int, 1>(device(), {-1}); }));
  EXPECT_TRUE(fails_with("cannot allocate", [] { return Buffer<int, 1>(device(), {int64_t{1} << 58}); }));
}

TEST_P(Streams, CopiesTakeAnyStrides) {
  const Stream stream(device());
  const Buffer<int, 3> source(device(), {6, 6, 6});
  const I numbers = counting(216);
  stream.copy(numbers, source);
  std::mt19937 random(0);
  for (int round = 0; round < 100; ++round) {
    const Shape<3> shape{1 + random() % 3, 1 + random() % 3, 1 + random() % 3};
    const auto random_part = [&](View<int, 3> view) {
      view = view.transpose(static_cast<int>(random() % 3), static_cast<int>(random() % 3));
      Shape<3> strides = view.strides();
      int* first = view.data();
      for (int64_t& stride : strides) {
        const int64_t step = std::array{1, 1, 2, -1}[random() % 4];
        first += step < 0 ? 5 * stride : 0;
        stride *= step;
      }
      return View<int, 3>(first, shape, strides, view.device());
    };
    const Buffer<int, 3> target(random() % 2 ? device() : Device::cpu(), {6, 6, 6});
    const View<int, 3> from = random_part(source), to = random_part(target);
    I expected(216);
    for (int64_t i = 0; i < from.size(); ++i) {
      const auto offset = [&](const Shape<3>& strides) {
        return i / shape[2] / shape[1] * strides[0] + i / shape[2] % shape[1] * strides[1] +
               i % shape[2] * strides[2];
      };
      expected[to.data() - target.data() + offset(to.strides())] =
          numbers[from.data() - source.data() + offset(from.strides())];
    }
    stream.copy(from, to);
    ASSERT_EQ(stream.read(target), expected) << round;
  }
  EXPECT_TRUE(fails_with("shape [5] to one of shape [6, 6, 6]", [&] { stream.copy(I(5), source); }));
}

TEST_P(Streams, ThreadsShareAKernelAndAStream) {
  const Stream stream(device());
  const auto adder = make_adder();
  std::vector<I> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (int t = 0; t < 4; ++t)
    threads.emplace_back([&, t] {
      const Buffer<int, 1> x(device(), {128 - t % 2});
      for (int i = 0; i < 20; ++i) stream.launch(adder, {2}, x, t);
      results[t] = stream.read(x);
    });
  for (std::thread& thread : threads) thread.join();
  for (int t = 0; t < 4; ++t) EXPECT_EQ(results[t], I(128 - t % 2, 20 * t));
}

TEST_P(Streams, EventsAndBenchmarksMeasureTime) {
  const Stream stream(device());
  const auto nap = [] { std::this_thread::sleep_for(std::chrono::milliseconds(4)); };
  const Event start = stream.record();
  start.synchronize();
  nap();
  EXPECT_GE(stream.record().seconds_since(start), 0.003);
  EXPECT_TRUE(start.is_done());
  EXPECT_GE(stream.benchmark({[] {}, nap}, 2, 0).at(1), 0.004);
}

TEST_P(Gpu, WorkIsAsynchronousAndEventsOrderStreams) {
  const Stream first(device()), second(device());
  const Buffer<float, 1> x(device(), {1}), other(device(), {1});
  const auto pinned = Buffer<float, 1>::pinned(device(), {2});
  const auto dawdler = make_dawdler();
  first.launch(dawdler, {1}, x, 1 << 27);
  const Event computed = first.record();
  second.copy(other, pinned.slice(0, 1, 2));
  second.synchronize();
  EXPECT_FALSE(computed.is_done()) << "the copy waited for the other stream's kernel";
  second.wait(computed);
  second.copy(x, pinned.slice(0, 0, 1));
  EXPECT_EQ(pinned.data()[0], 0) << "the host waited for a copy to pinned memory";
  Stream(Device::cpu()).wait(second.record());
  EXPECT_EQ(pinned.data()[0], 2);
}

TEST_P(Cuda, TakesTheCallersStreamAndMemory) {
  const platform::cuda::Driver& driver = platform::cuda::driver();
  const platform::StreamScope context({}, nullptr);
  CUstream own = nullptr;
  CUdeviceptr memory = 0;
  ASSERT_EQ(driver.cuStreamCreateWithPriority(&own, CU_STREAM_NON_BLOCKING, 0), CUDA_SUCCESS);
  ASSERT_EQ(driver.cuMemAlloc(&memory, 8), CUDA_SUCCESS);
  const View<int, 1> view(reinterpret_cast<int*>(memory), {2}, device());
  for (CUstream handle : {own, CUstream{}}) {
    const Stream stream = Stream::borrow(handle);
    EXPECT_EQ(stream.cuda_stream(), handle);
    stream.copy(I{1, 2}, view);
    stream.launch(make_adder(), {1}, view, 10);
    EXPECT_EQ(stream.read(view), (I{11, 12}));
  }
  const Stream cpu(Device::cpu());
  cpu.launch(make_adder(), {1}, view, 10);
  EXPECT_EQ(cpu.read(view), (I{21, 22}));
  EXPECT_EQ(driver.cuStreamDestroy(own), CUDA_SUCCESS);
  EXPECT_EQ(driver.cuMemFree(memory), CUDA_SUCCESS);
}

TEST_P(Gpu, StreamsHavePrioritiesAndCanBeBorrowed) {
  const Stream urgent(device(), {.priority = -1});
  const bool is_amd = device().backend() == Backend::Hip;
  EXPECT_EQ(urgent.cuda_stream() == nullptr, is_amd);
  const Stream borrowed =
      is_amd ? Stream::borrow_hip(urgent.hip_stream()) : Stream::borrow(urgent.cuda_stream());
  EXPECT_EQ(borrowed.device(), device());
  EXPECT_EQ(borrowed.priority(), -1);
  EXPECT_EQ(Stream(device()).priority(), 0);
  EXPECT_GT(borrowed.multiprocessors(), 0);
}

TEST_P(Cuda, ConfinedStreamsKeepToTheirOwnMultiprocessors) {
  const auto report = ThreadKernel::cuda(R"(
      __global__ void report(int* where) {
        for (const long long start = clock64(); clock64() < start + 20000;) {}
        asm volatile("mov.u32 %0, %%smid;" : "=r"(where[blockIdx.x]));
      })",
                                         "report");
  const auto used_by = [&](const Stream& stream) {
    const Buffer<int, 1> where(device(), {2048});
    stream.launch(report, {2048}, {256}, where);
    stream.record().synchronize();
    const I all = stream.read(where);
    return std::set(all.begin(), all.end());
  };
  const Stream first(device(), {.multiprocessors = 15});
  std::set<int> both = used_by(first), of_second;
  EXPECT_EQ(both.size(), first.multiprocessors());
  EXPECT_GE(first.multiprocessors(), 15);
  std::thread([&] { of_second = used_by(Stream(device(), {.multiprocessors = 8})); }).join();
  both.insert(of_second.begin(), of_second.end());
  EXPECT_EQ(both.size(), first.multiprocessors() + 8);
  EXPECT_EQ(used_by(Stream(device(), {.multiprocessors = 8})), of_second) << "they were not given back";
}

TEST(Launch, RefusesBadArgumentsBeforeWriting) {
  const Stream stream(Device::check());
  const auto adder = make_adder();
  I x(4);
  const auto refuses = [&](std::string_view message, const Grid& grid, const auto& array, auto number) {
    EXPECT_TRUE(fails_with(message, [&] { stream.launch(adder, grid, array, number); }));
  };
  const View<int, 1> view(x.data(), {4});
  refuses("argument 1 of kernel 'adder' is read-only", {1}, x, 1);
  refuses("argument 2 of kernel 'adder' is 4294967296, which does not fit in int32_t", {1}, view,
          int64_t{1} << 32);
  refuses("has extent 4294967296, which does not fit in 32 bits", {1},
          View<int, 1>(x.data(), {int64_t{1} << 32}), 1);
  refuses("has a negative extent", {1}, View<int, 1>(x.data(), {-1}), 1);
  refuses("a null pointer", {1}, View<int, 1>(nullptr, {1}), 1);
  refuses("the grid is (-1, 1, 1)", {-1}, view, 1);
  refuses("make at most 2147483647 blocks", {1 << 16, 1 << 16}, view, 1);
  EXPECT_TRUE(
      fails_with("argument 2 of kernel 'kernel' is on cuda:0, but an earlier array is on the host", [&] {
        stream.launch(kernel([](const Ints&, const Ints&) {}), {1}, x,
                      View<int, 1>(x.data(), {4}, Device::cuda()));
      }));
  EXPECT_TRUE(fails_with("no slice from 2 to 5", [&] { return view.slice(0, 2, 5); }));
  EXPECT_EQ(x, I(4));
}

TEST(Devices, AreNamed) {
  for (const Device device : Device::all()) EXPECT_EQ(Device::named(device.name()), device);
  EXPECT_EQ(Device::all().at(0), Device::check());
  EXPECT_EQ(Device::named("cuda:3").index(), 3);
  EXPECT_EQ(Device::named("hip:2"), Device::hip(2));
  for (const char* name : {"cuda:", "cuda:-1", "cuda:1x", "hip:", "gpu"})
    EXPECT_TRUE(fails_with(name, [&] { Device::named(name); }));
  EXPECT_THROW(Stream(Device::cuda(99)), Error);
}

}  // namespace
}  // namespace anytile
