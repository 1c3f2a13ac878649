// The simulator must notice when a wait or a barrier is missing, or it would prove nothing about those that
// are there.
#include "gpu/ir/schedule.h"
#include "gpu/ir/verifier.h"
#include "simulator/simulator.h"
#include "test_support.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kRows = 384, kColumns = 128, kDepth = 640;

/// Each iteration of its loop does `unrolling` steps of `depth` along K.
ir::Function matmul(int depth = 64, int unrolling = 1) {
  std::string steps;
  for (int i = 0; i < unrolling; ++i)
    steps += fmt::format(R"(
      %offset{0}: i32 = constant<values=[{0}]>
      %k{0}: i32 = addi %k, %offset{0}
      %left{0}: bf16[128,{2}], %tl{0}: token = load_view %va, _, %x, %k{0}
      %right{0}: bf16[{2},128], %tr{0}: token = load_view %vb, _, %k{0}, %y
      %sum{1}: f32[128,128] = mmaf %left{0}, %right{0}, %sum{0})",
                         i, i + 1, depth);
  return kernel_of("%pa: ptr<bf16>, %pb: ptr<bf16>, %pc: ptr<f32>",
                   fmt::format(R"(
    %a: ptr<bf16> = assume<divisible_by=16> %pa
    %b: ptr<bf16> = assume<divisible_by=16> %pb
    %c: ptr<f32> = assume<divisible_by=16> %pc
    %ta: tensor<bf16[384,640] strides [640,1]> = make_tensor_view %a
    %tb: tensor<bf16[640,128] strides [128,1]> = make_tensor_view %b
    %tc: tensor<f32[384,128] strides [128,1]> = make_tensor_view %c
    %va: partition<bf16[384,640] strides [640,1] tile [128,{2}] order [0,1]> = make_partition_view %ta
    %vb: partition<bf16[640,128] strides [128,1] tile [{2},128] order [0,1]> = make_partition_view %tb
    %vc: partition<f32[384,128] strides [128,1] tile [128,128] order [0,1]> = make_partition_view %tc
    %x: i32, %y: i32, %z: i32 = get_tile_block_id
    %zero: i32 = constant<values=[0]>
    %step: i32 = constant<values=[{0}]>
    %end: i32 = constant<values=[{3}]>
    %zeros: f32[128,128] = constant<values=[0]>
    %total: f32[128,128] = for %zero, %end, %step, %zeros (%k: i32, %sum0: f32[128,128]) {{{1}
      continue %sum{0}
    }}
    %done: token = store_view %total, %vc, _, %x, %y)",
                               unrolling, steps, depth, kDepth / depth));
}

bool multiplies_rightly(const simulator::Kernel& kernel) try {
  const auto a_at = [](int64_t i, int64_t k) { return (i * 7 + k * k) % 5 - 2; };
  const auto b_at = [](int64_t k, int64_t j) { return (j * j + k * 3) % 7 - 3; };
  const auto bf16 = [](int64_t n) {
    return static_cast<uint16_t>(ir::encode_float(Scalar::BF16, static_cast<double>(n)));
  };
  std::vector<uint16_t> a(kRows * kDepth), b(kDepth * kColumns);
  std::vector<float> c(kRows * kColumns), expected(c.size());
  for (int64_t k = 0; k < kDepth; ++k) {
    for (int64_t i = 0; i < kRows; ++i) a[i * kDepth + k] = bf16(a_at(i, k));
    for (int64_t j = 0; j < kColumns; ++j) b[k * kColumns + j] = bf16(b_at(k, j));
  }
  // Rows repeat after five.
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    for (int64_t k = 0; i < 5 * kColumns && k < kDepth; ++k)
      expected[i] += static_cast<float>(a_at(i / kColumns, k) * b_at(k, i % kColumns));
    expected[i] = expected[i % (5 * kColumns)];
  }
  simulator::run(kernel, {3, 1, 1},
                 std::array{reinterpret_cast<uint64_t>(a.data()), reinterpret_cast<uint64_t>(b.data()),
                            reinterpret_cast<uint64_t>(c.data())});
  return c == expected;
} catch (const Error&) {
  return false;
}

struct Removal {
  const char *name, *target;
  bool (*is_removed)(const Op&);
};

bool is_step(const Op& op, Mbarrier step) {
  return op.code == Opcode::Mbarrier && op.attrs.get<Mbarrier>(Attr::Mbarrier) == step;
}

constexpr std::array kRemovals{
    Removal{"mbarrier_waits", "sm_90a", [](const Op& op) { return is_step(op, Mbarrier::Wait); }},
    Removal{"releases", "sm_90a",
            [](const Op& op) { return is_step(op, Mbarrier::Arrive) || is_step(op, Mbarrier::ArriveInCta); }},
    Removal{"the_mma_wait_in_the_loop", "sm_90a",
            [](const Op& op) { return is_sync(op, Sync::WaitMmas) && op.attrs.get(Attr::Pending) == 1; }},
    Removal{"the_last_mma_wait", "sm_90a",
            [](const Op& op) { return is_sync(op, Sync::WaitMmas) && op.attrs.get(Attr::Pending) == 0; }},
    Removal{"a_wait_for_tma_stores", "sm_90a",
            [](const Op& op) { return is_sync(op, Sync::WaitStores) && op.attrs.get(Attr::Pending) == 1; }},
    Removal{"the_wait_for_cp_async", "sm_80", [](const Op& op) { return is_sync(op, Sync::WaitCopies); }},
    Removal{"barriers_beside_cp_async", "sm_80", [](const Op& op) { return is_sync(op, Sync::Barrier); }},
    Removal{"barriers_beside_register_prefetch", "sm_75",
            [](const Op& op) { return is_sync(op, Sync::Barrier); }},
};

class Matmul : public testing::TestWithParam<const char*> {};

TEST_P(Matmul, IsRightAndSurvivesPrintingAndParsing) {
  simulator::Kernel kernel = simulator::compile(matmul(), codegen::target_named(GetParam()));
  kernel.program = ir::parse_unverified(ir::print(kernel.program)).at(0);
  verify(kernel.program, ir::Level::Thread);
  EXPECT_TRUE(multiplies_rightly(kernel));
}

INSTANTIATE_TEST_SUITE_P(Simulated, Matmul, testing::Values("sm_90a", "sm_80", "sm_75"),
                         [](const auto& each) { return std::string(each.param); });

TEST(UnrolledMatmul, MayLoadMoreInAnIterationThanItHasStages) {
  EXPECT_TRUE(multiplies_rightly(simulator::compile(matmul(32, 10), codegen::target_named("sm_90a"))));
}

class MatmulWithout : public testing::TestWithParam<Removal> {};

TEST_P(MatmulWithout, Fails) {
  simulator::Kernel kernel = simulator::compile(matmul(), codegen::target_named(GetParam().target));
  size_t removed = 0;
  transform::for_each_block(kernel.program.body, [&](ir::Block& block) {
    removed += std::erase_if(block.ops, GetParam().is_removed);
  });
  ASSERT_GT(removed, 0);
  EXPECT_FALSE(multiplies_rightly(kernel));
}

INSTANTIATE_TEST_SUITE_P(Simulated, MatmulWithout, testing::ValuesIn(kRemovals),
                         [](const auto& each) { return std::string(each.param.name); });

}  // namespace
}  // namespace anytile::gpu
