// Stockham's FFT: each pass makes transforms `radix` times as long, and leaves them in order.
#include <cmath>
#include <numbers>

#include "ops/call.h"

namespace anytile::ops {
namespace {

constexpr int kButterflies = 128, kMaxRadix = 8;

template <typename T>
struct Complex {
  Tile<T, 1> real, imaginary;

  Complex operator+(const Complex& other) const { return {real + other.real, imaginary + other.imaginary}; }
  Complex operator-(const Complex& other) const { return {real - other.real, imaginary - other.imaginary}; }
  template <typename X>
  Complex times(const X& x, const X& y) const {
    return {real * x - imaginary * y, real * y + imaginary * x};
  }
  /// Rotated by the angle -2 pi k / n.
  Complex turned(size_t k, size_t n) const {
    const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n);
    return k == 0 ? *this : 4 * k == n ? Complex{imaginary, -real} : times(std::cos(angle), std::sin(angle));
  }
};

/// The DFT of `count` tiles that lie `step` apart. The recursion is unrolled as the kernel is recorded.
template <typename T>
std::vector<Complex<T>> transform(const Complex<T>* x, size_t count, size_t step) {
  if (count == 1) return {*x};
  const auto even = transform(x, count / 2, 2 * step), odd = transform(x + step, count / 2, 2 * step);
  std::vector<Complex<T>> results;
  for (size_t k = 0; k < count; ++k) {
    const Complex<T> term = odd[k % odd.size()].turned(k % odd.size(), count);
    results.push_back(k < odd.size() ? even[k] + term : even[k - odd.size()] - term);
  }
  return results;
}

/// The roots of unity, [n, 2].
template <typename T>
void roots_kernel(const ArrayAs<T, 2>& roots) {
  const auto k = block_id(0) * kButterflies + arange(kButterflies);
  // Angles nearer zero are rounded less.
  const auto angle = astype<T>(where(k > roots.shape(0) / 2, k - roots.shape(0), k)) /
                     astype<T>(roots.shape(0)) * (-2 * std::numbers::pi);
  roots.scatter(std::tuple{k, 0}, cos(angle));
  roots.scatter(std::tuple{k, 1}, sin(angle));
}

/// The arrays are [row, n, part]. A row has 2^`width` butterflies, and its transforms are so far 2^`done`
/// long. With a `sign` of -1, it works on the conjugates, which makes the inverse.
template <typename T>
void pass_kernel(const ArrayAs<T, 3>& x, const Optional<T, 2>& roots, const ArrayAs<T, 3>& out,
                 const Int& width, const Int& done, const Scalar<T>& sign, const Scalar<T>& scale,
                 int radix) {
  const auto number = astype<int64_t>(block_id(0)) * kButterflies + arange<int64_t>(kButterflies);
  const auto row = number >> width;
  const auto j = astype<int>(number) & ((1 << width) - 1), k = j & ((1 << done) - 1);
  std::vector<Complex<T>> terms;
  for (int r = 0; r < radix; ++r) {
    const auto part = [&](int which) { return x.gather(std::tuple{row, j + (r << width), which}); };
    const auto root = [&](int which) { return roots->gather(std::tuple{k * r << (width - done), which}); };
    const Complex<T> term{part(0), part(1) * sign};
    terms.push_back(roots && r > 0 ? term.times(root(0), root(1)) : term);
  }
  const std::vector<Complex<T>> results = transform(terms.data(), terms.size(), 1);
  for (int r = 0; r < radix; ++r) {
    const auto at = (j - k) * radix + k + (r << done);
    out.scatter(std::tuple{row, at, 0}, results[r].real * scale);
    out.scatter(std::tuple{row, at, 1}, results[r].imaginary * (scale * sign));
  }
}

template <typename T>
void transform_rows(Call& call, const Tensor& x, const Tensor& roots, const Tensor& out, bool inverse) {
  const int64_t n = x.extent(1);
  const int bits = exponent_of(n), most = exponent_of(kMaxRadix),
            passes = std::max((bits + most - 1) / most, 1);
  const Tensor other = passes > 1 ? call.scratch(out.type, shape_of(out)) : Tensor();
  Tensor from = x;
  for (int left = passes, done = 0; left > 0; --left) {
    const int step =
        bits - done - most * (left - 1);  // The first pass takes the leftover radix, and needs no roots.
    const Tensor& to = left % 2 == 1 ? out : other;
    call.launch("fft", pass_kernel<T>, {ceil_div(x.extent(0) * (n >> step), kButterflies)}, from,
                done > 0 ? roots : Tensor(), to, bits - step, done, inverse ? -1 : 1,
                inverse ? 1.0 / (1 << step) : 1.0, 1 << step);
    from = to;
    done += step;
  }
}

}  // namespace

void fft(const On& stream, const Tensor& x, const Tensor& out, bool inverse) {
  Call call("fft", stream, {{"x", x}, {"out", out, kOptional}});
  call.require(x.type == DType::Float32 || x.type == DType::Float64, "x must be of float32 or float64");
  call.require(x.rank >= 2 && (x.extent(-1) == 1 || x.extent(-1) == 2),
               "x must be [..., n, 2], or [..., n, 1] if it is real");
  const int64_t n = x.extent(-2);
  call.require(is_power_of_two(n) && n <= kMaxExtent,
               fmt::format("its length, {}, must be a power of two up to 2^30", n));
  Extents shape = shape_of(x);
  shape.back() = 2;
  const Tensor result = call.output(out, x.type, shape);
  if (size_of(result) == 0) return;
  with_float_for(x.type, [&]<typename T>(T) {
    const Tensor roots = n > kMaxRadix ? call.scratch(x.type, {n, 2}) : Tensor();
    if (roots) call.launch("fft_roots", roots_kernel<T>, {ceil_div(n, kButterflies)}, roots);
    const auto launch = [&](const Tensor& from, const Tensor& to) {
      transform_rows<T>(call, from, roots, to, inverse);
    };
    in_parts(x.rank - 2, 1, launch, call.apart(x, {result}), result);
  });
}

}  // namespace anytile::ops
