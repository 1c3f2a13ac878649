// A library of kernels, for any shape and strides, on every device. docs/ops.md has the details.
//
// Each function queues its kernels on a stream, and writes to an `out` that the caller gives. Leading axes,
// written "...", are any in number. A wrong shape or type throws before anything is launched.
#pragma once

#include "anytile/stream.h"

namespace anytile::detail {
class Allocator;
}  // namespace anytile::detail

namespace anytile::ops {

/// A `View`, a `Buffer` or a contiguous container, of any element type and rank. `{}` is a null tensor, for
/// an argument that is left out.
struct ANYTILE_API Tensor {
  static constexpr int kMaxRank = 16;

  Tensor() = default;
  template <typename X>
  requires(detail::Host<std::remove_reference_t<X>>::kind == detail::Argument::Kind::Array)
      Tensor(X&& array)  // NOLINT(bugprone-forwarding-reference-overload): the constraint rules out a Tensor
      : Tensor(detail::erase(array)) {}
  explicit Tensor(const detail::Argument& array);

  explicit operator bool() const { return rank >= 0; }
  /// A negative axis counts from the last.
  int64_t extent(int axis) const { return extents[axis < 0 ? axis + rank : axis]; }
  int64_t stride(int axis) const { return strides[axis < 0 ? axis + rank : axis]; }

  const void* data = nullptr;
  detail::DType type = detail::DType::Other;
  bool is_read_only = false;
  int rank = -1;
  Device device = Device::cpu();
  std::array<int64_t, kMaxRank> extents = {}, strides = {};
};

/// A tensor or a number.
struct Operand {
  template <typename X>
  requires std::convertible_to<X, Tensor> Operand(X&& array)
      : tensor(array) {}  // NOLINT(bugprone-forwarding-reference-overload): as for Tensor
  template <Element T>
  Operand(T value) : number(value) {}

  Tensor tensor;
  detail::Number number;
};

/// A `Stream` converts to this.
struct ANYTILE_API On {
  On(const Stream& stream);
  On(Device device, void* handle, detail::Allocator* allocator)
      : device(device), handle(handle), allocator(allocator) {}

