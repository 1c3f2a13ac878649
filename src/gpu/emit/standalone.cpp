#include "gpu/emit/standalone.h"

#include "gpu/emit/cuda_helpers.h"
#include "gpu/emit/emitter.h"
#include "gpu/ir/schedule.h"
#include "gpu/thread/buffer_uses.h"

namespace anytile::gpu {
namespace {

/// More CTAs than fit on a GPU at once, so that none waits for a slot.
constexpr int64_t kSlotsForAMultiprocessor = 16, kSlots = 160 * kSlotsForAMultiprocessor;
constexpr int64_t kLargestSlot = 4 << 10;

std::vector<const Op*> host_maps_of(const ir::Function& program) {
  std::vector<const Op*> maps;
  ir::walk(program.body, [&](const Op& op) {
    if (op.code == Opcode::HostMap) maps.push_back(&op);
  });
  return maps;
}

int64_t slot_bytes(const ir::Function& program) {
  return std::ssize(host_maps_of(program)) * kTensorMapBytes +
         round_up(program.attrs.get(Attr::WorkspaceBytes), kTensorMapBytes);
}

/// Each operand of a `host_map` is a parameter or a constant.
std::string arguments_of_map(const codegen::Lowering& out, const Op& map) {
  const size_t rank = map.attrs.integers(Attr::Box).size();
  std::vector<Expr> arguments{out.scalar(map.operands[0])};
  for (size_t i = 0; i < map.list().size(); ++i) {
    const Value value = map.list()[i];
    const std::optional<uint64_t> constant = out.dataflow().splat(value);
    const Expr number = constant ? fmt::format("{}ll", static_cast<int64_t>(*constant))
                                 : codegen::as_signed(out.type(value).scalar(), out.scalar(value));
    // A map cannot be empty. The kernel then asks for what lies outside it.
    arguments.push_back(i < rank ? fmt::format("{0} < 1 ? 1 : {0}", number) : "(i64)" + number);
  }
  return fmt::format("{}", fmt::join(arguments, ", "));
}

}  // namespace

std::string standalone_globals(const ir::Function& program) {
  const int64_t bytes = slot_bytes(program);
  if (bytes > kLargestSlot) fail("kernel '{}' has tiles that do not fit in shared memory", program.name);
  if (bytes == 0) return "";
  return fmt::format(R"(__device__ unsigned slot_locks[{0}];
__device__ __align__(128) char slots[{0}][{1}];
struct SlotLock {{  // Each thread has one, and the last to end frees the slot.
  volatile unsigned* state;  // the slot, and how many threads run
  __device__ SlotLock(unsigned* in_shared) : state(in_shared) {{
    if (threadIdx.x == 0) {{
      unsigned slot;
      asm("mov.u32 %0, %%smid;" : "=r"(slot));
      for (slot = slot * {2} % {0}; atomicCAS(slot_locks + slot, 0, 1) != 0;) slot = (slot + 1) % {0};
      __threadfence();
      state[0] = slot;
      state[1] = {3};
    }}
    __syncthreads();
  }}
  __device__ ~SlotLock() {{
    __threadfence_block();
    if (atomicSub((unsigned*)state + 1, 1) != 1) return;
    __threadfence();
    atomicExch(slot_locks + state[0], 0);
  }}
}};
)",
                     kSlots, bytes, kSlotsForAMultiprocessor, launched_threads(program));
}

std::string standalone_bounds(int64_t threads, int64_t occupancy) {
  // Each quarter of a multiprocessor has these registers for each lane, and gives them out in eights.
  constexpr int64_t kRegistersOfAQuarter = 512;
  const int64_t warps_in_quarter = ceil_div(threads / 32 * std::max<int64_t>(occupancy, 1), 4);
  return fmt::format("__block_size__(({}, 1, 1)) __maxnreg__({})", threads,
                     std::clamp<int64_t>(kRegistersOfAQuarter / warps_in_quarter / 8 * 8, 24, 255));
}

void write_standalone_prologue(codegen::Lowering& out) {
  const ir::Function& program = out.function();
  const std::vector<const Op*> maps = host_maps_of(program);
  // The maps are put together at the start of shared memory, before anything else uses it.
  const int64_t used = round_up(
      std::max<int64_t>(program.attrs.get(Attr::SharedBytes), std::ssize(maps) * kTensorMapBytes), 8);
  out.emit("__shared__ __align__({}) char shared[{}];", kSwizzleAlignment, used + 8);
  out.emit("const u32 grid_x = gridDim.x, grid_y = gridDim.y, grid_z = gridDim.z, first_y = 0, first_z = 0;");
  if (slot_bytes(program) == 0) return;
  out.emit("const SlotLock lock((u32*)(shared + {}));", used);
  out.emit("TensorMap* const own_maps = (TensorMap*)slots[lock.state[0]];");
  out.emit("const address workspace = (address)(own_maps + {});", maps.size());
  for (size_t i = 0; i < maps.size(); ++i) {
    out.emit("const TensorMap& map{} = own_maps[{}];", maps[i]->result().id, i);
    out.emit("if (threadIdx.x == {}) {}(own_maps + {}, shared + {}, {});", i * 32 % launched_threads(program),
             out.add_helper(map_writing_helper(*maps[i])), i, i * kTensorMapBytes,
             arguments_of_map(out, *maps[i]));
  }
  if (maps.empty()) return;
  out.statement(R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)");
  out.statement("__syncthreads();");
}

}  // namespace anytile::gpu
