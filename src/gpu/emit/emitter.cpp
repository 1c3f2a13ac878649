#include "gpu/emit/emitter.h"

#include "codegen/emit/atomics.h"
#include "gpu/emit/emit.h"

namespace anytile::gpu {
namespace {

using fmt::format;

/// A longer expression gets a name.
constexpr size_t kLongestInlined = 100;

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
      {"f32 at_divide_without_branches(f32 a, f32 b) { return a / b; }"},
  };
  return helpers;
}

/// Bits that move the same distance go together.
Expr spell(const LinearMap& map, const Expr& input) {
  std::map<int, uint32_t> inputs_by_shift;
  for (int from = 0; from < map.bits(); ++from)
    for (uint32_t rest = map.bases[from]; rest != 0; rest &= rest - 1)
      inputs_by_shift[std::countr_zero(rest) - from] |= 1U << from;
  std::vector<Expr> terms;
  for (const auto& [shift, mask] : inputs_by_shift) {
    // A right shift comes before its mask; `ScalarBuilder::shift_before_mask` says why.
    const int right = std::max(-shift, 0);
    const Expr shifted = right > 0 ? format("({} >> {})", input, right) : input,
               part = mask == low_bits(map.bits()) ? shifted : format("({} & {})", shifted, mask >> right);
    terms.push_back(shift > 0 ? format("({} << {})", part, shift) : part);
  }
  return terms.size() == 1 ? terms[0] : format("({})", fmt::join(terms, " ^ "));
}

/// C's own operator, where a constant on the right shows that it is defined.
std::string_view plain_operator(const analysis::Dataflow& dataflow, const Op& op) {
  const int width = ir::bit_width(dataflow.function().type(op.result()).scalar());
  const std::optional<uint64_t> right =
      op.operands.size() == 2 ? dataflow.splat(op.operands[1]) : std::nullopt;
  if (!right || width < 32 || op.attrs.flag(Attr::Signed)) return "";
  if (op.code == Opcode::ShlI || op.code == Opcode::ShrI)
    return std::cmp_less(*right, width) ? (op.code == Opcode::ShlI ? "<<" : ">>") : "";
  if (*right == 0 || op.attrs.get<ir::Rounding>(Attr::Rounding) == ir::Rounding::Up) return "";
  return op.code == Opcode::DivI ? "/" : op.code == Opcode::RemI ? "%" : "";
}

/// Whether `op` is an addition that is only used as the offset of an access to a buffer.
bool is_sum_of_offsets(const analysis::Dataflow& dataflow, const Op& op) {
  const std::vector<const Op*>& users = dataflow.users(op.result());
  return op.code == Opcode::AddI && users.size() == 1 &&
         (users[0]->code == Opcode::Load || users[0]->code == Opcode::Store) && users[0]->operands[2] &&
         users[0]->operands[3] == op.result();
}

/// Whether C gives the expression for `op` the type of its result.
bool keeps_its_type(const Op& op) {
  constexpr std::array kKeeping{Opcode::AddI, Opcode::SubI,   Opcode::MulI, Opcode::AndI,  Opcode::OrI,
                                Opcode::XorI, Opcode::Offset, Opcode::ExtI, Opcode::TruncI};
  return contains(kKeeping, op.code) || op.family() == ir::Family::Compare;
}

}  // namespace

std::string_view word_type(int64_t bytes) {
  constexpr std::array<std::string_view, 5> kBySize{"u8", "u16", "u32", "uint2", "uint4"};
  return kBySize[exponent_of(bytes)];
}

std::string emit(const ir::Function& program, const Target& target, std::string_view entry) {
  return (target.dialect == Dialect::Cuda  ? emit_cuda
          : target.dialect == Dialect::Hip ? emit_hip
                                           : emit_opencl)(program, target, entry);
}

std::string Emitter::source(std::string_view entry) {
  set_location(function().body.ops.back().location);
  open_kernel(entry);
  if (const int64_t bytes = function().attrs.get(Attr::WorkspaceBytes); bytes > 0 && !target_.is_standalone)
    emit("const address workspace = workspaces + (u64){} * {};", special(Special::CtaX), bytes);
  lower_block(function().body);
  close();
  std::vector<Helper> all = common_helpers();
  for (const std::vector<Helper>& more : {dialect_helpers(), helpers()})
    all.insert(all.end(), more.begin(), more.end());
  return codegen::prelude(target_.dialect, out_.text(), all) + out_.text();
}

