#include "gpu/emit/standalone.h"

#include <cstring>
#include <numeric>

#include "codegen/emit/source_writer.h"
#include "gpu/thread/buffer_uses.h"
#include "transform/static_memory.h"

namespace anytile::gpu {

std::string global_definitions(const ir::Function& program) {
  std::string text;
  ir::walk(program.body, [&](const Op& op) {
    if (op.code != Opcode::GetGlobal) return;
    const std::string bytes = transform::initial_bytes(program, op);
    std::vector<uint64_t> words(ceil_div(std::ssize(bytes), 8));
    std::memcpy(words.data(), bytes.data(), bytes.size());
    const size_t count = words.size();
    while (!words.empty() && words.back() == 0) words.pop_back();
    text += fmt::format(
        "#ifndef has_{0}\n#define has_{0}\n__device__ __align__({1}) unsigned long long {0}[{2}] = "
        "{{{3:#x}}};\n#endif\n",
        codegen::unique_symbol(op.attrs.text()), transform::kStaticAlignment, count, fmt::join(words, ", "));
  });
  return text;
}

std::string slot_definitions(const ir::Function& program) {
  if (!program.attrs.has(Attr::Slots)) return "";
  return fmt::format(
      "__device__ unsigned slot_locks[{0}];\n__device__ __align__({1}) char slots[{0}][{2}];\n",
      program.attrs.get(Attr::Slots), transform::kStaticAlignment, program.attrs.get(Attr::WorkspaceBytes));
}

codegen::Helper slot_claiming_helper(const ir::Function& program) {
  // Another launch holds a run of slots, so the search takes long steps, which still reach every slot.
  const int64_t slots = program.attrs.get(Attr::Slots);
  int64_t step = slots * 5 / 8;
  while (std::gcd(step, slots) != 1) ++step;
  return {fmt::format(R"x(u32 at_claim_slot() {{
  for (u32 slot = (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z)) % {0};; slot = (slot + {1}) % {0}) {{
    u32 was_taken;
    asm volatile("atom.acquire.gpu.exch.b32 %0, [%1], 1;" : "=r"(was_taken) : "l"(slot_locks + slot) : "memory");
    if (!was_taken) return slot;
    __nanosleep(100);
  }}
}})x",
                      slots, step)};
}

std::string cluster_bounds(const ir::Function& program) {
  const int64_t threads = launched_threads(program), occupancy = program.attrs.get(Attr::Occupancy);
  std::string size = fmt::format("__block_size__(({}, 1, 1), ({}, 1, 1))", threads, cluster_size(program));
  if (occupancy == 0) return size;
  // Each quarter of a multiprocessor has these registers for each lane, and gives them out in eights.
  constexpr int64_t kRegistersOfAQuarter = 512;
  const int64_t warps_in_quarter = ceil_div(threads / 32 * occupancy, 4);
  return fmt::format("{} __maxnreg__({})", size,
                     std::clamp<int64_t>(kRegistersOfAQuarter / warps_in_quarter / 8 * 8, 24, 255));
}

}  // namespace anytile::gpu
