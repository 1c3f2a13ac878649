#include "runtime/launch/compiled_kernel.h"
#include "test_support.h"

namespace anytile::runtime {
namespace {

TEST(StaticMemory, GlobalsLastAndAllocationsAreEachBlocksOwn) {
  const ir::Function kernel = kernel_of("%out: ptr<i32>, %extent: i32, %stride: i32", R"(
    %x: i32, %y: i32, %z: i32 = get_tile_block_id
    %counters: ptr<i32> = get_global<text="counters", count=2, values=[10,20]>
    %counter: ptr<i32> = offset %counters, %x
    %old: i32, %a: token = atomic_rmw<semantics=relaxed, mode=add> %counter, %extent, _, _
    %own: ptr<i32> = alloca<count=3>
    %b: token = store_ptr %own, %old, _, _
    %again: i32, %c: token = load_ptr %own, _, _, %b
    %place: ptr<i32> = offset %out, %x
    %d: token = store_ptr %place, %again, _, _)");
  for (const DeviceReport& device : find_devices()) {
    if (!device.is_usable) continue;
    const CompiledKernel compiled(kernel, device.backend, 0);
    std::array<int32_t, 2> out{};
    const ir::Signature signature{{{"out", 0, 1, ir::Scalar::I32, true}}, {}};
    const std::vector<uint64_t> words{reinterpret_cast<uint64_t>(out.data()), 2, 1};
    for (const int32_t added : {0, 2, 4}) {
      compiled.launch({{2, 1, 1}, signature, words, {}});
      EXPECT_EQ(out, (std::array{10 + added, 20 + added})) << name_of(device.backend);
    }
  }
}

}  // namespace
}  // namespace anytile::runtime
