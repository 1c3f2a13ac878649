#include "runtime/bundle/contract.h"

#include "analysis/views.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Value;

/// The operation that makes the elements of `value`, before any broadcast, widening or assumption.
const Op* source_of(const analysis::Dataflow& dataflow, Value value) {
  const Op* op = dataflow.definition(value);
  while (op &&
         (op->family() == ir::Family::Rearrange || op->code == Opcode::ExtI || op->code == Opcode::Assume))
    op = dataflow.definition(op->operands[0]);
  return op;
}

const Op* source_of(const analysis::Dataflow& dataflow, Value value, Opcode wanted) {
  const Op* op = source_of(dataflow, value);
  return op && op->code == wanted ? op : nullptr;
}

std::optional<int64_t> constant_in(const analysis::Dataflow& dataflow, Value value) {
  const Op* op = source_of(dataflow, value, Opcode::Constant);
  return op ? std::optional<int64_t>(dataflow.splat(op->result())) : std::nullopt;
}

/// Whether a pointer is derived from one that the kernel converted from an integer.
bool is_loaded(const analysis::Dataflow& dataflow, Value pointer) {
  while (const Op* offset = source_of(dataflow, pointer, Opcode::Offset)) pointer = offset->operands[0];
  return source_of(dataflow, pointer, Opcode::IntToPtr) != nullptr;
}

/// The terms of ((a + b) + c), or of the same with another operation.
std::vector<Value> terms_of(const analysis::Dataflow& dataflow, Value value, Opcode code) {
  std::vector<Value> terms;
  for (const Op* op = nullptr; (op = source_of(dataflow, value, code)); value = op->operands[0])
    terms.insert(terms.begin(), op->operands[1]);
  terms.insert(terms.begin(), value);
  return terms;
}

std::string describe(const ir::Signature& signature, size_t parameter) {
  for (const ir::ArrayParameter& array : signature.arrays) {
    if (array.list || parameter < array.pointer ||
        parameter > array.pointer + (array.shape ? 0 : 2 * array.rank))
      continue;
    if (parameter == array.pointer) return fmt::format("the address of array {}", array.name);
    const size_t word = parameter - array.pointer - 1;
    return fmt::format("{} {} of array {}", word < array.rank ? "extent" : "stride", word % array.rank,
                       array.name);
  }
  return fmt::format("parameter %{}", parameter);
}

bool implies(const ArrayTraits& actual, const ArrayTraits& assumed) {
  return (assumed.vector_strides & ~actual.vector_strides) == 0 &&
         (assumed.vector_extents & ~actual.vector_extents) == 0 && assumed.is_aligned <= actual.is_aligned &&
         actual.has_negative_stride <= assumed.has_negative_stride;
}

}  // namespace

Contract::Contract(const Variant& variant) : variant_(variant), effects_(variant.function) {
  const ir::Function& function = variant.function;
  const analysis::Dataflow dataflow(function);
  for (const Value parameter : function.body.arguments)
    is_used_.push_back(!dataflow.users(parameter).empty());
  for (const Op& op : function.body.ops) {
    if (op.code != Opcode::Assume) continue;
    const auto value = [&](Attr attr, int64_t otherwise) {
      return op.attrs.has(attr) ? op.attrs.get(attr) : otherwise;
    };
    if (const std::optional<size_t> parameter = dataflow.parameter(op.operands[0]))
      assumptions_.push_back({*parameter, value(Attr::DivisibleBy, 1), value(Attr::Lower, INT64_MIN),
                              value(Attr::Upper, INT64_MAX)});
  }
  ir::walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::MakeTensorView) read_view(dataflow, op);
    if (op.is_access() && !analysis::is_view_access(op)) read_gather(dataflow, op);
    if (op.code == Opcode::IntToPtr)
      for (const size_t origin : effects_.origins(op.result()))
        list_elements_[origin] = function.type(op.result()).scalar();
  });
}

void Contract::read_view(const analysis::Dataflow& dataflow, const Op& view) {
  const ir::Type& type = variant_.function.type(view.result());
  const bool is_slice = source_of(dataflow, view.operands[0], Opcode::Offset) != nullptr;
  const bool is_of_list = is_loaded(dataflow, view.operands[0]);
  const size_t rank = type.extents.size();
  for (const size_t origin : effects_.origins(view.operands[0]))
    for (size_t axis = 0; axis < rank; ++axis) {
      if (type.extents[axis] != ir::kDynamic && !is_slice)
        dimensions_.push_back({origin, rank, axis, false, is_of_list, type.extents[axis]});
      if (type.strides[axis] != ir::kDynamic)
        dimensions_.push_back({origin, rank, axis, true, is_of_list, type.strides[axis]});
    }
}

/// cuTile's gather is at base + the sum of index * stride, masked by each index < extent.
void Contract::read_gather(const analysis::Dataflow& dataflow, const Op& access) {
  const Op* offset = source_of(dataflow, access.operands[0], Opcode::Offset);
  if (!offset) return;
  // The words of a list are loaded in this way too, through its own pointer.
  const bool is_of_list = is_loaded(dataflow, offset->operands[0]);
  const Value mask = analysis::access_mask(access);
  const bool is_slice = source_of(dataflow, offset->operands[0], Opcode::Offset) != nullptr;
  const std::vector<Value> terms = terms_of(dataflow, offset->operands[1], Opcode::AddI),
                           checks = mask && !is_slice ? terms_of(dataflow, mask, Opcode::AndI)
                                                      : std::vector<Value>{};
  for (size_t axis = 0; axis < terms.size(); ++axis) {
    const Op* product = source_of(dataflow, terms[axis], Opcode::MulI);
    if (!product) continue;
    const auto add = [&](bool is_stride, Value operand) {
      if (const std::optional<int64_t> value = constant_in(dataflow, operand))
        for (const size_t origin : effects_.origins(offset->result()))
          dimensions_.push_back({origin, terms.size(), axis, is_stride, is_of_list, *value});
    };
    add(true, product->operands[1]);
    for (const Value check : checks)
      if (const Op* less = source_of(dataflow, check, Opcode::CmpI);
          less && less->operands[0] == product->operands[0] && !less->attrs.flag(Attr::Signed))
        add(false, less->operands[1]);
  }
}

