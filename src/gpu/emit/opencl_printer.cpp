// OpenCL C 1.2. It has no addresses, so an `address` is an offset into the one buffer of a launch. It
// has no warps either, so shuffles and matrix instructions are emulated through local memory.
#include "gpu/emit/lane_maps.h"
#include "gpu/emit/printer.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;

/// What the lanes of all warps exchange: 16 bytes for 1,024 threads, or the factors of eight warps.
constexpr int kEmulationBytes = 16 << 10;

class OpenClPrinter final : public Printer {
 public:
  using Printer::Printer;

 private:
  Expr global_pointer(std::string_view type, const Expr& address) const override {
    return format("(__global {}*)(memory + ({}))", type, address);
  }
  Expr shared_pointer(std::string_view type, const Expr& offset) const override {
    return format("(__local {}*)(shared + {})", type, offset);
  }
  std::string_view global_qualifier() const override { return "__global "; }
  Expr launched_block(int axis) const override { return format("get_group_id({})", axis); }
  Expr launched_blocks() const override { return "get_num_groups(0)"; }

  void print_kernel(std::string_view entry) override {
    // How the hardware finds an element from a descriptor, written apart from SwizzledMatrix as a check on
    // it.
    helpers_.push_back(
        {R"(u32 at_swizzled(u32 start, u32 panel_stride, u32 swizzle_bytes, u32 inner_bytes, u32 line) {
  const u32 plain = start + inner_bytes / swizzle_bytes * panel_stride + line * swizzle_bytes + inner_bytes % swizzle_bytes;
  return plain ^ (plain / 128 % (swizzle_bytes / 16) * 16);
})"});
    helpers_.push_back({R"(void at_device_fence(void) {
#if defined(TAKES_PTX)
  __asm__ volatile("membar.gl;" ::: "memory");
#elif __OPENCL_C_VERSION__ >= 200
  atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel, memory_scope_device);
#else
  mem_fence(CLK_GLOBAL_MEM_FENCE);  // It orders nothing between work-groups.
#endif
})"});
    const int threads = launched_threads(program_);
    out_.set_location(function_.body.ops.front().location);
    out_.open(
        format("__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}({}, __global u8* memory)",
               threads, entry, common_parameters()));
    line("__local uint4 shared_words[{}];", std::max<int64_t>(ceil_div(program_.shared_bytes, 16), 1));
    line("__local u8* const shared = (__local u8*)shared_words;");
    if (target_.lanes > 1) line("__local uint4 lanes[{}];", kEmulationBytes / 16);
    line("const u32 thread = get_local_id(0), group = thread / 128;");
    print_blocks();
    out_.close();
  }

  void print(const Shuffle& shuffle) override {
    const Expr slots = format("((__local {}*)lanes)", c_type(shuffle.to.element));
    open_register_loop(shuffle.to.count);
    line("{}[thread] = {};", slots, shuffle.from.at(shuffle.source_register));
    line("barrier(CLK_LOCAL_MEM_FENCE);");
    line("{} = {}[thread / {} * {} + ({})];", shuffle.to.at("r"), slots, target_.lanes, target_.lanes,
         shuffle.source_lane);
    line("barrier(CLK_LOCAL_MEM_FENCE);");
    out_.close();
  }

  void print(const Sync& sync) override {
    if (sync.kind == Sync::Kind::Block) line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
  }

  void print(const AsyncCopy& copy) override {
    const std::string_view word = word_type(copy.bytes);
    line("*{} = {} ? *{} : ({})0;",
         shared_pointer(word, format("{} + {}", program_.buffers[copy.buffer].offset, copy.offset)),
         copy.guard, global_pointer(word, copy.address), word);
  }

  /// A row of 16 bytes goes to four lanes, or else an element of it to each of eight groups of four.
  void print(const MatrixLoad& load) override {
    line("((__local u32*)lanes)[thread] = {} + {};", program_.buffers[load.buffer].offset, load.offset);
    line("barrier(CLK_LOCAL_MEM_FENCE);");
    open_register_loop(load.count);
    line("const __local u32* rows = (__local u32*)lanes + thread / 32 * 32 + 8 * r;");
    const auto half = [&](int i) {
      return shared_pointer("u16", format("rows[thread % 4 * 2 + {}] + thread % 32 / 4 * 2", i));
    };
    line("{} = {};", load.words.at(load.first + " + r"),
         load.is_transposed ? format("*{} | (u32)*{} << 16", half(0), half(1))
                            : "*" + shared_pointer("u32", "rows[thread % 32 / 4] + thread % 4 * 4"));
    out_.close();
    line("barrier(CLK_LOCAL_MEM_FENCE);");
  }

  void print(const MatrixProduct& product) override {
    const MatrixInstruction& instruction = product.instruction;
    const int64_t first_words = instruction.words_in_a_lane(0),
                  words = first_words + instruction.words_in_a_lane(1);
    for (const size_t i : {0, 1}) {
      open_register_loop(instruction.words_in_a_lane(i));
      line("((__local u32*)lanes)[thread * {} + {} + r] = ({})[r];", words, i * first_words,
           product.factors[i].pointer());
      out_.close();
    }
    line("barrier(CLK_LOCAL_MEM_FENCE);");
    const LaneMap map = lane_map(instruction);
    const auto read = [&](size_t factor, const LaneMap::Place& place) {
      return widen(
          product.types[factor].scalar,
          format("((__local {}*)((__local u32*)lanes + (thread - lane + {}) * {} + {}))[{}]",
                 c_type({instruction.scalar}), place.lane, words, factor * first_words, place.element),
          product.types[factor].is_signed);
    };
    const size_t a = instruction.family == MatrixInstruction::Family::Mma ? 0 : 1;
    open_register_loop(instruction.sums_in_a_lane());
    line("const u32 lane = thread % {}, i = {}, j = {};", target_.lanes, map.i, map.j);
    line("_Pragma(\"nounroll\") for (u32 k = 0; k < {}; ++k) ({})[r] += {} * {};", instruction.depth,
         product.sums.pointer(), read(a, map.a), read(1 - a, map.b));
    out_.close();
    line("barrier(CLK_LOCAL_MEM_FENCE);");
  }

  void print(const Wgmma& product) override {
    const int bytes = ir::byte_size(product.types[0].scalar);
    const auto read = [&](size_t i, const Expr& pointer) {
      return widen(product.types[i].scalar, "*" + pointer, product.types[i].is_signed);
    };
    const auto in_shared = [&](const Wgmma::Factor& factor, std::string_view across) {
      const Expr offset = format(
          "at_swizzled({} + {}, {}, {}, {} * {}, {})", program_.buffers[factor.buffer].offset, factor.offset,
          factor.matrix.outer * factor.matrix.swizzle_bytes(), factor.matrix.swizzle_bytes(),
          factor.is_depth_major ? "k" : across, bytes, factor.is_depth_major ? across : "k");
      return shared_pointer(c_type({product.types[0].scalar}), offset);
    };
    const bool in_registers = !product.a_words.empty();
    if (in_registers) {
      line("lanes[thread] = vload4(0, {});", product.a_words);
      line("barrier(CLK_LOCAL_MEM_FENCE);");
    }
    // Four lanes hold a row, a word each in turn. The second and fourth word are of the row eight below.
    const Expr in_lanes = format(
        "(__local {0}*)((__local u8*)(lanes + thread / 4 * 4 + k * {1} / 4 % 4) + row / 8 % 2 * 4 + k * {1} "
        "/ 16 * 8 + k * {1} % 4)",
        c_type({product.types[0].scalar}), bytes);
    const Expr sum = product.sums.at(format("{} + r", product.first));
    open_register_loop(product.columns / 2);
    line(
        "const u32 row = thread % 128 / 32 * 16 + r / 2 % 2 * 8 + thread % 32 / 4, column = r / 4 * 8 + "
        "thread % 4 * 2 + r % 2;");
    if (product.overwrites) line("{} = 0;", sum);
    line("_Pragma(\"nounroll\") for (u32 k = 0; k < {}; ++k) {} += {} * {};", kWgmmaDepthBytes / bytes, sum,
         read(0, in_registers ? in_lanes : in_shared(product.a, "row")),
         read(1, in_shared(product.b, "column")));
    out_.close();
    if (in_registers) line("barrier(CLK_LOCAL_MEM_FENCE);");
  }
};

}  // namespace

std::string print_opencl(const ir::Function& function, const Target& target, const ThreadProgram& program,
                         std::string_view entry) {
  return OpenClPrinter(function, target, program).source(entry);
}

}  // namespace anytile::codegen::gpu
