#include "binding/streams.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "anytile/stream.h"
#include "binding/arrays.h"
#include "binding/calls.h"
#include "support/support.h"

namespace anytile::python {
namespace {

using namespace nb::literals;

uintptr_t handle_of(const Stream& stream) {
  return stream.device().backend() == Backend::Hip ? reinterpret_cast<uintptr_t>(stream.hip_stream())
                                                   : reinterpret_cast<uintptr_t>(stream.cuda_stream());
}

Stream borrow(nb::handle stream, std::string_view backend) {
  void* handle = read_stream(stream).value_or(nullptr);
  if (backend == "hip") return Stream::borrow_hip(static_cast<ihipStream_t*>(handle));
  if (backend != "cuda") fail("only cuda and hip have streams to borrow, and the backend is '{}'", backend);
  return Stream::borrow(static_cast<CUstream_st*>(handle));
}

}  // namespace

void bind_streams(nb::module_& module) {
  nb::class_<Stream>(module, "Stream", R"(A new stream of a GPU, for anytile.launch and for other libraries.

The waiting blocks of a stream with a lower priority start first. multiprocessors confines its kernels to that many
of an NVIDIA GPU's, rounded up; such streams get different ones for as long as there are enough. For PyTorch, use
torch.cuda.ExternalStream(stream.cuda_stream), and keep this object for as long as that.)")
      .def(
          "__init__",
          [](Stream* self, std::string_view device, int priority, int multiprocessors) {
            new (self) Stream(Device::named(device), {priority, multiprocessors});
          },
          "device"_a = "cuda", nb::kw_only(), "priority"_a = 0, "multiprocessors"_a = 0)
      .def_static("borrow", &borrow, "stream"_a.none(), nb::kw_only(), "backend"_a = "cuda",
                  nb::keep_alive<0, 1>(), "Another library's stream, to ask about.")
      .def_prop_ro("device", [](const Stream& stream) { return stream.device().name(); })
      .def_prop_ro("priority", &Stream::priority)
      .def_prop_ro("multiprocessors", &Stream::multiprocessors,
                   "How many its kernels can run on, under any partition, MPS or MIG.")
      .def_prop_ro("cuda_stream", &handle_of, "The handle. As in PyTorch, an AMD GPU's has this name too.")
      .def("__cuda_stream__", [](const Stream& stream) { return std::pair(0, handle_of(stream)); })
      .def("synchronize", &Stream::synchronize, nb::call_guard<Unlocked>());
}

}  // namespace anytile::python
