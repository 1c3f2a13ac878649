#include "estimate/demand.h"

#include "estimate/arithmetic.h"
#include "estimate/frequencies.h"
#include "estimate/traced_kernel.h"
#include "gpu/layout/mma_layouts.h"
#include "gpu/layout/warp_mma.h"

namespace anytile::estimate {
namespace {

using codegen::Waste;
using gpu::Sync;
using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Value;

// In a cycle of one multiprocessor.
constexpr double kBankBytes = 128, kL2Bytes = 36, kSpecialLanes = 16;
// In cycles, as an H100 has them under load.
constexpr double kLoadLatency = 800, kRefillLatency = 1400, kSharedLatency = 30, kBarrierLatency = 40,
                 kMmaLatency = 100, kCyclesOfAnInstruction = 1.6;
/// The share of their rates that the tensor cores keep up, given the limit on power, and that mma.sync
/// reaches beside wgmma.
constexpr double kSustainedTensorShare = 0.76, kWarpMmaShare = 0.6;
constexpr double kSustainedMemoryShare = 0.9;
/// What is left of the loads from L2 when pairs of CTAs multicast one operand.
constexpr double kShareAfterMulticast = 0.7;

/// The operations in loops that turn loaded tiles into an MMA's operands, each with the last conversion among
/// them.
std::map<const Op*, const Op*> find_conversions(const gpu::KernelAnalysis& kernel) {
  std::map<const Op*, const Op*> conversions;
  ir::walk(kernel.function.body, [&](const Op& op) {
    if (!gpu::loop_around(kernel.dataflow, op)) return;
    if (op.family() == ir::Family::Convert && !kernel.sources.is_rematerialised(op.result()))
      conversions.emplace(&op, &op);
    for (size_t i = 0; gpu::is_mma(op) && i < 2; ++i) {
      std::set<const Op*> steps;
      const Op* last = nullptr;
      bool is_from_loads = true;
      for (std::vector<Value> work{op.operands[i]}; !work.empty();) {
        const Op* step = kernel.maker_of(work.back());
        work.pop_back();
        if (!step || step->is_access() || !step->regions.empty() ||
            kernel.dataflow.block_of(*step) != kernel.dataflow.block_of(op) || !steps.insert(step).second)
          continue;
        is_from_loads &= !gpu::is_mma(*step);
        if (step->family() == ir::Family::Convert) last = std::max(last, step);
        work.insert(work.end(), step->operands.begin(), step->operands.end());
      }
      for (const Op* step : last&& is_from_loads ? steps : std::set<const Op*>()) conversions[step] = last;
    }
  });
  return conversions;
}

class DemandCounter {
 public:
  DemandCounter(const codegen::GpuKernelStages& stages, const codegen::Target& target, const Work& work,
                const Traffic& traffic)
      : kernel_(stages),
        program_(stages.threads),
        target_(target),
        gpu_(gpu_model(target)),
        work_(work),
        traffic_(traffic),
        conversions_(find_conversions(kernel_.tiles)),
        ctas_(gpu::consumer_threads(program_).ctas) {
    for (const codegen::Note& note : stages.minor_notes)
      if (note.waste == Waste::Transposition) transposed_.push_back(note.location);
  }

  std::vector<Demand> run(int64_t spilled_bytes) {
    const int64_t consumers = gpu::consumer_threads(program_).threads() / static_cast<int64_t>(ctas_);
    const auto roles = std::ranges::find(program_.body.ops, Opcode::Roles, &Op::code);
    if (roles != program_.body.ops.end())
      add_role(roles->regions[0], roles->attrs.integers(Attr::Threads)[0], Resource::Pipelines);
    add_role(roles != program_.body.ops.end() ? roles->regions[1] : program_.body, consumers,
             Resource::Latency);

    add({Resource::Memory, memory_cycles(traffic_.least)});
    // Each spilled register is stored and loaded again in the innermost loop.
    const double moves = most_runs_ * ctas_ * static_cast<double>(spilled_bytes) / 2;
    add({Resource::SharedMemory, moves * warps_, {}, Waste::Spills});
    add({Resource::L2, moves * warps_ * kBankBytes / 2 / kL2Bytes, {}, Waste::Spills});
    add({Resource::Latency, moves * kSharedLatency / 2, {}, Waste::Spills});

    std::vector<Demand> demands;
    for (const auto& [key, cycles] : totals_)
      demands.push_back({std::get<0>(key), cycles, std::get<1>(key), std::get<2>(key)});
    return demands;
  }

