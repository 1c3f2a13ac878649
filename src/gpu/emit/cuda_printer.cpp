#include "gpu/emit/cuda_helpers.h"
#include "gpu/emit/printer.h"
#include "gpu/transform/thread_shape.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;

/// Barrier 0 is for all threads, 1 for those that compute, and then each warpgroup has one to wait for its
/// turn.
constexpr int kFirstTurnBarrier = 2;

class CudaPrinter final : public Printer {
 public:
  using Printer::Printer;

 private:
  /// A kernel that starts early overlaps the one that writes its inputs, so nothing is read-only to it.
  Expr stable_load(const Expr& pointer) const override {
    return program_.starts_early ? "*" + pointer : format("__ldg({})", pointer);
  }
  Expr launched_block(int axis) const override {
    const int blocks = axis == 0 ? program_.threads.blocks : 1;
    return format("blockIdx.{}{}", "xyz"[axis], blocks > 1 ? format(" / {}", blocks) : "");
  }
  Expr launched_blocks() const override { return "gridDim.x"; }

  void ptx(std::string_view instruction) { line(R"(asm volatile("{};" ::: "memory");)", instruction); }
  Expr shared_address(size_t buffer, const Expr& offset) const {
    return format("shared_start + {} + {}", program_.buffers[buffer].offset, offset);
  }
  Expr full(size_t channel, const Expr& stage) const {
    return format("shared_start + {} + 16 * {}", program_.channels[channel].barriers_offset, stage);
  }
  Expr empty(size_t channel, const Expr& stage) const { return full(channel, stage) + " + 8"; }

  template <typename Body>
  void for_each_tma_channel(const Body& body) const {
    for (size_t channel = 0; channel < program_.channels.size(); ++channel)
      if (program_.channels[channel].transport == Channel::Transport::Tma) body(channel);
  }

  void print_kernel(std::string_view entry) override {
    helpers_ = cuda_helpers(target_);
    std::string parameters = common_parameters();
    for (size_t i = 0; i < program_.tensor_maps.size(); ++i)
      parameters += format(", const __grid_constant__ TensorMap map{}", i);
    if (program_.blocks.is_drawn) parameters += ", u32* counter";
    const int threads = launched_threads(program_), blocks = program_.threads.blocks,
              at_once = program_.threads.blocks_at_once;
    out_.set_location(function_.body.ops.front().location);
    out_.open(format("extern \"C\" __global__ void __launch_bounds__({}{}) {}({})", threads,
                     program_.has_producer() || at_once > 1 ? format(", {}", at_once) : "", entry,
                     parameters));
    line("extern __shared__ __align__({}) char shared[];", kSwizzleAlignment);
    line("const u32 shared_start = (u32)__cvta_generic_to_shared(shared);");
    line("const u32 thread = {}threadIdx.x;",
         blocks > 1 ? format("blockIdx.x % {} * {} + ", blocks, threads) : "");
    line("__builtin_assume(thread < {});", threads * blocks);
    // Shuffled, so that the compiler knows it to be uniform and keeps descriptors in uniform registers.
    if (program_.has_producer() || std::ranges::any_of(program_.channels, &Channel::feeds_wgmma))
      line("const u32 warp = __shfl_sync(~0u, thread / 32, 0), group = warp / {};", kWarpsInGroup);
    if (blocks > 1) print_cluster_start();
    if (program_.has_producer()) {
      print_roles();
    } else {
      if (program_.starts_early) ptx("griddepcontrol.wait");
      print_blocks();
    }
    out_.close();
  }

  void print_cluster_start() {
    out_.open("if (threadIdx.x == 0)");
    for (size_t channel = 0; channel < program_.channels.size(); ++channel) {
      line("at_mbarrier_init({}, 1);", full(channel, "0"));
      line("at_mbarrier_expect({}, {});", full(channel, "0"), program_.channels[channel].bytes_per_stage);
    }
    ptx("fence.mbarrier_init.release.cluster");
    out_.close();
    ptx("barrier.cluster.arrive.relaxed");
    line("bool has_cluster_started = false;");
  }

