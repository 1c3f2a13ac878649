#include "binding/ops.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding/arguments.h"
#include "binding/calls.h"
#include "binding/dispatcher.h"
#include "binding/pytorch.h"
#include "ops/allocator.h"
#include "ops/tensors.h"
#include "platform/gpu/stream.h"
#include "support/support.h"

namespace anytile::python {
namespace {

using ops::Activation;
using ops::Operand;
using ops::Tensor;
using Pair = std::array<int, 2>;

template <typename P>
constexpr const char* kWanted =
    std::same_as<P, bool>                                               ? "a bool"
    : std::same_as<P, uint64_t>                                         ? "an integer from 0 up to 2**64"
    : std::same_as<P, Pair>                                             ? "an integer or a pair of them"
    : std::same_as<P, double> || std::same_as<P, std::optional<double>> ? "a number"
                                                                        : "one integer";

/// One call from Python. New arrays belong to the same library as its first array.
class Operation final : public detail::Allocator {
 public:
  Operation(const char* name, std::span<const nb::handle> arguments)
      : name_(name), stream_(nb::none(), arguments) {}

  Tensor tensor(nb::handle object) {
    if (object.is_none()) return {};
    const Array array = read(object);
    if (!array.is_element_aligned) {
      Tensor copied = tensor(held_.emplace_back(object.attr("copy")()));
      copied.is_read_only = true;
      return copied;
    }
    if (array.keep_alive) held_.push_back(array.keep_alive);
    if (!first_) first_ = object;
    if (!place_.gpu) place_ = array.device;
    return Tensor(erase(array));
  }

  Operand operand(nb::handle object) {
    if (object.is_none() || is_array(object)) return tensor(object);
    const nb::object number = plain_number(object);
    if (int64_t integer = 0; nb::try_cast(number, integer, false)) return integer;
    if (double real = 0; nb::try_cast(number, real)) return real;
    fail("{}: an operand is a {}; pass an array or a number", name_, class_name(object));
  }

  Activation activation(nb::handle object) const {
    constexpr std::array<std::string_view, 4> kNames{"relu", "gelu", "gelu_tanh", "silu"};
    if (object.is_none()) return Activation::None;
    const auto* found = std::ranges::find(kNames, std::string_view(nb::str(object).c_str()));
    if (found == kNames.end())
      fail("{}: there is no activation {}; give None, {}", name_, nb::repr(object).c_str(),
           fmt::join(kNames, ", "));
    return static_cast<Activation>(found - kNames.begin() + 1);
  }

  template <typename P>
  P read_as(nb::handle object) {
    if constexpr (std::same_as<P, Tensor>) {
      return tensor(object);
    } else if constexpr (std::same_as<P, Operand>) {
      return operand(object);
    } else if constexpr (std::same_as<P, Activation>) {
      return activation(object);
    } else {
      if (P value{}; nb::try_cast(object, value) || nb::try_cast(plain_number(object), value)) return value;
      fail("{}: an option is {}, and must be {}", name_, nb::repr(object).c_str(), kWanted<P>);
    }
  }

  ops::On stream() {
    const runtime::Destination to = destination_for(nb::none(), place_, stream_);
    return {runtime::device_of(to.backend, to.gpu), to.stream, this};
  }

  Tensor output(detail::DType type, const detail::Extents& shape) override {
    const nb::gil_scoped_acquire locked;
    const nb::object& array = results_.emplace_back(empty(ops::name_of(type), shape));
    if (array.is_none()) fail("{}: anytile cannot make a {} on a GPU; pass out", name_, class_name(first_));
    Tensor made = tensor(array);
    is_result_immutable_ = std::exchange(made.is_read_only, false);
    return made;
  }

  Tensor scratch(int64_t bytes) override {
    const nb::gil_scoped_acquire locked;
    const nb::object memory = held_.emplace_back(empty("uint8", {bytes}));
    const Tensor made = tensor(memory);
    return made.is_read_only ? Tensor() : made;
  }

  /// The array that `output` made, a tuple if it made two, or null.
  nb::object result() {
    // A library of immutable arrays, such as JAX, assumes that the array is already filled.
    if (is_result_immutable_ && place_.gpu) {
      void* const stream = stream_.on(*place_.gpu);
      const Unlocked unlocked;
      platform::StreamScope(*place_.gpu, stream).synchronize();
    }
    static const nb::handle adopt = helper("adopt");
    for (nb::object& made : results_)
      if (!made.type().is(first_.type())) made = adopt(first_, made);
    return results_.empty()       ? nb::object()
           : results_.size() == 1 ? results_[0]
                                  : nb::make_tuple(results_[0], results_[1]);
  }