 private:
  /// One operation of the thread IR.
  struct Step {
    const Op& op;
    const Op* origin;
    double runs;   ///< By all CTAs.
    double count;  ///< Of its instruction, by one warp of each CTA.
  };

  void add(const Demand& demand) {
    if (demand.cycles > 0) totals_[{demand.resource, demand.location, demand.waste}] += demand.cycles;
  }

  /// The `share` of the cycles is that kind of waste.
  void add(const Step& step, Resource resource, double cycles, Waste waste = Waste::None, double share = 1) {
    const ir::Location& location = step.origin ? step.origin->location : step.op.location;
    if (kernel_.without_tensor_cores.contains(step.origin))
      return add({resource, cycles, location, Waste::SlowerUnit});
    if (resource != Resource::L2 && step.op.code != Opcode::BulkLoad && contains(transposed_, location))
      return add({resource, cycles, location, Waste::Transposition});
    add({resource, cycles * share, location, waste});
    add({resource, cycles * (1 - share), location});
  }

  double memory_cycles(double bytes) const {
    return bytes / (gpu_.memory_rate * kSustainedMemoryShare) * gpu_.clock * gpu_.multiprocessors;
  }

  void add_role(const ir::Block& role, int64_t threads, Resource path) {
    warps_ = static_cast<double>(ceil_div(threads, target_.lanes));
    path_ = path;
    loads_in_flight_.clear();
    for (const auto& [op, frequency] : frequencies_in(kernel_.threads, role, work_)) {
      most_runs_ = std::max(most_runs_, frequency.runs);
      add_step(
          {*op, kernel_.origin_of(*op), frequency.runs * ctas_, frequency.runs * ctas_ * frequency.repeats});
    }
  }

  void add_step(const Step& step) {
    const Op& op = step.op;
    switch (op.code) {
      case Opcode::Load:
      case Opcode::Store:
        return add_access(step, op.attrs.get(Attr::Width) * program_.type(op.operands[0]).element.bytes());
      case Opcode::CpAsync: return add_global_access(step, op.attrs.get(Attr::Bytes));
      case Opcode::LoadMatrices:
      case Opcode::StoreMatrices:
        return add_shared_access(step, 4 * op.attrs.get(Attr::Count), gpu::kVectorBytes);
      case Opcode::Shuffle: return add_shared_access(step, 4, 4);
      case Opcode::BulkLoad:
      case Opcode::BulkStore: return add_tma_copy(step);
      case Opcode::Wgmma:
      case Opcode::WarpMma: return add_mma(step);
      case Opcode::Sync: return add_sync(step);
      case Opcode::Mbarrier: return add_mbarrier(step);
      case Opcode::Get: return wait_for_loads(step);
      default: break;
    }
    if (op.is_access()) return add_atomic(step);
    const Instructions instructions = instructions_of(kernel_.threads, op, gpu_);
    add_instructions(step, instructions.all, instructions.special);
  }

  void add_instructions(const Step& step, double all, double special = 0, Waste waste = Waste::None,
                        double share = 1) {
    Step blamed = step;
    if (const auto conversion = conversions_.find(step.origin);
        conversion != conversions_.end() && waste == Waste::None)
      std::tie(blamed.origin, waste) = std::pair(conversion->second, Waste::Conversion);
    const double lanes = step.count * warps_ * target_.lanes;
    add(blamed, Resource::Instructions, lanes * all / gpu_.float_lanes, waste, share);
    add(blamed, Resource::SpecialFunctions, lanes * special / kSpecialLanes, waste, share);
    add(blamed, path_, step.count * all * kCyclesOfAnInstruction, waste, share);
    mma_cycles_left_ -= step.count / step.runs * all * kCyclesOfAnInstruction;
  }

