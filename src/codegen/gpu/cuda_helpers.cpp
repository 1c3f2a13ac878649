#include "codegen/gpu/cuda_helpers.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;

/// `pattern` for each number from `first` up to `end`, with commas between.
std::string numbered(std::string_view pattern, size_t first, size_t end) {
  std::vector<std::string> items;
  for (size_t i = first; i < end; ++i) items.push_back(format(fmt::runtime(pattern), i));
  return format("{}", fmt::join(items, ", "));
}

}  // namespace

const std::vector<Helper>& cuda_helpers() {
  static const std::vector<Helper> helpers{
      {"u32 at_bits32(f32 x) { return __float_as_uint(x); }"},
      {"f32 at_float32(u32 x) { return __uint_as_float(x); }"},
      {"f32 at_max_f32(f32 a, f32 b) { return fmaxf(a, b); }"},
      {"f32 at_min_f32(f32 a, f32 b) { return fminf(a, b); }"},
      {"u64 at_multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }"},
      {R"x(f32 at_from_f16(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; })x"},
      {R"x(u16 at_to_f16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; })x"},
      {R"x(u16 at_to_bf16(f32 x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; })x"},
      {R"x(bool at_elect_one() {  // unlike a test of the lane, this tells the compiler that one thread goes on
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
})x"},
      {R"x(void at_mbarrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals) : "memory");
})x"},
      {R"x(void at_mbarrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               :: "r"(barrier), "r"(parity) : "memory");
})x"},
      {R"x(void at_mbarrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
})x"},
      {R"x(void at_mbarrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
})x"},
      {R"x(void at_advance(u32& stage, u32& parity, u32 stages) {
  if (++stage == stages) { stage = 0; parity ^= 1; }
})x"},
      {R"x(u64 at_descriptor(u32 start, u32 panel_stride, u32 swizzle_bytes) {  // all in bytes
  const u32 mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : 3, eight_lines = 8 * swizzle_bytes;
  return (u64)(mode << 30 | eight_lines >> 4) << 32 | ((panel_stride >> 4 << 16) + (start >> 4));
})x"},
  };
  return helpers;
}

Helper wgmma_helper(const Wgmma& product) {
  const std::string_view name = ir::name_of(product.scalar),
                         type = name.starts_with("f8") ? name.substr(2, 4) : name;
  const size_t count = product.columns / 2;
  const int bytes = ir::byte_size(product.scalar), a_transposed = !product.a.is_depth_major,
            b_transposed = !product.b.is_depth_major;
  return {format(R"(void at_wgmma_{0}_n{1}_{2}{3}(f32* d, u64 a, u64 b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{1}k{4}.f32.{0}.{0} {{{5}}}, %{6}, %{7}, 1, 1, 1{8};"
               : {9} : "l"(a), "l"(b));
}})",
                 type, product.columns, a_transposed, b_transposed, kWgmmaDepthBytes / bytes,
                 numbered("%{}", 0, count), count, count + 1,
                 bytes == 2 ? format(", {}, {}", a_transposed, b_transposed) : "",
                 numbered("\"+f\"(d[{}])", 0, count))};
}

Helper tensor_copy_helper(size_t rank, bool is_load) {
  const std::string parameters = numbered("u32 c{}", 0, rank), inputs = numbered("\"r\"(c{})", 0, rank);
  if (is_load)
    return {format(R"(void at_tensor_load_{0}d(const TensorMap* map, u32 to, u32 barrier, {1}) {{
  asm volatile("cp.async.bulk.tensor.{0}d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%0, {{{2}}}], [%2];"
               :: "l"(map), "r"(to), "r"(barrier), {3} : "memory");
}})",
                   rank, parameters, numbered("%{}", 3, 3 + rank), inputs)};
  return {format(R"(void at_tensor_store_{0}d(const TensorMap* map, u32 from, {1}) {{
  asm volatile("cp.async.bulk.tensor.{0}d.global.shared::cta.bulk_group [%0, {{{2}}}], [%1];"
               :: "l"(map), "r"(from), {3} : "memory");
}})",
                 rank, parameters, numbered("%{}", 2, 2 + rank), inputs)};
}

}  // namespace anytile::codegen::gpu
