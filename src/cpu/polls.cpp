#include "cpu/polls.h"

#include "analysis/memory_effects.h"
#include "codegen/generated_kernel.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Opcode;

/// How many elements are computed between two polls: about a millisecond of vector work, and under 0.1 s of
/// the slowest scalar work.
constexpr int64_t kFuel = 1 << 22;

bool has_atomic(const ir::Block& block) {
  bool found = false;
  ir::walk(block, [&](const Op& op) { found |= op.is_atomic(); });
  return found;
}

}  // namespace

Polls::Polls(Lowering& out) : out_(out), may_wait_(analysis::may_wait_for_other_blocks(out.function())) {
  plan(out.function().body);
}

std::optional<int64_t> Polls::constant_trip_count(const Op& loop) const {
  if (loop.code != Opcode::For) return std::nullopt;
  std::array<uint64_t, 3> bounds{};
  for (size_t i = 0; i < bounds.size(); ++i) {
    const std::optional<uint64_t> bits = out_.dataflow().splat(loop.operands[i]);
    const int width = ir::bit_width(out_.type(loop.operands[i]).scalar());
    if (!bits || *bits > kFuel || sign_extend(*bits, width) < 0) return std::nullopt;
    bounds[i] = *bits;
  }
  const auto [lower, upper, step] = bounds;
  return upper > lower && step > 0 ? (upper - lower + step - 1) / step : 0;
}

int64_t Polls::plan(const ir::Block& block) {
  int64_t total = 1;
  for (const Op& op : block.ops) {
    int64_t cost = 1;
    for (const ir::Value result : op.results)
      if (out_.type(result).is_tile()) cost += out_.type(result).size();
    for (const ir::Block& region : op.regions) {
      const int64_t body = plan(region);
      const std::optional<int64_t> trips = op.is_loop() ? constant_trip_count(op) : 1;
      if (trips && *trips * body <= kFuel)
        cost += *trips * body;
      else if (op.is_loop())
        costs_[&op] = body;
    }
    total = std::min(total + cost, kFuel);
  }
  return total;
}

void Polls::before_loop(const Op& loop) {
  if (loop.code == Opcode::Loop && has_atomic(loop.body()))
    out_.emit("u64 {}[4] = {{0}};", spins_[&loop] = out_.fresh("spin"));
}

void Polls::start_iteration(const Op& loop) {
  if (const auto cost = costs_.find(&loop); cost != costs_.end()) out_.emit("SPEND({});", cost->second);
  if (const auto spin = spins_.find(&loop); spin != spins_.end())
    out_.emit("if ((reason = at_spin({}, seen))) POLL(reason);", spin->second);
}

void Polls::note_atomic(const Expr& address, const Expr& value) {
  if (may_wait_) out_.emit("seen += at_hash_read({0}, &{1}, sizeof {1});", address, value);
}

std::vector<std::string> Polls::declarations(std::string_view resume) {
  return {
      format("#define POLL(reason) do {{ const i32 stops = poll(host, reason); {} if (stops) goto stop; }} "
             "while (0)",
             resume),
      format("#define SPEND(cost) if (__builtin_expect((fuel -= cost) < 0, 0)) {{ fuel = {}; POLL({}); }}",
             kFuel, static_cast<int>(PollReason::Works)),
      format("i64 fuel = {}; u64 seen = 0; i32 reason;", kFuel)};
}

std::vector<Helper> Polls::helpers() {
  // A loop whose reads never repeat may still be waiting, for example one that counts its spins in memory.
  constexpr int kIterationsBetweenYields = 1024;
  return {{R"(u64 at_hash_read(address place, const void* value, u64 bytes) {
  u64 bits = 0;
  __builtin_memcpy(&bits, value, bytes);
  const u64 mixed = ((u64)place * 0x9e3779b97f4a7c15u ^ bits) * 0xbf58476d1ce4e5b9u;
  return mixed ^ mixed >> 31;
})"},
          {format(R"(i32 at_spin(u64* state, u64 seen) {{  // gives a reason to poll, or 0
  enum {{ iterations, seen_before, last_reads, repeats }};
  const u64 reads = seen - state[seen_before];
  state[repeats] = ++state[iterations] > 2 && reads == state[last_reads] ? state[repeats] + 1 : 0;
  state[seen_before] = seen;
  state[last_reads] = reads;
  return state[repeats] > 1 ? {} : state[repeats] == 1 || state[iterations] % {} == 0 ? {} : 0;
}})",
                  static_cast<int>(PollReason::Stalled), kIterationsBetweenYields,
                  static_cast<int>(PollReason::Waits))}};
}

}  // namespace anytile::codegen::cpu
