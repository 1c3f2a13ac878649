#include "codegen/gpu/cuda_helpers.h"
#include "codegen/gpu/printer.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;

// Three warpgroups start with 168 registers a thread, and share out the same total.
constexpr int kProducerRegisters = 40, kComputeRegisters = 232;

class CudaPrinter final : public Printer {
 public:
  using Printer::Printer;

 private:
  Expr global_pointer(std::string_view type, const Expr& address) const override {
    return format("({}*)({})", type, address);
  }
  Expr shared_pointer(std::string_view type, const Expr& offset) const override {
    return format("({}*)(shared + {})", type, offset);
  }
  Expr stable_load(const Expr& pointer) const override { return format("__ldg({})", pointer); }
  Expr launched_block(int axis) const override { return format("blockIdx.{}", "xyz"[axis]); }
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
    helpers_ = cuda_helpers();
    std::string parameters = common_parameters();
    for (size_t i = 0; i < program_.tensor_maps.size(); ++i)
      parameters += format(", const __grid_constant__ TensorMap map{}", i);
    out_.set_location(function_.body.ops.front().location);
    out_.open(format("extern \"C\" __global__ void __launch_bounds__({}{}) {}({})",
                     launched_threads(program_), program_.has_producer() ? ", 1" : "", entry, parameters));
    line("extern __shared__ __align__({}) char shared[];", kSwizzleAlignment);
    line("const u32 shared_start = (u32)__cvta_generic_to_shared(shared);");
    line("const u32 thread = threadIdx.x;");
    line("__builtin_assume(thread < {});", launched_threads(program_));
    // Shuffled, so that the compiler knows it to be uniform and keeps descriptors in uniform registers.
    if (std::ranges::any_of(program_.channels, &Channel::feeds_wgmma))
      line("const u32 group = __shfl_sync(~0u, thread / 128, 0);");
    if (program_.has_producer())
      print_roles();
    else
      print_blocks(program_.compute, "next_block");
    out_.close();
  }

  void print_roles() {
    const int groups = program_.threads.warps / kWarpsInGroup;
    out_.open("if (thread == 0)");
    for_each_tma_channel([&](size_t channel) {
      line("for (u32 i = 0; i < {}; ++i) {{ at_mbarrier_init({}, 1); at_mbarrier_init({}, {}); }}",
           program_.channels[channel].stages, full(channel, "i"), empty(channel, "i"),
           program_.threads.warps);
    });
    ptx("fence.mbarrier_init.release.cluster");
    out_.close();
    line("__syncthreads();");
    // The rings carry on from one block of the grid to the next.
    for_each_tma_channel([&](size_t channel) {
      line("u32 ring{0}_stage = 0, ring{0}_parity = 0, ring{0}_oldest = 0;", channel);
    });

    out_.open(format("if (group == {})", groups));
    if (groups > 1) ptx(format("setmaxnreg.dec.sync.aligned.u32 {}", kProducerRegisters));
    out_.open(
        format("if (__shfl_sync(~0u, thread / 32, 0) == {} && at_elect_one())", program_.threads.warps));
    print_blocks(program_.producer, "next_block_to_load");
    out_.close();
    out_.otherwise();
    if (groups > 1) ptx(format("setmaxnreg.inc.sync.aligned.u32 {}", kComputeRegisters));
    print_blocks(program_.compute, "next_block");
    print(Sync{Sync::Kind::WaitForStores});  // Shared memory must outlast them.
    out_.close();
  }

  void print(const Shuffle& shuffle) override {
    const ir::Element element = shuffle.to.element;
    const std::string_view word = element.is_float() && element.bytes() >= 4 ? c_type(element)
                                  : element.bytes() == 8                     ? "u64"
                                                                             : "u32";
    open_register_loop(shuffle.to.count);
    line("{} = ({})__shfl_sync(~0u, ({}){}, {});", shuffle.to.at("r"), c_type(element), word,
         shuffle.from.at(shuffle.source_register), shuffle.source_lane);
    out_.close();
  }

  void print(const Sync& sync) override {
    switch (sync.kind) {
      case Sync::Kind::Block:
        return program_.has_producer() ? ptx(format("bar.sync 1, {}", program_.threads.threads()))
                                       : line("__syncthreads();");
      case Sync::Kind::Warp: return line("__syncwarp();");
      case Sync::Kind::PublishToAsync: return ptx("fence.proxy.async.shared::cta");
      case Sync::Kind::CommitStores: return ptx("cp.async.bulk.commit_group");
      case Sync::Kind::WaitForStores: return ptx(format("cp.async.bulk.wait_group.read {}", sync.pending));
      case Sync::Kind::BeginProducts: return ptx("wgmma.fence.sync.aligned");
      case Sync::Kind::CommitProducts: return ptx("wgmma.commit_group.sync.aligned");
      case Sync::Kind::WaitForProducts: return ptx(format("wgmma.wait_group.sync.aligned {}", sync.pending));
    }
  }

  void print(const Pin& pin) override {
    open_register_loop(pin.registers.count);
    line(R"(asm volatile("" : "+f"({}) :: "memory");)", pin.registers.at("r"));
    out_.close();
  }

  void print(const Wgmma& product) override {
    const auto descriptor = [&](const Wgmma::Factor& factor) {
      const int64_t panel_stride =
          factor.is_depth_major ? 16 : factor.matrix.outer * factor.matrix.swizzle_bytes();
      return format("at_descriptor({}, {}, {})", shared_address(factor.buffer, factor.offset), panel_stride,
                    factor.matrix.swizzle_bytes());
    };
    line("{}({} + {}, {}, {});", helpers_.emplace_back(wgmma_helper(product)).name(), product.sums.name,
         product.first, descriptor(product.a), descriptor(product.b));
  }

  void print(const ChannelStep& step) override {
    const Channel& channel = program_.channels[step.channel];
    if (channel.transport == Channel::Transport::Threads) {
      if (step.kind == ChannelStep::Kind::Commit && channel.feeds_wgmma)
        print(Sync{Sync::Kind::PublishToAsync});
      return;
    }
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
        line("if (thread % 32 == 0) at_mbarrier_arrive({});", empty(step.channel, oldest));
        return line("if (++{0} == {1}) {0} = 0;", oldest, channel.stages);
    }
  }

  void print(const TensorCopy& copy) override {
    const std::string_view name =
        helpers_.emplace_back(tensor_copy_helper(copy.coordinates.size(), copy.channel.has_value())).name();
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
