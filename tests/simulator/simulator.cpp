#include "simulator/simulator.h"

#include "codegen/inspector.h"
#include "compiler/generate.h"
#include "gpu/thread/buffer_uses.h"
#include "simulator/machine.h"
#include "transform/message_format.h"
#include "transform/static_memory.h"

namespace anytile::simulator {
namespace {

using gpu::Attr;
using gpu::Op;
using gpu::Opcode;
using gpu::Scalar;
using gpu::Special;
using gpu::Sync;
using Kind = Step::Kind;

constexpr int64_t kPersistentCtas = 2;
/// The hardware does not say which.
constexpr uint32_t kElectedLane = 5;

uint64_t pack_pair(Thread& thread, const Op& op) {
  const auto scalar = op.attrs.get<Scalar>(Attr::AType);
  const auto rounded = [&](size_t i) {
    return ir::encode_float(scalar, ir::decode_float(Scalar::F32, thread[op.operands[i]]));
  };
  return rounded(0) | rounded(1) << ir::bit_width(scalar);
}

uint64_t widen_pair(Thread& thread, const Op& op) {
  const auto widened = [&](int shift) {
    return ir::encode_float(Scalar::F16, ir::decode_float(op.attrs.get<Scalar>(Attr::AType),
                                                          thread[op.operands[0]] >> shift & 0xff));
  };
  return widened(0) | widened(8) << 16;
}

uint64_t compute_packed(Thread& thread, const Op& op) {
  const auto operand = [&](size_t i) { return thread[op.operands[i]]; };
  if (op.attrs.text() == "ftof") return widen_pair(thread, op);
  if (op.attrs.text() == "mask_and_flip") return (operand(0) & operand(1)) ^ operand(2);
  if (op.attrs.text() == "permute") {
    uint64_t picked = 0;
    for (int i = 0; i < 4; ++i)
      picked |= ((operand(0) | operand(1) << 32) >> 8 * (operand(2) >> 4 * i & 7) & 0xff) << 8 * i;
    return picked;
  }
  ir::Function scratch;
  const ir::Value half = scratch.new_value(ir::Type::tile(op.attrs.get<Scalar>(Attr::AType)));
  const ir::Arithmetic arithmetic(
      scratch, {ir::operation_named(op.attrs.text())->code, std::vector(op.operands.size(), half), {half}});
  uint64_t word = 0;
  for (const int shift : {0, 16}) {
    std::array<uint64_t, 3> halves{};
    for (size_t i = 0; i < op.operands.size(); ++i) halves[i] = thread[op.operands[i]] >> shift & 0xffff;
    word |= arithmetic(halves) << shift;
  }
  return word;
}

/// What the driver reads from the cubin.
codegen::LaunchPlan plan_of_standalone(const Kernel& kernel) {
  codegen::LaunchPlan plan = kernel.plan;
  plan.threads = static_cast<int>(gpu::launched_threads(kernel.program));
  plan.shared_bytes = kernel.program.attrs.get(Attr::SharedBytes);
  plan.workspace_bytes = kernel.program.attrs.get(Attr::WorkspaceBytes);
  plan.ctas_per_tile_block = gpu::cluster_size(kernel.program);
  return plan;
}

class Launch {
 public:
  Launch(const Kernel& kernel, const ir::Grid& grid, std::span<const uint64_t> arguments)
      : kernel_(kernel),
        plan_(kernel.target.is_standalone ? plan_of_standalone(kernel) : kernel.plan),
        code_(kernel.program),
        grid_(plan_.grid_for(grid)),
        arguments_(arguments) {
    const int64_t blocks = ir::block_count(grid_);
    blocks_in_cta_ = plan_.blocks_in_cta(grid_, kPersistentCtas);
    launched_ = plan_.launched(grid_, kPersistentCtas, blocks_in_cta_);
    cluster_size_ = blocks % plan_.cluster == 0 ? plan_.cluster * plan_.ctas_per_tile_block : 1;
  }

