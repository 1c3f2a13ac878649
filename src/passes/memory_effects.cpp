#include "passes/memory_effects.h"

#include "passes/views.h"

namespace anytile::passes {
namespace {

constexpr uint8_t kRead = 1, kWrite = 2;

uint8_t kind_of(const ir::Op& access) { return access.family() == ir::Family::Read ? kRead : kWrite; }

bool conflicts(const ir::Op& access, uint8_t others) {
  return kind_of(access) == kWrite ? others != 0 : (others & kWrite) != 0;
}

bool holds_address(const ir::Type& type) {
  return type.is_tile() ? type.element.is_pointer : !type.is_token();
}

}  // namespace

MemoryEffects::MemoryEffects(const ir::Function& function) : facts_(function) {
  std::set<size_t> every_array;
  for (size_t i = 0; i < function.body.arguments.size(); ++i) {
    const ir::Value parameter = function.body.arguments[i];
    if (!holds_address(function.type(parameter))) continue;
    facts_[parameter].origins = {i};
    every_array.insert(i);
  }

  std::vector<Flow> flows = control_flows(function);
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::IntToPtr) facts_[op.result()].origins = every_array;
    if (op.is_access()) {
      facts_[op.results.back()].before = kind_of(op);
      if (op.token()) facts_[op.token()].after |= kind_of(op);
    }
    if (op.family() == ir::Family::Control) return;
    for (const ir::Value from : op.operands)
      for (const ir::Value to : op.results) {
        if (!from) continue;
        const ir::Type &a = function.type(from), &b = function.type(to);
        if ((a.is_token() && b.is_token()) || (holds_address(a) && holds_address(b)))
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
    if (op.family() != ir::Family::Write) return;
    const std::set<size_t>& origins = facts_[accessed_location(op)].origins;
    written_.insert(origins.begin(), origins.end());
  });
}

bool MemoryEffects::has_earlier_conflict(const ir::Op& access) const {
  return access.token() && conflicts(access, facts_[access.token()].before);
}

bool MemoryEffects::has_later_conflict(const ir::Op& access) const {
  return conflicts(access, facts_[access.results.back()].after);
}

bool MemoryEffects::is_stable(const ir::Op& load) const {
  for (const size_t parameter : facts_[accessed_location(load)].origins)
    if (writes(parameter)) return false;
  // Arrays that overlap have different origins, but tokens order their accesses.
  return load.attrs.get<ir::Semantics>(ir::Attr::Semantics) == ir::Semantics::Weak &&
         !has_earlier_conflict(load) && !has_later_conflict(load);
}

}  // namespace anytile::passes
