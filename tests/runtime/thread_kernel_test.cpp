#include "api_support.h"
#include "platform/cuda/images.h"
#include "platform/hip/code_object.h"
#include "platform/hip/hip.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/binary_cache.h"

namespace anytile {
namespace {

using I = std::vector<int>;

struct Affine {
  int scale, shift;
};

struct Wide {
  std::array<int64_t, 40> words;
};

constexpr const char* kCuda = R"(
struct Affine { int scale, shift; };
template <typename T> __global__ void mirror(const T* x, T* y, Affine f) {
  extern __shared__ int tile[];
  const int first = blockIdx.y * blockDim.x;
  tile[threadIdx.x] = x[first + threadIdx.x];
  __syncthreads();
  y[first + threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x] * f.scale + f.shift + EXTRA;
})";

constexpr const char* kOpenCl = R"(
typedef struct { int scale, shift; } Affine;
__kernel void mirror(__global const int* x, __global int* y, Affine f, __local int* tile) {
  const int own = get_local_id(0), first = get_group_id(1) * get_local_size(0);
  tile[own] = x[first + own];
  barrier(CLK_LOCAL_MEM_FENCE);
  y[first + own] = tile[get_local_size(0) - 1 - own] * f.scale + f.shift + EXTRA;
})";

class Threads : public OnDevice {
 protected:
  static ThreadKernel make(const char* cuda = kCuda, const char* opencl = kOpenCl) {
    if (device() == Device::hip()) return ThreadKernel::hip(cuda, "mirror<int>", {"-DEXTRA=100"});
    return device() == Device::cuda() ? ThreadKernel::cuda(cuda, "mirror<int>", {"-DEXTRA=100"})
                                      : ThreadKernel::opencl(opencl, "mirror", "-DEXTRA=100");
  }
};
ANYTILE_ON_DEVICES(Threads, "opencl", "cuda", "hip");
using CudaBinaries = OnDevice;
ANYTILE_ON_DEVICES(CudaBinaries, "cuda");

using HipBinaries = OnDevice;
ANYTILE_ON_DEVICES(HipBinaries, "hip");

TEST_P(Threads, ShareStreamsAndBuffersWithTileKernels) {
  const Stream stream(device());
  const Buffer<int, 1> x(device(), {9});
  const View<int, 1> part = x.slice(0, 1, 9);
  stream.launch(kernel([](const Ints& y) { store(y, {0}, arange(8)); }), {1}, part);
  // More shared memory than a CUDA kernel gets without asking.
  stream.launch(make(), {1, 2}, {.x = 4, .shared_bytes = device() == Device::opencl() ? 16 : 60000}, part,
                part, Affine{2, 1});
  stream.launch(make(), {0}, {.x = 4, .shared_bytes = 16}, part, part, Affine{});
  EXPECT_EQ(stream.read(x), (I{0, 107, 105, 103, 101, 115, 113, 111, 109}));
}

TEST_P(Threads, MistakesAreNamed) {
  const Stream stream(device());
  const Buffer<int, 1> x(device(), {4});
  const ThreadKernel mirror = make();
  const Block block{.x = 4, .shared_bytes = 16};
  EXPECT_TRUE(
      fails_with("takes 3 arguments, but was given 2", [&] { stream.launch(mirror, {1}, block, x, x); }));
  EXPECT_TRUE(
      fails_with("argument 2 of kernel 'mirror", [&] { stream.launch(mirror, {1}, block, x, 1, Affine{}); }));
  EXPECT_TRUE(fails_with(
      "threads", [&] { stream.launch(mirror, {1}, {.x = 1 << 16, .shared_bytes = 16}, x, x, Affine{}); }));
  EXPECT_TRUE(
      fails_with("cannot have (0, 1, 1) threads", [&] { stream.launch(mirror, {1}, {0}, x, x, Affine{}); }));
  EXPECT_TRUE(fails_with("nonsense", [&] { stream.launch(make("nonsense x;", "nonsense x;"), {1}, block); }));
  EXPECT_TRUE(
      fails_with("but the stream is on cpu", [&] { Stream(Device::cpu()).launch(mirror, {1}, block); }));
  EXPECT_TRUE(fails_with("copy it to a Buffer on", [&] {
    stream.launch(mirror, {1}, block, x,
                  View<int, 1>(x.data(), {4}, device() == Device::opencl() ? Device::cuda() : Device::cpu()),
                  Affine{});
  }));
  EXPECT_EQ(stream.read(x), I(4));
}