  void add_access(const Step& step, int64_t bytes) {
    const Value buffer = step.op.operands[2];
    if (!buffer) return add_global_access(step, bytes);
    if (!kernel_.threads.definition(buffer)->attrs.flag(Attr::InWorkspace))
      return add_shared_access(step, bytes, bytes);
    add_instructions(step, 2);
    add({Resource::L2,
         step.count * warps_ * target_.lanes * static_cast<double>(bytes) / kL2Bytes,
         {},
         Waste::Spills});
    if (step.op.code == Opcode::Load) add({path_, step.runs * kLoadLatency, {}, Waste::Spills});
  }

  /// Each lane moves `bytes`, and gives the address of a row of `row_bytes`.
  void add_shared_access(const Step& step, int64_t bytes, int64_t row_bytes) {
    const Waste waste =
        kernel_.with_layout_conversions.contains(step.origin) ? Waste::LayoutConversion : Waste::None;
    const double cycles =
        step.count * warps_ * std::max(1.0, target_.lanes * static_cast<double>(bytes) / kBankBytes);
    add_instructions(step, 1, 0, waste);
    add(step, Resource::SharedMemory, cycles, waste);
    if (step.op.code != Opcode::Shuffle)
      add(step, Resource::SharedMemory, cycles * (bank_conflicts(step.op, row_bytes) - 1),
          Waste::BankConflicts);
    if (step.op.code != Opcode::Store && step.op.code != Opcode::StoreMatrices)
      add(step, path_, step.runs * kSharedLatency, waste);
  }

  double enabled_share(const Op* access) const {
    const auto found = access ? work_.accesses.find(access->result()) : work_.accesses.end();
    return found == work_.accesses.end() ? 1 : found->second.enabled / found->second.all;
  }

  Traffic::Reach reach_of(const Op& access) const {
    const auto found = traffic_.reaches.find(access.result());
    return found == traffic_.reaches.end() ? Traffic::Reach{} : found->second;
  }

  /// In bytes, from the start of one contiguous run to that of the next. Zero if they are taken to be
  /// neighbours.
  double distance_between_runs(const Op& access, const gpu::AccessPattern& pattern) const {
    const ir::Type& tile = kernel_.tiles.type(analysis::accessed_tile(access));
    if (!analysis::is_view_access(access))
      return kernel_.tiles.sources.is_rematerialised(access.operands[0])
                 ? 0
                 : std::min<double>(gpu::kLineBytes, reach_of(access).span / target_.lanes);
    const auto found = work_.accesses.find(access.result());
    return pattern.contiguous_run() > 1 || found == work_.accesses.end()
               ? 0
               : static_cast<double>(found->second.least_stride) * tile.element.bytes();
  }

