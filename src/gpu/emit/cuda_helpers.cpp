#include "gpu/emit/cuda_helpers.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;

/// `pattern` for each number from `first` up to `end`, with commas between.
std::string numbered(std::string_view pattern, size_t first, size_t end) {
  std::vector<std::string> items;
  for (size_t i = first; i < end; ++i) items.push_back(format(fmt::runtime(pattern), i));
  return format("{}", fmt::join(items, ", "));
}

std::string_view spelling_of(FactorType type) {
  const std::string_view name = ir::name_of(type.scalar);
  return type.scalar == ir::Scalar::I8 ? (type.is_signed ? "s8" : "u8")
         : name.starts_with("f8")      ? name.substr(2, 4)
                                       : name;
}

}  // namespace

std::vector<Helper> cuda_helpers(const Target& target) {
  std::vector<Helper> helpers{
      {"u32 at_bits32(f32 x) { return __float_as_uint(x); }"},
      {"f32 at_float32(u32 x) { return __uint_as_float(x); }"},
      {"f32 at_max_f32(f32 a, f32 b) { return fmaxf(a, b); }"},
      {"f32 at_min_f32(f32 a, f32 b) { return fminf(a, b); }"},
      {"u64 at_multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }"},
      {R"x(f32 at_from_f16(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; })x"},
      {R"x(u16 at_to_f16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; })x"},
      {R"x(f32 at_flushed_exp2(f32 x) { f32 y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; })x"},
      {R"x(f32 at_flushed_rsqrt(f32 x) { f32 y; asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; })x"},
      {R"x(f32 at_flushed_divf(f32 a, f32 b) { f32 y; asm("div.approx.ftz.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; })x"},
      {R"x(u32 at_cluster_size() { u32 y; asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(y)); return y; })x"},
      {R"x(void* at_in_block(void* shared, u32 rank) { void* y; asm("mapa.u64 %0, %1, %2;" : "=l"(y) : "l"(shared), "r"(rank)); return y; })x"},
      {R"x(void at_mbarrier_arrive_in_block(u32 barrier, u32 rank) {
  asm volatile("{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [far]; }"
               :: "r"(barrier), "r"(rank) : "memory");
})x"},
      {R"x(void at_send(u32 to, u32 barrier, u32 rank, const char* word) {  // to that block, whose barrier counts it
  u32 bits;
  memcpy(&bits, word, 4);
  asm volatile("{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
               " st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [to], %3, [barrier]; }"
               :: "r"(to), "r"(barrier), "r"(rank), "r"(bits) : "memory");
})x"},
      {R"x(void at_end_basic_block(u32 never_zero) {  // ptxas hoists a wait to the top of its block, but no further
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0; again: @p nanosleep.u32 0; @p bra again; }" :: "r"(never_zero) : "memory");
})x"},
      {R"x(void at_prefetch(address place) { asm volatile("prefetch.global.L2 [%0];" :: "l"(place)); })x"},
      {R"x(f32 at_divide_any(f32 a, f32 b) {  // in f64 no step leaves the normal range, so this needs no branch
  const f64 reciprocal = 1.0 / b, estimate = a * reciprocal, rest = fma(-(f64)b, estimate, (f64)a);
  return fabs(rest) > 0 ? fma(rest, reciprocal, estimate) : estimate;
})x"},
      {R"x(void at_store_matrices(u32 row, const u32* words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(row), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
})x"},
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
  if (target.matrix_unit == MatrixUnit::Turing) return helpers;
  helpers.insert(
      helpers.end(),
      {
          {R"x(u16 at_to_bf16(f32 x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; })x"},
          {R"x(u32 at_pair_f16(f32 low, f32 high) { u32 y; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; })x"},
          {R"x(u32 at_pair_bf16(f32 low, f32 high) { u32 y; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; })x"},
      });
  return helpers;
}

Helper wgmma_helper(const Wgmma& product) {
  const bool is_integer = product.types[0].scalar == ir::Scalar::I8, in_registers = !product.a_words.empty();
  const auto type = [&](size_t i) { return spelling_of(product.types[i]); };
  const size_t count = product.columns / 2, b_number = count + (in_registers ? 4 : 1);
  const int bytes = ir::byte_size(product.types[0].scalar);
  std::string flags = format("{:d}{}", !product.overwrites, is_integer ? "" : ", 1, 1");
  if (bytes == 2 && !in_registers) flags += format(", {:d}", !product.a.is_depth_major);
  if (bytes == 2) flags += format(", {:d}", !product.b.is_depth_major);
  std::string digits = flags;
  std::erase_if(digits, [](char c) { return c == ',' || c == ' '; });
  return {format(
      R"(void at_wgmma_{0}_{1}_n{2}_{3}{4}({5}* d, {6} a, u64 b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{2}k{7}.{8}.{0}.{1} {{{9}}}, {10}, %{11}, {12};"
               : {13} : {14}, "l"(b));
}})",
      type(0), type(1), product.columns, in_registers ? 'r' : 's', digits, is_integer ? "u32" : "f32",
      in_registers ? "const u32*" : "u64", kWgmmaDepthBytes / bytes, is_integer ? "s32" : "f32",
      numbered("%{}", 0, count),
      in_registers ? format("{{{}}}", numbered("%{}", count, b_number)) : format("%{}", count), b_number,
      flags,
      numbered(format("\"{}{}\"(d[{{}}])", product.overwrites ? '=' : '+', is_integer ? 'r' : 'f'), 0, count),
      in_registers ? numbered("\"r\"(a[{}])", 0, 4) : "\"l\"(a)")};
}

