#include "runtime/launch/specialise.h"

#include <algorithm>

#include "analysis/dataflow.h"
#include "ir/verifier.h"
#include "transform/front_end.h"
#include "transform/passes.h"

namespace anytile::runtime {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Value;

/// What is known about one word of an array.
struct Fact {
  bool is_one = false;
  bool is_natural = false;
  int64_t divisor = 1;
};

using Facts = std::map<Value, Fact>;

void add_facts(const language::RecordedArray& array, const ArrayTraits& traits, int element_bytes,
               Facts& facts) {
  const size_t rank = array.words.size() / 2;
  const auto divisor = [&](uint32_t mask, size_t axis) {
    return mask >> axis & 1 ? ArrayTraits::kVectorBytes / element_bytes : 1;
  };
  facts[array.words[0]] = {.divisor = traits.is_aligned ? ArrayTraits::kVectorBytes : 1};
  for (size_t axis = 0; axis < rank; ++axis) {
    facts[array.words[1 + axis]] = {false, true, divisor(traits.vector_extents, axis)};
    facts[array.words[1 + rank + axis]] = {(traits.unit_strides >> axis & 1) != 0,
                                           !traits.has_negative_stride, divisor(traits.vector_strides, axis)};
  }
}

/// Reassigns each value that has a fact to an `assume` of it, so that later uses see the fact.
void state_facts(ir::Function& function, ir::Block& block, const Facts& facts) {
  std::vector<Op> out;
  const auto state = [&](Value value) {
    const auto found = facts.find(value);
    if (found == facts.end()) return;
    const auto add = [&](Opcode code, std::vector<Value> operands, ir::Attributes attrs) {
      const Value result = function.new_value(function.type(value));
      out.push_back({code, std::move(operands), {result}, std::move(attrs)});
      out.push_back(transform::assignment(value, result));
    };
    const Fact& fact = found->second;
    if (fact.is_one) return add(Opcode::Constant, {}, {{Attr::Values, ir::Integers{1}}});
    if (fact.is_natural) add(Opcode::Assume, {value}, {{Attr::Lower, 0}});
    if (fact.divisor > 1) add(Opcode::Assume, {value}, {{Attr::DivisibleBy, fact.divisor}});
  };
  for (const Value argument : block.arguments) state(argument);
  for (Op& op : block.ops) {
    for (ir::Block& region : op.regions) state_facts(function, region, facts);
    const std::vector<Value> results = op.results;
    out.push_back(std::move(op));
    for (const Value result : results) state(result);
  }
  block.ops = std::move(out);
}

/// Moves the unit strides of views into their types. A recorded view starts with every dimension dynamic.
void make_strides_static(ir::Function& function) {
  const analysis::Dataflow dataflow(function);
  ir::walk(function.body, [&](Op& op) {
    if (op.results.size() != 1) return;
    ir::Type& view = function.types[op.result().id];
    if (view.kind == ir::Type::Kind::PartitionView) view.strides = function.type(op.operands[0]).strides;
    if (op.code != Opcode::MakeTensorView) return;
    const size_t rank = view.strides.size();
    for (size_t axis = rank; axis-- > 0;) {
      const auto stride = op.operands.begin() + static_cast<int64_t>(1 + rank + axis);
      if (dataflow.splat(*stride) != 1) continue;
      view.strides[axis] = 1;
      op.operands.erase(stride);
    }
  });
}

/// The number of an array, or of the first of a list, which has the whole list's traits.
size_t array_behind(const ir::Signature& signature, size_t parameter) {
  return std::ranges::find(signature.arrays, parameter, &ir::ArrayParameter::origin) -
         signature.arrays.begin();
}

}  // namespace

void order_accesses(ir::Function& function, const ir::Signature& signature,
                    std::span<const ArrayTraits> traits) {
  std::map<size_t, transform::Aliasing> parameters;
  for (size_t i = 0; i < function.body.arguments.size(); ++i) {
    if (!function.type(function.body.arguments[i]).element.is_pointer) continue;
    const size_t array = array_behind(signature, i);  // An empty list has none.
    parameters[i] = array == traits.size()
                        ? transform::Aliasing{array}
                        : transform::Aliasing{traits[array].overlap_group, traits[array].overlaps_another ||
                                                                               traits[array].overlaps_itself};
  }
  transform::order_accesses(function, parameters);
}

void state_value(ir::Function& function, size_t parameter, int64_t number) {
  const Value value = function.body.arguments[parameter];
  function.body.ops.insert(function.body.ops.begin(), {Opcode::Assume,
                                                       {value},
                                                       {function.new_value(function.type(value))},
                                                       {{Attr::Lower, number}, {Attr::Upper, number}}});
}

ir::Function specialise(const language::Recording& recording, const ir::Signature& signature,
                        std::span<const ArrayTraits> traits) {
  ir::Function function = recording.function;
  Facts facts;
  for (const language::RecordedArray& array : recording.arrays)
    if (const size_t number = array_behind(signature, array.origin); number < traits.size())
      add_facts(array, traits[number], ir::byte_size(signature.arrays[number].scalar), facts);
  state_facts(function, function.body, facts);
  transform::construct_ssa(function);
  make_strides_static(function);
  order_accesses(function, signature, traits);
  transform::hoist_invariants(function);
  for (size_t i = 0; i < function.body.arguments.size(); ++i)
    if (const auto fact = facts.find(function.body.arguments[i]); fact != facts.end() && fact->second.is_one)
      state_value(function, i, 1);
  ir::verify(function);
  return function;
}

}  // namespace anytile::runtime
