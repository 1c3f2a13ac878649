#include "collective/nccl.h"

#include <map>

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
  // The wheel's goes before the system's, which a PyTorch that is imported later would be left with. The
  // loader takes $ORIGIN for the folder of the Python module, or of the library below it.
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

class NcclEngine final : public Engine {
 public:
  NcclEngine(platform::Gpu gpu, const Address& address, Seat seat, double timeout)
      : api_(library_of(gpu.vendor)), gpu_(gpu), timeout_(timeout) {
    const platform::StreamScope scope(gpu, nullptr);
    api_.check(api_.ncclCommInitRank(&ranks_, seat.size, std::bit_cast<ncclUniqueId>(address), seat.rank));
  }

  ~NcclEngine() override {
    try {
      if (ranks_) synchronize();
      release(std::uncaught_exceptions() > 0 ? api_.ncclCommAbort : api_.ncclCommDestroy);
    } catch (...) {
      abort();
    }
  }

  void run(const Transfer& transfer, void* stream) override {
    api_.check(enqueue(transfer, static_cast<cudaStream_t>(stream)));
  }

  void run(const Exchange& exchange, void* stream) override {
    ncclResult_t result = ncclSuccess;
    const auto post = [&](auto function, const std::vector<Message>& messages) {
      for (const Message& message : messages)
        if (result == ncclSuccess)
          result = function(message.data, message.bytes, ncclUint8, message.peer, ranks_,
                            static_cast<cudaStream_t>(stream));
    };
    api_.check(api_.ncclGroupStart());
    post(api_.ncclSend, exchange.sends);
    post(api_.ncclRecv, exchange.receives);
    const ncclResult_t ended = api_.ncclGroupEnd();  // The group is the thread's, so it must always end.
    api_.check(result == ncclSuccess ? ended : result);
  }

  void mark(void* stream) override {
    const platform::StreamScope scope(gpu_, stream);
    if (scope.is_capturing())
      is_in_graph_ = true;
    else
      last_events_[stream] = scope.api().record_event(scope.state());
    check_network();
  }

  void synchronize() override {
    for (const auto& last : std::exchange(last_events_, {}))
      wait_until(timeout_, [&] {
        check_network();
        return platform::api_of(gpu_.vendor).is_done(last.second.get());
      });
  }

  /// It also ends the kernels that wait for other ranks.
  void abort() override { release(api_.ncclCommAbort); }

 private:
  ncclResult_t enqueue(const Transfer& transfer, cudaStream_t stream) const {
    char *const source = transfer.source, *const target = transfer.target;
    const size_t count = transfer.part_bytes / transfer.element_bytes;
    const ncclDataType_t type = type_of(transfer.type);
    const ncclRedOp_t op = op_of(transfer.reduction);
    switch (transfer.collective) {
      case Collective::Broadcast:
        return api_.ncclBroadcast(source, target, count, type, transfer.root, ranks_, stream);
      case Collective::AllGather: return api_.ncclAllGather(source, target, count, type, ranks_, stream);
      case Collective::Reduce:
        return api_.ncclReduce(source, target, count, type, op, transfer.root, ranks_, stream);
      case Collective::AllReduce: return api_.ncclAllReduce(source, target, count, type, op, ranks_, stream);
      default: return api_.ncclReduceScatter(source, target, count, type, op, ranks_, stream);
    }
  }

  void check_network() const {
    ncclResult_t error = ncclSuccess;
    api_.check(api_.ncclCommGetAsyncError(ranks_, &error));
    api_.check(error);
  }

  /// NCCL would wait for every graph that holds one of its calls to be destroyed, so then it is kept.
  void release(ncclResult_t (*function)(ncclComm_t)) {
    if (ranks_ && !is_in_graph_) function(ranks_);
    ranks_ = nullptr;
  }

  const Library& api_;
  platform::Gpu gpu_;
  double timeout_;
  ncclComm_t ranks_ = nullptr;
  std::map<void*, std::shared_ptr<void>> last_events_;  ///< By stream.
  bool is_in_graph_ = false;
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
