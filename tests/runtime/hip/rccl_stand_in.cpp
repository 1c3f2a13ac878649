// A stand-in for librccl, on top of that for libamdhip64. Each message is a file, and each call is done when
// it returns. It reduces only int32 and float32, unless there is one rank.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "platform/hip/declarations.h"
#pragma GCC visibility push(default)
#include "collective/nccl_declarations.h"
#pragma GCC visibility pop

// NOLINTBEGIN(readability-identifier-naming)

struct ncclComm {
  std::string folder;
  int rank, size, device;
  std::vector<int> sent = std::vector<int>(size), received = sent;  ///< Messages, by peer.
};

namespace {

#define HIP(name) reinterpret_cast<decltype(&(name))>(dlsym(dlopen("libamdhip64.so.7", RTLD_NOW), #name))

struct Receive {
  void* target;
  size_t bytes;
  int peer;
  ncclComm_t ranks;
};

std::vector<Receive> grouped_receives;
bool is_grouping = false;
ncclResult_t network = ncclSuccess;
std::atomic<int> aborts = 0, milliseconds_to_close = 0;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "the RCCL stand-in requires %s\n", rule);
  std::abort();
}

int current_device() {
  int device = -1;
  HIP(hipGetDevice)(&device);
  return device;
}

void copy(void* to, const void* from, size_t bytes) {
  require(HIP(hipMemcpyAsync)(to, from, bytes, hipMemcpyDefault, nullptr) == hipSuccess, "whole arrays");
}

size_t size_of(ncclDataType_t type) { return std::array{1, 1, 4, 4, 8, 8, 2, 4, 8, 2}.at(type); }

std::string file_for(ncclComm_t ranks, int from, int to, int number) {
  return ranks->folder + "/" + std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number);
}

void put(ncclComm_t ranks, int peer, const void* source, size_t bytes) {
  require(current_device() == ranks->device, "the communicator's device to be current");
  std::string message(bytes, '\0');
  copy(message.data(), source, bytes);
  const std::string name = file_for(ranks, ranks->rank, peer, ranks->sent.at(peer)++), draft = name + "~";
  FILE* file = std::fopen(draft.c_str(), "w");
  require(file && std::fwrite(message.data(), bytes, 1, file) == 1 && std::fclose(file) == 0 &&
              std::rename(draft.c_str(), name.c_str()) == 0,
          "a folder to write in");
}

std::string take(ncclComm_t ranks, int peer, size_t bytes) {
  const std::string name = file_for(ranks, peer, ranks->rank, ranks->received.at(peer)++);
  FILE* file = nullptr;
  while (!(file = std::fopen(name.c_str(), "r"))) usleep(100);
  std::string message(bytes + 1, '\0');
  require(std::fread(message.data(), 1, bytes + 1, file) == bytes, "ranks to agree on sizes");
  std::fclose(file);
  std::remove(name.c_str());
  message.pop_back();
  return message;
}

template <typename T>
void combine(std::string& total, const std::string& part, ncclRedOp_t op) {
  for (size_t at = 0; at < total.size(); at += sizeof(T)) {
    T a, b;
    std::memcpy(&a, &total[at], sizeof a);
    std::memcpy(&b, &part[at], sizeof b);
    a = op == ncclSum ? a + b : op == ncclProd ? a * b : op == ncclMax ? std::max(a, b) : std::min(a, b);
    std::memcpy(&total[at], &a, sizeof a);
  }
}

/// Reduces a message from each rank.
void take_all(ncclComm_t ranks, void* target, size_t count, ncclDataType_t type, ncclRedOp_t op) {
  std::string total = take(ranks, 0, count * size_of(type));
  require(ranks->size == 1 || type == ncclInt32 || type == ncclFloat32, "int32 or float32");
  for (int peer = 1; peer < ranks->size; ++peer)
    (type == ncclInt32 ? combine<int> : combine<float>)(total, take(ranks, peer, total.size()), op);
  copy(target, total.data(), total.size());
}