  void add_global_access(const Step& step, int64_t bytes) {
    const auto layout = kernel_.layouts.find(step.origin);
    if (!step.origin || !step.origin->is_access() || layout == kernel_.layouts.end()) return;
    const gpu::AccessPattern pattern = kernel_.tiles.pattern(*step.origin);
    const ir::Type& tile = kernel_.tiles.type(analysis::accessed_tile(*step.origin));
    const auto run = static_cast<double>(pattern.contiguous_run() * tile.element.bytes());
    const double distance = distance_between_runs(*step.origin, pattern), lanes = target_.lanes,
                 count = step.count * warps_ * enabled_share(step.origin),
                 useful = static_cast<double>(bytes) / gpu::kVectorBytes,
                 lines = std::clamp(
                     lanes * static_cast<double>(bytes) / std::max(run, 1.0) * distance / gpu::kLineBytes,
                     static_cast<double>(pattern.pieces_touched(layout->second, gpu::kLineBytes)), lanes);
    add_instructions(step, 1, 0, Waste::NarrowAccess, 1 - useful);
    add(step, Resource::SharedMemory, count * lines, Waste::NarrowAccess, 1 - useful);

    // Memory moves in whole sectors.
    const double moved = step.runs / ctas_ * enabled_share(step.origin) *
                         static_cast<double>(gpu::bytes_of(tile)),
                 unwanted = moved * (std::min<double>(distance, gpu::kSectorBytes) / run - 1);
    add(step, Resource::L2, moved / kL2Bytes);
    add(step, Resource::L2, unwanted / kL2Bytes, Waste::NarrowAccess);
    add(step, Resource::Memory, memory_cycles(std::min(unwanted, reach_of(*step.origin).unwanted)),
        Waste::NarrowAccess);

    const bool is_started_ahead = kernel_.started_ahead.contains(step.origin);
    if (step.op.code == Opcode::Load && !is_started_ahead)
      loads_in_flight_.emplace(step.op.operands[0], step);
    if (step.op.code == Opcode::Load && is_started_ahead &&
        refilled_.insert(kernel_.tiles.dataflow.block_of(*step.origin)).second)
      add(step, Resource::Pipelines, step.runs * kLoadLatency / 2);
  }

  /// The loads that are in flight together share one wait.
  void wait_for_loads(const Step& step) {
    const auto awaited = loads_in_flight_.find(step.op.operands[0]);
    if (awaited == loads_in_flight_.end()) return;
    const Step& load = awaited->second;
    add(load, path_, load.runs * kLoadLatency,
        gpu::loop_around(kernel_.tiles.dataflow, *load.origin) ? Waste::Latency : Waste::None);
    loads_in_flight_.clear();
  }

  void add_atomic(const Step& step) {
    add_instructions(step, 1);
    const double elements =
        step.origin && step.origin->is_access() ? work_.accesses.at(step.origin->result()).enabled : 0;
    add(step, Resource::L2, elements * gpu::kSectorBytes / kL2Bytes);
    if (step.origin && !kernel_.tiles.dataflow.users(step.origin->result()).empty())
      add(step, path_, step.runs * kLoadLatency);
  }

  void add_tma_copy(const Step& step) {
    const Op& op = step.op;
    const bool multicasts = op.attrs.flag(Attr::Multicast);
    const double bytes = step.count *
                         (op.code == Opcode::BulkStore ? warps_
                          : multicasts                 ? 2
                                                       : 1) *
                         static_cast<double>(ir::size_of(op.attrs.integers(Attr::Box)) *
                                             ir::byte_size(op.attrs.get<ir::Scalar>(Attr::AType)));
    add(step, Resource::SharedMemory, bytes / kBankBytes);
    add(step, Resource::L2,
        bytes * enabled_share(step.origin) * (multicasts ? kShareAfterMulticast : 1) / kL2Bytes);
  }

