// Loads, stores and atomics, through pointers and through tensor descriptors; and printing.
#include "frontend/triton/step.h"
#include "support/support.h"

namespace anytile::triton {
namespace {

using ir::AtomicMode;
using ir::MemoryScope;
using ir::Semantics;

/// TMA wants a descriptor's start and strides to be multiples of this, and Triton checks them on the host.
constexpr int64_t kDescriptorAlignment = 16;

ir::Attributes ordering(Semantics semantics, MemoryScope scope) {
  return {{Attr::Semantics, static_cast<int64_t>(semantics)}, {Attr::Scope, static_cast<int64_t>(scope)}};
}

/// From the words `first` and the next.
ir::Attributes ordering_in(const Operation& op, size_t first) {
  return ordering(
      static_cast<Semantics>(1 + choice_of(op.word(first), {"relaxed", "acquire", "release", "acq_rel"})),
      static_cast<MemoryScope>(choice_of(op.word(first + 1), {"cta", "gpu", "sys"})));
}

AtomicMode mode_called(std::string_view word) {
  return static_cast<AtomicMode>(
      choice_of(word, {"and", "or", "xor", "add", "fadd", "max", "min", "umax", "umin", "exch"}));
}

Value add_access(const Step& step, Opcode code, std::vector<Value> operands, ir::Attributes attrs = {}) {
  const ir::Type pointers = step.out.type(operands[0]);
  std::vector<ir::Type> results{ir::Type::token()};
  if (code != Opcode::StorePtr)
    results.insert(results.begin(), ir::Type::tile(pointers.scalar(), pointers.shape));
  operands.emplace_back();  // The token comes when the launch says which arrays overlap.
  return step.out.add(code, std::move(operands), results, std::move(attrs))[0];
}

Value make_load(const Step& step) {
  const bool is_volatile =
      step.op.attribute("isVolatile") == "true" || step.op.attribute("cacheModifier") == "cv";
  return add_access(step, Opcode::LoadPtr, {step[0], step.maybe(1), step.maybe(2)},
                    is_volatile ? ordering(Semantics::Relaxed, MemoryScope::System) : ir::Attributes{});
}

Value make_update(const Step& step) {
  ir::Attributes attrs = ordering_in(step.op, 1);
  attrs.set(Attr::AtomicMode, static_cast<int64_t>(mode_called(step.op.word(0))));
  return add_access(step, Opcode::AtomicRmw, {step[0], step[1], step.maybe(2)}, attrs);
}

Values make_descriptor(const Step& step) {
  Values numbers;
  for (size_t i = 1; i < step.operands.size(); ++i) numbers.push_back(step[i]);
  if (numbers.empty() || numbers.size() % 2 != 0) fail("needs an extent and a stride for each axis");
  const std::string_view padding = step.op.attribute("padding");
  return describe(step.out, step[0], numbers, padding == "2" || padding == "nan");
}

/// The block of a descriptor that an access takes.
class DescribedBlock {
 public:
  /// The indices are the operands from 1 on. One may be a row of them, as for a gather.
  explicit DescribedBlock(const Step& step) : step_(step), descriptor_(step.all_of(0)) {
    transform::Rewriter& out = step.out;
    const size_t rank = descriptor_.extents.size();
    const auto named = std::ranges::find_if(step.op.types, &Type::is_descriptor);
    if (named == step.op.types.end() || named->tile.rank() != rank) fail("lacks the type of its descriptor");
    Value offsets;
    for (size_t axis = 0; axis < rank; ++axis) {
      Value indices = step[1 + axis];
      if (const int64_t vector = kDescriptorAlignment / ir::byte_size(named->tile.scalar()); axis + 1 == rank)
        indices = out.make(Opcode::Assume, {indices}, out.type(indices), {{Attr::DivisibleBy, vector}});
      if (out.type(indices).rank() == 0)
        indices = out.binary(Opcode::AddI, out.iota(Scalar::I32, named->tile.shape[axis]), indices);
      indices = out.resize(out.along(indices, axis, rank), Scalar::I64, true);
      const Value is_inside = out.compare(ir::Predicate::Less, indices,
                                          out.resize(descriptor_.extents[axis], Scalar::I64, true)),
                  term = out.binary(Opcode::MulI, indices, descriptor_.strides[axis]);
      mask_ = mask_ ? out.binary(Opcode::AndI, mask_, is_inside) : is_inside;
      offsets = offsets ? out.binary(Opcode::AddI, offsets, term) : term;
    }
    pointers_ = out.binary(Opcode::Offset, descriptor_.base, offsets);
  }