std::string Emitter::common_parameters() const {
  std::vector<std::string> list;
  for (const Value parameter : function().body.arguments)
    list.push_back(format("{} {}", c_type(type(parameter).element), name(parameter)));
  if (!target_.is_standalone)
    list.emplace_back("u32 grid_x, u32 grid_y, u32 grid_z, u32 first_y, u32 first_z, address workspaces");
  return format("{}", fmt::join(list, ", "));
}

WarpMma Emitter::instruction_of(const Op& warp_mma) const {
  const std::optional<WarpMma> instruction =
      warp_mma_for(target_.matrix_unit, warp_mma.attrs.get<Scalar>(Attr::AType));
  if (!instruction) throw std::logic_error("the target has no such warp_mma");
  return *instruction;
}

void Emitter::open(ScopeKind kind, std::string header) {
  if (kind == ScopeKind::Loop && next_loop_ == Unroll::Never) out_.directive("#pragma unroll 1");
  if (kind == ScopeKind::Loop && next_loop_ == Unroll::Always && unrolls()) out_.directive("#pragma unroll");
  out_.open(header);
}

void Emitter::open_register_loop(int64_t count) {
  next_loop_ = count <= kMaxRegisters ? Unroll::Always : Unroll::Default;
  open(ScopeKind::Loop, format("for (u32 r = 0; r < {}; ++r)", count));
}

void Emitter::jump(codegen::JumpKind kind) {
  statement(kind == codegen::JumpKind::NextBlock ? format("goto {};", end_of_tile_block_)
                                                 : std::string(jump_statement(kind)));
}

Expr Emitter::use(Value value) {
  std::erase_if(pending_, [&](const Pending& pending) { return pending.value == value; });
  return scalar(value);
}

Expr Emitter::use_often(Value value) {
  if (std::ranges::count(pending_, value, &Pending::value) > 0) define_scalar(value, use(value));
  return scalar(value);
}

bool Emitter::any_reads_registers(const Op& op) const {
  return std::ranges::any_of(pending_, [&](const Pending& pending) {
    return pending.reads_registers && contains(op.operands, pending.value);
  });
}

void Emitter::define(const Op& op, const Expr& text, bool reads_registers) {
  const std::vector<const Op*>& users = dataflow().users(op.result());
  if (users.empty()) return;
  if (users.size() > 1 || dataflow().block_of(*users[0]) != dataflow().block_of(op) ||
      text.size() > kLongestInlined)
    return define_scalar(op.result(), text);
  name_scalar(op.result(), text);
  pending_.push_back({op.result(), reads_registers});
}

void Emitter::name_pending(bool only_those_that_read) {
  for (const Pending& pending : std::vector(pending_))
    if (pending.reads_registers || !only_those_that_read) use_often(pending.value);
}

Expr Emitter::offset_in_buffer(const Op& op, size_t i) {
  return format("{} + {}", dataflow().definition(op.operands[i])->attrs.get(Attr::Offset),
                use(op.operands[i + 1]));
}

void Emitter::emit_arithmetic(const Op& op) {
  const bool reads = any_reads_registers(op);
  // With no brackets, each term is added to the pointer. The last can then be the instruction's own offset.
  if (is_sum_of_offsets(dataflow(), op))
    return define(op, format("{} + {}", use_often(op.operands[0]), use(op.operands[1])), reads);
  if (const std::string_view symbol = plain_operator(dataflow(), op); !symbol.empty())
    return define(op, format("({} {} {})", use(op.operands[0]), symbol, use(op.operands[1])), reads);
  // Control characters stand for the operands, to show which of them the spelling repeats.
  const std::array<Expr, 3> marks{"\1", "\2", "\3"};
  const Expr pattern =
      op.attrs.flag(Attr::Branchless)
          ? "at_divide_without_branches(\1, \2)"
          : codegen::elementwise(dialect(), function(), op, std::span(marks).first(op.operands.size()));
  std::vector<Expr> operands;
  for (size_t i = 0; i < op.operands.size(); ++i)
    operands.push_back(std::ranges::count(pattern, marks[i][0]) > 1 ? use_often(op.operands[i])
                                                                    : use(op.operands[i]));
  Expr text;
  for (const char c : pattern) c <= marks.back()[0] ? text += operands[c - 1] : text += c;
  const ir::Element element = type(op.result()).element;
  const bool needs_cast = !keeps_its_type(op) && c_type(element)[0] != 'f';
  define(op, needs_cast ? format("({})({})", c_type(element), text) : format("({})", text), reads);
}

