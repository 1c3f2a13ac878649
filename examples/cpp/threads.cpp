// Vector and matrix add, written for threads: in CUDA C++ on an NVIDIA GPU, and otherwise in OpenCL C.
#include "example.h"

using namespace anytile;

constexpr const char* kCuda = R"(
__global__ void vector_add(const float* a, const float* b, float* c, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) c[i] = a[i] + b[i];
}

__global__ void matrix_add(const float* a, const float* b, float* c, int rows, int columns) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  const int i = row * columns + column;
  if (row < rows && column < columns) c[i] = a[i] + b[i];
})";

constexpr const char* kOpenCl = R"(
__kernel void vector_add(__global const float* a, __global const float* b, __global float* c, int n) {
  const int i = get_global_id(0);
  if (i < n) c[i] = a[i] + b[i];
}

__kernel void matrix_add(__global const float* a, __global const float* b, __global float* c, int rows, int columns) {
  const int row = get_global_id(1), column = get_global_id(0), i = row * columns + column;
  if (row < rows && column < columns) c[i] = a[i] + b[i];
})";

int main() try {
  const bool has_cuda = Device::preferred().backend() == Backend::Cuda;
  const Device device = has_cuda ? Device::preferred() : Device::opencl();
  const auto thread_kernel = [&](const char* name) {
    return has_cuda ? ThreadKernel::cuda(kCuda, name) : ThreadKernel::opencl(kOpenCl, name);
  };
  std::cout << device.name() << ": " << device.description() << '\n';

  const int rows = 300, columns = 500, n = rows * columns;
  const std::vector<float> x = example::random_numbers(n), y = example::random_numbers(n);
  const Buffer<float, 2> a(device, {rows, columns}), b(device, {rows, columns}), c(device, {rows, columns}),
      d(device, {rows, columns});
  const Stream stream(device);
  stream.copy(x, a);
  stream.copy(y, b);
  stream.launch(thread_kernel("vector_add"), {ceil_div(n, 256)}, {256}, a, b, c, n);
  stream.launch(thread_kernel("matrix_add"), {ceil_div(columns, 16), ceil_div(rows, 16)}, {16, 16}, a, c, d,
                rows, columns);
  example::verify("vector_add", stream.read(c), [&](size_t i) { return x[i] + y[i]; });
  example::verify("matrix_add", stream.read(d), [&](size_t i) { return 2 * x[i] + y[i]; });
} catch (const std::exception& error) {
  return example::report(error);
}