  Value load() const {
    transform::Rewriter& out = step_.out;
    const ir::Type pointers = out.type(pointers_);
    Value padding = out.constant(pointers.scalar(), 0);
    if (ir::is_float(pointers.scalar()))
      padding = out.select(
          descriptor_.pads_with_nan,
          out.constant(pointers.scalar(), static_cast<int64_t>(ir::format_of(pointers.scalar()).nan)),
          padding);
    return out.reshape(
        add_access(step_, Opcode::LoadPtr, {pointers_, mask_, out.broadcast(padding, pointers.shape)}),
        step_.named_type().shape);
  }

  void store() const { add_access(step_, Opcode::StorePtr, {pointers_, stored(), mask_}); }

  void reduce() const {
    const Value tile = stored();
    const bool is_float = step_.out.type(tile).element.is_float();
    AtomicMode mode = mode_called(step_.op.word(0));
    if (mode == AtomicMode::Add && is_float) mode = AtomicMode::AddF;
    if (is_float && mode != AtomicMode::AddF) return reduce_by_bits(tile, mode == AtomicMode::Max);
    if (is_unsigned() && (mode == AtomicMode::Max || mode == AtomicMode::Min))
      mode = mode == AtomicMode::Max ? AtomicMode::UnsignedMax : AtomicMode::UnsignedMin;
    update(mode, pointers_, tile, mask_);
  }

 private:
  void update(AtomicMode mode, Value pointers, Value tile, Value mask) const {
    ir::Attributes attrs = ordering(Semantics::Relaxed, MemoryScope::Device);
    attrs.set(Attr::AtomicMode, static_cast<int64_t>(mode));
    add_access(step_, Opcode::AtomicRmw, {pointers, tile, mask}, attrs);
  }

  /// Positive floats are in the order of their bits as signed integers, and negative ones in the reverse of
  /// that as unsigned. A NaN is passed over.
  void reduce_by_bits(Value tile, bool is_maximum) const {
    transform::Rewriter& out = step_.out;
    const ir::Type type = out.type(tile);
    const Scalar integer = transform::integer_like(type.scalar());
    const Value bits = out.convert(Opcode::Bitcast, tile, integer),
                pointers = out.make(Opcode::PtrToPtr, {pointers_},
                                    ir::Type::tile(ir::Element{integer, true}, type.shape));
    const auto infinity = static_cast<int64_t>(ir::encode_float(type.scalar(), INFINITY));
    const auto has_sign = [&](int64_t sign) {
      const Value size = out.binary(Opcode::XorI, bits, out.constant(integer, sign));
      return out.binary(Opcode::AndI, mask_,
                        out.compare(ir::Predicate::LessEqual, size, out.constant(integer, infinity)));
    };
    update(is_maximum ? AtomicMode::Max : AtomicMode::Min, pointers, bits, has_sign(0));
    update(is_maximum ? AtomicMode::UnsignedMin : AtomicMode::UnsignedMax, pointers, bits,
           has_sign(static_cast<int64_t>(ir::encode_float(type.scalar(), -0.0))));
  }
  bool is_unsigned() const { return std::ranges::find_if(step_.op.types, &Type::is_descriptor)->is_unsigned; }
  Value stored() const {
    return step_.out.reshape(step_[step_.operands.size() - 1], step_.out.type(pointers_).shape);
  }

