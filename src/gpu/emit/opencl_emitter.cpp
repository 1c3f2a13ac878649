// OpenCL C 1.2. It has no addresses, so an `address` is an offset into the one buffer of a launch. It has no
// warps either, so shuffles and matrix instructions are emulated through local memory.
#include "gpu/emit/emit.h"
#include "gpu/emit/emitter.h"
#include "gpu/emit/lane_maps.h"
#include "gpu/thread/buffer_uses.h"

namespace anytile::gpu {
namespace {

using fmt::format;

/// What the lanes of all warps exchange: 16 bytes for 1,024 threads, or the operands of eight warps.
constexpr int kEmulationBytes = 16 << 10;

/// An element of operand 0 or 1 of an MMA instruction, in the type that it is summed in.
Expr widened(const Op& mma, size_t operand, const Expr& element) {
  return codegen::widen(mma.attrs.get<Scalar>(operand == 0 ? Attr::AType : Attr::BType), element,
                        mma.attrs.flag(operand == 0 ? Attr::Signed : Attr::SignedRhs));
}

class OpenClEmitter final : public Emitter {
 public:
  using Emitter::Emitter;

 private:
  Expr global_pointer(std::string_view type, const Expr& address) const override {
    return format("(__global {}*)(memory + ({}))", type, address);
  }
  Expr shared_pointer(std::string_view type, const Expr& offset) const override {
    return format("(__local {}*)(shared + {})", type, offset);
  }
  /// Emulation gains nothing from it, and would take far longer to compile.
  bool unrolls() const override { return target().lanes == 1; }

  Expr special(Special which) const override {
    if (which == Special::Warp) return "(thread / 32)";
    return which == Special::Ctas ? "(u32)get_num_groups(0)"
                                  : format("(u32)get_group_id({})", number(which) - number(Special::CtaX));
  }

  std::vector<Helper> dialect_helpers() const override {
    // How the hardware finds an element from a descriptor, written apart from SwizzledMatrix as a check on
    // it.
    return {{R"(u32 at_swizzled(u32 start, u32 panel_stride, u32 swizzle_bytes, u32 inner_bytes, u32 line) {
  const u32 plain = start + inner_bytes / swizzle_bytes * panel_stride + line * swizzle_bytes + inner_bytes % swizzle_bytes;
  return plain ^ (plain / 128 % (swizzle_bytes / 16) * 16);
})"},
            {R"(void at_device_fence(void) {
#if defined(TAKES_PTX)
  __asm__ volatile("membar.gl;" ::: "memory");
#elif __OPENCL_C_VERSION__ >= 200
  atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel, memory_scope_device);
#else
  mem_fence(CLK_GLOBAL_MEM_FENCE);  // It orders nothing between work-groups.
#endif
})"}};
  }

  void open_kernel(std::string_view entry) override {
    open(ScopeKind::Plain,
         format("__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}({}, __global u8* memory)",
                launched_threads(function()), entry, common_parameters()));
    emit("__local uint4 shared_words[{}];",
         std::max<int64_t>(ceil_div(function().attrs.get(Attr::SharedBytes), 16), 1));
    emit("__local u8* const shared = (__local u8*)shared_words;");
    if (target().lanes > 1) emit("__local uint4 lanes[{}];", kEmulationBytes / 16);
    emit("const u32 thread = get_local_id(0);");
  }

  void meet_lanes() { emit("barrier(CLK_LOCAL_MEM_FENCE);"); }