Helper mma_helper(const MatrixProduct& product) {
  const MatrixInstruction& instruction = product.instruction;
  const bool is_integer = instruction.scalar == ir::Scalar::I8;
  const size_t sums = instruction.sums_in_a_lane(), a = instruction.words_in_a_lane(0),
               b = instruction.words_in_a_lane(1);
  return {format(R"(void at_mma_{0}_{1}{2}({3}* sums, const u32* a, const u32* b) {{
  {3} {4};
  asm("{5}.row.col.{6}.{0}.{1}.{6} {{{7}}}, {{{8}}}, {{{9}}}, {{{7}}};"
      : {10} : {11}, {12});{13}
}})",
                 spelling_of(product.types[0]), spelling_of(product.types[1]),
                 product.adds_apart ? "_apart" : "", is_integer ? "u32" : "f32",
                 product.adds_apart ? "d[4] = {}" : "*d = sums", instruction.name(),
                 is_integer ? "s32" : "f32", numbered("%{}", 0, sums), numbered("%{}", sums, sums + a),
                 numbered("%{}", sums + a, sums + a + b),
                 numbered(is_integer ? "\"+r\"(d[{}])" : "\"+f\"(d[{}])", 0, sums),
                 numbered("\"r\"(a[{}])", 0, a), numbered("\"r\"(b[{}])", 0, b),
                 product.adds_apart ? format("\n  {};", numbered("sums[{0}] += d[{0}]", 0, sums)) : "")};
}

Helper matrix_load_helper(const MatrixLoad& load) {
  return {format(R"(void at_load_{0}_matrices{1}(u32* words, u32 row) {{
  asm volatile("ldmatrix.sync.aligned.m8n8.x{0}{2}.shared.b16 {{{3}}}, [%{0}];" : {4} : "r"(row) : "memory");
}})",
                 load.count, load.is_transposed ? "_transposed" : "", load.is_transposed ? ".trans" : "",
                 numbered("%{}", 0, load.count), numbered("\"=r\"(words[{}])", 0, load.count))};
}

Helper async_copy_helper(const AsyncCopy& copy) {
  // Only 16 bytes may bypass L1.
  return {format(R"(void at_copy_{0}_bytes(u32 to, address from, bool is_inside) {{
  asm volatile("cp.async.{1}.shared.global [%0], [%1], {0}, %2;" :: "r"(to), "l"(from), "r"(is_inside ? {0} : 0) : "memory");
}})",
                 copy.bytes, copy.bytes == 16 ? "cg" : "ca")};
}

Helper tensor_copy_helper(const TensorCopy& copy) {
  const size_t rank = copy.coordinates.size();
  const std::string parameters = numbered("u32 c{}", 0, rank), inputs = numbered("\"r\"(c{})", 0, rank);
  if (copy.channel)
    return {format(R"(void at_tensor_load_{0}d{4}(const TensorMap* map, u32 to, u32 barrier, {1}) {{
  asm volatile("cp.async.bulk.tensor.{0}d.shared::cluster.global.mbarrier::complete_tx::bytes{5} [%1], [%0, {{{2}}}], [%2]{6};"
               :: "l"(map), "r"(to), "r"(barrier), {3} : "memory");
}})",
                   rank, parameters, numbered("%{}", 3, 3 + rank), inputs,
                   copy.is_for_both ? "_for_both" : "", copy.is_for_both ? ".multicast::cluster" : "",
                   copy.is_for_both ? ", 3" : "")};
  return {format(R"(void at_tensor_store_{0}d(const TensorMap* map, u32 from, {1}) {{
  asm volatile("cp.async.bulk.tensor.{0}d.global.shared::cta.bulk_group [%0, {{{2}}}], [%1];"
               :: "l"(map), "r"(from), {3} : "memory");
}})",
                 rank, parameters, numbered("%{}", 2, 2 + rank), inputs)};
}

}  // namespace anytile::codegen::gpu
