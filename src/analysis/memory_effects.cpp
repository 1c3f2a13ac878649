#include "analysis/memory_effects.h"

#include "analysis/views.h"

namespace anytile::analysis {
namespace {

constexpr uint8_t kRead = 1, kWrite = 2;

/// An atomic load counts as a write, because other loads must not pass it.
uint8_t kind_of(const ir::Op& access) {
  return access.family() == ir::Family::Read && !access.is_atomic() ? kRead : kWrite;
}

bool conflicts(const ir::Op& access, uint8_t others) {
  return kind_of(access) == kWrite ? others != 0 : (others & kWrite) != 0;
}

/// The addresses of a list's arrays are loaded as integers, so origins are tracked through i64 too.
bool holds_address(const ir::Type& type) {
  return type.is_tile() ? type.element.is_pointer || type.scalar() == ir::Scalar::I64 : !type.is_token();
}

}  // namespace

MemoryEffects::MemoryEffects(const ir::Function& function) : facts_(function) {
  for (size_t i = 0; i < function.body.arguments.size(); ++i)
    if (const ir::Value parameter = function.body.arguments[i]; function.type(parameter).element.is_pointer)
      facts_[parameter].origins = {i};

  std::vector<Flow> flows = control_flows(function);
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.is_access()) {
      facts_[op.results.back()].before = kind_of(op);
      if (op.token()) facts_[op.token()].after |= kind_of(op);
    }
    if (op.family() == ir::Family::Control) return;
    for (const ir::Value from : op.operands)
      for (const ir::Value to : op.results) {
        if (!from) continue;
        const ir::Type &a = function.type(from), &b = function.type(to);
        // An index that was loaded from one array does not make a pointer into another belong to it.
        const bool is_index = (op.code == ir::Opcode::Offset || op.code == ir::Opcode::MakeTensorView) &&
                              from != op.operands[0];
        if ((a.is_token() && b.is_token()) || (holds_address(a) && holds_address(b) && !is_index))
          flows.push_back({from, to});
      }
  });

  for (bool changed = true; changed;) {
    changed = false;
    for (const Flow& flow : flows) {
      Facts &from = facts_[flow.from], &to = facts_[flow.to];
      const auto state = [&] { return std::tuple(to.origins.size(), to.before, from.after); };
      const auto old = state();
      to.origins.insert(from.origins.begin(), from.origins.end());
      to.before |= from.before;
      from.after |= to.after;
      changed |= state() != old;
    }
  }

  ir::walk(function.body, [&](const ir::Op& op) {
    if (!op.is_access()) return;
    has_atomics_ |= op.is_atomic();
    const std::set<size_t>& origins = facts_[accessed_location(op)].origins;
    (op.family() == ir::Family::Write ? written_ : read_).insert(origins.begin(), origins.end());
  });
}

bool MemoryEffects::has_earlier_conflict(const ir::Op& access) const {
  return access.token() && conflicts(access, facts_[access.token()].before);
}

bool MemoryEffects::has_later_conflict(const ir::Op& access) const {
  return conflicts(access, facts_[access.results.back()].after);
}

bool MemoryEffects::is_read_only(const ir::Op& load) const {
  for (const size_t parameter : facts_[accessed_location(load)].origins)
    if (writes(parameter)) return false;
  // Arrays that overlap have different origins, but tokens order their accesses.
  return !load.is_atomic() && !has_earlier_conflict(load) && !has_later_conflict(load);
}

bool MemoryEffects::is_write_only(const ir::Op& store) const {
  return !has_atomics_ && std::ranges::none_of(origins(accessed_location(store)),
                                               [&](size_t parameter) { return read_.contains(parameter); });
}

bool may_wait_for_other_blocks(const ir::Op& op) {
  bool waits = false;
  if (op.code == ir::Opcode::Loop)
    ir::walk(op.body(), [&](const ir::Op& inner) { waits |= inner.is_atomic(); });
  return waits;
}

bool may_wait_for_other_blocks(const ir::Function& function) {
  bool waits = false;
  ir::walk(function.body, [&](const ir::Op& op) { waits |= may_wait_for_other_blocks(op); });
  return waits;
}

bool has_raw_addresses(const ir::Function& function) {
  const Dataflow dataflow(function);
  bool found = false;
  ir::walk(function.body, [&](const ir::Op& op) {
    found |= op.code == ir::Opcode::IntToPtr
                 ? !dataflow.splat(op.operands[0])
                 : op.is_access() && function.type(op.result()).element.is_pointer;
  });
  return found;
}

bool relies_on_acquire(const ir::Function& function) {
  const MemoryEffects effects(function);
  bool acquires = false, reads_written_memory = false;
  ir::walk(function.body, [&](const ir::Op& op) {
    const auto semantics =
        op.is_atomic() ? op.attrs.get<ir::Semantics>(ir::Attr::Semantics) : ir::Semantics::Relaxed;
    acquires |= semantics == ir::Semantics::Acquire || semantics == ir::Semantics::AcquireRelease;
    if (op.family() == ir::Family::Read && !op.is_atomic())
      for (const size_t array : effects.origins(accessed_location(op)))
        reads_written_memory |= effects.writes(array);
  });
  return acquires && (reads_written_memory || may_wait_for_other_blocks(function));
}

}  // namespace anytile::analysis
