#include "collective/call.h"

#include "frontend/cpp/numbers.h"
#include "runtime/launch/device.h"
#include "runtime/launch/erased_arguments.h"
#include "support/support.h"

namespace anytile::collective {
namespace {

constexpr std::array<std::string_view, 11> kCollectives{
    "broadcast",  "scatter",        "gather", "all_gather", "all_to_all",  "reduce",
    "all_reduce", "reduce_scatter", "send",   "receive",    "send_receive"};
constexpr std::array<std::string_view, 4> kReductions{"sum", "product", "min", "max"};

bool has_root(Collective collective) {
  return collective <= Collective::Gather || collective == Collective::Reduce;
}
bool splits(Collective collective) {
  return collective == Collective::Scatter || collective == Collective::ReduceScatter;
}
bool joins(Collective collective) {
  return collective == Collective::Gather || collective == Collective::AllGather;
}

/// The array that has one shape on every rank.
const Argument& common_array(const Call& call) {
  return splits(call.collective) ? *call.target : *call.source;
}

ir::Shape shape_of(const Argument& array) {
  ir::Shape shape;
  for (size_t axis = 0; axis < array.rank; ++axis) shape.push_back(array.extent(axis));
  return shape;
}

std::string type_name(const Argument& array) {
  if (array.type == DType::Other) return fmt::format("{}-byte elements", array.element_bytes);
  if (array.type == DType::Bool) return "bool";
  std::string name(ir::name_of(language::scalar_of(array.type)));
  if (is_integer(array.type) && !is_signed(array.type)) name[0] = 'u';
  return name;
}

/// The types that NCCL reduces. Hosts take no others, so that a program tried on them runs on GPUs.
bool can_reduce(DType type) {
  return has_arithmetic(type) && type != DType::Bool && type != DType::Int16 && type != DType::UInt16;
}

void check_rank(std::string_view role, int rank, int size) {
  if (rank < 0 || rank >= size) fail("{} is {}, but the ranks are 0 to {}", role, rank, size - 1);
}

void check_array(std::string_view role, const std::optional<Argument>& array, Device device) {
  if (!array) fail("the {} is missing, and this rank needs it", role);
  if (const char* fault = runtime::fault_of(*array)) fail("the {} {}", role, fault);
  if (const runtime::Place place = runtime::place_of(array->device); place != runtime::place_of(device))
    fail("the {} is on {}, but the communicator is on {}", role, to_string(place), device.name());
}

void check_writable(const Argument& target) {
  if (target.is_read_only) fail("the target is read-only");
  for (size_t axis = 0; axis < target.rank; ++axis)
    if (target.extent(axis) > 1 && target.stride(axis) == 0 && bytes_of(target) > 0)
      fail("the target has a stride of 0, so its elements share their memory");
}

void check_source_against_target(Collective collective, const Argument& source, const Argument& target,
                                 int size) {
  const auto refuse = [&](const std::string& rule) {
    fail("the source is {} and the target is {}, but {}", describe(source), describe(target), rule);
  };
  if (source.type != target.type || source.element_bytes != target.element_bytes)
    refuse("they must have one type");
  if (splits(collective) || joins(collective)) {
    const ir::Shape whole = shape_of(splits(collective) ? source : target);
    ir::Shape stacked = shape_of(splits(collective) ? target : source), joined = stacked;
    stacked.insert(stacked.begin(), size);
    joined.resize(std::max<size_t>(joined.size(), 1), 1);
    joined[0] *= size;
    if (whole != stacked && whole != joined)
      refuse(fmt::format("the {} must hold a part for each rank: [{}]{}",
                         splits(collective) ? "source" : "target", fmt::join(stacked, ", "),
                         stacked == joined ? "" : fmt::format(" or [{}]", fmt::join(joined, ", "))));
    return;
  }
  if (shape_of(source) != shape_of(target)) refuse("they must have one shape");
  if (collective == Collective::AllToAll && (source.rank == 0 || source.extent(0) % size != 0))
    refuse(fmt::format("their first axis must be a multiple of the number of ranks, {}", size));
}

}  // namespace

std::string_view name_of(Collective collective) { return kCollectives[static_cast<size_t>(collective)]; }

Reduction reduction_named(std::string_view name) {
  const auto* found = std::ranges::find(kReductions, name);
  if (found == kReductions.end())
    fail("there is no reduction '{}'; choose from {}", name, fmt::join(kReductions, ", "));
  return static_cast<Reduction>(found - kReductions.begin());
}

bool reads_source(const detail::Terms& terms, int rank) {
  return terms.collective == Collective::Scatter ? rank == terms.root
                                                 : terms.collective != Collective::Receive;
}

bool writes_target(const detail::Terms& terms, int rank) {
  switch (terms.collective) {
    case Collective::Broadcast: return rank != terms.root;
    case Collective::Gather:
    case Collective::Reduce: return rank == terms.root;
    default: return terms.collective != Collective::Send;
  }
}

void check_peers(const detail::Terms& terms, Seat seat) {
  const bool sends = reads_source(terms, seat.rank), receives = writes_target(terms, seat.rank);
  if (sends) check_rank("to_rank", terms.to_rank, seat.size);
  if (receives) check_rank("from_rank", terms.from_rank, seat.size);
  if ((sends && terms.to_rank == seat.rank) != (receives && terms.from_rank == seat.rank))
    fail("a rank would wait for itself; it reaches itself only by a send_receive that names it twice");
}

void check(const Call& call, Seat seat, Device device) {
  if (!call.fault.empty()) throw Error(call.fault);
  if (has_root(call.collective)) check_rank("the root", call.root, seat.size);
  const bool reads = reads_source(call, seat.rank), writes = writes_target(call, seat.rank);
  if (reads) check_array("source", call.source, device);
  if (writes) {
    check_array("target", call.target, device);
    check_writable(*call.target);
  }
  const bool is_to_another = is_point_to_point(call.collective) && call.to_rank != seat.rank;
  if (reads && writes && !is_to_another)
    check_source_against_target(call.collective, *call.source, *call.target, seat.size);
  if (reduces(call.collective) && !can_reduce(call.source->type))
    fail("the source is {}, but only f16, bf16, f32, f64 and integers of 8, 32 or 64 bits can be reduced",
         describe(*call.source));
}

std::string describe(const Argument& array) {
  return fmt::format("{} [{}]", type_name(array), fmt::join(shape_of(array), ", "));
}

std::string describe(const Call& call) {
  std::string text(name_of(call.collective));
  if (reduces(call.collective))
    text += fmt::format(" ({})", kReductions[static_cast<size_t>(call.reduction)]);
  text += splits(call.collective) || joins(call.collective) ? " with parts of " : " with ";
  text += describe(common_array(call));
  return has_root(call.collective) ? fmt::format("{} and root {}", text, call.root) : text;
}

size_t bytes_of(const Argument& array) {
  size_t bytes = array.element_bytes;
  for (size_t axis = 0; axis < array.rank; ++axis) bytes *= array.extent(axis);
  return bytes;
}

size_t part_bytes(const Call& call, int size) {
  return bytes_of(common_array(call)) / (call.collective == Collective::AllToAll ? size : 1);
}

}  // namespace anytile::collective
