// Reductions and scans. Both take the bits of their axis out of the layout one kind at a time.
#include "gpu/lower/operations.h"

namespace anytile::gpu {
namespace {

/// One for each operand.
using Fragments = std::vector<Fragment>;

/// Reading more warps' totals than this into every thread is slower than shuffling them.
constexpr int kWarpBitsToRegisters = 3;
constexpr int64_t kManyTotals = 8;

std::vector<Val> elements_at(const Fragments& fragments, const Layout& layout, Val r) {
  std::vector<Val> elements;
  elements.reserve(fragments.size());
  for (const Fragment& fragment : fragments) elements.push_back(fragment.at(layout, r));
  return elements;
}

void set_elements(const Fragments& fragments, const Layout& layout, Val r, std::span<const Val> elements) {
  for (size_t i = 0; i < fragments.size(); ++i)
    set(fragments[i].registers, map_bits(fragments[i].layout.registers_for(layout), r), elements[i]);
}

bool commutes(const Op& reduction) {
  constexpr std::array kCommutative{Opcode::AddF, Opcode::MulF, Opcode::MaxF, Opcode::MinF,
                                    Opcode::AddI, Opcode::MulI, Opcode::MaxI, Opcode::MinI,
                                    Opcode::AndI, Opcode::OrI,  Opcode::XorI};
  const Op* combiner = ir::sole_combiner(reduction);
  return combiner && contains(kCommutative, combiner->code);
}

Layout without(const Layout& layout, uint32_t positions) {
  return {layout.registers.masked(~positions), layout.lanes.masked(~positions),
          layout.warps.masked(~positions)};
}

/// `layout`, with some of the `positions` that tell its warps apart moved to registers and idle lanes.
Layout gather_warps(Layout layout, uint32_t positions) {
  int in_registers = 0;
  for (uint32_t& base : layout.warps.bases) {
    if (!(base & positions)) continue;
    const auto idle_lane = std::ranges::find(layout.lanes.bases, 0);
    if (in_registers++ < kWarpBitsToRegisters)
      layout.registers.bases.push_back(std::exchange(base, 0));
    else if (idle_lane != layout.lanes.bases.end())
      std::swap(*idle_lane, base);
  }
  return layout;
}

/// Groups the bits of a scan's axis. Those of warps go together, because each step over them costs a barrier.
std::vector<std::vector<uint32_t>> scan_steps(const Layout& layout, const std::vector<uint32_t>& bits) {
  std::vector<std::vector<uint32_t>> steps;
  for (const uint32_t bit : bits) {
    const bool joins = !steps.empty() && layout.warps.source_of(bit) &&
                       layout.warps.source_of(steps.back()[0]) && steps.back().size() < kWarpBitsToRegisters;
    (joins ? steps.back() : steps.emplace_back()).push_back(bit);
  }
  return steps;
}

class Combiner {
 public:
  Combiner(Context& context, const Op& op)
      : context_(context),
        out_(context.out),
        op_(op),
        shape_(context.type(op.operands[0]).shape),
        axis_(op.attrs.get<size_t>(Attr::Axis)) {}

  void reduce() {
    const uint32_t positions = LinearMap{axis_bits(shape_, axis_)}.reach();
    Layout layout = context_.layout_of(op_.operands[0]);
    std::vector<Elements> inputs = operands();
    std::optional<Layout> wanted;
    for (;;) {
      Fragments totals = reduce_registers(layout, positions, inputs);
      const Layout unscattered = without(totals[0].layout, positions);
      const bool scatters = is_worth_scattering(totals[0].layout, positions);
      if (scatters) scatter_over_lanes(totals[0], positions);
      if (scatters && !wanted) wanted = unscattered;
      reduce_lanes(totals, positions);
      if (!(totals[0].layout.warps.reach() & positions)) {
        if (wanted) totals[0] = convert(context_, totals[0], *wanted);
        for (size_t i = 0; i < totals.size(); ++i)
          context_.bind(op_.results[i],
                        {totals[i].registers, totals[i].layout.then(dropping_axis(shape_, axis_))});
        return;
      }
      layout = gather_warps(totals[0].layout, positions);
      for (size_t i = 0; i < totals.size(); ++i) inputs[i] = convert(context_, totals[i], layout).elements();
    }
  }

