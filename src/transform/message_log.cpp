#include "transform/message_log.h"

#include <set>

#include "analysis/memory_effects.h"
#include "support/support.h"
#include "transform/message_format.h"
#include "transform/rewriter.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::Type;
using ir::Value;

constexpr int kElementBits = exponent_of(ir::kMaxTileElements);

int64_t record_words(const ir::Function& function, const Op& print) {
  int64_t words = 1;
  for (const Value value : print.list()) words += function.type(value).size();
  return words;
}

/// Returns the old value and a token.
std::vector<Value> update(Rewriter& out, ir::AtomicMode mode, Value pointer, Value value, Value token) {
  return out.add(Opcode::AtomicRmw, {pointer, value, {}, token}, {Type::tile(Scalar::I64), Type::token()},
                 {{Attr::AtomicMode, static_cast<int64_t>(mode)},
                  {Attr::Semantics, static_cast<int64_t>(ir::Semantics::Relaxed)}});
}

void log_print(const Op& op, const MessageLog& log, Value pointer, Rewriter& out) {
  const auto word = [&](int64_t n) { return out.constant(Scalar::I64, n); };
  // One thread reserves the space, so a tile block's messages keep their order without a token.
  const Value start =
      update(out, ir::AtomicMode::Add, pointer, word(record_words(out.function(), op)), {})[0];
  std::vector<Value> parts{word(log.number_of(op) + 1)};
  parts.insert(parts.end(), op.list().begin(), op.list().end());
  int64_t written = 0;
  for (const Value part : parts) {
    const Type type = out.type(part);
    const Value bits = out.resize(
        out.convert(Opcode::Bitcast, out.reshape(part, {type.size()}), integer_like(type.scalar())),
        Scalar::I64, false);
    const Value at =
        out.binary(Opcode::AddI, out.binary(Opcode::AddI, start, word(log.header_words() + written)),
                   out.iota(Scalar::I64, type.size()));
    out.add(Opcode::StorePtr,
            {out.binary(Opcode::Offset, pointer, at),
             bits,
             out.compare(ir::Predicate::Less, at, word(log.words())),
             {}},
            {Type::token()});
    written += type.size();
  }
  pass_token_on(op, out);
}

/// The first operation of each loop that may wait for other blocks.
std::set<const Op*> starts_of_waits(const ir::Function& function) {
  std::set<const Op*> starts;
  ir::walk(function.body, [&](const Op& op) {
    if (analysis::may_wait_for_other_blocks(op)) starts.insert(&op.body().ops.front());
  });
  return starts;
}

/// The block that this one waits for may be the one that failed.
void stop_after_any_failure(int64_t alarm, Value pointer, Rewriter& out) {
  const Value zero = out.constant(Scalar::I64, 0);
  const Value seen =
      update(out, ir::AtomicMode::Add, out.binary(Opcode::Offset, pointer, out.constant(Scalar::I64, alarm)),
             zero, {})[0];
  out.when(out.compare(ir::Predicate::NotEqual, seen, zero),
           [](Rewriter& stop) { stop.add(Opcode::Return, {}); });
}

/// A failure makes the log's word `alarm` nonzero.
void log_assertion(const Op& op, const MessageLog& log, std::optional<int64_t> alarm, Value pointer,
                   Rewriter& out) {
  branch_on_failure(op, out, [&](Rewriter& failed, Value element) {
    const auto word = [&](int64_t n) { return failed.constant(Scalar::I64, n); };
    const Value place =
        failed.binary(Opcode::OrI, failed.binary(Opcode::ShlI, failed.block_number(), word(kElementBits)),
                      failed.resize(element, Scalar::I64, false));
    update(failed, ir::AtomicMode::UnsignedMax,
           failed.binary(Opcode::Offset, pointer, word(1 + log.number_of(op))),
           failed.binary(Opcode::XorI, place, word(-1)), {});
    if (alarm)
      update(failed, ir::AtomicMode::UnsignedMax, failed.binary(Opcode::Offset, pointer, word(*alarm)),
             word(1), {});
  });
}

}  // namespace

