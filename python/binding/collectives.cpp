#include "binding/collectives.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "binding/arrays.h"
#include "binding/calls.h"
#include "binding/pytorch.h"
#include "collective/group.h"
#include "support/support.h"

namespace anytile::python {
namespace {

using namespace nb::literals;
using collective::Group;
using detail::Collective;

Array read_operand(std::string_view role, nb::handle object, LaunchStream& stream) try {
  std::optional<Array> array = read_array(object, stream);
  if (!array) fail("is a {}; pass a NumPy, PyTorch, CuPy or DLPack array", class_name(object));
  if (!array->is_element_aligned) fail("is not aligned to its own elements; pass a copy");
  return std::move(*array);
} catch (const Error& error) {
  fail("the {} {}", role, error.what());
}

void run(Group& group, const detail::Terms& terms, nb::handle source, nb::handle target, nb::handle stream,
         std::string_view op = "sum") {
  collective::Call call{terms};
  const ActiveCall active;
  const std::array arrays{source, target};
  std::optional<LaunchStream> queue;
  Array read, written;
  try {
    require_not_followed("a collective", arrays);
    call.reduction = collective::reduction_named(op);
    const std::optional<platform::Gpu> gpu = runtime::place_of(group.device()).gpu;
    std::optional<void*> handle = queue.emplace(stream, arrays).given();
    if (handle && !gpu) fail("a stream was given, but the communicator is on {}", group.device().name());
    const auto take = [&](std::string_view role, nb::handle object, Array& array) {
      array = read_operand(role, object, *queue);
      if (array.device.gpu) handle = queue->on(*array.device.gpu);
      return erase(array);
    };
    if (collective::reads_source(terms, group.seat().rank)) call.source = take("source", source, read);
    if (collective::writes_target(terms, group.seat().rank)) call.target = take("target", target, written);
    if (written.object) announce_write(target);
    call.stream = handle.value_or(nullptr);
  } catch (const Error& error) {
    call.fault = error.what();
  }
  const Unlocked unlocked;
  group.run(call);
}

}  // namespace

void bind_collectives(nb::module_& module) {
  using nb::handle;
  const auto source = "source"_a.none(), target = "target"_a.none();
  const auto root = "root"_a = 0;
  const auto op = "op"_a = "sum";
  const auto stream = "stream"_a = nb::none();
  nb::class_<Group>(module, "Communicator",
                    R"(All the ranks that mpirun or srun started, each with one device.

Every rank makes its communicators, and calls their collectives, in the same order. A wait for other ranks fails after
timeout seconds. With checks, the ranks compare each call before they make it. A whole has one part for each rank,
stacked on a new first axis or joined along the first. op is "sum", "product", "min" or "max". On a GPU, a call is
queued on stream, or else on the current stream of its arrays' library.)")
      .def(
          "__init__",
          [](Group* self, std::string_view device, double timeout, bool checks) {
            const Unlocked unlocked;
            new (self) Group(Device::named(device), {timeout, checks});
          },
          "device"_a = "cpu", nb::kw_only(), "timeout"_a = CommunicatorOptions().timeout, "checks"_a = true)
      .def_static("local_rank", &Communicator::local_rank,
                  "This process's number among those on its machine, for choosing a GPU.")
      .def_prop_ro("rank", [](const Group& group) { return group.seat().rank; })
      .def_prop_ro("size", [](const Group& group) { return group.seat().size; })
      .def_prop_ro("device", [](const Group& group) { return group.device().name(); })
      .def(
          "broadcast",
          [](Group& group, handle array, int rank, handle queue) {
            run(group, {.collective = Collective::Broadcast, .root = rank}, array, array, queue);
          },
          "array"_a.none(), nb::kw_only(), root, stream, "Copy the root's array to every rank's.")
      .def(
          "scatter",
          [](Group& group, handle from, handle to, int rank, handle queue) {
            run(group, {.collective = Collective::Scatter, .root = rank}, from, to, queue);
          },
          source, target, nb::kw_only(), root, stream,
          "Give each rank its part of the root's whole. The other ranks' source may be None.")
      .def(
          "gather",
          [](Group& group, handle from, handle to, int rank, handle queue) {
            run(group, {.collective = Collective::Gather, .root = rank}, from, to, queue);
          },
          source, target, nb::kw_only(), root, stream,
          "Collect each rank's part in the root's whole. The other ranks' target may be None.")
      .def(
          "all_gather",
          [](Group& group, handle from, handle to, handle queue) {
            run(group, {Collective::AllGather}, from, to, queue);
          },
          source, target, nb::kw_only(), stream, "Collect each rank's part in every rank's whole.")
      .def(
          "all_to_all",
          [](Group& group, handle from, handle to, handle queue) {
            run(group, {Collective::AllToAll}, from, to, queue);
          },
          source, target, nb::kw_only(), stream,
          "Copy part j of rank i's source to part i of rank j's target.")
      .def(
          "reduce",
          [](Group& group, handle from, handle to, std::string_view name, int rank, handle queue) {
            run(group, {.collective = Collective::Reduce, .root = rank}, from, to, queue, name);
          },
          source, target, nb::kw_only(), op, root, stream,
          nb::sig("def reduce(self, source: object, target: object, *, op: typing.Literal['sum', 'product', "
                  "'min', 'max'] = 'sum', root: int = 0, stream: object = None) -> None"),
          "Combine the sources in the root's target. The other ranks' target may be None.")
      .def(
          "all_reduce",
          [](Group& group, handle from, handle to, std::string_view name, handle queue) {
            run(group, {Collective::AllReduce}, from, to, queue, name);
          },
          source, target, nb::kw_only(), op, stream,
          nb::sig("def all_reduce(self, source: object, target: object, *, op: typing.Literal['sum', "
                  "'product', 'min', 'max'] = 'sum', stream: object = None) -> None"),
          "Combine the sources in every rank's target.")
      .def(
          "reduce_scatter",
          [](Group& group, handle from, handle to, std::string_view name, handle queue) {
            run(group, {Collective::ReduceScatter}, from, to, queue, name);
          },
          source, target, nb::kw_only(), op, stream,
          nb::sig("def reduce_scatter(self, source: object, target: object, *, op: typing.Literal['sum', "
                  "'product', 'min', 'max'] = 'sum', stream: object = None) -> None"),
          "Combine the wholes, and give each rank its part.")
      .def(
          "send",
          [](Group& group, handle from, int to_rank, handle queue) {
            run(group, {.collective = Collective::Send, .to_rank = to_rank}, from, from, queue);
          },
          source, "to_rank"_a, nb::kw_only(), stream, "It waits for the other rank to call receive.")
      .def(
          "receive",
          [](Group& group, handle to, int from_rank, handle queue) {
            run(group, {.collective = Collective::Receive, .from_rank = from_rank}, to, to, queue);
          },
          target, "from_rank"_a, nb::kw_only(), stream)
      .def(
          "send_receive",
          [](Group& group, handle from, int to_rank, handle to, int from_rank, handle queue) {
            run(group, {.collective = Collective::SendReceive, .to_rank = to_rank, .from_rank = from_rank},
                from, to, queue);
          },
          source, "to_rank"_a, target, "from_rank"_a, nb::kw_only(), stream,
          "Both at once, as a ring or a swap needs.")
      .def("synchronize", &Group::synchronize, nb::call_guard<Unlocked>(),
           "Wait for the calls so far. Unlike a stream's own wait, it times out, and sees a failure of the "
           "network.");
}

}  // namespace anytile::python