  /// Takes the bits of the axis a few at a time, from the lowest. Each step merges neighbouring runs, and
  /// notes for each what comes before it among them. A run's offset is then the sum of those notes, from the
  /// top down.
  void scan() {
    const Layout layout = context_.layout_of(op_.result());
    std::vector<Fragments> levels{reduce_registers(layout, 0, operands())};
    Fragments totals = levels[0];
    uint32_t done = 0;
    for (const std::vector<uint32_t>& bits : scan_steps(layout, axis_bits(shape_, axis_))) {
      levels.push_back(identities(without(layout, done).compact()));
      done |= LinearMap{bits}.reach();
      totals = merge_runs(totals, without(layout, done).compact(), bits, levels.back());
    }
    for (size_t level = levels.size() - 1; level-- > 0;) {
      const Layout& own = levels[level][0].layout;
      out_.repeat(own.register_count(), 1, [&](Val r) {
        const std::vector<Val> before = elements_at(levels[level + 1], own, r);
        set_elements(levels[level], own, r, combine(before, elements_at(levels[level], own, r)));
      });
    }
    for (size_t i = 0; i < op_.results.size(); ++i) context_.bind(op_.results[i], levels[0][i]);
  }

 private:
  std::vector<Elements> operands() const {
    std::vector<Elements> inputs;
    for (const Value operand : op_.operands) inputs.push_back(context_.elements(operand));
    return inputs;
  }

  std::vector<Val> combine(std::span<const Val> first, std::span<const Val> second) {
    const ir::Block& body = op_.body();
    for (size_t i = 0; i < first.size(); ++i) {
      context_.scalars[body.arguments[2 * i]] = first[i];
      context_.scalars[body.arguments[2 * i + 1]] = second[i];
    }
    lower_body(context_, body);
    out_.stand_for(op_);
    std::vector<Val> results;
    for (const Value result : body.ops.back().operands) results.push_back(context_.scalars[result]);
    return results;
  }

  Fragments identities(const Layout& layout) {
    Fragments totals;
    for (size_t i = 0; i < op_.operands.size(); ++i) {
      const ir::Element element = context_.type(op_.operands[i]).element;
      totals.push_back(fill_fragment(out_, "total", element, layout, [&](const Layout&, Val) {
        return out_.constant(element.scalar, op_.attrs.integers(Attr::Identities)[i]);
      }));
    }
    return totals;
  }

  Fragments reduce_registers(const Layout& layout, uint32_t positions, const std::vector<Elements>& inputs) {
    const Layout reduced = without(layout, positions & layout.registers.reach());
    Fragments totals = identities(reduced.compact());
    out_.repeat(layout.register_count(), 1, [&](Val r) {
      std::vector<Val> next;
      next.reserve(inputs.size());
      for (const Elements& input : inputs) next.push_back(input(layout, r));
      set_elements(totals, reduced, r, combine(elements_at(totals, reduced, r), next));
    });
    return totals;
  }

  /// With many totals in each thread, the warps would each write them all and read every other's.
  bool is_worth_scattering(const Layout& layout, uint32_t positions) const {
    return commutes(op_) && context_.threads.ctas == 1 && layout.register_count() >= kManyTotals &&
           layout.register_count() <= kMaxRegisters && (layout.lanes.reach() & positions) != 0 &&
           std::popcount(layout.warps.reach() & positions) <= kWarpBitsToRegisters &&
           (layout.warps.reach() & positions) != 0;
  }