  void print_remote_store(const Access& store, std::string_view word, const Expr& pointer) override {
    const std::string_view element = c_type(store.registers.element);
    const std::optional<size_t> channel = program_.buffers[*store.buffer].channel;
    out_.open(store.guard.empty() ? "" : format("if ({})", store.guard));
    if (!channel)
      line("at_store({0}, {1}, {2}, {3}, *({0}*)at_in_block({4}, {5}))", word, element, store.width,
           store.registers.name, pointer, store.block);
    for (int64_t i = 0; channel && i < store.width * store.registers.element.bytes(); i += 4)
      line("at_send({} + {}, {}, {}, (const char*){} + {});", shared_address(*store.buffer, store.address), i,
           full(*channel, "0"), store.block, store.registers.name, i);
    out_.close();
  }

  /// Orders no accesses.
  void meet_cluster() { ptx("barrier.cluster.arrive.relaxed; barrier.cluster.wait"); }
  bool is_paired() const { return program_.blocks.cluster > 1; }

  void print_roles() {
    const int warps = program_.threads.warps;
    ptx("griddepcontrol.launch_dependents");
    if (is_paired()) line("const u32 cluster_size = at_cluster_size(), cluster_rank = blockIdx.x % 2;");
    out_.open("if (thread == 0)");
    for (size_t i = 0; i < program_.tensor_maps.size(); ++i)
      line(R"(asm volatile("prefetch.tensormap [%0];" :: "l"(&map{}));)", i);
    for_each_tma_channel([&](size_t channel) {
      line("for (u32 i = 0; i < {}; ++i) {{ at_mbarrier_init({}, 1); at_mbarrier_init({}, {}{}); }}",
           program_.channels[channel].stages, full(channel, "i"), empty(channel, "i"), warps,
           is_paired() ? " * cluster_size" : "");
    });
    ptx("fence.mbarrier_init.release.cluster");
    out_.close();
    line("__syncthreads();");
    if (is_paired()) meet_cluster();
    ptx("griddepcontrol.wait");  // No global memory is touched before this.
    // The rings carry on from one block of the grid to the next.
    for_each_tma_channel([&](size_t channel) {
      line("u32 ring{0}_stage = 0, ring{0}_parity = 0, ring{0}_oldest = 0;", channel);
    });

    const bool moves_registers = warps > kWarpsInGroup;
    out_.open(format("if (warp >= {})", warps));
    if (moves_registers) ptx(format("setmaxnreg.dec.sync.aligned.u32 {}", register_budget(warps).producer));
    out_.open(format("if (warp == {} && at_elect_one())", warps));
    print_blocks(true);
    out_.close();
    out_.otherwise();
    if (moves_registers) ptx(format("setmaxnreg.inc.sync.aligned.u32 {}", register_budget(warps).compute));
    if (program_.takes_turns) {
      out_.open(format("if (group == {})", warps / kWarpsInGroup - 1));
      print(Sync{Sync::Kind::PassTurn});
      out_.close();
    }
    print_blocks();
    print(Sync{Sync::Kind::WaitForStores});  // Shared memory must outlast them,
    out_.close();
    if (is_paired()) meet_cluster();  // and the other block's arrivals.
  }

