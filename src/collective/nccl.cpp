#include "collective/nccl.h"

#include <map>

#include "collective/background.h"
#include "collective/nccl_declarations.h"
#include "collective/waiting.h"
#include "platform/gpu/stream.h"
#include "platform/hip/rocm.h"

namespace anytile::collective::nccl {
namespace {

using platform::SharedLibrary;

struct Library {
  SharedLibrary library;
  const char* name;
  ANYTILE_IMPORT(ncclGetErrorString);
  ANYTILE_IMPORT(ncclGetLastError);
  ANYTILE_IMPORT(ncclGetUniqueId);
  ANYTILE_IMPORT(ncclCommInitRank);
  ANYTILE_IMPORT(ncclCommGetAsyncError);
  ANYTILE_IMPORT(ncclCommDestroy);
  ANYTILE_IMPORT(ncclCommAbort);
  ANYTILE_IMPORT(ncclBroadcast);
  ANYTILE_IMPORT(ncclAllGather);
  ANYTILE_IMPORT(ncclReduce);
  ANYTILE_IMPORT(ncclAllReduce);
  ANYTILE_IMPORT(ncclReduceScatter);
  ANYTILE_IMPORT(ncclGroupStart);
  ANYTILE_IMPORT(ncclGroupEnd);
  ANYTILE_IMPORT(ncclSend);
  ANYTILE_IMPORT(ncclRecv);

  void check(ncclResult_t result) const {
    if (result != ncclSuccess)
      fail("{} failed: {}. {}", name, ncclGetErrorString(result), ncclGetLastError(nullptr));
  }
};

/// One that the process has loaded comes first, so that PyTorch's is shared.
const Library* load(const char* name, std::vector<std::string> files, std::string_view cure) {
  std::stable_partition(files.begin(), files.end(), SharedLibrary::is_loaded);
  return new Library{{files, fmt::format("{} was not found", name), cure}, name};
}

const Library& library_of(platform::Vendor vendor) {
  if (vendor == platform::Vendor::Amd) {
    static const Library* const rccl =
        load("RCCL", {"librccl.so.1", "librccl.so", platform::hip::rocm_folder() + "/lib/librccl.so.1"},
             "Install ROCm's, or import ROCm's PyTorch first");
    return *rccl;
  }
  // The wheel's NCCL comes before the system's, because a PyTorch imported later must use the one loaded
  // here. The loader takes $ORIGIN for the folder of the Python module, or of the library below it.
  static const Library* const nccl =
      load("NCCL",
           {
#ifdef ANYTILE_IN_WHEEL
               "$ORIGIN/../nvidia/nccl/lib/libnccl.so.2", "$ORIGIN/../../nvidia/nccl/lib/libnccl.so.2",
#endif
               "libnccl.so.2"},
           "Run `pip install nvidia-nccl-cu13` (cu12 for a driver before 580), or add its folder to "
           "LD_LIBRARY_PATH");
  return *nccl;
}

/// For a type that `check` lets be reduced.
ncclDataType_t type_of(DType type) {
  switch (type) {
    case DType::Int8: return ncclInt8;
    case DType::UInt8: return ncclUint8;
    case DType::Int32: return ncclInt32;
    case DType::UInt32: return ncclUint32;
    case DType::Int64: return ncclInt64;
    case DType::UInt64: return ncclUint64;
    case DType::Float16: return ncclFloat16;
    case DType::BFloat16: return ncclBfloat16;
    case DType::Float32: return ncclFloat32;
    default: return ncclFloat64;
  }
}

ncclRedOp_t op_of(Reduction reduction) {
  return std::array{ncclSum, ncclProd, ncclMin, ncclMax}[static_cast<size_t>(reduction)];
}

/// NCCL's communicator and the calls that are queued on it. It may outlive its engine.
struct Connection {
  void check_network() const {
    ncclResult_t error = ncclSuccess;
    api.check(api.ncclCommGetAsyncError(ranks, &error));
    api.check(error);
  }

  void synchronize(bool is_interruptible) {
    for (const auto& last : std::exchange(last_events, {}))
      wait_until(
          timeout,
          [&] {
            check_network();
            return platform::api_of(gpu.vendor).is_done(last.second.get());
          },
          is_interruptible);
  }

  /// NCCL stops its kernels at once, but then waits until every graph that holds a call has been destroyed.
  void abort() {
    if (!ranks) return;
    run_in_background(
        [abort = api.ncclCommAbort, aborted = std::exchange(ranks, nullptr)] { abort(aborted); });
  }

