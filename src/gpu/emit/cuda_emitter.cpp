#include "gpu/emit/cuda_helpers.h"
#include "gpu/emit/emit.h"
#include "gpu/emit/emitter.h"
#include "gpu/emit/standalone.h"
#include "gpu/thread/buffer_uses.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

using fmt::format;

class CudaEmitter final : public Emitter {
 public:
  using Emitter::Emitter;

 private:
  std::vector<Helper> dialect_helpers() const override { return cuda_helpers(target()); }
  Expr non_coherent_load(const Expr& pointer) const override { return format("__ldg({})", pointer); }

  Expr special(Special which) const override {
    switch (which) {
      case Special::Multiprocessors: return "at_multiprocessors()";
      case Special::Warp: return "warp";
      case Special::Elected: return "at_elect_one()";
      case Special::Ctas: return "gridDim.x";
      case Special::ClusterSize: return "at_cluster_size()";
      case Special::BlockInCta: return "__shfl_sync(~0u, threadIdx.y, 0)";
      case Special::BlocksInCta: return "blockDim.y";
      default: return format("blockIdx.{}", "xyz"[number(which) - number(Special::CtaX)]);
    }
  }

  void open_kernel(std::string_view entry) override {
    const ir::Function& program = function();
    std::string parameters = common_parameters();
    ir::walk(program.body, [&](const Op& op) {
      if (op.code == Opcode::HostMap)
        parameters += format(", const __grid_constant__ TensorMap map{}", op.result().id);
    });
    if (transform::has_op(program.body, Opcode::ClaimTile)) parameters += ", u32* counter";
    const int64_t threads = launched_threads(program), ctas = consumer_threads(program).ctas,
                  occupancy = program.attrs.get(Attr::Occupancy);
    const bool is_standalone = target().is_standalone;
    const std::string bounds =
        is_standalone && cluster_size(program) > 1
            ? cluster_bounds(program)
            : format("__launch_bounds__({}{})",
                     threads * std::max<int64_t>(program.attrs.get(Attr::BlocksPerCta), 1),
                     occupancy > 0 ? format(", {}", occupancy) : "");
    open(ScopeKind::Plain, format("extern \"C\" __global__ void {} {}({})", bounds, entry, parameters));
    if (is_standalone) {
      emit("__shared__ __align__({}) char shared[{}];", kSwizzleAlignment,
           std::max<int64_t>(program.attrs.get(Attr::SharedBytes), 1));
      emit("const u32 grid_x = gridDim.x / {}, grid_y = gridDim.y, grid_z = gridDim.z;",
           cluster_size(program));
      // In case a driver takes the launcher's block of one thread at its word.
      emit("if (blockDim.x != {}) __trap();", threads);
    } else {
      emit("extern __shared__ __align__({}) char shared[];", kSwizzleAlignment);
    }
    emit("const u32 shared_start = (u32)__cvta_generic_to_shared(shared);");
    emit("const u32 thread = {}threadIdx.x;",
         ctas > 1 ? format("blockIdx.x % {} * {} + ", ctas, threads) : "");
    emit("__builtin_assume(thread < {});", threads * ctas);
    // Shuffled, so that the compiler knows it to be uniform and keeps descriptors in uniform registers.
    if (transform::has_op(program.body, [](const Op& op) {
          return op.code == Opcode::Special && op.attrs.get<Special>(Attr::Special) == Special::Warp;
        }))
      emit("const u32 warp = __shfl_sync(~0u, thread / 32, 0);");
    if (ctas > 1) emit("bool has_cluster_started = false;");
  }

  void ptx(std::string_view instruction) { emit(R"(asm volatile("{};" ::: "memory");)", instruction); }
  Expr shared_address(const Op& op, size_t i) { return "shared_start + " + offset_in_buffer(op, i); }
  int64_t start_of(Value buffer) const { return dataflow().definition(buffer)->attrs.get(Attr::Offset); }
  Expr listed(std::span<const Value> values) {
    std::vector<Expr> texts;
    for (const Value value : values) texts.push_back(use(value));
    return format("{}", fmt::join(texts, ", "));
  }

