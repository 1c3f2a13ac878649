#include "binding/launch_stream.h"

#include "binding/arrays.h"
#include "platform/gpu/stream.h"
#include "support/support.h"

namespace anytile::python {
namespace {

using platform::Gpu;

std::optional<void*> first_current_stream(nb::handle value, Gpu gpu, int depth = 0) {
  if (!PyTuple_Check(value.ptr()) && !PyList_Check(value.ptr())) return current_stream(value, gpu);
  if (depth > kMaxTupleDepth) return std::nullopt;
  for (const nb::handle member : value)
    if (const std::optional<void*> stream = first_current_stream(member, gpu, depth + 1)) return stream;
  return std::nullopt;
}

/// Returns false, and does nothing, during a capture: a graph cannot wait for work outside it, and that work
/// is done before the graph is launched.
bool make_wait(void* waiter, void* awaited, Gpu gpu) {
  const platform::StreamScope first(gpu, awaited), second(gpu, waiter);
  if (first.is_capturing() || second.is_capturing()) return false;
  second.api().wait_in_stream(second.state(), first.api().record_event(first.state()).get());
  return true;
}

}  // namespace

std::optional<void*> read_stream(nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  static const std::array<nb::handle, 2> attributes{PyUnicode_InternFromString("cuda_stream"),
                                                    PyUnicode_InternFromString("ptr")};
  nb::object handle = nb::borrow(stream);
  const auto is_found = [&] { return nb::isinstance<nb::int_>(handle); };
  for (const nb::handle attribute : attributes)
    if (!is_found()) handle = nb::getattr(stream, attribute, stream);
  if (!is_found() && nb::hasattr(stream, "__cuda_stream__")) handle = stream.attr("__cuda_stream__")()[1];
  if (!is_found() && class_name(stream).starts_with("numba") && nb::hasattr(stream, "handle")) {
    // It is a pointer of ctypes, whose value is None for the default stream, or a handle of cuda.bindings.
    handle = nb::getattr(stream.attr("handle"), "value", stream.attr("handle"));
    handle = handle.is_none() ? nb::int_(0) : nb::int_(handle);
  }
  uintptr_t value = 0;
  if (!nb::try_cast(handle, value, false))
    fail(
        "the stream is a {}; pass None, a PyTorch, CuPy or Numba stream, an anytile.Stream, or a stream's "
        "handle",
        class_name(stream));
  return reinterpret_cast<void*>(value);
}

LaunchStream::~LaunchStream() {
  if (followed_.empty() || std::uncaught_exceptions() > 0) return;
  try {
    for (const auto& [stream, gpu] : followed_) make_wait(stream, *chosen_, gpu);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the GPU has failed, and its next call will say so
  }
}

void* LaunchStream::on(Gpu gpu) {
  for (size_t i = 0; !chosen_ && i < values_.size(); ++i) chosen_ = first_current_stream(values_[i], gpu);
  if (!chosen_) chosen_ = nullptr;
  return *chosen_;
}

void LaunchStream::follow_library_of(nb::handle array, Gpu gpu) {
  if (given_ || std::exchange(last_type_, array.type()).is(array.type())) return;
  const std::optional<void*> current = current_stream(array, gpu);
  if (!chosen_) chosen_ = current;
  if (current) follow(*current, gpu);
}

void LaunchStream::follow(void* producer, Gpu gpu) {
  const auto plain = [](void* stream) {
    return reinterpret_cast<intptr_t>(stream) == kLegacyStream ? nullptr : stream;
  };
  if (plain(producer) == plain(on(gpu)) || contains(followed_, std::pair(producer, gpu))) return;
  if (make_wait(*chosen_, producer, gpu)) followed_.emplace_back(producer, gpu);
}

void LaunchStream::require_one_device(bool is_on_stand_in) {
  const auto place = [](bool on_stand_in) { return on_stand_in ? "cuda:0" : "the host"; };
  if (std::exchange(is_on_stand_in_, is_on_stand_in) == !is_on_stand_in)
    fail("is on {}, but an earlier array is on {}; move all arrays to one device", place(is_on_stand_in),
         place(!is_on_stand_in));
}

}  // namespace anytile::python