  /// Lets the queued calls finish first, since other ranks depend on them.
  void close(bool is_unwinding) try {
    const platform::StreamScope scope(gpu, nullptr);
    synchronize(false);
    if (is_in_graph) return;  // The graph may still be replayed.
    is_unwinding ? abort() : api.check(api.ncclCommDestroy(std::exchange(ranks, nullptr)));
  } catch (const Error&) {
    abort();
  }

  const Library& api;
  platform::Gpu gpu;
  double timeout;
  ncclComm_t ranks = nullptr;
  std::map<void*, std::shared_ptr<void>> last_events = {};  ///< By stream.
  bool is_in_graph = false;
};

class NcclEngine final : public Engine {
 public:
  NcclEngine(platform::Gpu gpu, const Address& address, Seat seat, double timeout)
      : api_(library_of(gpu.vendor)), connection_{api_, gpu, timeout} {
    const platform::StreamScope scope(gpu, nullptr);
    api_.check(api_.ncclCommInitRank(&connection_.ranks, seat.size, std::bit_cast<ncclUniqueId>(address),
                                     seat.rank));
  }

  /// Closing may wait for other ranks. A rank that is failing must not, and only its exit status tells.
  ~NcclEngine() override {
    if (!connection_.ranks) return;
    finish_before_successful_exit(run_in_background(
        [connection = std::move(connection_), is_unwinding = std::uncaught_exceptions() > 0]() mutable {
          connection.close(is_unwinding);
        }));
  }

  void run(const Transfer& transfer, void* stream) override {
    api_.check(enqueue(transfer, static_cast<cudaStream_t>(stream)));
  }

  void run(const Exchange& exchange, void* stream) override {
    ncclResult_t result = ncclSuccess;
    const auto post = [&](auto function, const std::vector<Message>& messages) {
      for (const Message& message : messages)
        if (result == ncclSuccess)
          result = function(message.data, message.bytes, ncclUint8, message.peer, connection_.ranks,
                            static_cast<cudaStream_t>(stream));
    };
    api_.check(api_.ncclGroupStart());
    post(api_.ncclSend, exchange.sends);
    post(api_.ncclRecv, exchange.receives);
    const ncclResult_t ended = api_.ncclGroupEnd();  // The group is the thread's, so it must always end.
    api_.check(result == ncclSuccess ? ended : result);
  }

  void mark(void* stream) override {
    const platform::StreamScope scope(connection_.gpu, stream);
    if (scope.is_capturing())
      connection_.is_in_graph = true;
    else
      connection_.last_events[stream] = scope.api().record_event(scope.state());
    connection_.check_network();
  }

  void synchronize() override { connection_.synchronize(true); }
  void abort() override { connection_.abort(); }

 private:
  ncclResult_t enqueue(const Transfer& transfer, cudaStream_t stream) const {
    char *const source = transfer.source, *const target = transfer.target;
    const size_t count = transfer.part_bytes / transfer.element_bytes;
    const ncclDataType_t type = type_of(transfer.type);
    auto* const ranks = connection_.ranks;
    const ncclRedOp_t op = op_of(transfer.reduction);
    switch (transfer.collective) {
      case Collective::Broadcast:
        return api_.ncclBroadcast(source, target, count, type, transfer.root, ranks, stream);
      case Collective::AllGather: return api_.ncclAllGather(source, target, count, type, ranks, stream);
      case Collective::Reduce:
        return api_.ncclReduce(source, target, count, type, op, transfer.root, ranks, stream);
      case Collective::AllReduce: return api_.ncclAllReduce(source, target, count, type, op, ranks, stream);
      default: return api_.ncclReduceScatter(source, target, count, type, op, ranks, stream);
    }
  }

  const Library& api_;
  Connection connection_;
};

}  // namespace

Address prepare(platform::Gpu gpu, int rank) {
  const platform::StreamScope scope(gpu, nullptr);
  const Library& api = library_of(gpu.vendor);
  ncclUniqueId id{};
  if (rank == 0) api.check(api.ncclGetUniqueId(&id));
  return std::bit_cast<Address>(id);
}

std::unique_ptr<Engine> join(platform::Gpu gpu, const Address& address, Seat seat, double timeout) {
  return std::make_unique<NcclEngine>(gpu, address, seat, timeout);
}

}  // namespace anytile::collective::nccl