void receive(const Receive& from) {
  copy(from.target, take(from.ranks, from.peer, from.bytes).data(), from.bytes);
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)
void stand_in_break_network(bool is_broken) { network = is_broken ? ncclRemoteError : ncclSuccess; }
int stand_in_aborts() { return aborts; }
/// As when a graph holds a call, or another rank has yet to close its own communicator.
void stand_in_delay_closing(int milliseconds) { milliseconds_to_close = milliseconds; }
#pragma GCC visibility pop
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "remote error"; }
const char* ncclGetLastError(ncclComm_t /*ranks*/) { return "The stand-in's network is broken"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const char* temporary = std::getenv("TMPDIR");
  std::snprintf(id->internal, sizeof id->internal, "%s/rccl-XXXXXX", temporary ? temporary : "/tmp");
  require(mkdtemp(id->internal), "a temporary folder");
  return ncclSuccess;
}
ncclResult_t ncclCommInitRank(ncclComm_t* ranks, int size, ncclUniqueId id, int rank) {
  return *ranks = new ncclComm{id.internal, rank, size, current_device()}, ncclSuccess;
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t /*ranks*/, ncclResult_t* error) {
  return *error = network, ncclSuccess;
}
ncclResult_t ncclCommDestroy(ncclComm_t ranks) {
  if (const int delay = milliseconds_to_close; delay > 0) {
    usleep(1000 * delay);
    std::puts("closed");
  }
  if (ranks->size == 1) rmdir(ranks->folder.c_str());  // Several could not tell which of them is the last.
  return delete ranks, ncclSuccess;
}
ncclResult_t ncclCommAbort(ncclComm_t ranks) { return ++aborts, ncclCommDestroy(ranks); }

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type, int root,
                           ncclComm_t ranks, cudaStream_t /*stream*/) {
  for (int peer = 0; ranks->rank == root && peer < ranks->size; ++peer)
    put(ranks, peer, source, count * size_of(type));
  return receive({target, count * size_of(type), root, ranks}), ncclSuccess;
}
ncclResult_t ncclAllGather(const void* part, void* whole, size_t count, ncclDataType_t type, ncclComm_t ranks,
                           cudaStream_t stream) {
  for (int root = 0; root < ranks->size; ++root)
    ncclBroadcast(part, static_cast<char*>(whole) + root * count * size_of(type), count, type, root, ranks,
                  stream);
  return ncclSuccess;
}
ncclResult_t ncclReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t ranks, cudaStream_t /*stream*/) {
  put(ranks, root, source, count * size_of(type));
  if (ranks->rank == root) take_all(ranks, target, count, type, op);
  return ncclSuccess;
}
ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t ranks, cudaStream_t /*stream*/) {
  for (int peer = 0; peer < ranks->size; ++peer) put(ranks, peer, source, count * size_of(type));
  return take_all(ranks, target, count, type, op), ncclSuccess;
}
ncclResult_t ncclReduceScatter(const void* whole, void* part, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t ranks, cudaStream_t /*stream*/) {
  const size_t bytes = count * size_of(type);
  for (int peer = 0; peer < ranks->size; ++peer)
    put(ranks, peer, static_cast<const char*>(whole) + peer * bytes, bytes);
  return take_all(ranks, part, count, type, op), ncclSuccess;
}

ncclResult_t ncclGroupStart() { return is_grouping = true, ncclSuccess; }
ncclResult_t ncclGroupEnd() {
  for (const Receive& from : std::exchange(grouped_receives, {})) receive(from);
  return is_grouping = false, ncclSuccess;
}
ncclResult_t ncclSend(const void* source, size_t count, ncclDataType_t type, int peer, ncclComm_t ranks,
                      cudaStream_t /*stream*/) {
  require(is_grouping, "a group");
  return put(ranks, peer, source, count * size_of(type)), ncclSuccess;
}
ncclResult_t ncclRecv(void* target, size_t count, ncclDataType_t type, int peer, ncclComm_t ranks,
                      cudaStream_t /*stream*/) {
  require(is_grouping, "a group");
  return grouped_receives.push_back({target, count * size_of(type), peer, ranks}), ncclSuccess;
}

// NOLINTEND(readability-identifier-naming)