TEST_P(CudaBinaries, LaunchFromPtxCubinAndFatbin) {
  namespace cuda = platform::cuda;
  using Output = platform::Compiler::Output;
  const std::string source = R"(extern "C" __global__ void add(int* x, int n) { x[threadIdx.x] += n; })",
                    own = cuda::properties_of(0).target();
  const auto compile = [&](const std::string& target, Output output) {
    return runtime::compiler_for(runtime::target_for(target), runtime::Options::from_environment())
        ->compile(source, output)
        .bytes;
  };
  const std::string ptx = compile("sm_80", Output::Assembly), cubin = compile(own, Output::Binary),
                    other = compile("sm_121", Output::Binary);
  const auto fatbin = [&](const std::string& target, const std::string& code) {
    return cuda::fatbin(std::array{cuda::FatbinEntry{*cuda::Architecture::named("sm_121"), other},
                                   cuda::FatbinEntry{*cuda::Architecture::named(target), code}});
  };
  const Stream stream(device());
  const Buffer<int, 1> x(device(), {2});
  for (const std::string& image : {ptx, cubin, fatbin(own, cubin), fatbin("compute_80", ptx)})
    stream.launch(ThreadKernel::cuda_binary(image, "add"), {1}, {2}, x, 5);
  EXPECT_EQ(stream.read(x), (I{20, 20}));
  EXPECT_TRUE(fails_with("find kernel 'absent'",
                         [&] { stream.launch(ThreadKernel::cuda_binary(ptx, "absent"), {1}, {1}); }));
  EXPECT_TRUE(fails_with("load kernel 'add'", [&] {
    stream.launch(ThreadKernel::cuda_binary(ptx + "nonsense", "add"), {1}, {1});
  }));
  EXPECT_TRUE(
      fails_with("cut short", [&] { ThreadKernel::cuda_binary(cubin.substr(0, cubin.size() / 2), "add"); }));
}

/// Empty if there is no compiler for AMD GPUs.
std::string code_object(const std::string& target) try {
  return platform::hip::compiler("", target)
      ->compile(R"(
      struct Wide { long words[40]; };
      extern "C" __attribute__((global)) void other() {}
      extern "C" __attribute__((global)) void add(int* x, short n, Wide wide) {
        x[__builtin_amdgcn_workgroup_size_x()] += n + wide.words[39];
      })",
                platform::Compiler::Output::Binary)
      .bytes;
} catch (const Error& error) {
  if (std::string_view(error.what()).find("Install ROCm") == std::string_view::npos) throw;
  return "";
}

TEST(CodeObjects, TellTheirParametersAloneOrInABundle) {
  const std::string object = code_object("gfx942");
  if (object.empty()) GTEST_SKIP() << "there is neither hiprtc nor clang-19";
  const std::array<uint64_t, 4> one_entry{1, 64, object.size(), 8};
  const std::string bundle = "__CLANG_OFFLOAD_BUNDLE__" +
                             std::string(reinterpret_cast<const char*>(one_entry.data()), sizeof one_entry) +
                             "its name" + object;
  for (const std::string& image : {object, bundle}) {
    EXPECT_EQ(platform::hip::parameter_bytes(image, "add"), (std::vector<size_t>{8, 2, 320}));
    EXPECT_EQ(platform::hip::parameter_bytes(image, "other"), std::vector<size_t>{});
    EXPECT_EQ(platform::hip::parameter_bytes(image, "absent"), std::nullopt);
    EXPECT_TRUE(
        fails_with("cut short", [&] { ThreadKernel::hip_binary(image.substr(0, image.size() - 1), "add"); }));
  }
  std::string damaged = object;
  damaged.at(damaged.find("amdhsa.kernels") - 1) = '\xc1';  // a tag that MessagePack never uses
  EXPECT_TRUE(fails_with("damaged", [&] { platform::hip::parameter_bytes(damaged, "add"); }));
  EXPECT_TRUE(fails_with("not code for an AMD GPU", [] { ThreadKernel::hip_binary(".version 8.0", "add"); }));
}

TEST_P(HipBinaries, AreLoadedAndTheirArgumentsChecked) {
  const std::string object = code_object(platform::hip::properties_of(0).target);
  const Stream stream(device());
  const Buffer<int, 1> x(device(), {3});
  const auto launch = [&](const char* symbol, auto number) {
    stream.launch(ThreadKernel::hip_binary(object, symbol), {1}, {2}, x, number, Wide{});
  };
  launch("add", int16_t{5});
  stream.synchronize();
  EXPECT_TRUE(fails_with("has 4 bytes, but its parameter has 2", [&] { launch("add", 5); }));
  EXPECT_TRUE(fails_with("takes 0 arguments, but was given 3", [&] { launch("other", 5); }));
  EXPECT_TRUE(fails_with("find kernel 'absent'", [&] { launch("absent", 5); }));
}

}  // namespace
}  // namespace anytile
