#include "gpu/emit/cuda_helpers.h"

#include "codegen/emit/scalar.h"

namespace anytile::gpu {
namespace {

using fmt::format;

/// `pattern` for each number from `first` up to `end`, with commas between.
std::string numbered(std::string_view pattern, size_t first, size_t end) {
  std::vector<std::string> items;
  for (size_t i = first; i < end; ++i) items.push_back(format(fmt::runtime(pattern), i));
  return format("{}", fmt::join(items, ", "));
}

/// Of operand 0 or 1 of an MMA instruction.
std::string_view type_of(const Op& mma, size_t operand) {
  const auto scalar = mma.attrs.get<Scalar>(operand == 0 ? Attr::AType : Attr::BType);
  const std::string_view name = ir::name_of(scalar);
  if (scalar == Scalar::I8)
    return mma.attrs.flag(operand == 0 ? Attr::Signed : Attr::SignedRhs) ? "s8" : "u8";
  return name.starts_with("f8") ? name.substr(2, 4) : name;
}

/// Arithmetic on words of two 16-bit floats. Before sm_90, bf16 has only the fused instruction.
void add_packed_helpers(std::vector<Helper>& helpers, std::string_view type, std::string_view one) {
  helpers.push_back({format(
      R"x(u32 at_fma_{0}x2(u32 a, u32 b, u32 c) {{ u32 y; asm("fma.rn.{0}x2 %0, %1, %2, %3;" : "=r"(y) : "r"(a), "r"(b), "r"(c)); return y; }})x",
      type)});
  helpers.push_back(
      {format("u32 at_permute_{}x2(u32 a, u32 b, u32 bytes) {{ return __byte_perm(a, b, bytes); }}", type)});
  helpers.push_back({format(
      R"x(u32 at_mask_and_flip_{}x2(u32 x, u32 mask, u32 flipped) {{ u32 y; asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(y) : "r"(x), "r"(mask), "r"(flipped)); return y; }})x",
      type)});
  helpers.push_back(
      {format("u32 at_addf_{0}x2(u32 a, u32 b) {{ return at_fma_{0}x2(a, {1}, b); }}", type, one)});
  helpers.push_back({format(
      "u32 at_subf_{0}x2(u32 a, u32 b) {{ return at_fma_{0}x2(b, {1} | 0x80008000, a); }}", type, one)});
  helpers.push_back(
      {format("u32 at_mulf_{0}x2(u32 a, u32 b) {{ return at_fma_{0}x2(a, b, 0x80008000); }}", type)});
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
      {R"x(u32 at_cluster_size() { u32 y; asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(y)); return y; })x"},
      {R"x(u32 at_multiprocessors() { u32 y; asm("mov.u32 %0, %%nsmid;" : "=r"(y)); return y; })x"},
      {R"x(void* at_in_cta(void* shared, u32 rank) { void* y; asm("mapa.u64 %0, %1, %2;" : "=l"(y) : "l"(shared), "r"(rank)); return y; })x"},
      {R"x(void at_mbarrier_arrive_in_cta(u32 barrier, u32 rank) {
  asm volatile("{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [far]; }"
               :: "r"(barrier), "r"(rank) : "memory");
})x"},
      {R"x(void at_send(u32 to, u32 barrier, u32 rank, u32 bits) {  // to that CTA, whose mbarrier counts it
  asm volatile("{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
               " st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [to], %3, [barrier]; }"
               :: "r"(to), "r"(barrier), "r"(rank), "r"(bits) : "memory");
})x"},
      {R"x(void at_end_basic_block(u32 never_zero) {  // ptxas hoists a wait to the top of its block, but no further
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0; again: @p nanosleep.u32 0; @p bra again; }" :: "r"(never_zero) : "memory");
})x"},
      {R"x(void at_prefetch(address place) { asm volatile("prefetch.global.L2 [%0];" :: "l"(place)); })x"},
      {R"x(f32 at_divide_without_branches(f32 a, f32 b) {  // in f64 no step leaves the normal range, so this needs no branch
  const f64 reciprocal = 1.0 / b, estimate = a * reciprocal, rest = fma(-(f64)b, estimate, (f64)a);
  return fabs(rest) > 0 ? fma(rest, reciprocal, estimate) : estimate;
})x"},
      {R"x(void at_store_matrices(u32 row, const u32* words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(row), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
})x"},
      {R"x(void* at_empty_array() { static __device__ uint4 mapped; return &mapped; })x"},
      {R"x(void at_publish_map(const TensorMap* map, const char* scratch) {
  _Pragma("unroll 4") for (int i = 0; i < 8; ++i) ((uint4*)map)[i] = ((const uint4*)scratch)[i];
  asm volatile("fence.proxy.tensormap::generic.release.gpu; fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"(map) : "memory");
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
      {R"x(void at_mbarrier_arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(barrier) : "memory");
})x"},
      {R"x(u64 at_descriptor(u32 start, u32 panel_stride, u32 swizzle_bytes) {  // all in bytes
  const u32 mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : 3, eight_lines = 8 * swizzle_bytes;
  return (u64)(mode << 30 | eight_lines >> 4) << 32 | ((panel_stride >> 4 << 16) + (start >> 4));
})x"},
  };
  add_packed_helpers(helpers, "f16", "0x3c003c00");
  if (target.matrix_unit == MatrixUnit::Turing) return helpers;
  add_packed_helpers(helpers, "bf16", "0x3f803f80");
  helpers.insert(
      helpers.end(),
      {
          {R"x(u16 at_to_bf16(f32 x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; })x"},
          {R"x(u32 at_pair_f16(f32 low, f32 high) { u32 y; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; })x"},
          {R"x(u32 at_pair_bf16(f32 low, f32 high) { u32 y; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; })x"},
      });
  if (target.matrix_unit != MatrixUnit::Ada) return helpers;
  for (const Scalar scalar : {Scalar::F8E4M3FN, Scalar::F8E5M2})
    helpers.push_back({format(
        R"x(u32 at_ftof_{}x2(u32 x) {{ u32 y; asm("cvt.rn.f16x2.{}x2 %0, %1;" : "=r"(y) : "h"((u16)x)); return y; }})x",
        ir::name_of(scalar), ir::name_of(scalar).substr(2, 4))});
  // The result is widened in PTX. ptxas may drop the work on a word that a loop packs from 16-bit registers.
  for (const Scalar scalar : {Scalar::F8E4M3FN, Scalar::F8E5M2})
    helpers.push_back({format(
        R"x(u32 at_pair_{}(f32 low, f32 high) {{ u32 y; asm("{{ .reg .b16 pair; cvt.rn.satfinite.{}x2.f32 pair, %1, %2; cvt.u32.u16 %0, pair; }}" : "=r"(y) : "f"(high), "f"(low)); return y; }})x",
        ir::name_of(scalar), ir::name_of(scalar).substr(2, 4))});
  if (target.has_wgmma)
    helpers.push_back(
        {R"x(f32 at_to_tf32(f32 x) { u32 y; asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(y) : "f"(x)); return at_float32(y); })x"});
  return helpers;
}

