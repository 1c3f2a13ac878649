#include "frontend/cpp/numbers.h"
#include "ops/activations.h"
#include "ops/call.h"

namespace anytile::ops {
namespace {

enum class Arithmetic : uint8_t { Add, Subtract, Multiply, Divide, Maximum, Minimum };

/// The arrays of these kernels are [batch, row, column].
template <typename T>
using Cube = ArrayAs<T, 3>;

Index<3> own_tile() { return {block_id(2), block_id(1), block_id(0)}; }

void copy_kernel(const Cube<float>& x, const Cube<float>& out, Tiling tile) {
  out.store(own_tile(), x.load_stored(own_tile(), tile));
}

template <typename T>
Tile<T, 2> combine(const Tile<T, 2>& a, const Tile<T, 2>& b, Arithmetic arithmetic) {
  constexpr Maths kOptions{.propagate_nan = std::floating_point<T>};
  switch (arithmetic) {
    case Arithmetic::Add: return a + b;
    case Arithmetic::Subtract: return a - b;
    case Arithmetic::Multiply: return a * b;
    case Arithmetic::Divide: return a / b;
    case Arithmetic::Maximum: return maximum(a, b, kOptions);
    default: return minimum(a, b, kOptions);
  }
}

/// `number` replaces whichever operand is absent.
template <typename T>
void arithmetic_kernel(const Optional<T, 3>& a, const Optional<T, 3>& b, const Scalar<T>& number,
                       const Cube<T>& out, Arithmetic arithmetic, Tiling tile) {
  const auto read = [&](const Optional<T, 3>& x) {
    return x ? x->load(own_tile(), tile) : reshape(number, {1, 1});
  };
  out.store(own_tile(), combine(read(a), read(b), arithmetic));
}

/// If `grad` is given, this is the backward pass.
template <typename T>
void activation_kernel(const Cube<T>& x, const Optional<T, 3>& grad, const Cube<T>& out,
                       Activation activation, Tiling tile) {
  const auto input = x.load(own_tile(), tile);
  out.store(own_tile(), grad ? through_activation(grad->load(own_tile(), tile), input, activation, out.type())
                             : activated(input, activation, out.type()));
}

template <typename T>
void swiglu_kernel(const Cube<T>& gate, const Cube<T>& up, const Cube<T>& out, Tiling tile) {
  out.store(own_tile(),
            activated(gate.load(own_tile(), tile), Activation::Silu, out.type()) * up.load(own_tile(), tile));
}

template <typename T>
void swiglu_backward_kernel(const Cube<T>& grad, const Cube<T>& gate, const Cube<T>& up,
                            const Optional<T, 3>& grad_gate, const Optional<T, 3>& grad_up, Tiling tile) {
  const auto slope = grad.load(own_tile(), tile), gates = gate.load(own_tile(), tile),
             ups = up.load(own_tile(), tile);
  if (grad_gate)
    grad_gate->store(own_tile(), through_activation(slope * ups, gates, Activation::Silu, gate.type()));
  if (grad_up) grad_up->store(own_tile(), slope * activated(gates, Activation::Silu, gate.type()));
}

void zeros_kernel(const Cube<float>& out, Tiling tile) { out.store(own_tile(), filled<float>(tile, 0)); }

template <typename T>
void rotary_kernel(const Cube<T>& x0, const Cube<T>& x1, const Cube<T>& cosines, const Cube<T>& sines,
                   const Cube<T>& out0, const Cube<T>& out1, Tiling tile) {
  const auto first = x0.load(own_tile(), tile), second = x1.load(own_tile(), tile);
  const auto cosine = cosines.load(own_tile(), tile), sine = sines.load(own_tile(), tile);
  out0.store(own_tile(), first * cosine - second * sine);
  out1.store(own_tile(), second * cosine + first * sine);
}

/// Sorts the axes by the first tensor's strides, except that an axis along which another tensor is contiguous
/// comes second to last.
void order_axes(std::span<Tensor> tensors) {
  const Tensor& out = tensors[0];
  const auto move_all = [&](int from, int to) {
    for (Tensor& x : tensors) x = moved(x, from, to);
  };
  for (int axis = 1; axis < out.rank; ++axis)
    for (int at = axis; at > 0 && std::abs(out.stride(at - 1)) < std::abs(out.stride(at)); --at)
      move_all(at, at - 1);
  for (int axis = out.rank - 1; axis >= 0; --axis)
    if (out.extent(axis) == 1) move_all(axis, 0);
  for (const Tensor& x : tensors)
    for (int axis = 0; axis + 2 < x.rank; ++axis)
      if (x.stride(axis) == 1 && x.extent(axis) > 1 && std::abs(x.stride(-1)) > 1) return move_all(axis, -2);
}

Tiling tiling_for(std::span<const Tensor> parts) {
  const Tensor& out = parts[0];
  const bool transposes = std::ranges::any_of(parts, [](const Tensor& x) {
    return x && x.extent(1) > 1 && x.stride(1) == 1 && std::abs(x.stride(2)) > 1;
  });
  const int elements = transposes ? 4096 : bytes_of(out.type) > 2 ? 1024 : 2048;
  if (out.extent(1) == 1) return {1, elements};
  const int columns = covering(out.extent(2), 1, transposes ? 64 : elements);
  return {elements / columns, columns};
}

/// Calls `launch(grid, tile, out, inputs...)` until it has covered the tensors, which are of one shape.
template <typename Launch, typename... T>
void map_elements(const Launch& launch, const Tensor& out, const T&... inputs) {
  std::array parts{out, inputs...};
  order_axes(parts);
  for_each_part(parts, out.rank, 3, [&] {
    const Tiling tile = tiling_for(parts);
    const Grid grid{ceil_div(parts[0].extent(2), tile.columns), ceil_div(parts[0].extent(1), tile.rows),
                    parts[0].extent(0)};
    std::apply([&](const auto&... part) { launch(grid, tile, part...); }, parts);
  });
}

void apply_arithmetic(const char* name, Arithmetic arithmetic, const On& stream, const Operand& a,
                      const Operand& b, const Tensor& out) {
  Call call(name, stream, {{"a", a.tensor, kOptional}, {"b", b.tensor, kOptional}, {"out", out, kOptional}});
  const Tensor &first = a.tensor ? a.tensor : b.tensor, &last = b.tensor ? b.tensor : a.tensor;
  const detail::Number& number = a.tensor ? b.number : a.number;
  call.require(bool(first), "a or b must be an array");
  arithmetic == Arithmetic::Divide ? call.require_floats(first) : call.require_numbers(first);
  call.require(first.type == last.type, "a and b must be of one type; copy converts");
  if (!language::bits_of(number, first.type))
    call.refuse(fmt::format("the number {} does not fit the array's type", language::to_string(number)));
  const std::optional<Extents> shape = common_shape(shape_of(first), shape_of(last));
  call.require(shape.has_value(), "a and b do not broadcast together");
  const Tensor result = call.output(out, first.type, *shape);
  const auto prepared = [&](const Operand& x) {
    return broadcast(call.apart_or_same(x.tensor, result), *shape);
  };
  map_elements(
      [&](const Grid& grid, Tiling tile, const Tensor& to, const Tensor& left, const Tensor& right) {
        with_number_for(first.type, [&]<typename T>(T) {
          call.launch(name, arithmetic_kernel<T>, grid, left, right, number, to, arithmetic, tile);
        });
      },
      result, prepared(a), prepared(b));
}

void apply_activation(Call& call, const Tensor& x, const Tensor& grad, const Tensor& out,
                      Activation activation) {
  call.require_floats(x);
  call.require_like(grad, x.type, shape_of(x));
  const Tensor result = call.output(out, x.type, shape_of(x));
  map_elements(
      [&](const Grid& grid, Tiling tile, const Tensor& to, const Tensor& input, const Tensor& slope) {
        with_float_for(x.type, [&]<typename T>(T) {
          call.launch(grad ? "activate_backward" : "activate", activation_kernel<T>, grid, input, slope, to,
                      activation, tile);
        });
      },
      result, call.apart_or_same(x, result), call.apart_or_same(grad, result));
}

const char* name_of(Activation activation) {
  return std::array{"activate", "relu", "gelu", "gelu", "silu"}.at(static_cast<size_t>(activation));
}

}  // namespace

void copy_elements(const Call& call, const Tensor& from, const Tensor& to) {
  map_elements([&](const Grid& grid, Tiling tile, const Tensor& out,
                   const Tensor& x) { call.launch("copy", copy_kernel, grid, x, out, tile); },
               to, from);
}

void fill_with_zeros(const Call& call, const Tensor& out) {
  map_elements([&](const Grid& grid, Tiling tile,
                   const Tensor& to) { call.launch("zeros", zeros_kernel, grid, to, tile); },
               out);
}

#define ANYTILE_ARITHMETIC(name, kind)                                                 \
  void name(const On& stream, const Operand& a, const Operand& b, const Tensor& out) { \
    apply_arithmetic(#name, Arithmetic::kind, stream, a, b, out);                      \
  }

ANYTILE_ARITHMETIC(add, Add)
ANYTILE_ARITHMETIC(subtract, Subtract)
ANYTILE_ARITHMETIC(multiply, Multiply)
ANYTILE_ARITHMETIC(divide, Divide)
ANYTILE_ARITHMETIC(maximum, Maximum)
ANYTILE_ARITHMETIC(minimum, Minimum)
#undef ANYTILE_ARITHMETIC

void activate(const On& stream, const Tensor& x, const Tensor& out, Activation activation) {
  Call call(name_of(activation), stream, {{"x", x}, {"out", out, kOptional}});
  apply_activation(call, x, {}, out, activation);
}

void activate_backward(const On& stream, const Tensor& grad, const Tensor& x, const Tensor& grad_x,
                       Activation activation) {
  Call call("activate_backward", stream, {{"grad", grad}, {"x", x}, {"grad_x", grad_x}});
  apply_activation(call, x, grad, grad_x, activation);
}

void swiglu(const On& stream, const Tensor& gate, const Tensor& up, const Tensor& out) {
  Call call("swiglu", stream, {{"gate", gate}, {"up", up}, {"out", out, kOptional}});
  call.require_floats(gate);
  call.require_like(up, gate.type, shape_of(gate));
  const Tensor result = call.output(out, gate.type, shape_of(gate));
  map_elements(
      [&](const Grid& grid, Tiling tile, const Tensor& to, const auto&... inputs) {
        with_float_for(gate.type, [&]<typename T>(T) {
          call.launch("swiglu", swiglu_kernel<T>, grid, inputs..., to, tile);
        });
      },
      result, call.apart_or_same(gate, result), call.apart_or_same(up, result));
}

void swiglu_backward(const On& stream, const Tensor& grad, const Tensor& gate, const Tensor& up,
                     const Tensor& grad_gate, const Tensor& grad_up) {
  Call call("swiglu_backward", stream,
            {{"grad", grad},
             {"gate", gate},
             {"up", up},
             {"grad_gate", grad_gate, kOptional},
             {"grad_up", grad_up, kOptional}});
  call.require_floats(gate);
  for (const Tensor* input : {&grad, &up}) call.require_like(*input, gate.type, shape_of(gate));
  for (const Tensor* output : {&grad_gate, &grad_up})
    call.optional_output(*output, gate.type, shape_of(gate));
  const auto apart = [&](const Tensor& input) { return call.apart(input, {grad_gate, grad_up}); };
  map_elements(
      [&](const Grid& grid, Tiling tile, const Tensor& gates, const Tensor& grads, const auto&... rest) {
        with_float_for(gate.type, [&]<typename T>(T) {
          call.launch("swiglu_backward", swiglu_backward_kernel<T>, grid, grads, gates, rest..., tile);
        });
      },
      apart(gate), apart(grad), apart(up), grad_gate, grad_up);
}

void copy(const On& stream, const Tensor& x, const Tensor& out) {
  Call call("copy", stream, {{"x", x}, {"out", out, kOptional}});
  const Tensor& like = out ? out : x;
  const Extents shape = shape_of(like);
  call.require(bool(broadcast(x, shape)), "x does not broadcast to out");
  const Tensor result = call.output(out, like.type, shape);
  copy_elements(call, broadcast(call.apart(x, {result}), shape), result);
}

void transpose(const On& stream, const Tensor& x, const Tensor& out, int axis0, int axis1) {
  Call call("transpose", stream, {{"x", x}, {"out", out, kOptional}});
  const Tensor turned = swapped(x, call.checked_axis(x, axis0), call.checked_axis(x, axis1));
  const Tensor result = call.output(out, x.type, shape_of(turned));
  copy_elements(call, call.apart(turned, {result}), result);
}

void rotary(const On& stream, const Tensor& x, const Tensor& cos, const Tensor& sin, const Tensor& out,
            bool interleaved) {
  Call call("rotary", stream, {{"x", x}, {"cos", cos}, {"sin", sin}, {"out", out, kOptional}});
  for (const Tensor* floats : {&x, &cos, &sin}) call.require_floats(*floats);
  call.require(x.rank > 0 && x.extent(-1) % 2 == 0, "x must have an even number of features");
  const int64_t pairs = x.extent(-1) / 2;
  const auto member = [&](const Tensor& whole, int which) {
    return interleaved ? sliced(whole, -1, which, pairs, 2) : sliced(whole, -1, which * pairs, pairs);
  };
  const Extents shape = shape_of(member(x, 0));
  if (!broadcast(cos, shape) || !broadcast(sin, shape))
    call.refuse(fmt::format("cos and sin must broadcast to [{}]", fmt::join(shape, ", ")));
  const Tensor result = call.output(out, x.type, shape_of(x)), input = call.apart_or_same(x, result);
  map_elements(
      [&](const Grid& grid, Tiling tile, const Tensor& out0, const Tensor& out1, const auto&... inputs) {
        with_float_for(x.type, [&]<typename T>(T) {
          call.launch("rotary", rotary_kernel<T>, grid, inputs..., out0, out1, tile);
        });
      },
      member(result, 0), member(result, 1), member(input, 0), member(input, 1),
      broadcast(call.apart(cos, {result}), shape), broadcast(call.apart(sin, {result}), shape));
}

}  // namespace anytile::ops
