#include "gpu/emit/printer.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;

// A vector passes through a union, so that it is one instruction whatever its elements are.
const std::vector<Helper>& common_helpers() {
  static const std::vector<Helper> helpers{
      {R"(#define at_load(Word, Element, count, to, value) { \
  union { Word word; Element parts[count]; } both; both.word = value; \
  _Pragma("unroll") for (int part = 0; part < count; ++part) (to)[part] = both.parts[part]; })"},
      {R"(#define at_load_if(Word, Element, count, to, value, guard) { \
  union { Word word; Element parts[count]; } both; \
  _Pragma("unroll") for (int part = 0; part < count; ++part) both.parts[part] = (to)[part]; \
  if (guard) both.word = value; \
  _Pragma("unroll") for (int part = 0; part < count; ++part) (to)[part] = both.parts[part]; })"},
      {R"(#define at_store(Word, Element, count, from, place) { \
  union { Word word; Element parts[count]; } both; \
  _Pragma("unroll") for (int part = 0; part < count; ++part) both.parts[part] = (from)[part]; \
  place = both.word; })"},
      {"u32 at_pair_f16(f32 low, f32 high) { return at_to_f16(low) | (u32)at_to_f16(high) << 16; }"},
      {"u32 at_pair_bf16(f32 low, f32 high) { return at_to_bf16(low) | (u32)at_to_bf16(high) << 16; }"},
      {R"(void at_note_division(f32 a, f32 b, u32* least, f32* most, bool* is_tame) {
  *least = min(*least, 2 * at_bits32(a) - 1);  // zero counts as large
  *most = fmax(*most, fabs(a));
  *is_tame &= (b >= 1e-15f) & (b <= 1e15f);
})"},
      {"bool at_is_middling(u32 least, f32 most) { return (least >= 2 * 0x1e000000u - 1) & (most <= 1e20f); "
       "}"},
      {R"(f32 at_divide_by_reciprocal(f32 a, f32 b) {
  const f32 reciprocal = 1.0f / b, estimate = a * reciprocal;
  return fma(-fma(b, estimate, -a), reciprocal, estimate);  // in this order, -0 keeps its sign
})"},
      {"f32 at_divide_any(f32 a, f32 b) { return a / b; }"},
      {R"(void at_place_block(u32 number, u32 grid_x, u32 grid_y, u32 band, u32* x, u32* y, u32* z) {
  // In bands along x, so that the blocks that run together share rows and columns in L2.
  *z = number / (grid_x * grid_y);
  number %= grid_x * grid_y;
  const u32 band_size = band * grid_y, first = number / band_size * band, rest = number % band_size;
  const u32 width = min(grid_x - first, band);
  *x = first + rest % width;
  *y = rest / width;
})"},
  };
  return helpers;
}

}  // namespace

std::string_view word_type(int64_t bytes) {
  constexpr std::array<std::string_view, 5> kBySize{"u8", "u16", "u32", "uint2", "uint4"};
  return kBySize[exponent_of(bytes)];
}

int launched_threads(const ThreadProgram& program) {
  // Registers move between whole warpgroups, which matters once two of them compute.
  const int producer_warps = !program.has_producer()                 ? 0
                             : program.threads.warps > kWarpsInGroup ? kWarpsInGroup
                                                                     : 1;
  return (program.threads.warps / program.threads.blocks + producer_warps) * program.threads.lanes;
}

std::string Printer::source(std::string_view entry) {
  print_kernel(entry);
  helpers_.insert(helpers_.end(), program_.helpers.begin(), program_.helpers.end());
  helpers_.insert(helpers_.begin(), common_helpers().begin(), common_helpers().end());
  return prelude(target_.dialect, out_.text(), helpers_) + out_.text();
}

std::string Printer::common_parameters() const {
  std::string list;
  for (const ir::Value parameter : function_.body.arguments)
    list += format("{} {}, ", c_type(function_.type(parameter).element), Lowering::name(parameter));
  return list + "u32 grid_x, u32 grid_y, u32 grid_z, u32 first_y, u32 first_z, address workspaces";
}

void Printer::open_block_loop(bool /*is_producer*/) {
  out_.open(format("for (u32 block = {}; block < grid_x * grid_y * grid_z; block += {})", launched_block(0),
                   launched_blocks()));
}