std::string escaped_for_c(std::string_view text) {
  std::string escaped;
  for (const char c : text)
    escaped += std::isalnum(static_cast<unsigned char>(c)) || contains(std::string_view(" .,;{}[]%"), c)
                   ? std::string(1, c)
                   : format("\\{:03o}", static_cast<uint8_t>(c));
  return escaped;
}

Helper assembly_helper(const ir::Function& function, const Op& op) {
  const std::string_view text = op.attrs.text(), letters = text.substr(0, text.find(':'));
  std::string ptx, variables;
  for (size_t i = letters.size() + 1; i < text.size(); ++i) {
    const bool is_doubled = text.substr(i).starts_with("$$");
    ptx += text[i] == '%' ? "%%" : text[i] == '$' && !is_doubled ? "%" : escaped_for_c(text.substr(i, 1));
    i += is_doubled;
  }
  std::vector<std::string> parameters, outputs, inputs;
  for (const char letter : letters) {
    variables += format("{} y{}; ", codegen::c_type({*ir::register_type(letter)}), outputs.size());
    outputs.push_back(format(R"("={}"(y{}))", letter, outputs.size()));
  }
  for (const Value operand : op.operands) {
    const Scalar scalar = function.type(operand).scalar();
    parameters.push_back(format("{} x{}", codegen::c_type({scalar}), inputs.size()));
    inputs.push_back(format(R"("{}"(x{}))", *ir::register_letter(scalar), inputs.size()));
  }
  const std::string rest =
      format(R"x(({}) {{ {}asm("{}" : {} : {}); return y{}; }})x", fmt::join(parameters, ", "), variables,
             ptx, fmt::join(outputs, ", "), fmt::join(inputs, ", "), op.attrs.get(Attr::Count));
  return {format("{} at_assembly_{:x}{}", codegen::c_type(function.type(op.result()).element),
                 std::hash<std::string>()(rest), rest)};
}

