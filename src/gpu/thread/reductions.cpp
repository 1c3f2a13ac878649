// Reductions and scans. Both take the bits of their axis out of the layout one kind at a time.
#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {
namespace {

using fmt::format;
using ir::Attr;
using ir::Op;
using ir::Value;

/// Reading more warps' totals than this into every thread is slower than shuffling them.
constexpr int kWarpBitsToRegisters = 3;

std::vector<Expr> elements_at(const std::vector<Fragment>& fragments, const Layout& layout, const Expr& r) {
  std::vector<Expr> elements;
  elements.reserve(fragments.size());
  for (const Fragment& fragment : fragments) elements.push_back(fragment.at(layout, r));
  return elements;
}

bool commutes(const Op& reduction) {
  using ir::Opcode;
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

}  // namespace

ThreadLowering::Fragments ThreadLowering::identities(const Op& op, const Layout& layout) {
  Fragments totals;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const ir::Element element = type(op.operands[i]).element;
    totals.push_back(fill_fragment(fresh("total"), element, layout, [&](const Layout&, const Expr&) {
      return literal(element.scalar, op.attrs.integers(Attr::Identities)[i]);
    }));
  }
  return totals;
}

ThreadLowering::Fragments ThreadLowering::reduce_registers(const Op& op, const Layout& layout,
                                                           uint32_t positions,
                                                           const std::vector<Elements>& inputs) {
  const Layout reduced = without(layout, positions & layout.registers.reach());
  Fragments totals = identities(op, reduced.compact());
  repeat(layout.register_count(), 1, [&](const Expr& r) {
    std::vector<Expr> next;
    next.reserve(inputs.size());
    for (const Elements& input : inputs) next.push_back(input(layout, r));
    combine(op, elements_at(totals, reduced, r), next, elements_at(totals, reduced, r));
  });
  return totals;
}

void ThreadLowering::reduce_lanes(const Op& op, Fragments& totals, uint32_t positions) {
  Layout layout = totals[0].layout;
  for (uint32_t& base : layout.lanes.bases) {
    if (!(base & positions)) continue;
    const uint32_t lane_bit = layout.lanes.source_of(base);
    Fragments others;
    for (const Fragment& total : totals) {
      others.push_back(declare_fragment(fresh("other"), total.registers.element, layout));
      add(Shuffle{others.back().registers, total.registers, "r",
                  format("(thread ^ {}) & {}", lane_bit, schedule_.threads.lanes - 1)});
    }
    repeat(layout.register_count(), 1, [&](const Expr& r) {
      // Both lanes combine in the same order, so they agree even if the function does not commute.
      std::vector<Expr> own, lower, upper;
      for (size_t i = 0; i < totals.size(); ++i) {
        own.push_back(totals[i].registers.at(r));
        lower.push_back(format("thread & {} ? {} : {}", lane_bit, others[i].registers.at(r), own[i]));
        upper.push_back(format("thread & {} ? {} : {}", lane_bit, own[i], others[i].registers.at(r)));
      }
      if (commutes(op))
        combine(op, own, elements_at(others, others[0].layout, r), own);
      else
        combine(op, lower, upper, own);
    });
    base = 0;
  }
  for (Fragment& total : totals) total.layout = layout;
}

void ThreadLowering::lower_reduce(const Op& op) {
  const ir::Shape& shape = type(op.operands[0]).shape;
  const auto axis = op.attrs.get<size_t>(Attr::Axis);
  const uint32_t positions = LinearMap{axis_bits(shape, axis)}.reach();
  Layout layout = layouts_.operations.at(&op);
  std::vector<Elements> inputs;
  for (const Value operand : op.operands) inputs.push_back(prepared_elements(operand, layout));
  for (;;) {
    Fragments totals = reduce_registers(op, layout, positions, inputs);
    reduce_lanes(op, totals, positions);
    if (!(totals[0].layout.warps.reach() & positions)) {
      for (size_t i = 0; i < totals.size(); ++i)
        bind(op.results[i], {totals[i].registers, totals[i].layout.then(dropping_axis(shape, axis))});
      return;
    }
    layout = gather_warps(totals[0].layout, positions);
    for (size_t i = 0; i < totals.size(); ++i)
      inputs[i] = [gathered = convert(totals[i], layout)](const Layout& in, const Expr& r) {
        return gathered.at(in, r);
      };
  }
}

/// Takes the bits of the axis a few at a time, from the lowest. Each step merges neighbouring runs, and notes
/// for each what comes before it among them. A run's offset is then the sum of those notes, from the top
/// down.
void ThreadLowering::lower_scan(const Op& op) {
  const bool reverse = op.attrs.flag(Attr::Reverse);
  const Layout& layout = layouts_.operations.at(&op);
  std::vector<Elements> inputs;
  for (const Value operand : op.operands) inputs.push_back(prepared_elements(operand, layout));
  std::vector<Fragments> levels{reduce_registers(op, layout, 0, inputs)};
  Fragments totals = levels[0];
  uint32_t done = 0;
  for (const std::vector<uint32_t>& bits :
       scan_steps(layout, axis_bits(type(op.operands[0]).shape, op.attrs.get<size_t>(Attr::Axis)))) {
    const Layout runs = without(layout, done).compact();
    done |= LinearMap{bits}.reach();
    const Layout merged_layout = without(layout, done).compact();
    Layout gathered = merged_layout;
    gathered.registers.bases.insert(gathered.registers.bases.end(), bits.begin(), bits.end());
    for (Fragment& total : totals) total = convert(total, gathered);
    const Fragments merged = identities(op, merged_layout),
                    &before = levels.emplace_back(identities(op, runs));
    LinearMap run_number = LinearMap::identity(exponent_of(type(op.operands[0]).size()));
    for (uint32_t& base : run_number.bases) base = LinearMap{bits}.source_of(base);

    const int64_t count = int64_t{1} << bits.size();
    repeat(count, 1, [&](const Expr& step) {
      const Expr run = reverse ? format("({} - {})", count - 1, step) : step;
      repeat(runs.register_count(), 1, [&](const Expr& r) {
        const std::vector<Expr> sums =
            elements_at(merged, merged_layout, merged_layout.registers_for(runs).spell(r));
        for (size_t i = 0; i < sums.size(); ++i)
          emit("{0} = {1} == {2} ? {3} : {0};", before[i].registers.at(r), position(runs.then(run_number), r),
               run, sums[i]);
      });
      repeat(merged_layout.register_count(), 1, [&](const Expr& r) {
        const std::vector<Expr> sums = elements_at(merged, merged_layout, r);
        combine(
            op, sums,
            elements_at(totals, gathered, format("({} + {} * {})", r, run, merged_layout.register_count())),
            sums);
      });
    });
    totals = merged;
  }
  for (size_t level = levels.size() - 1; level-- > 0;) {
    const Layout& own = levels[level][0].layout;
    repeat(own.register_count(), 1, [&](const Expr& r) {
      const std::vector<Expr> sums = elements_at(levels[level], own, r);
      combine(op, elements_at(levels[level + 1], own, r), sums, sums);
    });
  }
  for (size_t i = 0; i < op.results.size(); ++i) bind(op.results[i], levels[0][i]);
}

}  // namespace anytile::codegen::gpu