  Device device;
  void* handle;
  detail::Allocator* allocator = nullptr;
};

enum class Activation : uint8_t { None, Relu, Gelu, GeluTanh, Silu };

struct Matmul {
  Tensor bias = {};  ///< [N]
  Activation activation = Activation::None;
  Tensor scale_a = {}, scale_b = {};  ///< One number each, which scales a @ b before the bias is added.
};

struct Attention {
  bool causal = false;               ///< The last query sees all keys, and each one before it one fewer.
  std::optional<double> scale = {};  ///< The default is 1 / sqrt(features).
  Tensor lengths = {};               ///< [batch]: how many keys of a cache are filled.
};

/// Each field has a number for rows and then one for columns.
struct Window {
  std::array<int, 2> stride = {1, 1}, padding = {0, 0}, dilation = {1, 1};
};

#pragma GCC visibility push(default)

// Element by element. Operands are of one type, and broadcast as in NumPy.

void add(const On& stream, const Operand& a, const Operand& b, const Tensor& out);
void subtract(const On& stream, const Operand& a, const Operand& b, const Tensor& out);
void multiply(const On& stream, const Operand& a, const Operand& b, const Tensor& out);
void divide(const On& stream, const Operand& a, const Operand& b, const Tensor& out);
void maximum(const On& stream, const Operand& a, const Operand& b, const Tensor& out);
void minimum(const On& stream, const Operand& a, const Operand& b, const Tensor& out);
void activate(const On& stream, const Tensor& x, const Tensor& out, Activation activation);
/// Broadcasts `x`, and converts it to the type of `out`.
void copy(const On& stream, const Tensor& x, const Tensor& out);
void transpose(const On& stream, const Tensor& x, const Tensor& out, int axis0 = -2, int axis1 = -1);

// Along an axis, or with none over all elements. `out` lacks that axis, unless it is kept with extent 1.

void sum(const On& stream, const Tensor& x, const Tensor& out, std::optional<int> axis = {},
         bool keep = false);
void mean(const On& stream, const Tensor& x, const Tensor& out, std::optional<int> axis = {},
          bool keep = false);
void max(const On& stream, const Tensor& x, const Tensor& out, std::optional<int> axis = {},
         bool keep = false);
void min(const On& stream, const Tensor& x, const Tensor& out, std::optional<int> axis = {},
         bool keep = false);
void argmax(const On& stream, const Tensor& x, const Tensor& out, std::optional<int> axis = {},
            bool keep = false);
void argmin(const On& stream, const Tensor& x, const Tensor& out, std::optional<int> axis = {},
            bool keep = false);

// Along an axis, with `out` in the shape of `x`. The norms work along the last; `weight` and `bias` may be
// null.

void cumsum(const On& stream, const Tensor& x, const Tensor& out, int axis = -1);
void softmax(const On& stream, const Tensor& x, const Tensor& out, int axis = -1);
void layer_norm(const On& stream, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const Tensor& out, double epsilon = 1e-5);
void rms_norm(const On& stream, const Tensor& x, const Tensor& weight, const Tensor& out,
              double epsilon = 1e-5);

/// The loss of each row: `logits` is [..., classes], and `targets` and `out` are [...].
void cross_entropy(const On& stream, const Tensor& logits, const Tensor& targets, const Tensor& out,
                   int64_t ignored = -100);
/// `table` is [entries, features], `indices` [...] and `out` [..., features].
void embedding(const On& stream, const Tensor& table, const Tensor& indices, const Tensor& out);
/// Rotates pairs of features by angles whose `cos` and `sin` broadcast to [..., features / 2]. A pair is
/// feature i of each half, or two neighbours.
void rotary(const On& stream, const Tensor& x, const Tensor& cos, const Tensor& sin, const Tensor& out,
            bool interleaved = false);

/// NumPy's `a @ b`. `out` may be of any float type of 16 bits or more.
void matmul(const On& stream, const Tensor& a, const Tensor& b, const Tensor& out,
            const Matmul& options = {});
/// On [batch, head, position, feature]. `logsumexp`, of each query's scores, is for the backward pass.
void attention(const On& stream, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out,
               const Attention& options = {}, const Tensor& logsumexp = {});

// On [batch, channel, row, column]. `weight` is [out channel, channel of its group, row, column].

void conv2d(const On& stream, const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& out,
            const Window& window = {}, int groups = 1);
void max_pool2d(const On& stream, const Tensor& x, const Tensor& out, std::array<int, 2> size,
                const Window& window);
void avg_pool2d(const On& stream, const Tensor& x, const Tensor& out, std::array<int, 2> size,
                const Window& window);

/// On [..., n, 2], real and imaginary parts, where n is a power of two. A real `x` is [..., n, 1].
void fft(const On& stream, const Tensor& x, const Tensor& out, bool inverse = false);

// Element i, in row-major order, depends on nothing but `seed` and `offset + i`.

void random_bits(const On& stream, const Tensor& out, uint64_t seed, uint64_t offset = 0);
void uniform(const On& stream, const Tensor& out, uint64_t seed, uint64_t offset = 0);
void normal(const On& stream, const Tensor& out, uint64_t seed, uint64_t offset = 0);

/// Writes the matrix `x / scale` in FP8 to `out`, `transposed` or both. It chooses `scale` to map the largest
/// number of `history` to the type's limit. With no history, or one of zeros, it maps the largest magnitude
/// in `x` there. `seen` gets that magnitude.
void quantize(const On& stream, const Tensor& x, const Tensor& out, const Tensor& transposed,
              const Tensor& scale, const Tensor& history = {}, const Tensor& seen = {});

// Backward passes. `grad` is the gradient of `out`. Where there are several results, the null ones are not
// computed.

void activate_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& grad_x,
                       Activation activation);
void softmax_backward(const On& stream, const Tensor& grad, const Tensor& out, const Tensor& grad_x,
                      int axis = -1);
void layer_norm_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& weight,
                         const Tensor& grad_x, const Tensor& grad_weight, const Tensor& grad_bias,
                         double epsilon = 1e-5);
void rms_norm_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& weight,
                       const Tensor& grad_x, const Tensor& grad_weight, double epsilon = 1e-5);
void cross_entropy_backward(const On& stream, const Tensor& grad, const Tensor& logits, const Tensor& targets,
                            const Tensor& grad_logits, int64_t ignored = -100);
void attention_backward(const On& stream, const Tensor& grad, const Tensor& q, const Tensor& k,
                        const Tensor& v, const Tensor& out, const Tensor& logsumexp, const Tensor& grad_q,
                        const Tensor& grad_k, const Tensor& grad_v, const Attention& options = {});

#pragma GCC visibility pop

}  // namespace anytile::ops
