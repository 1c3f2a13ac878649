// The enumerators of the GPU's attributes, and what a scheduled kernel says of its threads.
#pragma once

#include "codegen/note.h"
#include "codegen/target.h"
#include "gpu/layout/layout.h"
#include "ir/function.h"
#include "support/support.h"

namespace anytile::gpu {

using codegen::Dialect;
using codegen::MatrixUnit;
using codegen::Notes;
using codegen::Obstacle;
using codegen::Target;
using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Value;

/// What does an MMA.
enum class Unit : uint8_t { Fma, Warp, Wgmma };

/// How a load's tile is fetched ahead of its use.
enum class Copy : uint8_t {
  None,
  Tma,        ///< By one producer thread.
  Producer,   ///< By cp.async in the producer's warps. A pipeline of this kind may have TMA loads too.
  Async,      ///< By cp.async in the threads that use it, some iterations ahead.
  Registers,  ///< By ordinary loads, one iteration ahead.
  Forward,    ///< Not a load: a number that the producer stores.
};

/// Whether the producer's warps do it. Its pipeline then has a `full` and an `empty` mbarrier for each stage.
constexpr bool is_by_producer(Copy copy) {
  return copy == Copy::Tma || copy == Copy::Producer || copy == Copy::Forward;
}

enum class Special : uint8_t {
  Thread,   ///< Its index in the CTA, or in the cluster if that shares out tiles.
  Warp,     ///< Its warp's, in a form that the platform's compiler knows to be uniform.
  Elected,  ///< True in one lane of a warp.
  CtaX,
  CtaY,
  CtaZ,
  Ctas,    ///< Launched along x.
  FirstY,  ///< Of this launch, where a grid takes several.
  FirstZ,
  ClusterSize,
  BlockInCta,       ///< Where a CTA runs several tile blocks: which of them this warp has,
  BlocksInCta,      ///< and how many they are.
  Multiprocessors,  ///< At least as many as the GPU has.
  FirstRound,       ///< The rounds of `add_round_scheduler` that this CTA takes,
  EndRound,         ///< up to this one.
};

enum class Sync : uint8_t {
  Barrier,  ///< Among the CTA's threads, or else among `count` of them on the named barrier that it is given.
  Warp,
  Cluster,         ///< A barrier among all its threads.
  ClusterRelaxed,  ///< The same, but it orders no memory.
  ClusterArrive,   ///< Says that this CTA has started,
  ClusterStarted,  ///< and waits until all have. Only its first run waits.
  Fence,           ///< Orders this thread's global accesses, as the threads of its `scope` see them.
  ProxyFence,      ///< Orders this thread's shared accesses with those of wgmma and TMA.
  MbarrierFence,   ///< Publishes new mbarriers.
  // Each kind of asynchronous work is committed in groups. A wait leaves at most `pending` groups unfinished.
  CommitCopies,
  WaitCopies,  ///< Until memory is allocated it names a pipeline, whose stages decide `pending`.
  CommitStores,
  WaitStores,    ///< Until TMA has read them from shared memory.
  FinishStores,  ///< Until it has also written them.
  BeginMmas,
  CommitMmas,
  WaitMmas,
  EndBasicBlock,  ///< ptxas hoists a wait to the top of its basic block, but no further.
  // Ping-pong: a warpgroup waits on its named barrier until the one before it has started its MMAs.
  TakeTurn,
  PassTurn,
  LaunchDependents,
  WaitForPrerequisites,
  ReleaseRegisters,  ///< Down to `count` for each thread.
  ClaimRegisters,
};

enum class Mbarrier : uint8_t {
  Init,    ///< The number counts its arrivals.
  Wait,    ///< For the phase of this parity to complete.
  Expect,  ///< Arrives, and adds so many bytes to wait for.
  Arrive,
  ArriveInCta,
  ArriveAfterCopies,  ///< Once this thread's cp.async so far have finished.
};

enum class Unroll : uint8_t { Default, Always, Never };

constexpr int kWarpsInGroup = 4;
constexpr int kMaxConsumerWarps = 4 * kWarpsInGroup;
/// Longer register arrays go to the workspace, and longer loops over registers are not unrolled.
constexpr int64_t kMaxRegisters = 256;
constexpr int64_t kVectorBytes = 16;
/// Of a stage's two mbarriers, `full` and then `empty`.
constexpr int64_t kMbarrierBytes = 8, kStageBarrierBytes = 2 * kMbarrierBytes;
constexpr int64_t kTensorMapBytes = 128;
/// Of a multiprocessor's shared memory.
constexpr int64_t kReservedForEachCta = 1024;
/// Each warp fills one box of a TMA store while TMA reads another.
constexpr int64_t kStoreBoxesPerWarp = 2, kStoreBoxBytes = 2048, kStoreBoxRows = 16;
/// Named barrier 0 is for all threads. From `kFirstTurnBarrier` on, each warpgroup has one for ping-pong.
constexpr int kProducerBarrier = 1, kConsumerBarrier = 2, kFirstTurnBarrier = 3;

/// An attribute's value from an enumerator, a bool or any integer.
template <typename T>
constexpr int64_t number(T value) {
  return static_cast<int64_t>(value);
}

/// Flags that are not set stay out of the text.
inline void set_flag(ir::Attributes& attrs, Attr flag, bool is_set = true) {
  is_set ? attrs.set(flag, 1) : attrs.erase(flag);
}

/// The attributes that order `access` with others, for the operations that stand for it.
inline ir::Attributes order_of(const Op& access) {
  ir::Attributes attrs;
  for (const Attr attr : {Attr::Follows, Attr::Chain})
    if (access.attrs.has(attr)) attrs.set(attr, access.attrs.get(attr));
  return attrs;
}

inline ir::Type i32_type() { return ir::Type::tile(Scalar::I32); }
inline int64_t bytes_of(const ir::Type& tile) { return tile.size() * tile.element.bytes(); }
inline bool is_scalar(const ir::Type& type) { return type.is_tile() && type.size() == 1; }

inline Unit unit_of(const Op& mma) { return mma.attrs.get<Unit>(Attr::Unit); }
inline bool is_wgmma(const Op& op) { return op.code == Opcode::Mma && unit_of(op) == Unit::Wgmma; }
inline Copy copy_of(const Op& op) { return op.attrs.get<Copy>(Attr::Copy); }
inline bool is_load(const Op& op) { return op.family() == ir::Family::Read; }
inline bool is_sync(const Op& op, Sync kind) {
  return op.code == Opcode::Sync && op.attrs.get<Sync>(Attr::Sync) == kind;
}

/// The threads that compute a kernel's tiles.
inline ThreadShape consumer_threads(const ir::Function& kernel) {
  return {kernel.attrs.get<int>(Attr::Lanes), kernel.attrs.get<int>(Attr::Warps),
          std::max(kernel.attrs.get<int>(Attr::Ctas), 1)};
}

/// They are neighbours along x, and form a cluster.
inline int ctas_per_tile_block(const ir::Function& kernel) {
  return consumer_threads(kernel).ctas * std::max(kernel.attrs.get<int>(Attr::Pieces), 1);
}

/// In CTAs, whether they share a tile block or only their loads.
inline int cluster_size(const ir::Function& kernel) {
  return std::max(ctas_per_tile_block(kernel), kernel.attrs.get<int>(Attr::Cluster));
}

/// Those of the first region of a `warp_specialize`. With no warps, one thread is elected.
inline ThreadShape producer_threads(const ir::Function& kernel, const Op& specialize) {
  const int warps = specialize.attrs.get<int>(Attr::Warps);
  return warps == 0 ? ThreadShape{1, 1} : ThreadShape{kernel.attrs.get<int>(Attr::Lanes), warps};
}

/// The registers of a thread in each role, when a whole warpgroup produces and gives up most of its own.
struct RegisterBudget {
  int producer, consumer;
};

/// Three warpgroups start with 168 registers a thread, five with 96, and two beside another CTA with 128.
/// They share out the same total. A producer that works out an address for each 16 bytes, or makes tensor
/// maps, needs more than one that only drives TMA.
constexpr RegisterBudget register_budget(int consumer_warps, bool producer_needs_more = false) {
  if (consumer_warps == kWarpsInGroup) return {40, 216};
  if (consumer_warps > 2 * kWarpsInGroup)
    return producer_needs_more ? RegisterBudget{64, 104} : RegisterBudget{32, 112};
  return producer_needs_more ? RegisterBudget{72, 216} : RegisterBudget{40, 232};
}

}  // namespace anytile::gpu