  std::string run() {
    for (int64_t first = 0; first < ir::block_count(launched_); first += cluster_size_) {
      Cluster cluster{code_};
      for (int64_t number = first; number < first + cluster_size_; ++number) add_cta(cluster, number);
      run(cluster, first / cluster_size_ % 2 == 1);
    }
    if (counter_ != 0) fail("the tile scheduler leaves its counter at {}", counter_);
    if (!slots_.empty()) fail("a slot is never released");
    return printed_;
  }

 private:
  void add_cta(Cluster& cluster, int64_t number) const {
    Cta& cta = cluster.ctas.emplace_back(Cta{
        &cluster,
        {number % launched_[0], number / launched_[0] % launched_[1], number / launched_[0] / launched_[1]},
        std::vector<uint8_t>(plan_.shared_bytes, 0xff),
        std::vector<uint8_t>(plan_.workspace_bytes, 0xff)});
    cta.threads.reserve(plan_.threads * blocks_in_cta_);
    for (int index = 0; index < plan_.threads * blocks_in_cta_; ++index) {
      Thread& thread =
          cta.threads.emplace_back(Thread{&cta, static_cast<uint32_t>(index), code_.initial_words});
      for (size_t i = 0; i < code_.program.body.arguments.size(); ++i)
        thread[code_.program.body.arguments[i]] = arguments_[i] & low_bits(8 * plan_.parameter_bytes[i]);
    }
  }

  void run(Cluster& cluster, bool is_backward) {
    std::vector<Warp> warps;
    for (Cta& cta : cluster.ctas)
      for (size_t first = 0; first < cta.threads.size(); first += kLanes)
        warps.push_back(std::span(cta.threads).subspan(first, kLanes));
    if (is_backward) std::ranges::reverse(warps);
    for (bool has_moved = true; std::exchange(has_moved, false);)
      for (const Warp warp : warps)
        while (advance(warp)) has_moved = true;
    for (const Warp warp : warps)
      for (const Thread& thread : warp) {
        if (!thread.has_exited)
          fail("deadlock: thread {} waits at {}, {}", thread.index, code_.steps[thread.next].op->name(),
               ir::to_string(code_.steps[thread.next].op->location));
        if (!thread.stores.is_empty() || !thread.mmas.is_empty())
          fail("thread {} ends with work in flight", thread.index);
      }
  }

  /// Returns whether anything happened.
  bool advance(Warp warp) {
    bool has_moved = false;
    for (Thread& thread : warp)
      while (!thread.has_exited && !thread.awaits_its_warp && take_step(thread)) has_moved = true;
    if (!std::ranges::all_of(warp, [&](const Thread& thread) {
          return thread.awaits_its_warp && thread.next == warp[0].next;
        }))
      return has_moved;
    act_together(warp, *code_.steps[warp[0].next].op);
    for (Thread& thread : warp)
      std::tie(thread.awaits_its_warp, thread.next) = std::pair(false, thread.next + 1);
    return true;
  }

  static bool is_by_whole_warp(const Op& op) {
    constexpr std::array kCollective{Opcode::Shuffle, Opcode::LoadMatrices, Opcode::StoreMatrices,
                                     Opcode::WarpMma, Opcode::Wgmma};
    return contains(kCollective, op.code) || gpu::is_sync(op, Sync::Warp) ||
           gpu::is_sync(op, Sync::CommitMmas) || gpu::is_sync(op, Sync::WaitMmas);
  }

  void act_together(Warp warp, const Op& op) const {
    if (op.code == Opcode::Shuffle)
      for (Thread& thread : warp) thread[op.result()] = warp[thread[op.operands[1]] % kLanes][op.operands[0]];
    if (op.code == Opcode::LoadMatrices || op.code == Opcode::StoreMatrices) move_matrices(warp, op);
    if (op.code == Opcode::WarpMma) multiply_in_warp(warp, op, kernel_.target.matrix_unit);
    if (op.code == Opcode::Wgmma) start_wgmma(warp, op);
    if (gpu::is_sync(op, Sync::CommitMmas)) warp[0].mmas.commit();
    if (gpu::is_sync(op, Sync::WaitMmas)) warp[0].mmas.finish_all_but(op.attrs.get(Attr::Pending));
  }

