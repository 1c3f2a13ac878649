// Rolls a long run of repeated statements back into a `for` loop. Front ends unroll static loops, and the
// time that a C or CUDA compiler takes grows faster than the length of a function.
//
// The repeats have the same operations in the same order, constants apart. Each operand is the same value in
// all of them, or comes from the same place in its own repeat or in the one before, or is a constant that
// changes by equal steps.
#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "support/support.h"
#include "transform/passes.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

/// Fewer repeats compile quickly, and run better unrolled.
constexpr size_t kFewestRepeats = 32;
constexpr size_t kLongestPeriod = 256;

/// The operations of a block, without its constants.
class Statements {
 public:
  Statements(const ir::Function& function, const ir::Block& block, const std::map<Value, int64_t>& constants)
      : function_(function), constants_(constants) {
    for (const Op& op : block.ops) {
      if (op.code == Opcode::Constant) continue;
      const auto note_uses = [&](const Op& user) {
        for (const Value operand : user.operands) last_use_[operand] = ops_.size();
      };
      note_uses(op);
      for (const ir::Block& region : op.regions) ir::walk(region, note_uses);
      ops_.push_back(&op);
    }
  }

  struct Progression {
    int64_t first, step;
  };
  /// `count` repeats of `period` operations. One more follows them, which alone uses their results.
  struct Repeats {
    size_t start, period, count = 0;
    /// By operation of the first repeat, and number of the operand.
    std::map<std::pair<const Op*, size_t>, Progression> progressions = {};
    /// Likewise, the loop-carried operands: the result of the first repeat that the second repeat uses there.
    std::map<std::pair<const Op*, size_t>, Value> carried = {};
    /// For each carried result, the value that the first repeat uses in its place.
    std::map<Value, Value> initial = {};
    /// For each result of the first repeat, that of the last.
    std::map<Value, Value> last = {};
  };

  size_t size() const { return ops_.size(); }
  const Op& operator[](size_t i) const { return *ops_[i]; }

  std::optional<Repeats> repeats_from(size_t start) const {
    bool has_work = false;  // Element-wise operations alone are better fused than looped over.
    for (size_t period = 1; period <= kLongestPeriod && start + period * (kFewestRepeats + 1) <= size();
         ++period) {
      const Op& newest = *ops_[start + period - 1];
      has_work |= newest.is_access() || newest.code == Opcode::MmaF || newest.code == Opcode::MmaI;
      if (!has_work || !are_alike(*ops_[start], *ops_[start + period])) continue;
      Repeats repeats{start, period};
      std::map<Value, Value> before;
      for (size_t i = start; i < start + period; ++i)
        for (const Value result : ops_[i]->results) before[result] = result;
      while (std::optional<std::map<Value, Value>> next = match_next(repeats, before)) {
        repeats.last = std::exchange(before, std::move(*next));
        ++repeats.count;
      }
      if (repeats.count >= kFewestRepeats) return repeats;
    }
    return std::nullopt;
  }

 private:
  bool are_alike(const Op& a, const Op& b) const {
    const auto type_of = [&](Value value) {
      return value ? std::optional(function_.type(value)) : std::nullopt;
    };
    const auto combiner_of = [](const Op& op) {
      return op.code == Opcode::Reduce || op.code == Opcode::Scan ? ir::sole_combiner(op) : nullptr;
    };
    if (a.code != b.code || a.attrs != b.attrs || a.family() == ir::Family::Terminator ||
        a.family() == ir::Family::Control)
      return false;
    const Op *first = combiner_of(a), *second = combiner_of(b);
    return (a.regions.empty() ||
            (first && second && first->code == second->code && first->attrs == second->attrs)) &&
           std::ranges::equal(a.operands, b.operands, {}, type_of, type_of) &&
           std::ranges::equal(a.results, b.results, {}, type_of, type_of);
  }