void Emitter::emit_region(const ir::Block& block) {
  for (const Op& op : std::span(block.ops).first(block.ops.size() - 1)) {
    set_location(op.location);
    lower_op(op);
  }
}

void Emitter::emit_structure(const Op& op) {
  const Expr condition = op.operands.empty() ? "" : use(op.operands[0]);
  name_pending(false);
  if (op.code == Opcode::Repeat) {
    const Value counter = op.body().arguments[0];
    const int64_t count = op.attrs.get(Attr::Count), step = op.attrs.get(Attr::Step);
    const bool needs_scope =
        std::ranges::any_of(op.body().ops, [](const Op& inner) { return inner.code == Opcode::Registers; });
    name_scalar(counter, count > step ? format("r{}", counter.id) : "0");
    // What is declared inside has a name of its own, so a single trip needs no braces.
    if (count <= step && !needs_scope) return emit_region(op.body());
    next_loop_ = op.attrs.get<Unroll>(Attr::Unroll);
    count > step ? open(ScopeKind::Loop,
                        format("for (u32 {0} = 0; {0} < {1}; {0} += {2})", scalar(counter), count, step))
                 : open(ScopeKind::Plain, "");
    emit_region(op.body());
    return close();
  }
  if (op.code == Opcode::TileBlock) end_of_tile_block_ = fresh("next_block");
  open(ScopeKind::Plain, condition.empty() ? "" : format("if ({})", condition));
  emit_region(op.regions[0]);
  if (op.regions.size() > 1 && op.regions[1].ops.size() > 1) {
    otherwise();
    emit_region(op.regions[1]);
  }
  close();
  if (op.code == Opcode::TileBlock) out_.directive(end_of_tile_block_ + ":;");
}

void Emitter::emit_registers(const Op& op) {
  const ir::Type& array = type(op.result());
  const std::string_view element = c_type(array.element);
  const Expr own = format("{}_{}", op.attrs.text(), op.result().id);
  name_scalar(op.result(), own);
  if (op.attrs.has(Attr::Values)) {
    std::vector<Expr> values;
    for (const int64_t bits : op.attrs.integers(Attr::Values))
      values.push_back(codegen::literal(array.scalar(), bits));
    emit("const {} {}[] = {{{}}};", element, own, fmt::join(values, ", "));
  } else if (op.attrs.flag(Attr::InWorkspace)) {
    emit("GLOBAL {}* {} = {} + (u64)thread * {};", element, own,
         global_pointer(element, format("workspace + {}", op.attrs.get(Attr::Offset))), array.size());
  } else {
    emit("{} {}[{}];", element, own, array.size());
  }
}

void Emitter::emit_access(const Op& op) {
  const bool is_store = op.code == Opcode::Store;
  const ir::Element element = type(op.operands[0]).element;
  const int64_t width = op.attrs.get(Attr::Width);
  const std::string_view word = width == 1 ? c_type(element) : word_type(width * element.bytes());
  const Value buffer = op.operands[2], guard = op.operands[4];
  Expr pointer = !buffer ? global_pointer(word, use(op.operands[3]))
                 : dataflow().definition(buffer)->attrs.flag(Attr::InWorkspace)
                     ? global_pointer(word, "workspace + " + offset_in_buffer(op, 2))
                     : shared_pointer(word, offset_in_buffer(op, 2));
  if (is_store && op.operands[5])
    pointer = format("({}*)at_in_cta({}, {})", word, pointer, use(op.operands[5]));
  const Expr memory = op.attrs.flag(Attr::NonCoherent) ? non_coherent_load(pointer) : "*" + pointer,
             first = format("{}[{}]", use(op.operands[0]), use(op.operands[1])),
             condition = guard && dataflow().splat(guard) != 1 ? use(guard) : "",
             prefix = condition.empty() ? "" : format("if ({}) ", condition);
  const std::string arguments = format("{}, {}, {}, &{}, {}", word, c_type(element), width, first, memory);
  if (width == 1)
    effect("{}{} = {};", prefix, is_store ? memory : first, is_store ? first : memory);
  else if (is_store)
    effect("{}at_store({})", prefix, arguments);
  else if (condition.empty())
    effect("at_load({})", arguments);
  else
    effect("at_load_if({}, {})", arguments, condition);
}

