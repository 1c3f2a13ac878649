// The state of a simulated GPU.
#pragma once

#include <deque>
#include <functional>

#include "ir/launch.h"
#include "simulator/code.h"

namespace anytile::simulator {

/// What an asynchronous operation has still to do.
using Work = std::function<void()>;

/// Work that is committed in groups, and awaited from the oldest.
class WorkQueue {
 public:
  void add(Work work) { open_.push_back(std::move(work)); }
  void commit() { groups_.push_back(std::exchange(open_, {})); }
  void finish_all_but(size_t pending) {
    for (; groups_.size() > pending; groups_.pop_front())
      for (const Work& work : groups_.front()) work();
  }
  /// All that is not committed.
  std::vector<Work> take() { return std::exchange(open_, {}); }
  bool is_empty() const { return open_.empty() && std::ranges::all_of(groups_, &std::vector<Work>::empty); }

 private:
  std::vector<Work> open_;
  std::deque<std::vector<Work>> groups_;
};

struct Mbarrier {
  int64_t arrivals = 0, missing = 0, bytes = 0;
  uint64_t phase = 0;
  std::vector<Work> in_flight = {};  ///< It runs when a thread would otherwise wait.

  void arrive(int64_t count, int64_t more_bytes = 0) {
    missing -= count;
    bytes += more_bytes;
    if (missing < 0) fail("an mbarrier gets more arrivals than it counts");
    if (missing == 0 && bytes == 0) std::tie(missing, phase) = std::pair(arrivals, phase + 1);
  }
};

struct Barrier {
  int64_t arrived = 0;
  uint64_t generation = 0;

  void arrive(int64_t count) {
    if (++arrived == count) std::tie(arrived, generation) = std::pair(0, generation + 1);
  }
};

struct Cta;

struct Thread {
  Cta* cta;
  uint32_t index;  ///< In its CTA.
  std::vector<uint64_t> words;
  size_t next = 0;  ///< Step.
  bool has_exited = false, awaits_its_warp = false;
  std::optional<uint64_t> awaited_generation = {};
  WorkQueue copies = {}, stores = {}, mmas = {};  ///< A warp's first lane has its MMAs.

  uint64_t& operator[](ir::Value value) { return words[value.id]; }
  /// Of the registers and the index that are operands `i` and `i + 1`.
  uint64_t* registers(const ir::Op& op, size_t i) {
    return &words.at((*this)[op.operands[i]] + (*this)[op.operands[i + 1]]);
  }
};

using Warp = std::span<Thread>;
constexpr uint32_t kLanes = 32;

struct TensorMap {
  uint64_t base;
  std::vector<int64_t> extents, strides;
};

struct Cluster;

struct Cta {
  Cluster* cluster;
  ir::Grid id;
  std::vector<uint8_t> shared, workspace;
  std::vector<Thread> threads = {};
  std::map<uint64_t, Mbarrier> mbarriers = {};  ///< By offset.
  std::map<uint64_t, Barrier> barriers = {};
  std::map<uint64_t, TensorMap> tensor_maps = {};
};

struct Cluster {
  const Code& code;
  std::deque<Cta> ctas = {};
  Barrier barrier = {}, start = {};
};

/// Of the buffer and the offset that are operands `i` and `i + 1`, in shared memory or in the workspace.
uint64_t offset_of(Thread& thread, const ir::Op& op, size_t i);
/// Throws unless so many aligned bytes are there.
uint8_t* shared_bytes(Cta& cta, uint64_t offset, int64_t count);
/// Where the hardware puts a byte of a swizzled tile.
constexpr uint64_t swizzled(uint64_t offset, uint64_t swizzle_bytes) {
  return swizzle_bytes == 0 ? offset : offset ^ offset / 128 % (swizzle_bytes / 16) * 16;
}

// memory.cpp
void access_memory(Thread& thread, const ir::Op& op);
void access_atomically(Thread& thread, const ir::Op& op);
void start_async_copy(Thread& thread, const ir::Op& op);
void send_word(Thread& thread, const ir::Op& op);
void define_tensor_map(Thread& thread, const ir::Op& op);
void start_tma(Thread& thread, const ir::Op& op);

// tensor_cores.cpp
void move_matrices(Warp warp, const ir::Op& op);
void multiply_in_warp(Warp warp, const ir::Op& op, gpu::MatrixUnit unit);
void start_wgmma(Warp warp, const ir::Op& op);

}  // namespace anytile::simulator