  void open_block_loop(bool is_producer) override {
    if (!program_.blocks.is_drawn) return Printer::open_block_loop(is_producer);
    const SharedBuffer& buffer = program_.buffers[*program_.drawn_numbers];
    const size_t channel = *buffer.channel;
    const Expr stage = format("ring{}_stage", channel),
               slot = format("*(volatile u32*)(shared + {} + {} * {})", buffer.offset, stage, buffer.bytes);
    line("const u32 last_block = grid_x * grid_y * grid_z - 1;");
    if (is_producer) {
      // There is one draw after each block of the grid, so the last brings the counter round to zero.
      out_.open("for (u32 drawn = blockIdx.x;; drawn = gridDim.x + atomicInc(counter, last_block))");
      line("at_mbarrier_wait({}, ring{}_parity ^ 1);", empty(channel, stage), channel);
      line("{} = drawn;", slot);
      line("at_mbarrier_arrive({});", full(channel, stage));
      print(ChannelStep{ChannelStep::Kind::Commit, channel});
    } else {
      out_.open("for (;;)");
      line("at_mbarrier_wait({}, ring{}_parity);", full(channel, stage), channel);
      line("const u32 drawn = __shfl_sync(~0u, thread % 32 == 0 ? {} : 0, 0);", slot);
      print(ChannelStep{ChannelStep::Kind::Commit, channel});
      print(ChannelStep{ChannelStep::Kind::Release, channel});
    }
    line("if (drawn > last_block) break;");
    line("const u32 block = last_block - drawn;");
  }

  void print(const Shuffle& shuffle) override {
    const ir::Element element = shuffle.to.element;
    const std::string_view word = element.is_float() && element.bytes() >= 4 ? c_type(element)
                                  : element.bytes() == 8                     ? "u64"
                                                                             : "u32";
    open_register_loop(shuffle.to.count, shuffle.is_rolled);
    line("{} = ({})__shfl_sync(~0u, ({}){}, {});", shuffle.to.at("r"), c_type(element), word,
         shuffle.from.at(shuffle.source_register), shuffle.source_lane);
    out_.close();
  }

  void print(const Sync& sync) override {
    if (!program_.takes_turns && (sync.kind == Sync::Kind::TakeTurn || sync.kind == Sync::Kind::PassTurn))
      return;
    switch (sync.kind) {
      case Sync::Kind::Block:
        if (program_.threads.blocks > 1) {
          print(Sync{Sync::Kind::AwaitCluster});
          return ptx("barrier.cluster.arrive; barrier.cluster.wait");
        }
        return program_.has_producer() ? ptx(format("bar.sync 1, {}", program_.threads.threads()))
                                       : line("__syncthreads();");
      case Sync::Kind::Warp: return line("__syncwarp();");
      case Sync::Kind::PublishToAsync: return ptx("fence.proxy.async.shared::cta");
      case Sync::Kind::CommitStores: return ptx("cp.async.bulk.commit_group");
      case Sync::Kind::WaitForStores: return ptx(format("cp.async.bulk.wait_group.read {}", sync.pending));
      case Sync::Kind::BeginProducts: return ptx("wgmma.fence.sync.aligned");
      case Sync::Kind::CommitProducts: return ptx("wgmma.commit_group.sync.aligned");
      case Sync::Kind::WaitForProducts: return ptx(format("wgmma.wait_group.sync.aligned {}", sync.pending));
      case Sync::Kind::KeepOrder: return line("at_end_basic_block(grid_z);");
      case Sync::Kind::AwaitCluster:
        line(R"(if (!has_cluster_started) asm volatile("barrier.cluster.wait;" ::: "memory");)");
        return line("has_cluster_started = true;");
      case Sync::Kind::TakeTurn:
        return line(R"(asm volatile("bar.sync %0, 256;" :: "r"({} + group) : "memory");)", kFirstTurnBarrier);
      case Sync::Kind::PassTurn:
        return line(R"(asm volatile("bar.arrive %0, 256;" :: "r"({} + (group + 1) % {}) : "memory");)",
                    kFirstTurnBarrier, program_.threads.warps / kWarpsInGroup);
    }
  }

  void print(const Pin& pin) override {
    open_register_loop(pin.registers.count);
    line(R"(asm volatile("" : "+{}"({}) :: "memory");)", pin.registers.element.is_float() ? 'f' : 'r',
         pin.registers.at("r"));
    out_.close();
  }

