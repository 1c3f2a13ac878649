#include "collective/hosts.h"

#include <cstring>
#include <map>

#include "collective/combine.h"
#include "collective/waiting.h"

namespace anytile::collective {
namespace {

using mpi::Handle;

/// MPI counts in ints, so arrays go in pieces. Small ones also bound MPI's scratch memory, and let the
/// timeout measure a lack of progress rather than the size of an array.
constexpr size_t kPieceBytes = 16 << 20;

template <typename Visit>
void for_each_piece(size_t bytes, const Visit& visit) {
  for (size_t at = 0; at < bytes; at += kPieceBytes)
    visit(at, static_cast<int>(std::min(kPieceBytes, bytes - at)));
}

/// The only rank, in a process without MPI.
class LoneEngine final : public Engine {
 public:
  void run(const Transfer& transfer, void* /*stream*/) override {
    if (transfer.target != transfer.source)
      std::memcpy(transfer.target, transfer.source, transfer.part_bytes);
  }

  void run(const Exchange& exchange, void* /*stream*/) override {
    for (size_t i = 0; i < exchange.sends.size(); ++i)
      std::memcpy(exchange.receives[i].data, exchange.sends[i].data, exchange.sends[i].bytes);
  }
};

class MpiEngine final : public Engine {
 public:
  MpiEngine(mpi::Library& mpi, Seat seat, double timeout) : mpi_(mpi), seat_(seat), timeout_(timeout) {
    ranks_ =
        lend(Handle{}, [&](Handle& copy) { finish(start(mpi.MPI_Comm_idup, mpi.constants.world, &copy)); });
    mpi.call(mpi.MPI_Comm_set_errhandler, ranks_, mpi.constants.errors_return);
  }

  ~MpiEngine() override {
    try {
      mpi_.call(mpi_.MPI_Comm_free, &ranks_);
    } catch (const Error&) {  // MPI has ended before this.
    }
  }

  void run(const Transfer& transfer, void* /*stream*/) override {
    switch (transfer.collective) {
      case Collective::Broadcast: return broadcast(transfer);
      case Collective::AllGather: return all_gather(transfer);
      case Collective::ReduceScatter: return reduce_scatter(transfer);
      default: return reduce(transfer);
    }
  }

  void run(const Exchange& exchange, void* /*stream*/) override {
    std::vector<Handle> requests;
    const auto post = [&](auto function, const std::vector<Message>& messages) {
      for (const Message& message : messages)
        for_each_piece(message.bytes, [&](size_t at, int bytes) {
          requests.push_back(
              start(function, message.data + at, bytes, type_of(1), message.peer, message.tag, ranks_));
        });
    };
    post(mpi_.MPI_Irecv, exchange.receives);
    post(mpi_.MPI_Isend, exchange.sends);
    for (const Handle request : requests) finish(request);
  }

 private:
  void broadcast(const Transfer& transfer) {
    for_each_piece(transfer.part_bytes, [&](size_t at, int bytes) {
      finish(start(mpi_.MPI_Ibcast, transfer.target + at, bytes, type_of(1), transfer.root, ranks_));
    });
  }

  void all_gather(const Transfer& transfer) {
    const size_t bytes = transfer.part_bytes;
    if (bytes * seat_.size <= kPieceBytes)
      return finish(start(mpi_.MPI_Iallgather, transfer.source, bytes, type_of(1), transfer.target, bytes,
                          type_of(1), ranks_));
    Exchange exchange;
    for (int rank = 0; rank < seat_.size; ++rank) {
      exchange.sends.push_back({rank, transfer.source, bytes});
      exchange.receives.push_back({rank, transfer.target + rank * bytes, bytes});
    }
    run(exchange, nullptr);
  }

  /// To the root, or to all.
  void reduce(const Transfer& transfer) {
    const bool is_to_all = transfer.collective == Collective::AllReduce;
    const Handle type = type_of(transfer.element_bytes), op = op_of(transfer);
    for_each_piece(transfer.part_bytes, [&](size_t at, int bytes) {
      void* const target = is_to_all || transfer.root == seat_.rank ? transfer.target + at : nullptr;
      void* const source = target == transfer.source + at ? mpi_.constants.in_place : transfer.source + at;
      const size_t count = bytes / transfer.element_bytes;
      finish(is_to_all ? start(mpi_.MPI_Iallreduce, source, target, count, type, op, ranks_)
                       : start(mpi_.MPI_Ireduce, source, target, count, type, op, transfer.root, ranks_));
    });
  }

  void reduce_scatter(const Transfer& transfer) {
    if (transfer.part_bytes * seat_.size <= kPieceBytes)
      return finish(start(mpi_.MPI_Ireduce_scatter_block, transfer.source, transfer.target,
                          transfer.part_bytes / transfer.element_bytes, type_of(transfer.element_bytes),
                          op_of(transfer), ranks_));
    Transfer part = transfer;
    for (part.root = 0; part.root < seat_.size; ++part.root, part.source += part.part_bytes) reduce(part);
  }

  Handle type_of(size_t element_bytes) const {
    return mpi_.constants.unsigned_types[std::countr_zero(element_bytes)];
  }

  /// Each is made once, and lasts as long as MPI.
  Handle op_of(const Transfer& transfer) {
    static std::mutex mutex;
    static auto& ops = *new std::map<mpi::Combine*, Handle>;
    const std::lock_guard lock(mutex);
    mpi::Combine* const combine = combiner(transfer.type, transfer.reduction);
    Handle& op = ops[combine];
    if (!op) mpi_.call(mpi_.MPI_Op_create, combine, 1, &op);
    return op;
  }

  template <typename Function, typename... Arguments>
  Handle start(Function function, Arguments... arguments) try {
    Handle request = 0;
    mpi_.call(function, arguments..., &request);
    return request;
  } catch (...) {
    mpi_.is_abandoned = true;
    throw;
  }

  void finish(Handle request) try {
    wait_until(timeout_, [&] {
      int is_done = 0;
      mpi_.call(mpi_.MPI_Test, &request, &is_done, mpi_.constants.ignored_status);
      return is_done != 0;
    });
  } catch (...) {
    mpi_.is_abandoned = true;
    throw;
  }

  mpi::Library& mpi_;
  Seat seat_;
  double timeout_;
  Handle ranks_ = 0;
};

}  // namespace

Hosts join_hosts(double timeout) {
  mpi::Library* const mpi = mpi::library();
  if (!mpi) return {{}, std::make_unique<LoneEngine>()};
  Seat seat;
  mpi->call(mpi->MPI_Comm_rank, mpi->constants.world, &seat.rank);
  mpi->call(mpi->MPI_Comm_size, mpi->constants.world, &seat.size);
  return {seat, std::make_unique<MpiEngine>(*mpi, seat, timeout)};
}

}  // namespace anytile::collective
