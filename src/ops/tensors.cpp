#include "ops/tensors.h"

#include <numeric>

#include "frontend/cpp/numbers.h"
#include "ir/launch.h"
#include "runtime/launch/erased_arguments.h"
#include "support/support.h"

namespace anytile::ops {
namespace {

int from_first(const Tensor& x, int axis) { return axis < 0 ? axis + x.rank : axis; }

ir::ByteRange range_of(const Tensor& x) {
  std::array<uint64_t, 1 + 2 * Tensor::kMaxRank> words{reinterpret_cast<uint64_t>(x.data)};
  std::copy_n(x.strides.begin(), x.rank, std::copy_n(x.extents.begin(), x.rank, words.begin() + 1));
  return ir::ArrayLayout(std::span(words).first(1 + 2 * x.rank), static_cast<int>(bytes_of(x.type))).range();
}

template <typename Change>
void change_all(std::span<Tensor> tensors, const Change& change) {
  for (Tensor& x : tensors) x = change(x);
}

/// The leading axis that the host should loop over, if the kernel cannot take them all.
std::optional<int> axis_to_loop_over(std::span<const Tensor> tensors, int leading, int kept) {
  for (int axis = 0; axis < leading; ++axis)
    for (const Tensor& x : tensors)
      if (x && std::abs(x.stride(axis)) > INT32_MAX) return axis;
  if (leading <= kept) return std::nullopt;
  const auto& extents = tensors[0].extents;
  return std::min_element(extents.begin(), extents.begin() + leading - 1) - extents.begin();
}

void visit_parts(std::span<Tensor> tensors, int leading, int kept, const std::function<void()>& launch) {
  const std::optional<int> axis = axis_to_loop_over(tensors, leading, kept);
  if (!axis) {
    for (; leading < kept; ++leading) change_all(tensors, [](const Tensor& x) { return with_axis(x, 0); });
    return launch();
  }
  const std::vector<Tensor> wholes(tensors.begin(), tensors.end());
  for (int64_t index = 0; index < wholes[0].extent(*axis); ++index) {
    for (size_t i = 0; i < wholes.size(); ++i) tensors[i] = at_index(wholes[i], *axis, index);
    visit_parts(tensors, leading - 1, kept, launch);
  }
}

}  // namespace

Tensor::Tensor(const detail::Argument& array)
    : data(array.data),
      type(array.type),
      is_read_only(array.is_read_only),
      rank(static_cast<int>(array.rank)),
      device(array.device) {
  if (const char* fault = runtime::fault_of(array)) fail("a tensor {}", fault);
  if (type == DType::Other) fail("a tensor's elements must be bools, integers or floats");
  for (int axis = 0; axis < rank; ++axis) {
    extents[axis] = array.extent(axis);
    strides[axis] = array.stride(axis);
  }
}

std::string_view name_of(DType type) {
  const std::string_view name = language::name_of(type);
  return type == DType::Float32   ? "float32"
         : type == DType::Float64 ? "float64"
                                  : name.substr(0, name.rfind("_t"));
}

int64_t bytes_of(DType type) { return ir::byte_size(language::scalar_of(type)); }

std::string describe(DType type, const Extents& shape) {
  return fmt::format("{} [{}]", name_of(type), fmt::join(shape, ", "));
}

int64_t size_of(const Tensor& x) {
  return std::accumulate(x.extents.begin(), x.extents.begin() + x.rank, int64_t{1}, std::multiplies());
}

std::optional<Extents> common_shape(Extents a, Extents b) {
  if (a.size() < b.size()) a.swap(b);
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& extent = a[a.size() - b.size() + i];
    if (extent == 1) extent = b[i];
    if (b[i] != 1 && b[i] != extent) return std::nullopt;
  }
  return a;
}

Tensor dense(const void* data, DType type, const Extents& shape, Device device) {
  Tensor x;
  x.data = data;
  x.type = type;
  x.device = device;
  x.rank = 0;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    x = with_axis(x, 0, shape[axis]);
    x.strides[0] = stride;
  }
  return x;
}

Tensor with_axis(Tensor x, int position, int64_t extent) {
  if (!x) return x;
  if (x.rank == Tensor::kMaxRank) fail("this operation needs more than {} axes; reshape its arrays", x.rank);
  x.extents[x.rank] = extent;
  x.strides[x.rank++] = 0;
  return moved(x, -1, position);
}

Tensor at_index(Tensor x, int axis, int64_t index) {
  if (!x) return x;
  x = moved(sliced(x, axis, index, 1), axis, -1);
  --x.rank;
  return x;
}