  void add_mma(const Step& step) {
    const Op& op = step.op;
    const auto scalar = op.attrs.get<ir::Scalar>(Attr::AType);
    const bool is_wgmma = op.code == Opcode::Wgmma;
    const gpu::WarpMma of_a_warp = gpu::warp_mma_for(target_.matrix_unit, scalar).value_or(gpu::WarpMma{});
    const auto n = static_cast<double>(op.attrs.get(Attr::Count));
    // Multiply-adds times the bytes of an operand, of which an operation on f16 is also one.
    const double work = is_wgmma ? n * gpu::kWgmmaM * gpu::kWgmmaKBytes / gpu::kWarpsInGroup
                                 : of_a_warp.m * of_a_warp.n * of_a_warp.k * ir::byte_size(scalar);
    const double rate = gpu_.tensor_rate * kSustainedTensorShare / gpu_.multiprocessors / gpu_.clock,
                 cycles = step.count * warps_ * work / rate;
    // Of operands that are mostly padding, so is the product.
    const Op* padded = nullptr;
    for (size_t i = 0; step.origin && gpu::is_mma(*step.origin) && i < 2; ++i)
      for (const Op* load :
           kernel_.tiles.sources.loads_behind(kernel_.tiles.dataflow, step.origin->operands[i]))
        if (enabled_share(load) < enabled_share(padded)) padded = load;
    if (padded)
      add({Resource::TensorCores, cycles * (1 - enabled_share(padded)), padded->location, Waste::Padding});
    add(step, Resource::TensorCores, cycles * enabled_share(padded));

    add_instructions(step, 1);
    // Each quarter of a multiprocessor has its own tensor core.
    const double own_cycles = 4 * work / rate * kSustainedTensorShare;
    if (!is_wgmma) {
      if (gpu_.target.starts_with("sm_90"))
        add(step, Resource::TensorCores, cycles * (1 / kWarpMmaShare - 1), Waste::SlowerUnit);
      return add(step, path_, step.count * own_cycles);
    }
    const double rows = n + (op.attrs.has(Attr::AMatrix) ? gpu::kWgmmaM : 0);
    add(step, Resource::SharedMemory,
        step.count * warps_ / gpu::kWarpsInGroup * rows * gpu::kWgmmaKBytes / kBankBytes);
    mma_cycles_left_ = std::max(mma_cycles_left_, 0.0) + step.count / step.runs * own_cycles;
  }

  void add_sync(const Step& step) {
    add_instructions(step, 1);
    const auto pending = static_cast<double>(step.op.attrs.get(Attr::Pending));
    switch (step.op.attrs.get<Sync>(Attr::Sync)) {
      case Sync::Barrier: return add(step, path_, step.count * kBarrierLatency);
      case Sync::Cluster:
      case Sync::Fence: return add(step, path_, step.runs * kLoadLatency);
      case Sync::WaitCopies: return add(step, Resource::Pipelines, step.count * kLoadLatency / (pending + 1));
      case Sync::WaitMmas:
        if (pending == 0)
          add(step, path_, step.count * (std::max(std::exchange(mma_cycles_left_, 0), 0.0) + kMmaLatency));
        return;
      default: return;
    }
  }

  /// A stage is full again one latency after its release, and meanwhile the others must last.
  void add_mbarrier(const Step& step) {
    add_instructions(step, 2);
    const Value pipeline = kernel_.threads.definition(step.op.operands[0])->operands[0];
    if (step.op.attrs.get<gpu::Mbarrier>(Attr::Mbarrier) != gpu::Mbarrier::Wait) return;
    if (path_ == Resource::Latency)
      return add(step, path_, step.count * (pipeline ? kBarrierLatency : kLoadLatency));
    // Pipelines fill side by side, so the slowest counts.
    const auto stages = static_cast<double>(kernel_.threads.definition(pipeline)->attrs.get(Attr::Stages));
    const double cycles = step.count * kRefillLatency / std::max(stages - 1, 1.0);
    add(step, path_, cycles - std::exchange(slowest_refill_, std::max(slowest_refill_, cycles)));
  }

  const TracedKernel kernel_;
  const ir::Function& program_;
  const codegen::Target& target_;
  const GpuModel& gpu_;
  const Work& work_;
  const Traffic& traffic_;
  const std::map<const Op*, const Op*> conversions_;
  const double ctas_;  ///< That share out one tile.
  std::map<std::tuple<Resource, ir::Location, Waste>, double> totals_;
  double most_runs_ = 0, slowest_refill_ = 0;
  std::set<const ir::Block*> refilled_;
  std::vector<ir::Location> transposed_;  ///< Of loads.

  // Of the role that is being read.
  double warps_ = 0;
  Resource path_ = Resource::Latency;
  std::map<Value, Step> loads_in_flight_;  ///< By their registers.
  double mma_cycles_left_ = 0;
};

}  // namespace

std::vector<Demand> demands_of(const codegen::GpuKernelStages& kernel, const codegen::Target& target,
                               const Work& work, const Traffic& traffic, int64_t spilled_bytes) {
  return DemandCounter(kernel, target, work, traffic).run(spilled_bytes);
}

}  // namespace anytile::estimate
