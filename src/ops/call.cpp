#include "ops/call.h"

#include "ops/allocator.h"
#include "platform/gpu/deferred_errors.h"
#include "runtime/launch/queue.h"
#include "runtime/launch/recorded_kernel.h"

namespace anytile::ops {
namespace {

class GpuScratch {
 public:
  GpuScratch(platform::Gpu gpu, void* stream, int64_t bytes) : scope_(gpu, stream), buffer_(scope_, bytes) {}

  const void* data() const { return reinterpret_cast<const void*>(buffer_.address()); }

 private:
  platform::StreamScope scope_;
  platform::StreamBuffer buffer_;
};

}  // namespace

On::On(const Stream& stream)
    : device(stream.device()),
      handle(device.backend() == Backend::Hip ? static_cast<void*>(stream.hip_stream())
                                              : stream.cuda_stream()) {}

Call::Call(const char* name, const On& stream, std::initializer_list<Named> arguments)
    : name_(name), stream_(stream), arguments_(arguments), hardware_(hardware_of(stream.device)) {
  const Named* first = nullptr;
  for (const Named& argument : arguments_) {
    const Tensor& x = argument.tensor;
    if (!x && !argument.is_optional) refuse(fmt::format("{} is missing", argument.name));
    if (!x) continue;
    if (!first) {
      first = &argument;
      memory_ = runtime::device_of(runtime::place_of(x.device));
    }
    if (runtime::place_of(x.device) != runtime::place_of(memory_))
      refuse(fmt::format("{} is on {} but {} is on {}; copy them to one place", argument.name,
                         x.device.name(), first->name, memory_.name()));
  }
}

RangeError Call::range_check(const char* message) const {
  const std::optional<platform::Gpu> gpu = runtime::place_of(memory_).gpu;
  if (!gpu || !runtime::place_of(stream_.device).gpu) return {message};
  const uint64_t flag = platform::error_flag({*gpu, stream_.handle}, message);
  return {message, dense(reinterpret_cast<const void*>(flag), DType::Int32, {1}, memory_)};
}

void Call::refuse(std::string_view complaint) const {
  std::vector<std::string> given;
  for (const auto& [name, x, is_optional] : arguments_)
    if (x) given.push_back(fmt::format("{} is {}", name, describe(x.type, shape_of(x))));
  if (given.empty()) fail("{}: {}", name_, complaint);
  fail("{}: {} ({})", name_, complaint, fmt::join(given, ", "));
}

std::string_view Call::role_of(const Tensor& x) const {
  const auto found =
      std::ranges::find(arguments_, &x, [](const Named& argument) { return &argument.tensor; });
  return found == arguments_.end() ? "an array" : found->name;
}

void Call::require_floats(const Tensor& x) const {
  if (x && !(is_float(x.type) && has_arithmetic(x.type)))
    refuse(fmt::format("{} must be of float16, bfloat16, float32 or float64", role_of(x)));
}

void Call::require_numbers(const Tensor& x) const {
  if (x && (!has_arithmetic(x.type) || x.type == DType::UInt64))
    refuse(
        fmt::format("{} must be of floats of 16 bits or more, or of integers that int64 holds", role_of(x)));
}

void Call::require_integers(const Tensor& x) const {
  if (x && !is_integer(x.type)) refuse(fmt::format("{} must be of integers", role_of(x)));
}

void Call::require_shape(const Tensor& x, const Extents& shape) const {
  if (x && !std::ranges::equal(std::span(x.extents).first(x.rank), shape))
    refuse(fmt::format("{} must have the shape [{}]", role_of(x), fmt::join(shape, ", ")));
}

void Call::require_like(const Tensor& x, DType type, const Extents& shape) const {
  if (x && x.type != type) refuse(fmt::format("{} must be {}", role_of(x), describe(type, shape)));
  require_shape(x, shape);
}

int Call::checked_axis(const Tensor& x, int axis) const {
  if (axis < -x.rank || axis >= x.rank) refuse(fmt::format("{} has no axis {}", role_of(x), axis));
  return axis < 0 ? axis + x.rank : axis;
}

Tensor Call::output(const Tensor& given, DType type, const Extents& shape) const {
  if (!given && stream_.allocator) return stream_.allocator->output(type, shape);
  if (!given) refuse(fmt::format("{} is missing, and must be {}", role_of(given), describe(type, shape)));
  require_like(given, type, shape);
  if (given.is_read_only) refuse(fmt::format("{} is read-only", role_of(given)));
  for (int axis = 0; axis < given.rank; ++axis)
    if (given.extent(axis) > 1 && given.stride(axis) == 0 && size_of(given) > 0)
      refuse(fmt::format("{} is broadcast, so its elements share memory", role_of(given)));
  return given;
}

Tensor Call::scratch(DType type, const Extents& shape) {
  Tensor x = dense(nullptr, type, shape, memory_);
  const int64_t bytes = size_of(x) * bytes_of(type);
  const std::optional<platform::Gpu> gpu = runtime::place_of(memory_).gpu;
  if (!gpu) {
    x.data = scratch_.emplace_back(detail::allocate(memory_, shape, bytes_of(type), false)).get();
  } else if (const Tensor lent = stream_.allocator ? stream_.allocator->scratch(bytes) : Tensor()) {
    x.data = lent.data;
  } else {
    const auto own = std::make_shared<GpuScratch>(*gpu, stream_.handle, bytes);
    x.data = own->data();
    scratch_.push_back(own);
  }
  return x;
}

Tensor Call::dense_copy(const Tensor& x) {
  const Tensor copied = scratch(x.type, shape_of(x));
  copy_elements(*this, x, copied);
  return copied;
}

Tensor Call::apart(const Tensor& input, std::initializer_list<Tensor> outputs) {
  const auto overlaps = [&](const Tensor& output) { return may_overlap(input, output); };
  return std::ranges::any_of(outputs, overlaps) ? dense_copy(input) : input;
}

Tensor Call::flattened(const Tensor& x, int first, int end) {
  const Tensor view = merged(x, first, end);
  return view || !x ? view : merged(dense_copy(x), first, end);
}

void Call::run(const Choices& choices, const char* name, const Grid& grid, const Arguments& arguments,
               const std::function<void()>& record) const {
  const ir::Grid blocks = runtime::grid_of(grid);
  if (ir::block_count(blocks) == 0) return;
  for (const detail::Argument& array : arguments.erased())
    for (size_t axis = 0; axis < array.rank; ++axis)
      if (array.extent(axis) > kMaxExtent || std::abs(array.stride(axis)) > INT32_MAX)
        refuse(fmt::format("an extent or stride is over the limit of {} elements; call it on parts",
                           kMaxExtent));
  // Never destroyed, because the driver may already be unloaded at exit.
  static const auto& kernels = *new runtime::OnceMap<runtime::RecordedKernel>;
  const runtime::RecordedKernel& kernel = kernels.find_or_make(arguments.key(), [&] {
    return std::make_unique<runtime::RecordedKernel>(name, arguments.parameters(),
                                                     [&](detail::Arguments) { record(); });
  });
  kernel.launch({stream_.device.backend(), stream_.device.index(), stream_.handle}, blocks,
                arguments.erased(), choices);
}

}  // namespace anytile::ops