Helper arithmetic_helper(const Op& op, Scalar scalar) {
  std::string name(op.attrs.text());
  std::ranges::transform(name, name.begin(),
                         [](char c) { return c == '.' ? '_' : static_cast<char>(std::tolower(c)); });
  const std::string_view type = codegen::c_type({scalar});
  const char constraint = scalar == Scalar::F32 ? 'f' : 'h';
  const size_t end = 1 + op.operands.size();
  return {format(R"x({0} at_{1}({2}) {{ {0} y; asm("{3} {4};" : "={5}"(y) : {6}); return y; }})x", type, name,
                 numbered(format("{} x{{}}", type), 1, end), op.attrs.text(), numbered("%{}", 0, end),
                 constraint, numbered(format("\"{}\"(x{{}})", constraint), 1, end))};
}

Helper reduction_helper(const Op& store, ir::Element registers) {
  const auto scalar = store.attrs.get<Scalar>(Attr::AType);
  const size_t width = store.attrs.get(Attr::Width);
  const bool is_system_wide = store.attrs.get<ir::MemoryScope>(Attr::Scope) == ir::MemoryScope::System;
  const bool is_half = scalar != Scalar::F32, has_pairs = is_half && registers.bytes() == 4;
  const std::string vector = width > 1 ? format(".v{}", width) : "", values = numbered("%{}", 1, 1 + width);
  return {format(R"(void at_red_{0}_{1}{2}_{3}(address place, const {4}* x) {{
  asm volatile("red.relaxed.{0}.global.add{5}{6}.{1}{2} [%0], {7};" :: "l"(place), {8} : "memory");
}})",
                 is_system_wide ? "sys" : "gpu", ir::name_of(scalar), has_pairs ? "x2" : "", width,
                 codegen::c_type(registers), is_half ? ".noftz" : "", vector,
                 width > 1 ? format("{{{}}}", values) : values,
                 numbered(format("\"{}\"(x[{{}}])", has_pairs ? 'r'
                                                    : is_half ? 'h'
                                                              : 'f'),
                          0, width))};
}

