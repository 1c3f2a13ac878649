#include "check/access.h"

#include "support/support.h"

namespace anytile::check {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Semantics;

bool is_store(const Op& op) { return op.code == Opcode::StorePtr || op.code == Opcode::StoreView; }

std::string verb_for(const Op& op) {
  return fmt::format("{}{}", op.is_atomic() ? "atomically " : "",
                     op.family() == ir::Family::Read ? "reads"
                     : is_store(op)                  ? "writes"
                                                     : "updates");
}

class Access {
 public:
  Access(Context& context, Block& block, const Op& op, std::vector<Target>& targets)
      : context_(context),
        block_(block),
        op_(op),
        type_(context.function.type(analysis::accessed_tile(op))),
        tile_(block.values[analysis::accessed_tile(op)]),
        bits_(ir::bit_width(type_.scalar())),
        is_load_(op.family() == ir::Family::Read),
        reach_(find_targets(context, block, op, targets)),
        targets_(targets) {}

  void run() {
    if (!is_load_) require_fit(tile_);
    if (op_.code == Opcode::AtomicCas) require_fit(block_.values[op_.operands[2]]);
    const auto order = is_plain(op_) ? Semantics::Weak : op_.attrs.get<Semantics>(ir::Attr::Semantics);
    std::vector<int64_t> keys;
    if (order > Semantics::Relaxed)
      for (const Target& target : targets_) keys.push_back(target.key);
    if (order == Semantics::Acquire || order == Semantics::AcquireRelease)
      context_.races.acquire(block_.standing, keys);
    find_races();
    if (op_.results.size() > 1) start_result();
    if (reach_.unknown ||
        std::ranges::any_of(targets_, [](const Target& target) { return target.array->is_unknown; })) {
      leave_unknown();
    } else {
      if (block_.open_loops > 0) trace();
      is_load_ ? load() : is_store(op_) ? store() : update(keys);
    }
    if (op_.results.size() > 1) inherit_from_indices(context_, block_, op_, block_.values[op_.result()]);
    if (order == Semantics::Release || order == Semantics::AcquireRelease)
      context_.races.release(block_.standing, keys);
  }

 private:
  ir::Shape coordinates(const Target& target) const {
    return ir::coordinates_of(static_cast<int64_t>(target.element), type_.shape);
  }
  std::string text_of(uint64_t bits) const { return to_string(type_.element, bits); }

  void require_fit(const Tile& values) {
    if (values.shadows.empty()) return;
    std::set<std::pair<uint32_t, Taint>> reported;
    for (const Target& target : targets_) {
      const Shadow& shadow = values.shadows[target.element];
      if (is_fit_for(Use::Stored, shadow) || !reported.insert({+shadow.source, Taint{shadow.taint}}).second)
        continue;
      report_taint(context_, block_, op_, Use::Stored, shadow, coordinates(target), target.array,
                   target.pointer);
    }
  }

  void find_races() {
    std::vector<const Op*> reported;
    bool has_begun = false;
    for (const Target& target : targets_) {
      if (!target.array->may_race()) continue;
      if (!std::exchange(has_begun, true)) context_.races.begin(block_.standing, op_);
      for (int part = target.array->keys_in(bits_); part-- > 0;) {
        const std::optional<Races::Access>& rival = context_.races.touch(target.key + part);
        if (!rival || contains(reported, rival->op)) continue;
        reported.push_back(rival->op);
        report_race(target, *rival);
      }
    }
  }

  void report_race(const Target& target, const Races::Access& rival) {
    const std::string place = target.array->element_at(target.pointer),
                      held = target.array->is_unknown ? "a value" : text_of(target.pointer.read(bits_));
    const ir::Shape element = coordinates(target);
    const std::string through = element.empty() ? "" : ", as " + name_element(element);
    const bool has_block_scope =
        (op_.is_atomic() && is_plain(op_)) || (rival.op->is_atomic() && is_plain(*rival.op));
    bool has_atomics = false;
    ir::walk(context_.function.body, [&](const Op& op) { has_atomics |= op.is_atomic(); });
    context_.findings.add(
        {Kind::Race, &op_, "race between blocks on " + target.array->describe(),
         is_load_
             ? fmt::format("this block {} {} from {}{}", verb_for(op_), held, place, through)
             : fmt::format("this block {} {} with {}{}", verb_for(op_), place,
                           tile_.shadow(target.element).is_unknown() ? "a value"
                                                                     : text_of(tile_.bits[target.element]),
                           through),
         element, target.array->name,
         has_block_scope
             ? "an atomic of block scope does not guard against other blocks; give it device scope"
         : has_atomics ? "nothing orders the two: the first block must release after its access, and the "
                         "second acquire before its own"
                       : "blocks run in any order, or at once; give each its own elements, or use atomics",
         rival.op,
         fmt::format("{} {} it{}, at", to_string(context_.blocks[rival.block]), verb_for(*rival.op),
                     rival.op->family() == ir::Family::Read ? "" : " and leaves " + held)},
        block_.id);
  }