  const Step& step_;
  Descriptor descriptor_;
  Value pointers_, mask_;
};

/// A line for each tile block, where Triton has one for each element.
void add_print(const Step& step) {
  std::string format = "pid (%d, %d, %d)";
  for (const char c : step.op.word(0)) format += c == '%' ? "%%" : std::string(1, c);
  std::vector<Value> operands =
      step.out.add(Opcode::BlockId, {}, std::vector(3, ir::Type::tile(Scalar::I32)));
  const auto signs = step.op.attributes.find("isSigned");
  for (size_t i = 0; i < step.operands.size(); ++i) {
    const ir::Element element = step.type(i).element;
    const bool is_signed =
        signs != step.op.attributes.end() && i < signs->second.items.size() && signs->second.items[i] != "0";
    const bool is_hexadecimal = element.is_pointer || step.op.attribute("hex") == "true";
    format += fmt::format("{}{}", i > 0 ? ", " : "",
                          is_hexadecimal       ? "0x%x"
                          : element.is_float() ? "%f"
                          : is_signed          ? "%d"
                                               : "%u");
    operands.push_back(element.is_pointer ? step.out.convert(Opcode::PtrToInt, step[i], Scalar::I64)
                                          : step[i]);
  }
  operands.insert(operands.begin(), Value{});
  step.out.add(Opcode::Print, operands, {ir::Type::token()}, {{Attr::Text, format + '\n'}});
}

}  // namespace

Values describe(transform::Rewriter& out, Value base, std::span<const Value> numbers, bool pads_with_nan) {
  const auto assume = [&](Value value, Attr fact, int64_t number) {
    return out.make(Opcode::Assume, {value}, out.type(value), {{fact, number}});
  };
  Values extents, strides;
  for (const Value extent : numbers.first(numbers.size() / 2))
    extents.push_back(assume(extent, Attr::Lower, 0));
  for (const Value stride : numbers.last(numbers.size() / 2))
    strides.push_back(assume(assume(stride, Attr::Lower, 0), Attr::DivisibleBy,
                             kDescriptorAlignment / ir::byte_size(out.type(base).scalar())));
  strides.back() = out.constant(Scalar::I64, 1);
  return Descriptor::make(assume(base, Attr::DivisibleBy, kDescriptorAlignment), extents, strides,
                          out.constant(Scalar::I1, pads_with_nan));
}

std::optional<std::vector<Values>> translate_access(const Step& step) {
  const std::string& name = step.op.name;
  if (name == "tt.load") return only(make_load(step));
  if (name == "tt.atomic_rmw") return only(make_update(step));
  if (name == "tt.atomic_cas")
    return only(
        add_access(step, Opcode::AtomicCas, {step[0], step[1], step[2], {}}, ordering_in(step.op, 0)));
  if (name == "tt.make_tensor_descriptor") return std::vector<Values>{make_descriptor(step)};
  if (name == "tt.descriptor_load" || name == "tt.descriptor_gather")
    return only(DescribedBlock(step).load());
  if (name == "tt.store")
    add_access(step, Opcode::StorePtr, {step[0], step[1], step.maybe(2)});
  else if (name == "tt.descriptor_store" || name == "tt.descriptor_scatter")
    DescribedBlock(step).store();
  else if (name == "tt.descriptor_reduce")
    DescribedBlock(step).reduce();
  else if (name == "tt.print")
    add_print(step);
  else if (name == "tt.assert")
    step.out.add(Opcode::Assert, {step[0]}, {}, {{Attr::Text, std::string(step.op.word(0))}});
  // A tile block's accesses keep their order with no barrier, and no assumption is needed.
  else if (name != "gpu.barrier" && name != "ttg.barrier" && name != "ttg.local_barrier" &&
           name != "llvm.intr.assume")
    return std::nullopt;
  return std::vector<Values>();
}

}  // namespace anytile::triton