  /// Two lanes each take half of the totals that both have, so every step shuffles half as many as the last.
  void scatter_over_lanes(Fragment& total, uint32_t positions) {
    for (int bit = 0; bit < total.layout.lanes.bits() && total.layout.register_count() > 1; ++bit) {
      if (!(total.layout.lanes.bases[bit] & positions)) continue;
      Layout halved = total.layout;
      halved.lanes.bases[bit] = halved.registers.bases.back();
      halved.registers.bases.pop_back();
      const Val is_lower = equal(context_.thread & (int64_t{1} << bit), 0);
      total = fill_fragment(out_, "total", total.element(), halved, [&](const Layout&, Val r) {
        const Val first = get(total.registers, r), second = get(total.registers, r + halved.register_count());
        const Val received = out_.add(
            Opcode::Shuffle, {select(is_lower, second, first), context_.lane() ^ (int64_t{1} << bit)},
            {first.type()})[0];
        return combine(std::array{select(is_lower, first, second)}, std::array{received})[0];
      });
    }
  }

  void reduce_lanes(Fragments& totals, uint32_t positions) {
    const Layout layout = totals[0].layout;
    for (const uint32_t base : layout.lanes.bases) {
      if (!(base & positions)) continue;
      const uint32_t lane_bit = layout.lanes.source_of(base);
      out_.repeat(layout.register_count(), 1, [&](Val r) {
        std::vector<Val> own = elements_at(totals, layout, r), other;
        other.reserve(own.size());
        for (const Val element : own)
          other.push_back(
              out_.add(Opcode::Shuffle, {element, context_.lane() ^ lane_bit}, {element.type()})[0]);
        // Both lanes combine in the same order, so they agree even if the function does not commute.
        for (size_t i = 0; !commutes(op_) && i < own.size(); ++i) {
          const Val is_lower = equal(context_.thread & lane_bit, 0);
          std::tie(own[i], other[i]) =
              std::pair{select(is_lower, own[i], other[i]), select(is_lower, other[i], own[i])};
        }
        set_elements(totals, layout, r, combine(own, other));
      });
    }
    for (Fragment& total : totals) total.layout.lanes = layout.lanes.masked(~positions);
  }

  /// Returns the totals of the runs that `bits` tell apart, and puts in `before` what precedes each among
  /// them.
  Fragments merge_runs(Fragments totals, const Layout& merged_layout, const std::vector<uint32_t>& bits,
                       const Fragments& before) {
    const Layout& runs = before[0].layout;
    Layout gathered = merged_layout;
    gathered.registers.bases.insert(gathered.registers.bases.end(), bits.begin(), bits.end());
    for (Fragment& total : totals) total = convert(context_, total, gathered);
    Fragments merged = identities(merged_layout);
    LinearMap run_number = LinearMap::identity(exponent_of(ir::size_of(shape_)));
    for (uint32_t& base : run_number.bases) base = LinearMap{bits}.source_of(base);
    const int64_t count = int64_t{1} << bits.size();
    out_.repeat(count, 1, [&](Val step) {
      const Val run = op_.attrs.flag(Attr::Reverse) ? out_.i32(count - 1) - step : step;
      out_.repeat(runs.register_count(), 1, [&](Val r) {
        const Val is_next = equal(context_.position(runs.then(run_number), r), run);
        for (size_t i = 0; i < merged.size(); ++i) {
          const Val so_far = merged[i].at(runs, r);
          set(before[i].registers, r, select(is_next, so_far, get(before[i].registers, r)));
        }
      });
      out_.repeat(merged_layout.register_count(), 1, [&](Val r) {
        const std::vector<Val> so_far = elements_at(merged, merged_layout, r);
        set_elements(
            merged, merged_layout, r,
            combine(so_far, elements_at(totals, gathered, r + run * merged_layout.register_count())));
      });
    });
    return merged;
  }

  Context& context_;
  ThreadBuilder& out_;
  const Op& op_;
  const ir::Shape& shape_;
  size_t axis_;
};

/// The steps for a tile that is in the workspace would take minutes to compile if unrolled.
bool is_in_workspace(const Context& context, const Op& op) {
  return context.type(op.operands[0]).size() > kMaxRegisters * context.threads.threads();
}

}  // namespace

void lower_reduce(Context& context, const Op& op) {
  context.out.with_rolled_loops(is_in_workspace(context, op), [&] { Combiner(context, op).reduce(); });
}

void lower_scan(Context& context, const Op& op) {
  context.out.with_rolled_loops(is_in_workspace(context, op), [&] { Combiner(context, op).scan(); });
}

}  // namespace anytile::gpu