  /// Hashes this access into the tile block's trace, which tells whether a loop only spins.
  void trace() {
    const bool is_atomic = op_.is_atomic(), reads = !is_store(op_);
    bool polls = false;
    for (const Target& target : targets_) {
      const uint64_t held = reads ? target.pointer.read(bits_) : 0;
      block_.trace +=
          mixed(mixed(mixed(0, target.pointer.address), held), is_load_ ? 0 : tile_.bits[target.element]);
      if (reads && (is_atomic || target.array->is_written) && !std::exchange(polls, true))
        block_.last_poll = {&op_, target.array, target.pointer, held};
    }
    block_.polls += polls;
  }

  /// Fills the result with the values of the elements that are masked or out of bounds.
  void start_result() {
    Tile& result = block_.values[op_.result()];
    const ir::Value fallback = analysis::masked_result(op_);
    const auto size = static_cast<size_t>(type_.size());
    result.reset(size);
    if (targets_.size() == size) return;
    const ir::Type& location = context_.function.type(analysis::accessed_location(op_));
    if (fallback)
      result = block_.values[fallback];
    else
      std::ranges::fill(result.bits, op_.code == Opcode::LoadView ? location.padding_bits() : 0);
    if (is_load_ && !fallback && !location.padding && reach_.is_inside) {
      size_t first = 0;
      while (first < targets_.size() && targets_[first].element == first) ++first;
      const ir::Value base = op_.code == Opcode::LoadView
                                 ? analysis::accessed_view(context_.dataflow, op_).base
                                 : op_.operands[0];
      block_.causes[op_.result().id] = {.element = first, .array = block_.values[base].shadow(first).origin};
      result.shadows.assign(size, Shadow{.source = op_.result().id, .taint = Taint::Padding});
    }
    if (!result.shadows.empty())
      for (const Target& target : targets_) result.shadows[target.element] = Shadow();
  }

  void leave_unknown() {
    if (op_.results.size() == 1) return;
    Tile& result = block_.values[op_.result()];
    if (reach_.unknown)
      return result.shadows.assign(result.size(),
                                   Shadow{.source = reach_.unknown->source, .taint = Taint::Unknown});
    for (const Target& target : targets_)
      result.own_shadow(target.element) = Shadow{.source = op_.result().id, .taint = Taint::Unknown};
  }

  void load() {
    for (const Target& target : targets_) tile_.bits[target.element] = target.pointer.read(bits_);
    if (!context_.comparison) return;
    const bool depends_on_order = op_.is_atomic() || block_.standing.has_acquired;
    for (const Target& target : targets_)
      if (target.array->is_written)
        tile_.own_shadow(target.element).error =
            depends_on_order ? INFINITY
                             : context_.comparison->error_of_load(target.key, block_.standing.block);
  }

  void store() {
    for (const Target& target : targets_) target.pointer.write(bits_, tile_.bits[target.element]);
    for (const Target& target : context_.comparison ? targets_ : targets_.first(0))
      context_.comparison->note_store(target.key, op_, block_.standing.block,
                                      tile_.shadow(target.element).error);
    // If memory no longer holds an element's value, another element of this store overwrote it.
    const auto lost = std::ranges::find_if(targets_, [&](const Target& target) {
      return target.pointer.read(bits_) != tile_.bits[target.element];
    });
    if (lost == targets_.end()) return;
    const auto winner =
        std::ranges::find(targets_.rbegin(), targets_.rend(), lost->pointer, &Target::pointer);
    context_.findings.add(
        {Kind::Duplicate, &op_,
         "one store writes different values to one element of " + lost->array->describe(),
         fmt::format("{} writes {} to {}, and element [{}] writes {}", name_element(coordinates(*lost)),
                     text_of(tile_.bits[lost->element]), lost->array->element_at(lost->pointer),
                     fmt::join(coordinates(*winner), ", "), text_of(tile_.bits[winner->element])),
         coordinates(*lost), lost->array->name,
         "either may win; mask the duplicates, or combine them with an atomic"},
        block_.id);
  }

  /// Does an atomic update. A compare-and-swap that fails writes nothing, so its key is removed from
  /// `released`.
  void update(std::vector<int64_t>& released) {
    const bool is_swap = op_.code == Opcode::AtomicCas;
    Tile* result = op_.results.size() > 1 ? &block_.values[op_.result()] : nullptr;
    if (is_swap) released.clear();
    for (const Target& target : targets_) {
      const size_t i = target.element;
      const uint64_t old = target.pointer.read(bits_),
                     second = is_swap ? block_.values[op_.operands[2]].bits[i] : 0;
      target.pointer.write(bits_, ir::updated_atomically(op_, type_.scalar(), old, tile_.bits[i], second));
      if (is_swap && old == tile_.bits[i]) released.push_back(target.key);
      if (result) result->bits[i] = old;
      if (!context_.comparison) continue;
      context_.comparison->note_update(target.key, op_, block_.standing.block, old, tile_.bits[i],
                                       tile_.shadow(i).error);
      if (result) result->own_shadow(i).error = INFINITY;  // It depends on the order of the blocks.
    }
  }

  Context& context_;
  Block& block_;
  const Op& op_;
  const ir::Type& type_;
  Tile& tile_;  ///< The tile that is loaded or stored.
  const int bits_;
  const bool is_load_;
  const Reach reach_;
  const std::span<const Target> targets_;
};

}  // namespace

void access(Context& context, Block& block, const Op& op, std::vector<Target>& targets) {
  Access(context, block, op, targets).run();
}

}  // namespace anytile::check