Helper wgmma_helper(const Op& wgmma) {
  const auto scalar = wgmma.attrs.get<Scalar>(Attr::AType);
  const bool is_integer = scalar == Scalar::I8, has_a = !wgmma.attrs.has(Attr::AMatrix),
             overwrites = wgmma.attrs.flag(Attr::Overwrites);
  const size_t n = wgmma.attrs.get(Attr::Count), count = n / 2, b_number = count + (has_a ? 4 : 1);
  const int bytes = ir::byte_size(scalar);
  // ptxas keeps to the old registers only if it cannot see that they are overwritten.
  const bool is_in_place = wgmma.attrs.flag(Attr::InPlace);
  std::string flags = format("{}{}", is_in_place ? 'p' : overwrites ? '0' : '1', is_integer ? "" : ", 1, 1");
  for (const Attr matrix : {Attr::AMatrix, Attr::BMatrix})
    if (bytes == 2 && wgmma.attrs.has(matrix))
      flags += format(", {:d}", wgmma.attrs.integers(matrix)[2] == 0);
  std::string digits = flags;
  std::erase_if(digits, [](char c) { return c == ',' || c == ' '; });
  return {format(
      R"(void at_wgmma_{0}_{1}_n{2}_{3}{4}({5}* d, {6} a, u64 b{15}) {{
  asm volatile("{{ {16}wgmma.mma_async.sync.aligned.m64n{2}k{7}.{8}.{0}.{1} {{{9}}}, {10}, %{11}, {12}; }}"
               : {13} : {14}, "l"(b){17});
}})",
      type_of(wgmma, 0), type_of(wgmma, 1), n, has_a ? 'r' : 's', digits, is_integer ? "u32" : "f32",
      has_a ? "const u32*" : "u64", kWgmmaKBytes / bytes, is_integer ? "s32" : "f32",
      numbered("%{}", 0, count),
      has_a ? format("{{{}}}", numbered("%{}", count, b_number)) : format("%{}", count), b_number, flags,
      numbered(format("\"{}{}\"(d[{{}}])", overwrites && !is_in_place ? '=' : '+', is_integer ? 'r' : 'f'), 0,
               count),
      has_a ? numbered("\"r\"(a[{}])", 0, 4) : "\"l\"(a)", is_in_place ? ", u32 never_zero" : "",
      is_in_place ? format(".reg .pred p; setp.eq.u32 p, %{}, 0; ", b_number + 1) : "",
      is_in_place ? ", \"r\"(never_zero)" : "")};
}

Helper mma_helper(const Op& warp_mma, const WarpMma& instruction) {
  const bool is_integer = instruction.scalar == Scalar::I8, promotes = warp_mma.attrs.flag(Attr::Promotes);
  const size_t accumulators = instruction.accumulators_in_a_lane(), a = instruction.words_in_a_lane(0),
               b = instruction.words_in_a_lane(1);
  return {format(
      R"(void at_mma_{0}_{1}{2}({3}* accumulators, const u32* a, const u32* b) {{
  {3} {4};
  asm("{5}.row.col.{6}.{0}.{1}.{6} {{{7}}}, {{{8}}}, {{{9}}}, {{{7}}};"
      : {10} : {11}, {12});{13}
}})",
      type_of(warp_mma, 0), type_of(warp_mma, 1), promotes ? "_promoted" : "", is_integer ? "u32" : "f32",
      promotes ? "d[4] = {}" : "*d = accumulators", instruction.name(), is_integer ? "s32" : "f32",
      numbered("%{}", 0, accumulators), numbered("%{}", accumulators, accumulators + a),
      numbered("%{}", accumulators + a, accumulators + a + b),
      numbered(is_integer ? "\"+r\"(d[{}])" : "\"+f\"(d[{}])", 0, accumulators),
      numbered("\"r\"(a[{}])", 0, a), numbered("\"r\"(b[{}])", 0, b),
      promotes ? format("\n  {};", numbered("accumulators[{0}] += d[{0}]", 0, accumulators)) : "")};
}

Helper matrix_load_helper(const Op& ldmatrix) {
  const size_t count = ldmatrix.attrs.get(Attr::Count);
  const bool is_transposed = ldmatrix.attrs.flag(Attr::Transposed);
  return {format(R"(void at_load_{0}_matrices{1}(u32* words, u32 row) {{
  asm volatile("ldmatrix.sync.aligned.m8n8.x{0}{2}.shared.b16 {{{3}}}, [%{0}];" : {4} : "r"(row) : "memory");
}})",
                 count, is_transposed ? "_transposed" : "", is_transposed ? ".trans" : "",
                 numbered("%{}", 0, count), numbered("\"=r\"(words[{}])", 0, count))};
}

Helper async_copy_helper(const Op& cp_async) {
  const int64_t bytes = cp_async.attrs.get(Attr::Bytes);
  // Only 16 bytes may bypass L1.
  return {format(R"(void at_copy_{0}_bytes(u32 to, address from, u32 size) {{
  asm volatile("cp.async.{1}.shared.global.L2::128B [%0], [%1], {0}, %2;" :: "r"(to), "l"(from), "r"(size) : "memory");
}})",
                 bytes, bytes == 16 ? "cg" : "ca")};
}