  /// Whether a loop has an iteration for its counter, after setting that to the first or the next.
  bool count(Thread& thread, const Op& loop, bool is_first) const {
    const ir::Value counter = loop.body().arguments[0];
    if (loop.code == Opcode::Repeat)
      return (thread[counter] = is_first ? 0 : thread[counter] + loop.attrs.get(Attr::Step)) <
             loop.attrs.get<uint64_t>(Attr::Count);
    const int width = ir::bit_width(code_.program.type(counter).scalar());
    const auto number = [&](ir::Value value) {
      return loop.attrs.flag(Attr::UnsignedCompare) ? __int128{thread[value]}
                                                    : __int128{sign_extend(thread[value], width)};
    };
    const __int128 next = is_first ? number(loop.operands[0]) : number(counter) + number(loop.operands[2]);
    thread[counter] = static_cast<uint64_t>(next) & low_bits(width);
    return number(loop.operands[2]) > 0 && next < number(loop.operands[1]);
  }

  /// False if the thread must wait.
  bool take_step(Thread& thread) {
    const Step& step = code_.steps[thread.next];
    bool jumps = false;
    switch (step.kind) {
      case Kind::Arithmetic: {
        std::array<uint64_t, 3> operands{};
        for (size_t i = 0; i < step.op->operands.size(); ++i) operands[i] = thread[step.op->operands[i]];
        thread[step.op->result()] =
            (*step.arithmetic)(operands);  // NOLINT(bugprone-unchecked-optional-access)
        break;
      }
      case Kind::Operation:
        if (!operate(thread, step)) return thread.awaits_its_warp;
        break;
      case Kind::Assign: {
        std::vector<uint64_t> values;
        values.reserve(step.from.size());
        for (const ir::Value value : step.from) values.push_back(thread[value]);
        for (size_t i = 0; i < values.size(); ++i) thread[step.to[i]] = values[i];
        break;
      }
      case Kind::Jump: jumps = true; break;
      case Kind::JumpUnless: jumps = !thread[step.op->operands[0]]; break;
      case Kind::StartCount: jumps = !count(thread, *step.op, true); break;
      case Kind::Count: jumps = count(thread, *step.op, false); break;
      case Kind::Exit: thread.has_exited = true; break;
    }
    thread.next = jumps ? step.target : thread.next + 1;
    return true;
  }

  uint64_t special(const Thread& thread, Special which) const {
    const ir::Grid& id = thread.cta->id;
    switch (which) {
      case Special::Thread:
        return id[0] % gpu::consumer_threads(kernel_.program).ctas * plan_.threads +
               thread.index % plan_.threads;
      case Special::BlockInCta: return thread.index / plan_.threads;
      case Special::BlocksInCta: return blocks_in_cta_;
      case Special::Warp: return special(thread, Special::Thread) / kLanes;
      case Special::Elected: return thread.index % kLanes == kElectedLane;
      case Special::Ctas: return launched_[0];
      case Special::Multiprocessors: return kPersistentCtas;
      case Special::ClusterSize: return cluster_size_;
      case Special::FirstY:
      case Special::FirstZ: return 0;
      default: return id[gpu::number(which) - gpu::number(Special::CtaX)];
    }
  }

  uint64_t& register_at(Thread& thread, const Op& op) const {
    if (std::cmp_greater_equal(thread[op.operands[1]], code_.program.type(op.operands[0]).shape[0]))
      fail("a register's index is out of range");
    return *thread.registers(op, 0);
  }