void Emitter::emit_atomic(const Op& op) {
  const Expr call = atomic_call(op, [&](Value value) { return use(value); });
  if (op.attrs.flag(Attr::Spins)) return effect("while ({}) __nanosleep(100);", call);
  if (!type(op.result()).is_tile()) return effect("{};", call);
  name_pending(true);
  define_scalar(op.result(), call);
}

void Emitter::lower_op(const Op& op) {
  if (op.is_elementwise()) return op.attrs.has(Attr::Text) ? emit_own(op) : emit_arithmetic(op);
  if (is_sync(op, Sync::Fence))
    return effect("{}", codegen::fence(dialect(), op.attrs.get<ir::MemoryScope>(Attr::Scope)));
  if (op.is_access()) return emit_atomic(op);
  const bool reads = any_reads_registers(op);
  switch (op.code) {
    case Opcode::Constant:
    case Opcode::GridSize: return Lowering::lower_op(op);
    case Opcode::If:
    case Opcode::For:
    case Opcode::Loop:
    case Opcode::Yield:
    case Opcode::Continue:
    case Opcode::Break:
    case Opcode::Return:
      name_pending(false);
      next_loop_ = op.attrs.get<Unroll>(Attr::Unroll);
      return Lowering::lower_op(op);
    case Opcode::TileBlock:
    case Opcode::Roles:
    case Opcode::Repeat:
    case Opcode::When: return emit_structure(op);
    case Opcode::Special: {
      const auto which = op.attrs.get<Special>(Attr::Special);
      if (which == Special::Elected) return define(op, special(which), true);
      if (which == Special::BlockInCta) return define_scalar(op.result(), special(which));
      return name_scalar(op.result(), which == Special::FirstY   ? "first_y"
                                      : which == Special::FirstZ ? "first_z"
                                      : which == Special::Thread ? "thread"
                                                                 : special(which));
    }
    case Opcode::Pipeline:
    case Opcode::Buffer: return;
    case Opcode::Registers: return emit_registers(op);
    case Opcode::Get: return define(op, format("{}[{}]", use(op.operands[0]), use(op.operands[1])), true);
    case Opcode::Set:
      return effect("{}[{}] = {};", use(op.operands[0]), use(op.operands[1]), use(op.operands[2]));
    case Opcode::MapBits: {
      const ir::Integers& bases = op.attrs.integers(Attr::Bases);
      return define(op, spell({{bases.begin(), bases.end()}}, use_often(op.operands[0])));
    }
    case Opcode::PackPair:
      return define(op,
                    format("at_pair_{}({}, {})", ir::name_of(op.attrs.get<Scalar>(Attr::AType)),
                           use(op.operands[0]), use(op.operands[1])),
                    reads);
    case Opcode::Packed: {
      std::vector<Expr> words;
      for (const Value word : op.operands) words.push_back(use(word));
      return define(op,
                    format("at_{}_{}x2({})", op.attrs.text(), ir::name_of(op.attrs.get<Scalar>(Attr::AType)),
                           fmt::join(words, ", ")),
                    reads);
    }
    case Opcode::Load:
    case Opcode::Store: return op.attrs.has(Attr::AtomicMode) ? emit_own(op) : emit_access(op);
    default:
      // These have effects.
      name_pending(true);
      return emit_own(op);
  }
}

}  // namespace anytile::gpu
