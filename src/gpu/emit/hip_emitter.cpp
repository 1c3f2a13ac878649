// HIP C++ that needs no header: clang's builtins, and AMD's device library for maths.
#include "gpu/emit/emit.h"
#include "gpu/emit/emitter.h"
#include "gpu/thread/buffer_uses.h"

namespace anytile::gpu {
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

Helper amd_mma_helper(const Op& op, const WarpMma& instruction) {
  const bool is_wmma = instruction.family == WarpMma::Family::Wmma,
             is_integer = instruction.scalar == ir::Scalar::I8;
  const int64_t words = instruction.words_in_a_lane(0), accumulators = instruction.accumulators_in_a_lane();
  const auto vector = [](std::string_view element, int64_t count) {
    return format("{} __attribute__((ext_vector_type({})))", element, count);
  };
  const std::string operand = instruction.scalar == ir::Scalar::F16    ? vector("_Float16", 2 * words)
                              : instruction.scalar == ir::Scalar::BF16 ? vector("i16", 2 * words)
                              : !is_integer                            ? "f32"
                              : is_wmma                                ? vector("i32", words)
                                                                       : format("i{}", 32 * words);
  const std::string arguments =
      !is_wmma ? "b, a, d, 0, 0, 0"
      : is_integer
          ? format("{}, b, {}, a, d, false", op.attrs.flag(Attr::SignedRhs), op.attrs.flag(Attr::Signed))
          : "b, a, d";
  return {format(R"(void at_{0}_{1:d}{2:d}({3}* accumulators, const u32* first, const u32* second) {{
  typedef {4} Operand;
  typedef {5} Accumulators;
  Operand a, b;
  Accumulators d;
  __builtin_memcpy(&a, first, sizeof a);
  __builtin_memcpy(&b, second, sizeof b);
  _Pragma("unroll") for (int i = 0; i < {6}; ++i) d[i] = accumulators[i];
  d = __builtin_amdgcn_{0}{7}({8});
  _Pragma("unroll") for (int i = 0; i < {6}; ++i) accumulators[i] = d[i];
}})",
                 instruction.name(), op.attrs.flag(Attr::Signed), op.attrs.flag(Attr::SignedRhs),
                 is_integer ? "u32" : "f32", operand, vector(is_integer ? "i32" : "f32", accumulators),
                 accumulators, is_wmma ? "_w32" : "", arguments)};
}

class HipEmitter final : public Emitter {
 public:
  using Emitter::Emitter;

 private:
  std::vector<Helper> dialect_helpers() const override { return hip_helpers(); }

  Expr special(Special which) const override {
    if (which == Special::Ctas)
      return format("(__builtin_amdgcn_grid_size_x() / {})", launched_threads(function()));
    return format("__builtin_amdgcn_workgroup_id_{}()", "xyz"[number(which) - number(Special::CtaX)]);
  }

  void open_kernel(std::string_view entry) override {
    open(ScopeKind::Plain,
         format(R"(extern "C" __attribute__((global, amdgpu_flat_work_group_size({0}, {0}))) void {1}({2}))",
                launched_threads(function()), entry, common_parameters()));
    emit("extern __attribute__((shared, aligned(16))) char shared[];");
    emit("const u32 thread = __builtin_amdgcn_workitem_id_x();");
  }

  void emit_own(const Op& op) override {
    if (is_sync(op, Sync::Barrier)) return emit("at_barrier();");
    if (op.code == Opcode::Shuffle) return emit_shuffle(op);
    if (op.code != Opcode::WarpMma) throw std::logic_error(format("HIP has no {}", op.name()));
    emit("{}({}, {}, {});", add_helper(amd_mma_helper(op, instruction_of(op))), register_pointer(op, 0),
         register_pointer(op, 2), register_pointer(op, 4));
  }

  void emit_shuffle(const Op& op) {
    const ir::Element element = type(op.result()).element;
    const int bits = element.bytes() == 8 ? 64 : 32;
    const bool is_float = element.is_float() && element.bytes() >= 4;
    const Expr to_bits = is_float ? format("at_bits{}", bits) : format("(u{})", bits),
               from_bits = is_float ? format("at_float{}", bits) : format("({})", c_type(element));
    define_scalar(op.result(), format("{}(at_shuffle{}({}({}), {}))", from_bits, bits, to_bits,
                                      use(op.operands[0]), use(op.operands[1])));
  }
};

}  // namespace

std::string emit_hip(const ir::Function& program, const Target& target, std::string_view entry) {
  const analysis::Dataflow dataflow(program);
  // hiprtc declares some of the same names for every program.
  return format("namespace tiles {{\n{}}}\n", HipEmitter(dataflow, target).source(entry));
}

}  // namespace anytile::gpu