  bool operate(Thread& thread, const Step& step) {
    const Op& op = *step.op;
    switch (op.code) {
      case Opcode::Get: thread[op.result()] = register_at(thread, op); break;
      case Opcode::Set: register_at(thread, op) = thread[op.operands[2]]; break;
      case Opcode::MapBits: thread[op.result()] = step.map(thread[op.operands[0]]); break;
      case Opcode::Special:
        thread[op.result()] = special(thread, op.attrs.get<Special>(Attr::Special));
        break;
      case Opcode::GridSize:
        for (size_t axis = 0; axis < 3; ++axis) thread[op.results[axis]] = grid_[axis];
        break;
      case Opcode::PackPair: thread[op.result()] = pack_pair(thread, op); break;
      case Opcode::Packed: thread[op.result()] = compute_packed(thread, op); break;
      case Opcode::ClaimTile:
        thread[op.result()] = std::exchange(counter_, counter_ >= thread[op.operands[0]] ? 0 : counter_ + 1);
        break;
      case Opcode::Load:
      case Opcode::Store: access_memory(thread, op); break;
      case Opcode::CpAsync: start_async_copy(thread, op); break;
      case Opcode::SendWord: send_word(thread, op); break;
      case Opcode::HostMap:
      case Opcode::DeviceMap:
      case Opcode::BuildMap:
      case Opcode::PublishMap: define_tensor_map(thread, op); break;
      case Opcode::BulkLoad:
      case Opcode::BulkStore: start_tma(thread, op); break;
      case Opcode::Prefetch:
      case Opcode::PrefetchMap: break;
      case Opcode::Mbarrier: return use_mbarrier(thread, op);
      case Opcode::ClaimSlot: slots_[thread[op.result()] = ++claims_] = thread.cta; break;
      case Opcode::UseSlot:
      case Opcode::ReleaseSlot: use_slot(thread, op); break;
      case Opcode::GetGlobal: thread[op.result()] = address_of_global(op); break;
      case Opcode::Alloca:
        thread[op.result()] =
            reinterpret_cast<uint64_t>(&thread.cta->workspace.at(op.attrs.get(Attr::Offset)));
        break;
      case Opcode::Print: print(thread, op); break;
      case Opcode::Assert:
        if (!thread[op.operands[0]]) fail("trap, after printing: {}", printed_);
        break;
      default:
        if (is_by_whole_warp(op)) return !(thread.awaits_its_warp = true);
        if (op.code == Opcode::Sync) return synchronise(thread, op);
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        if (op.attrs.flag(Attr::Spins) && *reinterpret_cast<uint32_t*>(thread[op.operands[0]]) != 0)
          return false;
        access_atomically(thread, op);
    }
    return true;
  }

  /// A released workspace is spoilt at once.
  void use_slot(Thread& thread, const Op& op) {
    const auto slot = slots_.find(thread[op.operands[0]]);
    if (slot == slots_.end() || slot->second != thread.cta) fail("a CTA uses a slot that it does not hold");
    if (op.code == Opcode::UseSlot) return;
    slots_.erase(slot);
    std::ranges::fill(thread.cta->workspace, 0xff);
    thread.cta->tensor_maps.clear();
  }

  uint64_t address_of_global(const Op& op) {
    const auto [global, is_new] = globals_.try_emplace(op.attrs.text());
    if (is_new) global->second = transform::initial_bytes(code_.program, op);
    return reinterpret_cast<uint64_t>(global->second.data());
  }

  void print(Thread& thread, const Op& op) {
    std::vector<uint64_t> numbers;
    for (const ir::Value number : op.list()) numbers.push_back(thread[number]);
    printed_ += transform::format_print(code_.program, op, numbers);
  }

