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
  Tensor query_lengths = {};         ///< [batch]: how many of the first queries count. The others give zeros.
  /// It broadcasts to [batch, head, query, key]. Bools say which keys are seen, and floats are added to the
  /// scaled scores.
  Tensor mask = {};
  /// For sequences that are packed into a batch of 1: where each starts, and then where the last ends. By
  /// default the keys' are the queries'.
  Tensor cumulative_lengths = {}, key_cumulative_lengths = {};
  int64_t window = 0;   ///< A query sees only keys that are fewer than this many positions from its own.
  double soft_cap = 0;  ///< A scaled score s becomes soft_cap * tanh(s / soft_cap).
  double dropout = 0;
  Tensor seed = {};  ///< One integer, for dropout.
  /// [batch, page]. With it, `k` and `v` are [page, head, position in the page, feature], and `lengths` is
  /// needed.
  Tensor page_table = {};
  double k_scale = 1, v_scale = 1;  ///< What `k` and `v` are multiplied by, as an FP8 cache needs.
};

/// A matrix whose elements are (code - zero point) * scale. A group of elements shares the last two.
struct Quantized {
  /// [row, column] of int8 or FP8. Or uint8, each with two codes of four bits, of which the even column's is
  /// the low one.
  Tensor codes;
  Tensor scales;            ///< [group along the rows, group along the columns]
  Tensor zero_points = {};  ///< The same. By default they are 8 for four bits, and otherwise 0.
  int group = 0;            ///< A group's columns, or 0 for all.
  int rows_in_group = 1;
};

struct Sampling {
  double temperature = 1;  ///< 0 takes the largest.
  int64_t top_k = 0;       ///< Keeps so many of the likeliest, and any that tie with them. 0 keeps all.
  double top_p = 1;        ///< Of those, keeps the fewest whose probabilities reach this, and any that tie.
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
/// silu(gate) * up
void swiglu(const On& stream, const Tensor& gate, const Tensor& up, const Tensor& out);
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

/// `total` gets x + residual, and `out` its RMS norm.
void add_rms_norm(const On& stream, const Tensor& x, const Tensor& residual, const Tensor& weight,
                  const Tensor& out, const Tensor& total, double epsilon = 1e-5);

/// The loss of each row: `logits` is [..., classes], and `targets` and `out` are [...].
void cross_entropy(const On& stream, const Tensor& logits, const Tensor& targets, const Tensor& out,
                   int64_t ignored = -100);
/// The same for the logits x @ weightᵀ, of two matrices. `logsumexp`, of each row, is for the backward pass.
void linear_cross_entropy(const On& stream, const Tensor& x, const Tensor& weight, const Tensor& targets,
                          const Tensor& out, int64_t ignored = -100, const Tensor& logsumexp = {});
/// Draws a class for each row of `logits`, which is [..., classes]. `seed` holds one integer, and `out` is of
/// int64.
void sample(const On& stream, const Tensor& logits, const Tensor& seed, const Tensor& out,
            const Sampling& options = {});
/// `table` is [entries, features], `indices` [...] and `out` [..., features].
void embedding(const On& stream, const Tensor& table, const Tensor& indices, const Tensor& out);
/// Rotates pairs of features by angles whose `cos` and `sin` broadcast to [..., features / 2]. A pair is
/// feature i of each half, or two neighbours.
void rotary(const On& stream, const Tensor& x, const Tensor& cos, const Tensor& sin, const Tensor& out,
            bool interleaved = false);

/// NumPy's `a @ b`. `out` may be of any float type of 16 bits or more.
void matmul(const On& stream, const Tensor& a, const Tensor& b, const Tensor& out,
            const Matmul& options = {});
/// a @ wᵀ. If `a` is of FP8, `scale_a` has the scales of its rows, in the same groups of columns as `w`.
void quantized_matmul(const On& stream, const Tensor& a, const Quantized& w, const Tensor& out,
                      const Matmul& options = {});
/// The rows of `a` from cumulative_lengths[g] up to the next are multiplied by b[g]. Any after the last give
/// zeros.
void grouped_matmul(const On& stream, const Tensor& a, const Tensor& b, const Tensor& cumulative_lengths,
                    const Tensor& out);
/// Writes x / scale, of [batch, head, position, feature], to a paged cache. `lengths` already count the new
/// positions, which are all of `x`, or the first `counts`.
void append_to_cache(const On& stream, const Tensor& cache, const Tensor& x, const Tensor& page_table,
                     const Tensor& lengths, const Tensor& counts = {}, double scale = 1);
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

/// Fills the arrays of `out` so that they stand for the matrix `x`, each element rounded to the nearest code.
void quantize_groups(const On& stream, const Tensor& x, const Quantized& out);
void dequantize(const On& stream, const Quantized& w, const Tensor& out);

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

void swiglu_backward(const On& stream, const Tensor& grad, const Tensor& gate, const Tensor& up,
                     const Tensor& grad_gate, const Tensor& grad_up);
void linear_cross_entropy_backward(const On& stream, const Tensor& grad, const Tensor& x,
                                   const Tensor& weight, const Tensor& targets, const Tensor& logsumexp,
                                   const Tensor& grad_x, const Tensor& grad_weight, int64_t ignored = -100);
void embedding_backward(const On& stream, const Tensor& grad, const Tensor& indices,
                        const Tensor& grad_table);
void grouped_matmul_backward(const On& stream, const Tensor& grad, const Tensor& a, const Tensor& b,
                             const Tensor& cumulative_lengths, const Tensor& grad_a, const Tensor& grad_b);
void conv2d_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& weight,
                     const Tensor& grad_x, const Tensor& grad_weight, const Tensor& grad_bias,
                     const Window& window = {}, int groups = 1);
void max_pool2d_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& grad_x,
                         std::array<int, 2> size, const Window& window);
void avg_pool2d_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& grad_x,
                         std::array<int, 2> size, const Window& window);

#pragma GCC visibility pop

}  // namespace anytile::ops
