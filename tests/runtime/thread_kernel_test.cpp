#include "api_support.h"
#include "platform/cuda/images.h"
#include "runtime/binary_cache.h"
#include "runtime/bundle.h"

namespace anytile {
namespace {

using I = std::vector<int>;

struct Affine {
  int scale, shift;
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
    return device() == Device::cuda() ? ThreadKernel::cuda(cuda, "mirror<int>", {"-DEXTRA=100"})
                                      : ThreadKernel::opencl(opencl, "mirror", "-DEXTRA=100");
  }
};
ANYTILE_ON_DEVICES(Threads, "opencl", "cuda");
using CudaBinaries = OnDevice;
ANYTILE_ON_DEVICES(CudaBinaries, "cuda");

TEST_P(Threads, ShareStreamsAndBuffersWithTileKernels) {
  const Stream stream(device());
  const Buffer<int, 1> x(device(), {9});
  const View<int, 1> part = x.slice(0, 1, 9);
  stream.launch(kernel([](const Ints& y) { store(y, {0}, arange(8)); }), {1}, part);
  // More shared memory than a CUDA kernel gets without asking.
  stream.launch(make(), {1, 2}, {.x = 4, .shared_bytes = device() == Device::cuda() ? 60000 : 16}, part, part,
                Affine{2, 1});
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
                  View<int, 1>(x.data(), {4}, device() == Device::cuda() ? Device::cpu() : Device::cuda()),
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

}  // namespace
}  // namespace anytile
