#include "check/comparison.h"

#include "analysis/views.h"
#include "support/support.h"

namespace anytile::check {
namespace {

using ir::AtomicMode;

/// The mode of an atomic update that commutes. Nothing for a write whose outcome depends on the order of the
/// tile blocks.
std::optional<AtomicMode> commuting_mode(const ir::Op& op) {
  const auto mode = op.attrs.get<AtomicMode>(ir::Attr::AtomicMode);
  const bool is_update = op.code == ir::Opcode::AtomicRmw || op.code == ir::Opcode::AtomicReduceView;
  return is_update && mode != AtomicMode::Exchange ? std::optional(mode) : std::nullopt;
}

}  // namespace

double Comparison::bound_of(const Written& written) const {
  if (written.terms.count == 0) return written.error;
  const ir::Scalar scalar = function_.type(analysis::accessed_tile(*written.op)).scalar();
  return written.error + error_of_sum(written.terms, precision_of(scalar), scalar);
}

void Comparison::note_store(int64_t key, const ir::Op& op, uint32_t block, double error) {
  Written& written = written_[key];
  written = {&op, block, written.op && written.block != block ? INFINITY : error};
}

void Comparison::note_update(int64_t key, const ir::Op& op, uint32_t block, uint64_t old, uint64_t operand,
                             double error) {
  Written& written = written_[key];
  const std::optional<AtomicMode> mode = commuting_mode(op);
  const bool commutes = mode && (!written.op || commuting_mode(*written.op) == mode);
  // The elements of one tile are not ordered among themselves either.
  if (!commutes && written.op && (written.block != block || written.op == &op)) error = INFINITY;
  if (!commutes) written = {.error = bound_of(written)};
  if (const ir::Scalar scalar = function_.type(analysis::accessed_tile(op)).scalar();
      mode == AtomicMode::AddF) {
    if (written.terms.count == 0) written.terms.add(ir::decode_float(scalar, old), written.error);
    written.terms.add(ir::decode_float(scalar, operand), error);
  }
  written = {&op, block, written.error + error, written.terms};
}

double Comparison::error_of_load(int64_t key, uint32_t block) {
  const Written& written = written_[key];
  return written.op && written.block != block ? INFINITY : bound_of(written);
}

void Comparison::compare(const Array& array, int64_t shift, const ChosenBlocks& blocks, bool is_whole,
                         Findings& findings) const {
  struct Difference {
    ir::Shape element;
    uint64_t own, other;
    double bound, excess;
    Written written;
  };
  std::optional<Difference> worst;
  Box differing;
  int64_t total = 0, unbounded = 0;
  const int bits = ir::bit_width(array.scalar);
  array.for_each_element([&](const ir::Shape& at, Pointer pointer) {
    for (int half = 0; half < (bits == 4 ? 2 : 1); ++half, pointer.is_high_half = true) {
      const Written written = written_.get(array.key_of(pointer, 1));
      if (!is_whole && !written.op) continue;
      ++total;
      const double bound = bound_of(written);
      unbounded += std::isinf(bound);
      const uint64_t own = pointer.read(bits),
                     other = Pointer{pointer.address + shift, pointer.is_high_half}.read(bits);
      const double gap = distance(array.scalar, own, other);
      if (gap <= bound) continue;
      differing.add(at);
      if (!worst || gap - bound > worst->excess) worst = {at, own, other, bound, gap - bound, written};
    }
  });
  findings.add_compared(total - unbounded);
  if (unbounded > 0)
    findings.add_unchecked(fmt::format("{} of the {} elements of '{}', for which the contract gives no bound",
                                       unbounded, total, array.name));
  if (!worst) return;
  const ir::Op* op = worst->written.op;
  findings.add(
      {Kind::Difference, op ? op : array.first_write,
       fmt::format("{} differs from check in {} of the {} elements of {}", rival_.name, differing.count,
                   total, array.describe()),
       fmt::format("the worst is {}[{}]: {} gives {} and check {} {}, where the contract allows {}\n  {}",
                   array.name, fmt::join(worst->element, ", "), rival_.name,
                   to_string({array.scalar}, worst->other), op ? "gives" : "leaves",
                   to_string({array.scalar}, worst->own),
                   worst->bound == 0 ? "no difference" : fmt::format("a difference of {:.3g}", worst->bound),
                   differing.describe(array)),
       worst->element, array.name},
      op ? std::optional(blocks[worst->written.block]) : std::nullopt);
}

void Comparison::finish(const Memory& memory, const ChosenBlocks& blocks, bool is_whole,
                        Findings& findings) const {
  if (!findings.empty())
    return findings.add_unchecked(
        fmt::format("the results of {}, which was not run, since a fault could harm it", rival_.name));
  const int64_t shift = rival_.run();
  bool has_atomics = false;
  ir::walk(function_.body, [&](const ir::Op& op) { has_atomics |= op.is_atomic(); });
  if (!is_whole && has_atomics)
    return findings.add_unchecked(fmt::format(
        "the results of {}, which through atomics depend on blocks that check did not run", rival_.name));
  for (const auto& [origin, array] : memory.arrays()) {
    if (!array.first_write) continue;
    const auto reason = given_up_.contains(&array) ? given_up_.find(&array) : given_up_.find(nullptr);
    if (reason == given_up_.end())
      compare(array, shift, blocks, is_whole, findings);
    else
      findings.add_unchecked(fmt::format(
          "'{}' on {}, since the {} at {} depends on a value that may differ there", array.name, rival_.name,
          reason->first ? "address" : "branch", ir::to_string(reason->second->location)));
  }
}

}  // namespace anytile::check