  static bool use_mbarrier(Thread& thread, const Op& op) {
    const auto step = op.attrs.get<gpu::Mbarrier>(Attr::Mbarrier);
    const auto number = static_cast<int64_t>(op.operands[2] ? thread[op.operands[2]] : 0);
    Cta& cta = step == gpu::Mbarrier::ArriveInCta ? thread.cta->cluster->ctas.at(number) : *thread.cta;
    const uint64_t offset = offset_of(thread, op, 0);
    shared_bytes(cta, offset, gpu::kMbarrierBytes);
    if (step == gpu::Mbarrier::Init) cta.mbarriers[offset] = {number, number};
    if (!cta.mbarriers.contains(offset)) fail("an mbarrier is used before it is initialised");
    Mbarrier& mbarrier = cta.mbarriers[offset];
    switch (step) {
      case gpu::Mbarrier::Init: break;
      case gpu::Mbarrier::Expect: mbarrier.arrive(1, number); break;
      case gpu::Mbarrier::Arrive:
      case gpu::Mbarrier::ArriveInCta: mbarrier.arrive(1); break;
      case gpu::Mbarrier::ArriveAfterCopies:
        mbarrier.in_flight.emplace_back([&mbarrier, copies = thread.copies.take()] {
          for (const Work& copy : copies) copy();
          mbarrier.arrive(1);
        });
        break;
      case gpu::Mbarrier::Wait:
        if (std::cmp_equal(mbarrier.phase % 2, number))
          for (const Work& work : std::exchange(mbarrier.in_flight, {})) work();
        return std::cmp_not_equal(mbarrier.phase % 2, number);
    }
    return true;
  }

  /// A thread's arrival counts as a step of its own.
  bool meet(Thread& thread, Barrier& barrier, int64_t threads) {
    if (!thread.awaited_generation) {
      thread.awaited_generation = barrier.generation;
      barrier.arrive(threads);
      --thread.next;
      return true;
    }
    if (thread.awaited_generation == barrier.generation) return false;
    thread.awaited_generation.reset();
    return true;
  }

  bool synchronise(Thread& thread, const Op& op) {
    constexpr int64_t kTwoWarpgroups = 256;
    Cluster& cluster = *thread.cta->cluster;
    const auto named = [&]() -> Barrier& {
      return thread.cta->barriers[op.operands[0] ? thread[op.operands[0]] : 0];
    };
    switch (op.attrs.get<Sync>(Attr::Sync)) {
      case Sync::Barrier:
        return meet(thread, named(),
                    op.operands[0] ? op.attrs.get(Attr::Count) : std::ssize(thread.cta->threads));
      case Sync::TakeTurn: return meet(thread, named(), kTwoWarpgroups);
      case Sync::PassTurn: named().arrive(kTwoWarpgroups); break;
      case Sync::Cluster:
      case Sync::ClusterRelaxed: return meet(thread, cluster.barrier, cluster_size_ * plan_.threads);
      case Sync::ClusterArrive: cluster.start.arrive(cluster_size_ * plan_.threads); break;
      case Sync::ClusterStarted: return cluster.start.generation > 0;
      case Sync::CommitCopies: thread.copies.commit(); break;
      case Sync::WaitCopies: thread.copies.finish_all_but(op.attrs.get(Attr::Pending)); break;
      case Sync::CommitStores: thread.stores.commit(); break;
      case Sync::WaitStores:
      case Sync::FinishStores: thread.stores.finish_all_but(op.attrs.get(Attr::Pending)); break;
      default: break;
    }
    return true;
  }

  const Kernel& kernel_;
  const codegen::LaunchPlan plan_;
  const Code code_;
  ir::Grid grid_, launched_;
  std::span<const uint64_t> arguments_;
  int64_t cluster_size_, blocks_in_cta_;
  uint64_t counter_ = 0, claims_ = 0;
  std::map<uint64_t, const Cta*> slots_;
  std::map<std::string, std::string> globals_;
  std::string printed_;
};

class ProgramCatcher final : public codegen::Inspector {
 public:
  void on_gpu_kernel(codegen::GpuKernelStages kernel) override { program = std::move(kernel.threads); }

  ir::Function program;
};

}  // namespace

Kernel compile(const ir::Function& function, const codegen::Target& target) {
  if (target.dialect != codegen::Dialect::Cuda) fail("only NVIDIA's GPUs are simulated, not {}", target.name);
  ProgramCatcher catcher;
  codegen::LaunchPlan plan = codegen::generate(
                                 function, target, [](auto, auto) {}, &catcher)
                                 .plan;
  return {std::move(catcher.program), std::move(plan), target};
}

std::string run(const Kernel& kernel, const ir::Grid& grid, std::span<const uint64_t> arguments) {
  return Launch(kernel, grid, arguments).run();
}

}  // namespace anytile::simulator
