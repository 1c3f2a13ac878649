#include "runtime/launch/compiled_kernel.h"
#include "test_support.h"

namespace anytile::runtime {
namespace {

using Bytes = std::array<uint8_t, 8>;

/// Runs `body` on two arrays of 2x6 4-bit elements, whose rows take four bytes, and checks the second.
void expect_everywhere(std::string_view body, int64_t blocks, const Bytes& expected) {
  const ir::Function kernel = kernel_of(
      "%a: ptr<f4e2m1fn>, %a0: i32, %a1: i32, %a2: i32, %a3: i32, "
      "%b: ptr<f4e2m1fn>, %b0: i32, %b1: i32, %b2: i32, %b3: i32",
      body);
  const ir::Signature signature{
      {{"a", 0, 2, ir::Scalar::F4E2M1FN, false}, {"b", 5, 2, ir::Scalar::F4E2M1FN, true}}, {}};
  for (const DeviceReport& device : find_devices()) {
    if (!device.is_usable) continue;
    Bytes a{0x10, 0x32, 0x54, 0xee, 0x76, 0x98, 0xba, 0xee}, b{};
    b.fill(0xff);
    const std::vector<uint64_t> words{reinterpret_cast<uint64_t>(a.data()), 2, 6, 8, 1,
                                      reinterpret_cast<uint64_t>(b.data()), 2, 6, 8, 1};
    CompiledKernel(kernel, device.backend, 0).launch({{blocks, 1, 1}, signature, words, {}});
    EXPECT_EQ(b, expected) << name_of(device.backend);
  }
}

TEST(Nibbles, BlocksThatShareBytesMoveColumnsOfAView) {
  expect_everywhere(R"(
    %x: i32, %y: i32, %z: i32 = get_tile_block_id
    %from: tensor<f4e2m1fn[?,?] strides [?,1]> = make_tensor_view %a, %a0, %a1, %a2
    %to: tensor<f4e2m1fn[?,?] strides [?,1]> = make_tensor_view %b, %b0, %b1, %b2
    %in: partition<f4e2m1fn[?,?] strides [?,1] tile [4,1] order [0,1]> = make_partition_view %from
    %out: partition<f4e2m1fn[?,?] strides [?,1] tile [4,1] order [0,1]> = make_partition_view %to
    %rows: i32, %columns: i32 = get_index_space_shape %out
    %next: i32 = addi %x, %rows
    %column: f4e2m1fn[4,1], %t: token = load_view %in, _, %y, %x
    %u: token = store_view %column, %out, _, %y, %next)",
                    5, {0x0f, 0x21, 0x43, 0xff, 0x6f, 0x87, 0xa9, 0xff});
}

TEST(Nibbles, PointersStepByHalfBytesAndGlobalsArePacked) {
  expect_everywhere(R"(
    %table: ptr<f4e2m1fn> = get_global<text="table", count=4, values=[0.5,1,1.5,2]>
    %three: i32 = constant<values=[3]>
    %last: ptr<f4e2m1fn> = offset %table, %three
    %last1: ptr<f4e2m1fn>[1] = reshape %last
    %lasts: ptr<f4e2m1fn>[4] = broadcast %last1
    %forward: i32[4] = iota
    %back: i32[4] = negi %forward
    %from: ptr<f4e2m1fn>[4] = offset %lasts, %back
    %mask: i1[4] = constant<values=[1,1,0,1]>
    %padding: f4e2m1fn[4] = constant<values=[6]>
    %v: f4e2m1fn[4], %t: token = load_ptr %from, %mask, %padding, _
    %second: ptr<f4e2m1fn> = offset %b, %b3
    %second1: ptr<f4e2m1fn>[1] = reshape %second
    %seconds: ptr<f4e2m1fn>[4] = broadcast %second1
    %to: ptr<f4e2m1fn>[4] = offset %seconds, %forward
    %u: token = store_ptr %to, %v, _, _)",
                    1, {0x4f, 0x73, 0xf1, 0xff, 0xff, 0xff, 0xff, 0xff});
}

}  // namespace
}  // namespace anytile::runtime