void Printer::print_blocks(bool is_producer) {
  next_block_label_ = is_producer ? "next_block_to_load" : "next_block";
  if (program_.workspace_bytes > 0)
    line("const address workspace = workspaces + (u64){} * {};", launched_block(0), program_.workspace_bytes);
  for (size_t channel = 0; channel < program_.channels.size(); ++channel)
    if (program_.channels[channel].transport == Channel::Transport::Copies)
      line("const u32 ring{}_stages = {};", channel, program_.channels[channel].stages);
  const auto place = [&](std::string_view name, std::string_view number) {
    line("u32 {0}_x, {0}_y, {0}_z;", name);
    const char fast = program_.blocks.is_y_fastest ? 'y' : 'x',
               slow = program_.blocks.is_y_fastest ? 'x' : 'y';
    line("at_place_block({1}, grid_{2}, grid_{3}, {4}, &{0}_{2}, &{0}_{3}, &{0}_z);", name, number, fast,
         slow, program_.blocks.in_bands ? format("min(grid_{}, 16u)", fast) : "grid_x");
  };
  if (program_.is_resident()) {
    open_block_loop(is_producer);
    place("block", "block");
    if (is_producer && program_.blocks.cluster > 1) place("neighbour", "block ^ 1");
  } else {
    line("const u32 block_x = {}, block_y = first_y + {}, block_z = first_z + {};", launched_block(0),
         launched_block(1), launched_block(2));
  }
  out_.open("");
  print(is_producer ? program_.producer : program_.compute);
  out_.close();
  out_.directive(format("{}:;", next_block_label_));
  if (program_.is_resident()) out_.close();
}

void Printer::print_call(Helper helper, const MatrixProduct& product) {
  line("{}({}, {}, {});", helpers_.emplace_back(std::move(helper)).name(), product.sums.pointer(),
       product.factors[0].pointer(), product.factors[1].pointer());
}

void Printer::open_register_loop(int64_t count, bool is_rolled) {
  if (target_.dialect != Dialect::OpenCl && count <= 256)
    out_.directive(is_rolled ? "#pragma unroll 1" : "#pragma unroll");
  out_.open(format("for (u32 r = 0; r < {}; ++r)", count));
}

void Printer::print(const Statements& statements) {
  for (const Statement& statement : statements) {
    out_.set_location(statement.location);
    std::visit([this](const auto& what) { this->print(what); }, statement.what);
  }
}

void Printer::print(const Registers& registers) {
  const std::string_view type = c_type(registers.element);
  const auto spilled = program_.spilled.find(registers.name);
  if (spilled == program_.spilled.end()) return line("{} {}[{}];", type, registers.name, registers.count);
  line("{}{}* {} = {} + (u64)thread * {};", global_qualifier(), type, registers.name,
       global_pointer(type, format("workspace + {}", spilled->second)), registers.count);
}

void Printer::print(const Scope& scope) {
  // Emulation gains nothing from unrolling, and would take far longer to compile.
  const bool is_emulated = target_.dialect == Dialect::OpenCl && target_.lanes > 1;
  if (scope.kind == ScopeKind::Unrolled && !is_emulated) out_.directive("#pragma unroll");
  // Copies of a pipelined loop's body only crowd the instruction cache.
  if (scope.kind == ScopeKind::Rolled ||
      (scope.kind == ScopeKind::Loop && (program_.has_producer() || program_.has_copy_ring())))
    out_.directive("#pragma unroll 1");
  out_.open(scope.header);
  print(scope.body);
  if (!scope.otherwise.empty()) {
    out_.otherwise();
    print(scope.otherwise);
  }
  out_.close();
}

void Printer::print(const Jump& jump) {
  out_.line(jump.kind == JumpKind::NextBlock ? format("goto {};", next_block_label_)
                                             : jump_statement(jump.kind));
}

void Printer::print(const Access& access) {
  const std::string_view element = c_type(access.registers.element);
  const std::string_view word =
      access.width == 1 ? element : word_type(access.width * access.registers.element.bytes());
  Expr pointer = global_pointer(word, access.address);
  if (access.buffer) {
    const SharedBuffer& buffer = program_.buffers[*access.buffer];
    const Expr offset = format("{} + {}", buffer.offset, access.address);
    pointer =
        buffer.in_workspace ? global_pointer(word, "workspace + " + offset) : shared_pointer(word, offset);
  }
  if (!access.block.empty()) return print_remote_store(access, word, pointer);
  const Expr memory = access.is_stable ? stable_load(pointer) : "*" + pointer,
             first = access.registers.at(access.first);
  const std::string condition = access.guard.empty() ? "" : format("if ({}) ", access.guard);
  const std::string arguments = format("{}, {}, {}, &{}, {}", word, element, access.width, first, memory);
  if (access.width == 1)
    line("{}{} = {};", condition, access.is_store ? memory : first, access.is_store ? first : memory);
  else if (access.is_store)
    line("{}at_store({})", condition, arguments);
  else if (access.guard.empty())
    line("at_load({})", arguments);
  else
    line("at_load_if({}, {})", arguments, access.guard);
}

}  // namespace anytile::codegen::gpu
