// HIP C++ that needs no header: clang's builtins, and AMD's device library for maths.
#include "gpu/emit/printer.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;

const std::vector<Helper>& hip_helpers() {
  static const std::vector<Helper> helpers = [] {
    std::vector<Helper> all{
        {"f32 at_from_f16(u16 x) { return __builtin_bit_cast(_Float16, x); }"},
        {R"(u16 at_to_f16(f32 x) {
  asm("" : "+v"(x));  // or an fma before it would round only once
  return __builtin_bit_cast(u16, (_Float16)x);
})"},
        {"u64 at_multiply_high(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }"},
        {"u32 at_shuffle32(u32 x, u32 lane) { return __builtin_amdgcn_ds_bpermute(4 * lane, x); }"},
        {"u64 at_shuffle64(u64 x, u32 lane) { return (u64)at_shuffle32(x >> 32, lane) << 32 | "
         "at_shuffle32(x, "
         "lane); }"},
        {R"(void at_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
})"}};
    for (const std::string_view type : {"f32", "f64"}) {
      const auto declare = [&](std::string_view name, std::string_view parameters) {
        all.push_back(
            {format(R"(extern __attribute__((device, const)) {0} at_{1}_{0}({2}) asm("__ocml_{1}_{0}");)",
                    type, name, parameters)});
      };
      for (const char* name : {"exp", "exp2", "log", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh",
                               "erf", "erfc", "rsqrt"})
        declare(name, type);
      for (const char* name : {"pow", "atan2", "fmod"}) declare(name, format("{0}, {0}", type));
    }
    return all;
  }();
  return helpers;
}

Helper product_helper(const MatrixProduct& product) {
  const MatrixInstruction& instruction = product.instruction;
  const bool is_wmma = instruction.family == MatrixInstruction::Family::Wmma,
             is_integer = instruction.scalar == ir::Scalar::I8;
  const int64_t words = instruction.words_in_a_lane(0), sums = instruction.sums_in_a_lane();
  const auto vector = [](std::string_view element, int64_t count) {
    return format("{} __attribute__((ext_vector_type({})))", element, count);
  };
  const std::string factor = instruction.scalar == ir::Scalar::F16    ? vector("_Float16", 2 * words)
                             : instruction.scalar == ir::Scalar::BF16 ? vector("i16", 2 * words)
                             : !is_integer                            ? "f32"
                             : is_wmma                                ? vector("i32", words)
                                                                      : format("i{}", 32 * words);
  const std::string arguments =
      !is_wmma     ? "b, a, d, 0, 0, 0"
      : is_integer ? format("{}, b, {}, a, d, false", product.types[1].is_signed, product.types[0].is_signed)
                   : "b, a, d";
  return {format(R"(void at_{0}_{1:d}{2:d}({3}* sums, const u32* first, const u32* second) {{
  typedef {4} Factor;
  typedef {5} Sums;
  Factor a, b;
  Sums d;
  __builtin_memcpy(&a, first, sizeof a);
  __builtin_memcpy(&b, second, sizeof b);
  _Pragma("unroll") for (int i = 0; i < {6}; ++i) d[i] = sums[i];
  d = __builtin_amdgcn_{0}{7}({8});
  _Pragma("unroll") for (int i = 0; i < {6}; ++i) sums[i] = d[i];
}})",
                 instruction.name(), product.types[0].is_signed, product.types[1].is_signed,
                 is_integer ? "u32" : "f32", factor, vector(is_integer ? "i32" : "f32", sums), sums,
                 is_wmma ? "_w32" : "", arguments)};
}

class HipPrinter final : public Printer {
 public:
  using Printer::Printer;

 private:
  Expr launched_block(int axis) const override {
    return format("__builtin_amdgcn_workgroup_id_{}()", "xyz"[axis]);
  }
  Expr launched_blocks() const override {
    return format("__builtin_amdgcn_grid_size_x() / {}", launched_threads(program_));
  }

  void print_kernel(std::string_view entry) override {
    helpers_ = hip_helpers();
    out_.set_location(function_.body.ops.front().location);
    out_.open(
        format(R"(extern "C" __attribute__((global, amdgpu_flat_work_group_size({0}, {0}))) void {1}({2}))",
               launched_threads(program_), entry, common_parameters()));
    line("extern __attribute__((shared, aligned(16))) char shared[];");
    line("const u32 thread = __builtin_amdgcn_workitem_id_x();");
    print_blocks();
    out_.close();
  }

  void print(const Shuffle& shuffle) override {
    const ir::Element element = shuffle.to.element;
    const int bits = element.bytes() == 8 ? 64 : 32;
    const bool is_float = element.is_float() && element.bytes() >= 4;
    const Expr from = shuffle.from.at(shuffle.source_register),
               moved = format("at_shuffle{0}({1}({2}), {3})", bits,
                              format(fmt::runtime(is_float ? "at_bits{}" : "(u{})"), bits), from,
                              shuffle.source_lane);
    open_register_loop(shuffle.to.count, shuffle.is_rolled);
    line("{} = {}({});", shuffle.to.at("r"),
         is_float ? format("at_float{}", bits) : format("({})", c_type(element)), moved);
    out_.close();
  }

  void print(const Sync& sync) override {
    if (sync.kind == Sync::Kind::Block) line("at_barrier();");
  }

  void print(const MatrixProduct& product) override { print_call(product_helper(product), product); }
};

}  // namespace

std::string print_hip(const ir::Function& function, const Target& target, const ThreadProgram& program,
                      std::string_view entry) {
  // hiprtc declares some of the same names for every program.
  return format("namespace tiles {{\n{}}}\n", HipPrinter(function, target, program).source(entry));
}

}  // namespace anytile::codegen::gpu