void pass_token_on(const Op& print, Rewriter& out) {
  if (print.results.empty()) return;
  out.add(Opcode::JoinTokens, print.token() ? std::vector{print.token()} : std::vector<Value>{});
  out.replace_results_of(print);
}

void branch_on_failure(const Op& assertion, Rewriter& out,
                       const std::function<void(Rewriter& failed, Value element)>& report) {
  const int64_t size = out.type(assertion.operands[0]).size();
  const Value none = out.constant(Scalar::I32, size);
  const Value first = out.reduce(
      Opcode::MinI, out.select(out.reshape(assertion.operands[0], {size}), none, out.iota(Scalar::I32, size)),
      0, size);
  out.when(out.compare(ir::Predicate::Less, first, none), [&](Rewriter& failed) {
    report(failed, first);
    failed.add(Opcode::Return, {});
  });
}

void log_messages(ir::Function& function) {
  const ir::Function original = function;
  const MessageLog log(original);
  if (log.empty()) return;
  const Value pointer =
      ir::Builder(function, function.body).add_argument(Type::tile(ir::Element{Scalar::I64, true}));
  const std::set<const Op*> waits = starts_of_waits(original);
  // It shares the word of the first assertion, where 1 is less than the mark of any real failure.
  std::optional<int64_t> alarm;
  ir::walk(original.body, [&](const Op& op) {
    if (op.code == Opcode::Assert && !alarm && !waits.empty()) alarm = 1 + log.number_of(op);
  });
  rewrite(function, original, [&](const Op& op, Rewriter& out) {
    if (alarm && waits.contains(&op)) stop_after_any_failure(*alarm, pointer, out);
    if (op.code == Opcode::Print) log_print(op, log, pointer, out);
    if (op.code == Opcode::Assert) log_assertion(op, log, alarm, pointer, out);
    return op.code == Opcode::Print || op.code == Opcode::Assert;
  });
}

MessageLog::MessageLog(const ir::Function& function) : function_(function) {
  ir::walk(function.body, [&](const Op& op) {
    if (op.attrs.flag(Attr::OnDevice)) return;
    if (op.code == Opcode::Print || op.code == Opcode::Assert) messages_.push_back(&op);
    has_print_ |= op.code == Opcode::Print;
  });
}

int64_t MessageLog::number_of(const Op& message) const {
  return std::ranges::find(messages_, &message) - messages_.begin();
}

std::string MessageLog::printed(std::span<const uint64_t> records, uint64_t wanted) const {
  std::string text;
  const bool is_cut = wanted > records.size();
  // A kernel that writes out of bounds may have damaged the log.
  while (!records.empty() && records[0] - 1 < messages_.size() &&
         messages_[records[0] - 1]->code == Opcode::Print) {
    const Op& print = *messages_[records[0] - 1];
    const auto words = static_cast<size_t>(record_words(function_, print));
    if (words > records.size()) break;
    text += format_print(function_, print, records.subspan(1, words - 1));
    records = records.subspan(words);
  }
  return is_cut ? text + fmt::format("anytile: the rest is left out; a launch prints at most {} numbers\n",
                                     kRecordWords)
                : text;
}

void MessageLog::require_no_failure(std::span<const uint64_t> header, const ir::Grid& grid) const {
  const auto failure = std::ranges::max_element(header.subspan(1));
  if (*failure == 0) return;
  const Op& assertion = *messages_[failure - header.begin() - 1];
  const auto block = static_cast<int64_t>(~*failure >> kElementBits),
             element = static_cast<int64_t>(~*failure & low_bits(kElementBits));
  fail("{}: {}\n  in block ({}) of kernel '{}'", to_string(assertion.location),
       describe_failed_assertion(assertion,
                                 ir::coordinates_of(element, function_.type(assertion.operands[0]).shape)),
       fmt::join(ir::block_numbered(block, grid), ", "), function_.name);
}

}  // namespace anytile::transform