Helper tensor_copy_helper(const Op& copy) {
  const size_t rank = copy.list().size();
  const bool multicasts = copy.attrs.flag(Attr::Multicast);
  const std::string parameters = numbered("u32 c{}", 0, rank), inputs = numbered("\"r\"(c{})", 0, rank);
  if (copy.code == Opcode::BulkLoad)
    return {format(R"(void at_tensor_load_{0}d{4}(const TensorMap* map, u32 to, u32 barrier, {1}) {{
  asm volatile("cp.async.bulk.tensor.{0}d.shared::cluster.global.mbarrier::complete_tx::bytes{5} [%1], [%0, {{{2}}}], [%2]{6};"
               :: "l"(map), "r"(to), "r"(barrier), {3} : "memory");
}})",
                   rank, parameters, numbered("%{}", 3, 3 + rank), inputs, multicasts ? "_multicast" : "",
                   multicasts ? ".multicast::cluster" : "", multicasts ? ", 3" : "")};
  return {format(R"(void at_tensor_store_{0}d(const TensorMap* map, u32 from, {1}) {{
  asm volatile("cp.async.bulk.tensor.{0}d.global.shared::cta.bulk_group [%0, {{{2}}}], [%1];"
               :: "l"(map), "r"(from), {3} : "memory");
}})",
                 rank, parameters, numbered("%{}", 2, 2 + rank), inputs)};
}

Helper map_building_helper(const Op& build_map) {
  const ir::Integers& box = build_map.attrs.integers(Attr::Box);
  const auto scalar = build_map.attrs.get<Scalar>(Attr::AType);
  const int64_t bytes = ir::byte_size(scalar), swizzle = build_map.attrs.get(Attr::Swizzle);
  // PTX's numbers for u8, u16, u32, u64 and tf32. Rounding what is already tf32 changes nothing.
  const int type = scalar == Scalar::TF32 ? 11 : bytes == 8 ? 4 : exponent_of(bytes);
  std::string fields;
  const auto set = [&](std::string_view field, const std::string& value, const std::string& operand = "") {
    const bool is_wide = operand.starts_with("\"l\"");
    fields += format(
        R"(  asm volatile("tensormap.replace.tile.{}.shared::cta.b1024.b{} [%0], {};" :: "r"(place){} : "memory");)"
        "\n",
        field, is_wide ? 64 : 32, value, operand.empty() ? "" : ", " + operand);
  };
  // An empty array may have no address, but TMA touches a map's start even for what lies outside it.
  set("global_address", "%1", R"x("l"(base ? base : (address)at_empty_array()))x");
  set("rank", std::to_string(box.size() - 1));
  for (size_t axis = 0; axis < box.size(); ++axis) {
    set("box_dim", format("{}, {}", axis, box[axis]));
    set("global_dim", format("{}, %1", axis), format(R"("r"(extent{}))", axis));
    set("element_stride", format("{}, 1", axis));
    if (axis > 0)
      set("global_stride", format("{}, %1", axis - 1), format(R"("l"(stride{} * {}))", axis, bytes));
  }
  set("elemtype", std::to_string(type));
  set("swizzle_mode", std::to_string(swizzle == 0 ? 0 : exponent_of(swizzle / 16)));
  // PTX has no field for fetching 256 bytes at a time into L2. These are the bits that the driver sets for
  // it.
  return {format(R"(void at_build_map_{0}_{1}_{2}(char* scratch, address base, {3}, {4}) {{
  const u32 place = (u32)__cvta_generic_to_shared(scratch);
  _Pragma("unroll") for (int i = 0; i < 8; ++i) ((uint4*)scratch)[i] = uint4{{0, 0, i == 0 ? 3u << 17 : 0, 0}};
{5}}})",
                 type, swizzle, fmt::join(box, "x"), numbered("u32 extent{}", 0, box.size()),
                 numbered("u64 stride{}", 0, box.size()), fields)};
}

}  // namespace anytile::gpu