  void emit_own(const Op& op) override {
    if (op.is_elementwise()) {
      const bool reads = any_reads_registers(op);
      return define(
          op,
          format("{}({})",
                 add_helper(op.code == Opcode::Assembly ? assembly_helper(function(), op)
                                                        : arithmetic_helper(op, type(op.result()).scalar())),
                 listed(op.operands)),
          reads);
    }
    switch (op.code) {
      case Opcode::Store: return emit_reduction(op);
      case Opcode::Sync: return emit_sync(op);
      case Opcode::Shuffle: return emit_shuffle(op);
      case Opcode::Mbarrier: return emit_mbarrier(op);
      case Opcode::Wgmma: return emit_wgmma(op);
      case Opcode::Pin:
        open_register_loop(type(op.operands[0]).size());
        emit(R"(asm volatile("" : "+{}"({}[r]) :: "memory");)",
             type(op.operands[0]).element.is_float() ? 'f' : 'r', use(op.operands[0]));
        return close();
      case Opcode::WarpMma:
        return emit("{}({}, {}, {});", add_helper(mma_helper(op, instruction_of(op))),
                    register_pointer(op, 0), register_pointer(op, 2), register_pointer(op, 4));
      case Opcode::LoadMatrices:
        return emit("{}({}, {});", add_helper(matrix_load_helper(op)), register_pointer(op, 0),
                    shared_address(op, 2));
      case Opcode::StoreMatrices:
        return emit("at_store_matrices({}, {});", shared_address(op, 2), register_pointer(op, 0));
      case Opcode::CpAsync:
        return emit("{}({}, {}, {});", add_helper(async_copy_helper(op)), shared_address(op, 0),
                    use(op.operands[2]), use(op.operands[3]));
      case Opcode::Prefetch: return emit("at_prefetch({});", use(op.operands[0]));
      case Opcode::SendWord:
        return emit("at_send({}, shared_start + {}, {}, {});", shared_address(op, 1),
                    start_of(op.operands[4]), use(op.operands[3]), use(op.operands[0]));
      case Opcode::ClaimTile:
        return define_scalar(op.result(), format("atomicInc(counter, {})", use(op.operands[0])));
      case Opcode::HostMap: return name_scalar(op.result(), format("&map{}", op.result().id));
      case Opcode::DeviceMap:
        return name_scalar(op.result(), let("TensorMap*", "map",
                                            format("(TensorMap*)(workspace + {})", offset_in_buffer(op, 0))));
      case Opcode::BuildMap:
        return emit("{}(shared + {}, {});", add_helper(map_building_helper(op)), start_of(op.operands[0]),
                    listed(std::span(op.operands).subspan(1)));
      case Opcode::PublishMap:
        return emit("at_publish_map({}, shared + {});", use(op.operands[0]), start_of(op.operands[1]));
      case Opcode::PrefetchMap:
        return emit(R"(asm volatile("prefetch.tensormap [%0];" :: "l"({}));)", use(op.operands[0]));
      case Opcode::BulkLoad:
        return emit("{}({}, {}, {}, {});", add_helper(tensor_copy_helper(op)), use(op.operands[0]),
                    shared_address(op, 1), shared_address(op, 3), listed(op.list()));
      case Opcode::BulkStore:
        return emit("{}({}, {}, {});", add_helper(tensor_copy_helper(op)), use(op.operands[0]),
                    shared_address(op, 1), listed(op.list()));
      default: return emit_standalone(op);
    }
  }

  /// Other kernels leave these to the host.
  void emit_standalone(const Op& op) {
    switch (op.code) {
      case Opcode::ClaimSlot:
        return define_scalar(op.result(), add_helper(slot_claiming_helper(function())) + "()");
      case Opcode::UseSlot: return emit("const address workspace = slots[{}];", use(op.operands[0]));
      case Opcode::ReleaseSlot:
        return emit(R"(asm volatile("st.{}.gpu.u32 [%0], 0;" :: "l"(slot_locks + {}) : "memory");)",
                    ir::info(Attr::Semantics).enumerators[op.attrs.get(Attr::Semantics)],
                    use(op.operands[0]));
      case Opcode::GetGlobal:
        return define_scalar(op.result(), "(address)" + codegen::unique_symbol(op.attrs.text()));
      case Opcode::Alloca:
        return define_scalar(op.result(), format("workspace + {}", op.attrs.get(Attr::Offset)));
      case Opcode::Assert: return emit("if (!{}) __trap();", use(op.operands[0]));
      case Opcode::Print: return emit_print(op);
      default: throw std::logic_error(format("CUDA has no {}", op.name()));
    }
  }

  void emit_print(const Op& op) {
    std::vector<Expr> arguments{format("\"{}\"", escaped_for_c(op.attrs.text()))};
    for (const Value number : op.list())
      arguments.push_back(format("({})({})", c_type(type(number).element), use(number)));
    emit("printf({});", fmt::join(arguments, ", "));
  }

  void emit_shuffle(const Op& op) {
    const ir::Element element = type(op.result()).element;
    const std::string_view word = element.is_float() && element.bytes() >= 4 ? c_type(element)
                                  : element.bytes() == 8                     ? "u64"
                                                                             : "u32";
    define_scalar(op.result(), format("({})__shfl_sync(~0u, ({}){}, {})", c_type(element), word,
                                      use(op.operands[0]), use(op.operands[1])));
  }

  void emit_reduction(const Op& op) {
    const ir::Element element = type(op.operands[0]).element;
    effect("if ({}) {}({}, {});", use(op.operands[4]), add_helper(reduction_helper(op, element)),
           use(op.operands[3]), register_pointer(op, 0));
  }

