// Kernels as tileiras writes them, in the simulator, under a launch that gives them nothing.
#include <numeric>

#include "codegen/choices.h"
#include "gpu/ir/schedule.h"
#include "simulator/simulator.h"
#include "test_support.h"
#include "transform/message_format.h"

namespace anytile::gpu {
namespace {

simulator::Kernel standalone(const ir::Function& kernel) {
  return simulator::compile(kernel, codegen::standalone_target("sm_90"));
}

template <typename... Arrays>
std::string launch(const simulator::Kernel& kernel, const ir::Grid& grid, Arrays&... arrays) {
  return simulator::run(kernel, grid, std::vector{reinterpret_cast<uint64_t>(arrays.data())...});
}

/// Each tile block adds its number plus one to its own count, after a pipelined loop of `trips`.
ir::Function counting_matmul(int rows, std::string_view trips) {
  return kernel_of("%pa: ptr<bf16>, %counts: ptr<f32>", fmt::format(R"(
    %a: ptr<bf16> = assume<divisible_by=16> %pa
    %t: tensor<bf16[128,64] strides [64,1]> = make_tensor_view %a
    %va: partition<bf16[128,64] strides [64,1] tile [{0},64] order [0,1]> = make_partition_view %t
    %vb: partition<bf16[128,64] strides [64,1] tile [64,64] order [0,1]> = make_partition_view %t
    %x: i32, %y: i32, %z: i32 = get_tile_block_id
    %nx: i32, %ny: i32, %nz: i32 = get_num_tile_blocks
    %zero: i32 = constant<values=[0]>
    %one: i32 = constant<values=[1]>
    %odd: i32 = andi %x, %one
    %zeros: f32[{0},64] = constant<values=[0]>
    %total: f32[{0},64] = for %zero, {1}, %one, %zeros (%k: i32, %sum: f32[{0},64]) {{
      %left: bf16[{0},64], %tl: token = load_view %va, _, %k, %zero
      %right: bf16[64,64], %tr: token = load_view %vb, _, %k, %zero
      %next: f32[{0},64] = mmaf %left, %right, %sum
      continue %next
    }}
    %corner: f32[1,1] = extract %total, %zero, %zero
    %product: f32 = reshape %corner
    %row: i32 = muli %y, %nx
    %number: i32 = addi %row, %x
    %place: ptr<f32> = offset %counts, %number
    %unit: f32 = itof %one
    %added: f32 = addf %product, %unit
    %old: f32, %done: token = atomic_rmw<semantics=relaxed, mode=addf> %place, %added, _, _)",
                                                                    rows, trips));
}

struct Schedule {
  const char *name, *trips;
  int rows;
  Choices choices;
  Attr shown_by;
};

class StandaloneSchedule : public testing::TestWithParam<Schedule> {};

TEST_P(StandaloneSchedule, RunsEachTileBlockOnce) {
  ir::Function function = counting_matmul(GetParam().rows, GetParam().trips);
  codegen::pin(function, GetParam().choices);
  const simulator::Kernel kernel = standalone(function);
  ASSERT_TRUE(kernel.program.attrs.has(GetParam().shown_by));
  std::vector<uint16_t> ones(size_t{128} * 64, ir::encode_float(Scalar::BF16, 1));
  for (const ir::Grid& grid : {ir::Grid{1, 1, 1}, {2, 1, 1}, {3, 1, 1}, {3, 3, 1}, {2, 7, 1}}) {
    std::vector<float> counts(ir::block_count(grid));
    launch(kernel, grid, ones, counts);
    for (size_t i = 0; i < counts.size(); ++i)
      EXPECT_EQ(counts[i], GetParam().shown_by == Attr::Uneven && i % grid[0] % 2 == 0 ? 1 : 65) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(
    Simulated, StandaloneSchedule,
    testing::Values(Schedule{"one_wave", "%one", 128, {.warps = 8, .cluster = 1}, Attr::Persistent},
                    Schedule{"pairs", "%one", 128, {.warps = 8, .cluster = 2}, Attr::Cluster},
                    Schedule{"uneven", "%odd", 64, {}, Attr::Uneven}),
    [](const auto& each) { return std::string(each.param.name); });

TEST(Standalone, LaterWavesTakeWhatTheFirstLeaves) {
  const simulator::Kernel kernel = standalone(counting_matmul(64, "%odd"));
  std::vector<uint16_t> zeros(size_t{128} * 64);
  std::vector<float> counts(91);
  launch(kernel, {1, 91, 1}, zeros, counts);
  EXPECT_EQ(counts, std::vector<float>(91, 1));
}

TEST(Standalone, GoesThroughTheGridInTheOrderOfMemory) {
  const simulator::Kernel kernel = standalone(kernel_of("%out: ptr<i32>", R"(
    %x: i32, %y: i32, %z: i32 = get_tile_block_id
    %counter: ptr<i32> = get_global<text="counter", count=1, values=[100]>
    %one: i32 = constant<values=[1]>
    %turn: i32, %a: token = atomic_rmw<semantics=relaxed, mode=add> %counter, %one, _, _
    %t: tensor<i32[3,5] strides [5,1]> = make_tensor_view %out
    %v: partition<i32[3,5] strides [5,1] tile [1,1] order [0,1]> = make_partition_view %t
    %tile: i32[1,1] = reshape %turn
    %b: token = store_view %tile, %v, _, %x, %y)"));
  std::vector<int32_t> turns(15), expected(15);
  std::iota(expected.begin(), expected.end(), 100);
  launch(kernel, {3, 5, 1}, turns);
  EXPECT_EQ(turns, expected);
}

TEST(Standalone, AllocatesInItsWorkspace) {
  const simulator::Kernel kernel = standalone(kernel_of("%out: ptr<i32>", R"(
    %x: i32, %y: i32, %z: i32 = get_tile_block_id
    %first: ptr<i32> = alloca<count=3>
    %second: ptr<i32> = alloca<count=1>
    %a: token = store_ptr %first, %x, _, _
    %b: token = store_ptr %second, %y, _, %a
    %again: i32, %c: token = load_ptr %first, _, _, %b
    %place: ptr<i32> = offset %out, %x
    %d: token = store_ptr %place, %again, _, _)"));
  std::vector<int32_t> out(3, -1);
  launch(kernel, {3, 1, 1}, out);
  EXPECT_EQ(out, (std::vector{0, 1, 2}));
}

TEST(Standalone, RefusesAWorkspaceThatBlocksWhichWaitCannotAllHave) {
  const ir::Function kernel = kernel_of("", R"(
    %own: ptr<i32> = alloca<count=1000000>
    loop () {
      %seen: i32, %t: token = load_ptr<semantics=acquire, scope=device> %own, _, _, _
      break
    })");
  EXPECT_TRUE(fails_with("use smaller tiles", [&] { standalone(kernel); }));
}

class StandalonePrint : public testing::TestWithParam<std::tuple<const char*, const char*>> {};

TEST_P(StandalonePrint, GivesTheTextThatTheHostWould) {
  const auto [type, conversion] = GetParam();
  const ir::Function kernel = kernel_of("%in: ptr<i8>", fmt::format(R"(
    %typed: ptr<{0}> = ptr_to_ptr %in
    %first: {0}, %a: token = load_ptr %typed, _, _, _
    %one: ptr<{0}>[1] = reshape %typed
    %all: ptr<{0}>[256] = broadcast %one
    %steps: i32[256] = iota
    %places: ptr<{0}>[256] = offset %all, %steps
    %row: {0}[256], %b: token = load_ptr %places, _, _, _
    %cube: {0}[2,4,32] = reshape %row
    %c: token = print<text="100%% {1} then {1} and {1}!"> _, %first, %cube, %row)",
                                                                    type, conversion));
  const Op& print = kernel.body.ops.end()[-2];
  const int bytes = ir::byte_size(kernel.type(print.list()[0]).scalar());
  std::vector<uint8_t> memory(size_t{256} * bytes);
  std::vector<uint64_t> numbers(1 + 2 * 256);
  for (size_t i = 0; i < memory.size(); ++i) {
    memory[i] = type == std::string_view("i1") ? i % 2 : (i * 37 + 130) & 0xbf;  // never a NaN
    numbers[257 + i / bytes] = numbers[1 + i / bytes] |= uint64_t{memory[i]} << i % bytes * 8;
  }
  numbers[0] = numbers[1];
  const std::string once = transform::format_print(kernel, print, numbers);
  EXPECT_EQ(launch(standalone(kernel), {2, 1, 1}, memory), once + once);
}

INSTANTIATE_TEST_SUITE_P(Simulated, StandalonePrint,
                         testing::Combine(testing::Values("i1", "i8", "i64", "bf16", "f64", "f8e5m2"),
                                          testing::Values("%d", "%#lx", "%+9.2f", "%c")));

TEST(Standalone, AFailedAssertionPrintsWhereAndTraps) {
  const simulator::Kernel kernel = standalone(kernel_of("%out: ptr<i32>", R"(
    %x: i32, %y: i32, %z: i32 = get_tile_block_id
    %one: i32[1] = reshape %x
    %all: i32[8] = broadcast %one
    %steps: i32[8] = iota
    %sums: i32[8] = addi %all, %steps
    %limit: i32[8] = constant<values=[9]>
    %holds: i1[8] = cmpi<predicate=lt> %sums, %limit
    %square: i1[2,4] = reshape %holds
    assert<text="100%d sure"> %square
    %a: token = store_ptr %out, %x, _, _)"));
  std::vector<int32_t> last(1);
  EXPECT_EQ(launch(kernel, {2, 1, 1}, last), "");
  EXPECT_TRUE(fails_with("assertion failed for element [1, 3] in block (2, 0, 0): 100%d sure\n", [&] {
    launch(kernel, {4, 1, 1}, last);
  }));
  EXPECT_EQ(last[0], 1);
}

}  // namespace
}  // namespace anytile::gpu
