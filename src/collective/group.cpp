#include "collective/group.h"

#include "collective/dense_arrays.h"
#include "collective/launcher.h"
#include "collective/nccl.h"
#include "collective/waiting.h"

namespace anytile::collective {
namespace {

constexpr std::string_view kConstructor = "Communicator";

/// A scatter, gather or all-to-all. NCCL has had them only since 2.28.
Exchange exchange_for(const Call& call, const DenseArrays& arrays, Seat seat, size_t bytes) {
  Exchange exchange;
  const auto add = [&](std::vector<Message>& messages, char* data, bool is_whole) {
    if (!is_whole) return messages.push_back({call.root, data, bytes});
    for (int rank = 0; rank < seat.size; ++rank) messages.push_back({rank, data + rank * bytes, bytes});
  };
  if (reads_source(call, seat.rank))
    add(exchange.sends, arrays.source(), call.collective != Collective::Gather);
  if (writes_target(call, seat.rank))
    add(exchange.receives, arrays.target(), call.collective != Collective::Scatter);
  return exchange;
}

void run_on(Engine& engine, const Call& call, const DenseArrays& arrays, Seat seat) {
  const size_t bytes = part_bytes(call, seat.size);
  if (bytes == 0) return;
  if (contains(std::array{Collective::Scatter, Collective::Gather, Collective::AllToAll}, call.collective))
    return engine.run(exchange_for(call, arrays, seat, bytes), call.stream);
  Transfer transfer{call, arrays.source(), arrays.target(), bytes};
  if (reduces(call.collective)) {
    transfer.type = call.source->type;
    transfer.element_bytes = call.source->element_bytes;
  }
  engine.run(transfer, call.stream);
}

}  // namespace

std::string Group::located(std::string_view name, std::string_view message) const {
  return seat().size > 1 ? fmt::format("{} on rank {}: {}", name, seat().rank, message)
                         : fmt::format("{}: {}", name, message);
}

auto Group::take_turn(std::string_view name) {
  if (is_busy_.exchange(true))
    throw Error(located(name, "the communicator is in another call; give each thread its own"));
  std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> turn(
      &is_busy_, [](std::atomic<bool>* is_busy) { *is_busy = false; });
  if (has_failed_)
    throw Error(
        located(name, "the communicator is unusable since a call failed, timed out or was interrupted"));
  return turn;
}

template <typename Step>
auto Group::communicate(std::string_view name, const Step& step) {
  const auto end = [&] {
    has_failed_ = true;
    if (gpus_) gpus_->abort();
  };
  try {
    return step();
  } catch (const Error& error) {
    end();
    throw Error(located(name, error.what()));
  } catch (...) {  // an interrupt
    end();
    throw;
  }
}

Group::Group(Device device, const CommunicatorOptions& options) : device_(device), options_(options) {
  if (!(options.timeout > 0))
    fail("a communicator's timeout must be above 0 seconds, not {}", options.timeout);
  hosts_ = communicate(kConstructor, [&] { return join_hosts(options.timeout); });

  const std::optional<platform::Gpu> gpu = runtime::place_of(device).gpu;
  Intent intent{fmt::format("{} for {} {} checks", kConstructor,
                            gpu ? runtime::name_of(device.backend()) : "the host",
                            options.checks ? "with" : "without")};
  nccl::Address address{};
  try {
    if (gpu) address = nccl::prepare(*gpu, seat().rank);
  } catch (const Error& error) {
    intent = {located(kConstructor, error.what()), true};
  }
  if (const auto objection = communicate(kConstructor, [&] { return find_objection(hosts_, intent); }))
    throw Error(*objection);
  if (!gpu) return;
  gpus_ = communicate(kConstructor, [&] {
    address = lend(address, [&](nccl::Address& shared) {
      hosts_.engine->run({{Collective::Broadcast}, shared.data(), shared.data(), shared.size()}, nullptr);
    });
    return nccl::join(*gpu, address, seat(), options.timeout);
  });
}

void Group::run(const Call& call) {
  const std::string_view name = name_of(call.collective);
  const auto turn = take_turn(name);
  bool can_tell_others = false;
  std::optional<DenseArrays> arrays;
  std::optional<Intent> fault;
  try {
    if (is_point_to_point(call.collective)) check_peers(call, seat());
    can_tell_others = compares(call);
    check(call, seat(), device_);
    arrays.emplace(call, seat().rank, device_);
  } catch (const Error& error) {
    fault = {located(name, error.what()), true};
    if (!can_tell_others) throw Error(fault->text);
  }
  const std::optional<std::string> objection = communicate(name, [&] {
    return is_point_to_point(call.collective) ? run_between_peers(call, fault, arrays)
                                              : run_among_all(call, fault, arrays);
  });
  if (objection) throw Error(*objection);
}

bool Group::compares(const Call& call) const {
  const bool is_to_itself = call.collective == Collective::SendReceive && call.to_rank == seat().rank;
  return options_.checks && seat().size > 1 && !is_to_itself;
}

std::optional<std::string> Group::run_among_all(const Call& call, const std::optional<Intent>& fault,
                                                const std::optional<DenseArrays>& arrays) {
  if (compares(call))
    if (auto objection = find_objection(hosts_, fault ? *fault : Intent{describe(call)})) return objection;
  run_on(engine(), call, *arrays, seat());
  arrays->deliver();
  engine().mark(call.stream);
  return std::nullopt;
}

std::optional<std::string> Group::run_between_peers(const Call& call, const std::optional<Intent>& fault,
                                                    const std::optional<DenseArrays>& arrays) {
  std::optional<Leg> sending, receiving;
  if (reads_source(call, seat().rank))
    sending = {call.to_rank, fault ? *fault : Intent{describe(*call.source)}};
  if (writes_target(call, seat().rank))
    receiving = {call.from_rank, fault ? *fault : Intent{describe(*call.target)}};
  if (compares(call)) find_objections(hosts_, sending, receiving);
  if (fault) return fault->text;

  // A leg that was agreed on goes ahead even if the other was not, because its peer is waiting.
  const bool sends = sending && !sending->objection, receives = receiving && !receiving->objection;
  Exchange exchange;
  if (sends && bytes_of(*call.source) > 0)
    exchange.sends.push_back({call.to_rank, arrays->source(), bytes_of(*call.source)});
  if (receives && bytes_of(*call.target) > 0)
    exchange.receives.push_back({call.from_rank, arrays->target(), bytes_of(*call.target)});
  engine().run(exchange, call.stream);
  if (receives) arrays->deliver();
  engine().mark(call.stream);
  return sending && !sends ? sending->objection : receiving ? receiving->objection : std::nullopt;
}

void Group::synchronize() {
  const auto turn = take_turn("synchronize");
  communicate("synchronize", [&] { engine().synchronize(); });
}

}  // namespace anytile::collective

namespace anytile {

Communicator::Communicator(Device device, const CommunicatorOptions& options)
    : group_(std::make_shared<collective::Group>(device, options)) {}

int Communicator::local_rank() { return collective::local_rank(); }
int Communicator::rank() const { return group_->seat().rank; }
int Communicator::size() const { return group_->seat().size; }
Device Communicator::device() const { return group_->device(); }
void Communicator::synchronize() const { group_->synchronize(); }

void Communicator::call_erased(const Stream& stream, const detail::Terms& terms,
                               const detail::Argument& source, const detail::Argument& target) const {
  collective::Call call{terms, source, target, stream.cuda_stream()};
  if (!call.stream) call.stream = stream.hip_stream();
  if (runtime::place_of(stream.device()) != runtime::place_of(device()))
    call.fault = fmt::format("the stream is on {}, but the communicator is on {}", stream.device().name(),
                             device().name());
  group_->run(call);
}

}  // namespace anytile