int64_t Contract::value_of(size_t parameter, const FlatArguments& arguments) const {
  const ir::Function& function = variant_.function;
  return sign_extend(arguments.words()[parameter],
                     8 * function.type(function.body.arguments[parameter]).element.bytes());
}

const ExampleArray* Contract::example_for(const ir::ArrayParameter& array) const {
  const auto found = std::ranges::find(variant_.examples, array.origin(), &ExampleArray::origin);
  return found == variant_.examples.end() ? nullptr : &*found;
}

std::string Contract::conflict_with(const ir::ArrayParameter& array, const ir::ArrayLayout& layout) const {
  const auto differs = [&](bool is_stride, size_t axis, int64_t value) {
    const int64_t actual = is_stride ? layout.stride(axis) : layout.extent(axis);
    return actual == value ? ""
                           : fmt::format("{} {} of array {} is {}, and was compiled in as {}",
                                         is_stride ? "stride" : "extent", axis, array.name, actual, value);
  };
  const ExampleArray* example = example_for(array);
  const auto element = list_elements_.find(array.origin());
  if ((example && example->rank != array.rank) ||
      (array.list && element != list_elements_.end() && element->second != array.scalar))
    return fmt::format("array {} is not of the kernel's element type and rank", array.name);
  for (size_t axis = 0; example && array.list && axis < array.rank; ++axis)
    if (example->traits.unit_strides >> axis & 1 && layout.stride(axis) != 1) return differs(true, axis, 1);
  if (array.shape || (example && !array.list)) return "";
  for (const Dimension& fixed : dimensions_) {
    if (fixed.origin != array.origin() || fixed.rank != array.rank ||
        fixed.is_of_list != array.list.has_value())
      continue;
    if (!array.list && is_used_[array.pointer + 1 + (fixed.is_stride ? array.rank : 0) + fixed.axis])
      continue;
    if (std::string reason = differs(fixed.is_stride, fixed.axis, fixed.value); !reason.empty())
      return reason;
  }
  return "";
}

std::string Contract::conflict_with(const FlatArguments& arguments) const {
  for (const Assumption& assumed : assumptions_)
    if (const auto actual = value_of(assumed.parameter, arguments);
        assumed.lowest == assumed.highest && actual != assumed.lowest)
      return fmt::format("{} is {}, and was compiled in as {}",
                         describe(arguments.signature(), assumed.parameter), actual, assumed.lowest);
  for (const ir::ArrayParameter& array : arguments.signature().arrays)
    if (std::string reason = conflict_with(array, {array, arguments.words()}); !reason.empty()) return reason;
  return "";
}

/// Overlap matters only where the kernel writes, and only if its tokens do not order those accesses.
bool Contract::forbids_overlap(const FlatArguments& arguments, size_t number) const {
  const std::vector<ir::ArrayParameter>& arrays = arguments.signature().arrays;
  const std::span<const ArrayTraits> traits = arguments.traits();
  if (!effects_.writes(arrays[number].origin())) return false;
  const ExampleArray* own = example_for(arrays[number]);
  if (traits[number].overlaps_itself && !(own && own->traits.overlaps_itself)) return true;
  for (size_t i = 0; traits[number].overlaps_another && i < arrays.size(); ++i) {
    if (i == number || !traits[i].overlaps_another || traits[i].overlap_group != traits[number].overlap_group)
      continue;
    const ExampleArray* other = example_for(arrays[i]);
    if (!own || !other || own->traits.overlap_group != other->traits.overlap_group) return true;
  }
  return false;
}

std::string Contract::broken_by(const FlatArguments& arguments) const {
  const ir::Signature& signature = arguments.signature();
  for (const Assumption& assumed : assumptions_) {
    const auto actual = value_of(assumed.parameter, arguments);
    if (actual % assumed.divisor != 0)
      return fmt::format("{} is not a multiple of {}", describe(signature, assumed.parameter),
                         assumed.divisor);
    if (actual < assumed.lowest || actual > assumed.highest)
      return fmt::format("{} is {}, which is out of the assumed range",
                         describe(signature, assumed.parameter), actual);
  }
  for (size_t i = 0; i < signature.arrays.size(); ++i) {
    const ir::ArrayParameter& array = signature.arrays[i];
    if (i > 0 && array.origin() == signature.arrays[i - 1].origin())
      continue;  // A list's first array has the traits of the whole list.
    const ExampleArray* example = example_for(array);
    // Without an example, nothing tells what a list's arrays are assumed to be, or whether TMA is given an
    // empty one.
    if (example ? !implies(arguments.traits()[i], example->traits)
                : array.list || ir::ArrayLayout(array, arguments.words()).empty())
      return fmt::format("array {} is empty, or less aligned than was assumed", array.name);
    if (forbids_overlap(arguments, i))
      return fmt::format("array {} is written, and overlaps itself or another", array.name);
  }
  return "";
}

}  // namespace anytile::runtime