Tensor sliced(Tensor x, int axis, int64_t start, int64_t count, int64_t step) {
  if (!x) return x;
  axis = from_first(x, axis);
  if (x.data) x.data = static_cast<const char*>(x.data) + start * x.strides[axis] * bytes_of(x.type);
  x.extents[axis] = count;
  x.strides[axis] *= step;
  return x;
}

Tensor swapped(Tensor x, int axis0, int axis1) {
  if (!x) return x;
  for (auto* numbers : {&x.extents, &x.strides})
    std::swap((*numbers)[from_first(x, axis0)], (*numbers)[from_first(x, axis1)]);
  return x;
}

Tensor moved(Tensor x, int from, int to) {
  if (!x) return x;
  from = from_first(x, from);
  to = from_first(x, to);
  for (int64_t* numbers : {x.extents.data(), x.strides.data()}) {
    if (from < to) std::rotate(numbers + from, numbers + from + 1, numbers + to + 1);
    if (from > to) std::rotate(numbers + to, numbers + from, numbers + from + 1);
  }
  return x;
}

Tensor divided(Tensor x, int axis, int64_t outer) {
  if (!x) return x;
  axis = from_first(x, axis);
  x = with_axis(x, axis, outer);
  x.extents[axis + 1] /= outer;
  x.strides[axis] = x.extents[axis + 1] * x.strides[axis + 1];
  return x;
}

Tensor broadcast(Tensor x, const Extents& shape) {
  if (!x || x.rank > std::ssize(shape)) return {};
  while (x.rank < std::ssize(shape)) x = with_axis(x, 0);
  for (int axis = 0; axis < x.rank; ++axis) {
    if (x.extents[axis] == shape[axis]) continue;
    if (x.extents[axis] != 1) return {};
    x.extents[axis] = shape[axis];
    x.strides[axis] = 0;
  }
  return x;
}

Tensor merged(Tensor x, int first, int end) {
  if (!x || first == end) return with_axis(x, first);
  const bool is_empty = size_of(x) == 0;
  for (int inner = end - 1; inner > first; --inner) {
    const int64_t runs = x.extents[inner - 1], length = x.extents[inner];
    if (length == 1)
      x.strides[inner] = x.strides[inner - 1];
    else if (runs > 1 && !is_empty && x.strides[inner - 1] != length * x.strides[inner])
      return {};
    x.extents[inner] *= runs;
    x = at_index(x, inner - 1);
  }
  return x;
}

bool is_aligned_matrix(const Tensor& x) {
  const int contiguous = x.stride(-1) == 1 ? x.rank - 1 : x.rank - 2;
  bool is_aligned = x.stride(contiguous) == 1 && reinterpret_cast<uintptr_t>(x.data) % 16 == 0;
  for (int axis = 0; axis < x.rank; ++axis)
    if (axis != contiguous && x.extent(axis) > 1)
      is_aligned &= x.stride(axis) >= 0 && x.stride(axis) * bytes_of(x.type) % 16 == 0;
  return is_aligned;
}

bool may_overlap(const Tensor& a, const Tensor& b) { return a && b && range_of(a).overlaps(range_of(b)); }

bool is_same_view(const Tensor& a, const Tensor& b) {
  if (a.data != b.data || a.type != b.type || a.rank != b.rank) return false;
  for (int axis = 0; axis < a.rank; ++axis)
    if (a.extent(axis) != b.extent(axis) || (a.extent(axis) > 1 && a.stride(axis) != b.stride(axis)))
      return false;
  return true;
}

void for_each_part(std::span<Tensor> tensors, int leading, int kept, const std::function<void()>& launch) {
  const Tensor& first = tensors[0];
  if (contains(std::span(first.extents).first(leading), 0)) return;
  for (int axis = leading - 1; axis >= 0; --axis) {
    const auto can_merge = [&](const Tensor& x) {
      return !x || x.stride(axis) == x.extent(axis + 1) * x.stride(axis + 1);
    };
    if (first.extent(axis) == 1)
      change_all(tensors, [&](const Tensor& x) { return at_index(x, axis); });
    else if (axis + 1 < leading && first.extent(axis) * first.extent(axis + 1) <= kMaxExtent &&
             std::ranges::all_of(tensors, can_merge))
      change_all(tensors, [&](const Tensor& x) { return merged(x, axis, axis + 2); });
    else
      continue;
    --leading;
  }
  visit_parts(tensors, leading, kept, launch);
}

}  // namespace anytile::ops