  void emit_own(const Op& op) override {
    if (is_sync(op, Sync::Barrier)) emit("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
    if (op.code == Opcode::Shuffle) emit_shuffle(op);
    if (op.code == Opcode::CpAsync) emit_copy(op);
    if (op.code == Opcode::LoadMatrices) emit_matrix_load(op);
    if (op.code == Opcode::WarpMma) emit_warp_mma(op);
    if (op.code == Opcode::Wgmma) emit_wgmma(op);
  }

  void emit_shuffle(const Op& op) {
    const Expr slots = format("((__local {}*)lanes)", c_type(type(op.result()).element));
    emit("{}[thread] = {};", slots, use(op.operands[0]));
    meet_lanes();
    define_scalar(op.result(),
                  format("{0}[thread / {1} * {1} + {2}]", slots, target().lanes, use(op.operands[1])));
    meet_lanes();
  }

  void emit_copy(const Op& op) {
    const Expr to = let("u32", "to", offset_in_buffer(op, 0)), from = use_often(op.operands[2]),
               size = use_often(op.operands[3]);
    emit("for (u32 i = 0; i < {}; ++i) shared[{} + i] = i < {} ? memory[{} + i] : 0;",
         op.attrs.get(Attr::Bytes), to, size, from);
  }

  /// A row of 16 bytes goes to four lanes, or else an element of it to each of eight groups of four.
  void emit_matrix_load(const Op& op) {
    const Expr words = register_pointer(op, 0);
    emit("((__local u32*)lanes)[thread] = {};", offset_in_buffer(op, 2));
    meet_lanes();
    open_register_loop(op.attrs.get(Attr::Count));
    emit("const __local u32* rows = (__local u32*)lanes + thread / 32 * 32 + 8 * r;");
    const auto half = [&](int i) {
      return shared_pointer("u16", format("rows[thread % 4 * 2 + {}] + thread % 32 / 4 * 2", i));
    };
    emit("({})[r] = {};", words,
         op.attrs.flag(Attr::Transposed)
             ? format("*{} | (u32)*{} << 16", half(0), half(1))
             : "*" + shared_pointer("u32", "rows[thread % 32 / 4] + thread % 4 * 4"));
    close();
    meet_lanes();
  }

  void emit_warp_mma(const Op& op) {
    const WarpMma instruction = instruction_of(op);
    const int64_t first_words = instruction.words_in_a_lane(0),
                  words = first_words + instruction.words_in_a_lane(1);
    for (const size_t i : {0, 1}) {
      open_register_loop(instruction.words_in_a_lane(i));
      emit("((__local u32*)lanes)[thread * {} + {} + r] = ({})[r];", words, i * first_words,
           register_pointer(op, 2 + 2 * i));
      close();
    }
    meet_lanes();
    const LaneMap map = lane_map(instruction);
    const auto read = [&](size_t operand, const LaneMap::Place& place) {
      return widened(
          op, operand,
          format("((__local {}*)((__local u32*)lanes + (thread - lane + {}) * {} + {}))[{}]",
                 c_type({instruction.scalar}), place.lane, words, operand * first_words, place.element));
    };
    const size_t a = instruction.family == WarpMma::Family::Mma ? 0 : 1;
    open_register_loop(instruction.accumulators_in_a_lane());
    emit("const u32 lane = thread % {}, i = {}, j = {};", target().lanes, map.i, map.j);
    emit("_Pragma(\"nounroll\") for (u32 k = 0; k < {}; ++k) ({})[r] += {} * {};", instruction.k,
         register_pointer(op, 0), read(a, map.a), read(1 - a, map.b));
    close();
    meet_lanes();
  }

  void emit_wgmma(const Op& op) {
    const auto scalar = op.attrs.get<Scalar>(Attr::AType);
    const int bytes = ir::byte_size(scalar);
    const auto in_shared = [&](size_t i, const ir::Integers& matrix, std::string_view across) {
      return shared_pointer(c_type({scalar}),
                            format("at_swizzled({}, {}, {}, {} * {}, {})", offset_in_buffer(op, i), matrix[1],
                                   matrix[0], matrix[2] ? "k" : across, bytes, matrix[2] ? across : "k"));
    };
    const bool has_a = !op.attrs.has(Attr::AMatrix);
    if (has_a) {
      emit("lanes[thread] = vload4(0, {});", register_pointer(op, 2));
      meet_lanes();
    }
    // Four lanes hold a row, a word each in turn. The second and fourth word are of the row eight below.
    const Expr in_lanes = format(
        "(__local {0}*)((__local u8*)(lanes + thread / 4 * 4 + k * {1} / 4 % 4) + row / 8 % 2 * 4 + k * {1} "
        "/ 16 * 8 + k * {1} % 4)",
        c_type({scalar}), bytes);
    const Expr sum = format("({})[r]", register_pointer(op, 0));
    open_register_loop(op.attrs.get(Attr::Count) / 2);
    emit(
        "const u32 row = thread % 128 / 32 * 16 + r / 2 % 2 * 8 + thread % 32 / 4, column = r / 4 * 8 + "
        "thread % 4 * 2 + r % 2;");
    if (op.attrs.flag(Attr::Overwrites)) emit("{} = 0;", sum);
    emit("_Pragma(\"nounroll\") for (u32 k = 0; k < {}; ++k) {} += {} * {};", kWgmmaKBytes / bytes, sum,
         widened(op, 0, "*" + (has_a ? in_lanes : in_shared(2, op.attrs.integers(Attr::AMatrix), "row"))),
         widened(op, 1, "*" + in_shared(4, op.attrs.integers(Attr::BMatrix), "column")));
    close();
    if (has_a) meet_lanes();
  }
};

}  // namespace

std::string emit_opencl(const ir::Function& program, const Target& target, std::string_view entry) {
  const analysis::Dataflow dataflow(program);
  return OpenClEmitter(dataflow, target).source(entry);
}

}  // namespace anytile::gpu
