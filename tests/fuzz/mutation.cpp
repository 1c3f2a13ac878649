#include "fuzz/mutation.h"

#include <random>

#include "compiler/generate.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "support/support.h"

namespace anytile::fuzz {
namespace {

using ir::Op;

constexpr int kAttempts = 20;
constexpr int kScalars = static_cast<int>(ir::Scalar::F8E5M3FNU) + 1;
constexpr int kOpcodes = static_cast<int>(ir::Opcode::Print) + 1;
constexpr int kAttrs = static_cast<int>(ir::Attr::Values) + 1;

class Mutator {
 public:
  Mutator(ir::Function& function, std::mt19937_64& random) : function_(function), random_(random) {}

  void change_something() {
    std::vector<ir::Block*> blocks(function_.body.ops.size(), &function_.body);
    ir::walk(function_.body, [&](Op& op) {
      for (ir::Block& region : op.regions) blocks.insert(blocks.end(), region.ops.size(), &region);
    });
    std::vector<Op>& ops = one_of(blocks)->ops;
    Op& op = one_of(ops);
    switch (below(9)) {
      case 0: return change_scalar();
      case 1: return change_extent();
      case 2: return change_view();
      case 3: return change_opcode(op);
      case 4: return change_attribute(op);
      case 5: return change_operand(op);
      case 6: return repeat(ops, op);
      case 7: return std::swap(op, one_of(ops));
      default: return leave_early(ops.back());
    }
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }
  template <typename Range>
  auto one_of(Range& range) -> decltype(range[0]) {
    return range[below(range.size())];
  }

  int64_t number() {
    constexpr std::array<int64_t, 5> kEdges{-1, INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX};
    switch (below(4)) {
      case 0: return one_of(kEdges);
      case 1: return int64_t{1} << below(63);
      default: return static_cast<int64_t>(below(9));
    }
  }

  /// Everywhere, so that the types still agree.
  void change_scalar() {
    const ir::Scalar from = one_of(function_.types).scalar(), to = static_cast<ir::Scalar>(below(kScalars));
    for (ir::Type& type : function_.types)
      if (!type.is_token() && type.scalar() == from) type.element.scalar = to;
  }

  void change_extent() {
    const ir::Shape shape = one_of(function_.types).shape;
    if (shape.empty()) return;
    const int64_t from = one_of(shape), to = int64_t{1} << below(below(4) ? 9 : 25);
    for (ir::Type& type : function_.types) std::ranges::replace(type.shape, from, to);
  }

  void change_view() {
    const ir::Type from = one_of(function_.types);
    if (from.extents.empty()) return;
    const size_t axis = below(from.extents.size()), part = below(5);
    const int64_t to = number();
    for (ir::Type& type : function_.types) {
      if (type.extents != from.extents || type.strides != from.strides) continue;
      if (part < 2) (part == 0 ? type.extents : type.strides)[axis] = to;
      if (type != from || type.kind != ir::Type::Kind::PartitionView) continue;
      if (part == 2) std::swap(type.order[0], type.order[axis]);
      if (part == 3)
        type.padding = static_cast<ir::Padding>(static_cast<uint64_t>(to) % ir::kPaddingNames.size());
      if (part == 4) type.steps.assign(type.rank(), to);
    }
  }

  void change_opcode(Op& op) {
    const ir::Family family = op.family();
    do op.code = static_cast<ir::Opcode>(below(kOpcodes));
    while (op.family() != family);
    for (const auto& [attr, value] : ir::Attributes(op.attrs))
      if (!ir::info(op.code).accepts(attr)) op.attrs.erase(attr);
  }

  void change_attribute(Op& op) {
    std::vector<ir::Attr> accepted;
    for (int i = 0; i < kAttrs; ++i)
      if (ir::info(op.code).accepts(static_cast<ir::Attr>(i))) accepted.push_back(static_cast<ir::Attr>(i));
    if (accepted.empty()) return;
    const ir::AttrInfo& attr = ir::info(one_of(accepted));
    if (attr.kind == ir::AttrInfo::Kind::Integer) return op.attrs.set(attr.attr, number());
    if (attr.kind != ir::AttrInfo::Kind::Integers) return;
    ir::Integers numbers = op.attrs.integers(attr.attr);
    if (numbers.empty() || below(8) == 0) numbers.resize(1 << below(4));
    one_of(numbers) = number();
    op.attrs.set(attr.attr, numbers);
  }

  void change_operand(Op& op) {
    if (op.operands.empty()) return;
    ir::Value& operand = one_of(op.operands);
    std::vector<ir::Value> alike{{}};
    for (uint32_t id = 0; id < function_.types.size(); ++id)
      if (!operand || function_.types[id] == function_.type(operand)) alike.push_back({id});
    operand = one_of(alike);
  }

  /// Puts some operation of the kernel before `next`, with results of its own.
  void repeat(std::vector<Op>& ops, const Op& next) {
    std::vector<const Op*> all;
    ir::walk(function_.body, [&](const Op& op) { all.push_back(&op); });
    ir::Block copy{{}, {*one_of(all)}};
    std::map<ir::Value, ir::Value> renamed;
    const auto rename = [&](std::vector<ir::Value>& values) {
      for (ir::Value& value : values) value = renamed[value] = function_.new_value(function_.type(value));
    };
    ir::walk(copy, [&](Op& op) {
      for (ir::Value& operand : op.operands)
        if (renamed.contains(operand)) operand = renamed[operand];
      rename(op.results);
      for (ir::Block& region : op.regions) rename(region.arguments);
    });
    ops.insert(ops.begin() + (&next - ops.data()), copy.ops[0]);
  }

  void leave_early(Op& terminator) { terminator = {below(2) ? ir::Opcode::Return : ir::Opcode::Break}; }

  ir::Function& function_;
  std::mt19937_64& random_;
};

}  // namespace

std::string valid_mutation(std::string_view text, uint64_t seed) try {
  std::mt19937_64 random(seed);
  std::vector<ir::Function> kernels = ir::parse(text);
  if (kernels.empty()) return "";
  ir::Function& kernel = kernels[random() % kernels.size()];
  for (int attempt = 0; attempt < kAttempts && !kernel.types.empty(); ++attempt) {
    ir::Function changed = kernel;
    Mutator(changed, random).change_something();
    try {
      ir::verify(changed);
    } catch (const Error&) {
      continue;
    }
    kernel = std::move(changed);
  }
  return ir::print(kernel, {.locations = false});
} catch (const Error&) {
  return std::string(text);
}

bool compile_or_refuse(std::string_view text) {
  bool is_compiled = true;
  for (const char* target : {"x86-64-v3", "sm_90a", "sm_80", "opencl", "opencl-warps"}) {
    try {
      for (const ir::Function& kernel : ir::parse(text))
        codegen::generate(kernel, codegen::target_named(target));
    } catch (const Error&) {
      is_compiled = false;
    }
  }
  return is_compiled;
}

}  // namespace anytile::fuzz