  void emit_mbarrier(const Op& op) {
    const std::string_view step = ir::info(Attr::Mbarrier).enumerators[op.attrs.get(Attr::Mbarrier)];
    emit("at_mbarrier_{}({}{});", step, shared_address(op, 0),
         op.operands[2] ? ", " + use(op.operands[2]) : "");
  }

  void emit_wgmma(const Op& op) {
    const auto descriptor = [&](size_t i, const ir::Integers& matrix) {
      // In a cluster, the high bits of an address number its CTA.
      return format("at_descriptor(shared_start % 0x40000 + {}, {}, {})", offset_in_buffer(op, i),
                    matrix[2] ? 16 : matrix[1], matrix[0]);
    };
    emit("{}({}, {}, {}{});", add_helper(wgmma_helper(op)), register_pointer(op, 0),
         op.attrs.has(Attr::AMatrix) ? descriptor(2, op.attrs.integers(Attr::AMatrix))
                                     : register_pointer(op, 2),
         descriptor(4, op.attrs.integers(Attr::BMatrix)), op.attrs.flag(Attr::InPlace) ? ", grid_z" : "");
  }

  void emit_sync(const Op& op) {
    const int64_t pending = op.attrs.get(Attr::Pending), count = op.attrs.get(Attr::Count);
    const auto named = [&](std::string_view step, int64_t threads) {
      const char constraint = dataflow().splat(op.operands[0]) ? 'n' : 'r';
      emit(R"(asm volatile("bar.{} %0, {};" :: "{}"({}) : "memory");)", step, threads, constraint,
           use(op.operands[0]));
    };
    constexpr int64_t kTwoWarpgroups = 256;
    switch (op.attrs.get<Sync>(Attr::Sync)) {
      case Sync::Barrier: return op.operands[0] ? named("sync", count) : emit("__syncthreads();");
      case Sync::Warp: return emit("__syncwarp();");
      case Sync::Cluster: return ptx("barrier.cluster.arrive; barrier.cluster.wait");
      case Sync::ClusterRelaxed: return ptx("barrier.cluster.arrive.relaxed; barrier.cluster.wait");
      case Sync::ClusterArrive: return ptx("barrier.cluster.arrive.relaxed");
      case Sync::ClusterStarted:
        emit(R"(if (!has_cluster_started) asm volatile("barrier.cluster.wait;" ::: "memory");)");
        return emit("has_cluster_started = true;");
      case Sync::Fence: break;  // Every dialect has it.
      case Sync::ProxyFence: return ptx("fence.proxy.async.shared::cta");
      case Sync::MbarrierFence: return ptx("fence.mbarrier_init.release.cluster");
      case Sync::CommitCopies: return ptx("cp.async.commit_group");
      case Sync::WaitCopies: return ptx(format("cp.async.wait_group {}", pending));
      case Sync::CommitStores: return ptx("cp.async.bulk.commit_group");
      case Sync::WaitStores: return ptx(format("cp.async.bulk.wait_group.read {}", pending));
      case Sync::FinishStores: return ptx("cp.async.bulk.wait_group 0");
      case Sync::BeginMmas: return ptx("wgmma.fence.sync.aligned");
      case Sync::CommitMmas: return ptx("wgmma.commit_group.sync.aligned");
      case Sync::WaitMmas: return ptx(format("wgmma.wait_group.sync.aligned {}", pending));
      case Sync::EndBasicBlock: return emit("at_end_basic_block(grid_z);");
      case Sync::TakeTurn: return named("sync", kTwoWarpgroups);
      case Sync::PassTurn: return named("arrive", kTwoWarpgroups);
      case Sync::LaunchDependents: return ptx("griddepcontrol.launch_dependents");
      case Sync::WaitForPrerequisites: return ptx("griddepcontrol.wait");
      case Sync::ReleaseRegisters: return ptx(format("setmaxnreg.dec.sync.aligned.u32 {}", count));
      case Sync::ClaimRegisters: return ptx(format("setmaxnreg.inc.sync.aligned.u32 {}", count));
    }
  }
};

}  // namespace

std::string emit_cuda(const ir::Function& program, const Target& target, std::string_view entry) {
  const analysis::Dataflow dataflow(program);
  const bool has_maps = transform::has_op(
      program.body, [](const Op& op) { return op.code == Opcode::HostMap || op.code == Opcode::DeviceMap; });
  const std::string source = (has_maps ? "struct alignas(64) TensorMap { char opaque[128]; };\n" : "") +
                             slot_definitions(program) + CudaEmitter(dataflow, target).source(entry);
  return target.is_standalone
             ? format("{}namespace of_{} {{\n{}}}\n", global_definitions(program), entry, source)
             : source;
}

}  // namespace anytile::gpu