  void print(const Wgmma& product) override {
    const auto descriptor = [&](const Wgmma::Factor& factor) {
      const int64_t panel_stride =
          factor.is_depth_major ? 16 : factor.matrix.outer * factor.matrix.swizzle_bytes();
      // In a cluster, the high bits of an address number its block.
      return format("at_descriptor(shared_start % 0x40000 + {} + {}, {}, {})",
                    program_.buffers[factor.buffer].offset, factor.offset, panel_stride,
                    factor.matrix.swizzle_bytes());
    };
    line("{}({} + {}, {}, {});", helpers_.emplace_back(wgmma_helper(product)).name(), product.sums.name,
         product.first, product.a_words.empty() ? descriptor(product.a) : product.a_words,
         descriptor(product.b));
  }

  void print(const ChannelStep& step) override {
    const Channel& channel = program_.channels[step.channel];
    if (channel.transport == Channel::Transport::Threads) {
      if (step.kind == ChannelStep::Kind::Commit && channel.feeds_wgmma)
        print(Sync{Sync::Kind::PublishToAsync});
      return;
    }
    if (channel.transport == Channel::Transport::Copies)
      return ptx(step.kind == ChannelStep::Kind::Commit
                     ? "cp.async.commit_group"
                     : format("cp.async.wait_group {}", channel.stages - 2));
    if (channel.transport == Channel::Transport::Cluster)
      return line("at_mbarrier_wait({}, 0);", full(step.channel, "0"));
    const Expr stage = format("ring{}_stage", step.channel), parity = format("ring{}_parity", step.channel),
               oldest = format("ring{}_oldest", step.channel);
    if (!step.stage.empty()) line("const u32 {} = {};", step.stage, stage);
    switch (step.kind) {
      case ChannelStep::Kind::Acquire:
        line("at_mbarrier_wait({}, {} ^ 1);", empty(step.channel, stage),
             parity);  // passes at once on the first lap
        return line("at_mbarrier_expect({}, {});", full(step.channel, stage), channel.bytes_per_stage);
      case ChannelStep::Kind::Wait:
        line("at_mbarrier_wait({}, {});", full(step.channel, stage), parity);
        [[fallthrough]];
      case ChannelStep::Kind::Commit: return line("at_advance({}, {}, {});", stage, parity, channel.stages);
      case ChannelStep::Kind::Release:
        if (is_paired())
          line("if (thread % 32 < cluster_size) at_mbarrier_arrive_in_block({}, thread % 32);",
               empty(step.channel, oldest));
        else
          line("if (thread % 32 == 0) at_mbarrier_arrive({});", empty(step.channel, oldest));
        return line("if (++{0} == {1}) {0} = 0;", oldest, channel.stages);
    }
  }

  void print(const MatrixProduct& product) override { print_call(mma_helper(product), product); }

  void print(const MatrixLoad& load) override {
    line("{}({} + {}, {});", helpers_.emplace_back(matrix_load_helper(load)).name(), load.words.name,
         load.first, shared_address(load.buffer, load.offset));
  }

  void print(const AsyncCopy& copy) override {
    line("{}({}, {}, {});", helpers_.emplace_back(async_copy_helper(copy)).name(),
         shared_address(copy.buffer, copy.offset), copy.address, copy.guard);
  }

  void print(const MatrixStore& store) override {
    line("at_store_matrices({}, {});", shared_address(store.buffer, store.offset), store.words);
  }

  void print(const TensorCopy& copy) override {
    const std::string_view name = helpers_.emplace_back(tensor_copy_helper(copy)).name();
    const Expr barrier =
        copy.channel ? full(*copy.channel, format("ring{}_stage", *copy.channel)) + ", " : "";
    line("{}(&map{}, {}, {}{});", name, copy.map, shared_address(copy.buffer, copy.offset), barrier,
         fmt::join(copy.coordinates, ", "));
  }
};

}  // namespace

std::string print_cuda(const ir::Function& function, const Target& target, const ThreadProgram& program,
                       std::string_view entry) {
  const char* map_type =
      program.tensor_maps.empty() ? "" : "struct alignas(64) TensorMap { char opaque[128]; };\n";
  return map_type + CudaPrinter(function, target, program).source(entry);
}

}  // namespace anytile::codegen::gpu