 private:
  /// It is kept for the life of the process.
  static nb::handle helper(const char* name) {
    return nb::object(nb::module_::import_("anytile._arrays").attr(name)).release();
  }

  Array read(nb::handle object) try {
    std::optional<Array> array = read_array(object, stream_);
    if (!array) fail("is a {}; pass a NumPy, PyTorch, CuPy or DLPack array", class_name(object));
    return std::move(*array);
  } catch (const Error& error) {
    fail("{}: an argument {}", name_, error.what());
  }

  nb::object empty(std::string_view type, const detail::Extents& shape) const {
    static const nb::handle function = helper("empty");
    return function(first_, shape, type);
  }

  const char* name_;
  nb::handle first_;
  runtime::Place place_;
  LaunchStream stream_;
  std::vector<nb::object> held_;
  std::vector<nb::object> results_;
  bool is_result_immutable_ = false;
};

/// Any object, None too, for a parameter of any type.
template <typename>
using Anything = std::optional<nb::handle>;

/// The arguments `Out` and `MoreOuts` are written. The function returns the first of those, or the array that
/// it made in place of None.
template <size_t Out, size_t... MoreOuts, typename... P>
void bind(nb::module_& module, const char* name, void (*function)(const ops::On&, P...)) {
  const auto call = [name, function](Anything<P>... given) -> nb::object {
    const ActiveCall active;
    const std::array<nb::handle, sizeof...(P)> objects{given.value_or(Py_None)...};
    // Users know `activate` by the name of its activation, which is its last argument.
    const bool is_activation =
        std::string_view(name) == "activate" && nb::isinstance<nb::str>(objects.back());
    Operation operation(is_activation ? nb::borrow<nb::str>(objects.back()).c_str() : name, objects);
    // Braces evaluate from left to right.
    const std::tuple arguments{operation.read_as<std::remove_cvref_t<P>>(given.value_or(Py_None))...};
    for (const size_t out : {Out, MoreOuts...})
      if (!objects[out].is_none()) announce_write(objects[out]);
    const ops::On stream = operation.stream();
    {
      const Unlocked unlocked;
      std::apply([&](const auto&... each) { function(stream, each...); }, arguments);
    }
    const nb::object made = operation.result();
    return made ? made : nb::borrow(objects[Out]);
  };
  module.def(name, call);
}

using T = const Tensor&;

// These spell out the structs of options.

void matmul(const ops::On& stream, T a, T b, T out, T bias, Activation activation, T scale_a, T scale_b) {
  ops::matmul(stream, a, b, out, {bias, activation, scale_a, scale_b});
}

ops::Attention attention_options(bool causal, std::optional<double> scale, T lengths, T query_lengths, T mask,
                                 T cumulative_lengths, T key_cumulative_lengths, int64_t window,
                                 double soft_cap, double dropout, T seed, T page_table, double k_scale,
                                 double v_scale) {
  return {causal,
          scale,
          lengths,
          query_lengths,
          mask,
          cumulative_lengths,
          key_cumulative_lengths,
          window,
          soft_cap,
          dropout,
          seed,
          page_table,
          k_scale,
          v_scale};
}

/// Both passes end with the parameters of `attention_options`.
template <typename... Options>
void bind_attention(nb::module_& library, ops::Attention (*)(Options...)) {
  bind<3, 4>(
      library, "attention",
      +[](const ops::On& stream, T q, T k, T v, T out, T logsumexp, Options... options) {
        ops::attention(stream, q, k, v, out, attention_options(options...), logsumexp);
      });
  bind<6, 7, 8>(
      library, "attention_backward",
      +[](const ops::On& stream, T grad, T q, T k, T v, T out, T logsumexp, T grad_q, T grad_k, T grad_v,
          Options... options) {
        ops::attention_backward(stream, grad, q, k, v, out, logsumexp, grad_q, grad_k, grad_v,
                                attention_options(options...));
      });
}

void quantized_matmul(const ops::On& stream, T a, T codes, T scales, T zero_points, int group,
                      int rows_in_group, T out, T bias, Activation activation, T scale_a) {
  ops::quantized_matmul(stream, a, {codes, scales, zero_points, group, rows_in_group}, out,
                        {bias, activation, scale_a});
}
void quantize_groups(const ops::On& stream, T x, T codes, T scales, T zero_points, int group,
                     int rows_in_group) {
  ops::quantize_groups(stream, x, {codes, scales, zero_points, group, rows_in_group});
}
void dequantize(const ops::On& stream, T codes, T scales, T zero_points, int group, int rows_in_group,
                T out) {
  ops::dequantize(stream, {codes, scales, zero_points, group, rows_in_group}, out);
}
void sample(const ops::On& stream, T logits, T seed, T out, double temperature, int64_t top_k, double top_p) {
  ops::sample(stream, logits, seed, out, {temperature, top_k, top_p});
}
void conv2d_backward(const ops::On& stream, T grad, T x, T weight, T grad_x, T grad_weight, T grad_bias,
                     Pair stride, Pair padding, Pair dilation, int groups) {
  ops::conv2d_backward(stream, grad, x, weight, grad_x, grad_weight, grad_bias, {stride, padding, dilation},
                       groups);
}
template <auto Backward>
void pool_backward(const ops::On& stream, T grad, T x, T grad_x, Pair size, Pair stride, Pair padding) {
  Backward(stream, grad, x, grad_x, size, {stride, padding});
}
void conv2d(const ops::On& stream, T x, T weight, T bias, T out, Pair stride, Pair padding, Pair dilation,
            int groups) {
  ops::conv2d(stream, x, weight, bias, out, {stride, padding, dilation}, groups);
}

template <auto Pool>
void pool(const ops::On& stream, T x, T out, Pair size, Pair stride, Pair padding) {
  Pool(stream, x, out, size, {stride, padding});
}

}  // namespace

void bind_ops(nb::module_& module) {
  nb::module_ library = module.def_submodule("ops");
#define ANYTILE_BIND(name, ...) bind<__VA_ARGS__>(library, #name, &ops::name)
  ANYTILE_BIND(add, 2);
  ANYTILE_BIND(subtract, 2);
  ANYTILE_BIND(multiply, 2);
  ANYTILE_BIND(divide, 2);
  ANYTILE_BIND(maximum, 2);
  ANYTILE_BIND(minimum, 2);
  ANYTILE_BIND(activate, 1);
  ANYTILE_BIND(copy, 1);
  ANYTILE_BIND(transpose, 1);
  ANYTILE_BIND(sum, 1);
  ANYTILE_BIND(mean, 1);
  ANYTILE_BIND(max, 1);
  ANYTILE_BIND(min, 1);
  ANYTILE_BIND(argmax, 1);
  ANYTILE_BIND(argmin, 1);
  ANYTILE_BIND(cumsum, 1);
  ANYTILE_BIND(softmax, 1);
  ANYTILE_BIND(layer_norm, 3);
  ANYTILE_BIND(rms_norm, 2);
  ANYTILE_BIND(cross_entropy, 2);
  ANYTILE_BIND(embedding, 2);
  ANYTILE_BIND(rotary, 3);
  ANYTILE_BIND(fft, 1);
  ANYTILE_BIND(random_bits, 0);
  ANYTILE_BIND(uniform, 0);
  ANYTILE_BIND(normal, 0);
  ANYTILE_BIND(quantize, 1, 2, 3, 5);
  ANYTILE_BIND(activate_backward, 2);
  ANYTILE_BIND(softmax_backward, 2);
  ANYTILE_BIND(layer_norm_backward, 3, 4, 5);
  ANYTILE_BIND(rms_norm_backward, 3, 4);
  ANYTILE_BIND(cross_entropy_backward, 3);
  ANYTILE_BIND(swiglu, 2);
  ANYTILE_BIND(swiglu_backward, 3, 4);
  ANYTILE_BIND(add_rms_norm, 3, 4);
  ANYTILE_BIND(linear_cross_entropy, 3, 5);
  ANYTILE_BIND(linear_cross_entropy_backward, 5, 6);
  ANYTILE_BIND(embedding_backward, 2);
  ANYTILE_BIND(grouped_matmul, 3);
  ANYTILE_BIND(grouped_matmul_backward, 4, 5);
  ANYTILE_BIND(append_to_cache, 0);
#undef ANYTILE_BIND
  bind<2>(library, "matmul", &matmul);
  bind_attention(library, &attention_options);
  bind<6>(library, "quantized_matmul", &quantized_matmul);
  bind<1, 2, 3>(library, "quantize_groups", &quantize_groups);
  bind<5>(library, "dequantize", &dequantize);
  bind<2>(library, "sample", &sample);
  bind<3, 4, 5>(library, "conv2d_backward", &conv2d_backward);
  bind<2>(library, "max_pool2d_backward", &pool_backward<ops::max_pool2d_backward>);
  bind<2>(library, "avg_pool2d_backward", &pool_backward<ops::avg_pool2d_backward>);
  bind<3>(library, "conv2d", &conv2d);
  bind<1>(library, "max_pool2d", &pool<ops::max_pool2d>);
  bind<1>(library, "avg_pool2d", &pool<ops::avg_pool2d>);
}

}  // namespace anytile::python