  /// What a uniform constant holds, if that is a small whole number.
  std::optional<int64_t> number(Value value) const {
    const auto found = constants_.find(value);
    return found == constants_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Whether `other`, in the repeat after those counted, stands where `op` has its operand. The second repeat
  /// sets the pattern.
  bool continues(Repeats& repeats, const Op& op, size_t operand, Value other,
                 const std::map<Value, Value>& before) const {
    const Value own = op.operands[operand];
    const auto key = std::pair(&op, operand);
    if (repeats.count == 0 && own != other) {
      const bool must_be_constant =
          op.code == Opcode::Extract || op.code == Opcode::DivI || op.code == Opcode::RemI;
      if (before.contains(other) && (function_.type(other).is_tile() || function_.type(other).is_token()))
        repeats.carried[key] = other;
      else if (number(own) && number(other) && !must_be_constant)
        repeats.progressions[key] = {*number(own), *number(other) - *number(own)};
    }
    if (const auto found = repeats.carried.find(key); found != repeats.carried.end())
      return other == before.at(found->second) &&
             repeats.initial.try_emplace(found->second, own).first->second == own;
    if (const auto found = repeats.progressions.find(key); found != repeats.progressions.end())
      return number(other) ==
             found->second.first + found->second.step * static_cast<int64_t>(repeats.count + 1);
    return own == other;
  }

  /// For each result of the first repeat, that of the repeat after those counted. `before` has the same for
  /// the one before it.
  std::optional<std::map<Value, Value>> match_next(Repeats& repeats,
                                                   const std::map<Value, Value>& before) const {
    const size_t start = repeats.start + (repeats.count + 1) * repeats.period, end = start + repeats.period;
    const auto is_used_later = [&](const auto& entry) {
      return last_use_.contains(entry.second) && last_use_.at(entry.second) >= end;
    };
    if (end > size() || std::ranges::any_of(before, is_used_later)) return std::nullopt;
    std::map<Value, Value> next;
    for (size_t i = 0; i < repeats.period; ++i) {
      const Op &op = *ops_[repeats.start + i], &other = *ops_[start + i];
      if (!are_alike(op, other)) return std::nullopt;
      for (size_t j = 0; j < op.operands.size(); ++j) {
        const auto own = next.find(op.operands[j]);
        if (own != next.end() ? own->second != other.operands[j]
                              : !continues(repeats, op, j, other.operands[j], before))
          return std::nullopt;
      }
      for (size_t j = 0; j < op.results.size(); ++j) next[op.results[j]] = other.results[j];
    }
    return next;
  }

  const ir::Function& function_;
  const std::map<Value, int64_t>& constants_;
  std::vector<const Op*> ops_;
  std::map<Value, size_t> last_use_;
};

Value term_of(Rewriter& out, Statements::Progression progression, Value counter, const ir::Type& type) {
  const Value scaled = out.binary(Opcode::MulI, counter, out.constant(ir::Scalar::I32, progression.step));
  const Value sum = out.binary(Opcode::AddI, scaled, out.constant(ir::Scalar::I32, progression.first));
  const Value term = type.element.is_float()
                         ? out.convert(Opcode::IToF, sum, type.scalar(), {{ir::Attr::Signed, 1}})
                         : out.resize(sum, type.scalar(), true);
  return type.shape.empty() ? term : out.broadcast(term, type.shape);
}

void add_loop(Rewriter& out, const Statements& statements, const Statements::Repeats& repeats) {
  ir::Function& function = out.function();
  Op loop{.code = Opcode::For, .location = statements[repeats.start].location};
  for (const size_t bound : {size_t{0}, repeats.count, size_t{1}})
    loop.operands.push_back(out.constant(ir::Scalar::I32, static_cast<int64_t>(bound)));
  ir::Block& body = loop.regions.emplace_back();
  const Value counter = body.arguments.emplace_back(function.new_value(ir::Type::tile(ir::Scalar::I32)));
  std::map<Value, Value> arguments;
  std::vector<Value> passed_on;
  for (const auto& [result, initial] : repeats.initial) {
    arguments[result] = body.arguments.emplace_back(function.new_value(function.type(result)));
    loop.operands.push_back(initial);
    loop.results.push_back(repeats.last.at(result));
    passed_on.push_back(result);
  }
  Rewriter inside(function, body);
  for (size_t i = repeats.start; i < repeats.start + repeats.period; ++i) {
    Op op = statements[i];
    for (size_t j = 0; j < op.operands.size(); ++j) {
      const auto key = std::pair(&statements[i], j);
      if (repeats.carried.contains(key)) op.operands[j] = arguments.at(repeats.carried.at(key));
      if (repeats.progressions.contains(key))
        op.operands[j] =
            term_of(inside, repeats.progressions.at(key), counter, function.type(op.operands[j]));
    }
    inside.append(std::move(op));
  }
  inside.add(Opcode::Continue, passed_on);
  out.append(std::move(loop));
}

bool reroll(ir::Function& function, ir::Block& block, const std::map<Value, int64_t>& constants, int depth) {
  bool has_changed = false;
  for (Op& op : block.ops)
    for (ir::Block& region : op.regions)
      has_changed |= op.family() == ir::Family::Control && reroll(function, region, constants, depth + 1);
  const Statements statements(function, block, constants);
  std::map<size_t, Statements::Repeats> found;
  for (size_t i = 0; depth + 2 < ir::kMaxNesting && i < statements.size(); ++i)
    if (std::optional<Statements::Repeats> repeats = statements.repeats_from(i)) {
      const size_t length = (repeats->count + 1) * repeats->period;
      found.emplace(std::exchange(i, i + length - 1), std::move(*repeats));
    }
  if (found.empty()) return has_changed;

  ir::Block rolled{block.arguments, {}};
  std::ranges::copy_if(block.ops, std::back_inserter(rolled.ops),
                       [](const Op& op) { return op.code == Opcode::Constant; });
  Rewriter out(function, rolled);
  for (size_t i = 0; i < statements.size(); ++i) {
    if (const auto repeats = found.find(i); repeats != found.end()) {
      add_loop(out, statements, repeats->second);
      i += repeats->second.count * repeats->second.period;
    }
    out.append(statements[i]);
  }
  block = std::move(rolled);
  return true;
}

/// The uniform constants that an i32 converts to exactly.
std::map<Value, int64_t> whole_constants(const ir::Function& function) {
  std::map<Value, int64_t> constants;
  ir::walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::Constant || op.attrs.integers(ir::Attr::Values).size() > 1) return;
    const ir::Scalar scalar = function.type(op.result()).scalar();
    const uint64_t bits = op.attrs.integers(ir::Attr::Values)[0];
    if (ir::bit_width(scalar) < (ir::is_float(scalar) ? 16 : 8) || scalar == ir::Scalar::TF32) return;
    const double number = ir::is_float(scalar)
                              ? ir::decode_float(scalar, bits)
                              : static_cast<double>(sign_extend(bits, ir::bit_width(scalar)));
    if (std::abs(number) < 0x1p30 && number == std::floor(number) && (number != 0 || bits == 0))
      constants[op.result()] = static_cast<int64_t>(number);
  });
  return constants;
}

}  // namespace

void reroll_loops(ir::Function& function) {
  if (reroll(function, function.body, whole_constants(function), 0)) simplify(function);
}

}  // namespace anytile::transform
