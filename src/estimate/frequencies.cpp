#include "estimate/frequencies.h"

#include "gpu/ir/schedule.h"
#include "transform/editor.h"

namespace anytile::estimate {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Value;

/// The values that some effect depends on. The platform's compiler drops what makes the rest.
ir::ValueMap<bool> live_values(const analysis::Dataflow& program) {
  ir::ValueMap<bool> is_live(program.function());
  std::vector<Value> work;
  const auto add_operands = [&](const Op& op) {
    work.insert(work.end(), op.operands.begin(), op.operands.end());
  };
  ir::walk(program.function().body, [&](const Op& op) {
    if (op.family() > ir::Family::Pure && op.code != Opcode::Get && op.code != Opcode::Set) add_operands(op);
  });
  while (!work.empty()) {
    const Value value = work.back();
    work.pop_back();
    if (!value || std::exchange(is_live[value], true)) continue;
    if (const Op* maker = program.definition(value)) add_operands(*maker);
    for (const Op* user : program.users(value))
      if (user->code == Opcode::Set && user->operands[0] == value) add_operands(*user);
  }
  return is_live;
}

class FrequencyCounter {
 public:
  FrequencyCounter(const analysis::Dataflow& program, const ir::Block& role, const Work& work)
      : program_(program), work_(work), is_live_(live_values(program)), variances_(program.function()) {
    ir::walk(role, [&](const Op& op) {
      int& depth = depths_[origin_of(op)];
      depth = std::max(depth, program.loop_depth(program.block_of(op)));
    });
    for (const Value parameter : program.function().body.arguments) variances_[parameter].is_constant = false;
    visit(role, 0);
  }

  std::vector<std::pair<const Op*, Frequency>> counted;

 private:
  /// What a value changes with.
  struct Variance {
    bool is_constant = true;  ///< In each trip of an unrolled `repeat`.
    int loop_depth = 0;
    uint32_t repeats = 0;  ///< A bit for each of those around it.
  };

  Variance variance_of(const Op& op) const {
    const int depth = program_.loop_depth(program_.block_of(op));
    if (op.code == Opcode::Constant) return {};
    if (op.code == Opcode::Special) return {false};
    if (op.code == Opcode::Get && program_.function().type(op.operands[0]).size() > 1)
      return {false, depth, variances_[op.operands[1]].repeats};
    if (op.family() > ir::Family::Pure) return {false, depth, (1U << trips_.size()) - 1};
    Variance all;
    for (const Value operand : op.operands) {
      const Variance own = operand ? variances_[operand] : Variance{};
      all = {all.is_constant && own.is_constant, std::max(all.loop_depth, own.loop_depth),
             all.repeats | own.repeats};
    }
    return all;
  }

  double repeats_of(const Op& op, Variance variance) const {
    if (op.family() <= ir::Family::Pure && !is_live_[op.result()]) return 0;
    if (variance.is_constant || variance.loop_depth < program_.loop_depth(program_.block_of(op))) return 0;
    // A constant that is added to an address becomes part of the access.
    if (op.code == Opcode::AddI || op.code == Opcode::Offset)
      for (const size_t side : {0, 1})
        if (variances_[op.operands[side]].is_constant)
          variance.repeats = variances_[op.operands[1 - side]].repeats;
    double repeats = 1;
    for (size_t level = 0; level < trips_.size(); ++level)
      repeats *= variance.repeats >> level & 1 ? trips_[level] : 1;
    return repeats;
  }

  /// Whether it moves the elements of vectors that an edge cuts.
  bool is_for_edges(const Op& when) const {
    return transform::has_op(when.body(), [&](const Op& op) {
      const auto widest = widths_.find(origin_of(op));
      return is_global_access(op) && widest != widths_.end() && widest->second > op.attrs.get(Attr::Width);
    });
  }

  static bool is_global_access(const Op& op) {
    return (op.code == Opcode::Load || op.code == Opcode::Store) && !op.operands[2];
  }

  void visit(const ir::Block& block, double runs) {
    const int depth = program_.loop_depth(&block);
    for (const Op& op : block.ops) {
      // Of an operation that passes have copied out of its loop, the copy inside stands for all.
      if (const Value origin = origin_of(op); origin && op.regions.empty())
        runs = depths_.at(origin) == depth ? work_.runs[origin] : 0;
      const Variance variance = variance_of(op);
      for (const Value result : op.results) variances_[result] = variance;
      if (is_global_access(op)) widths_.try_emplace(origin_of(op), op.attrs.get(Attr::Width));
      if (op.code == Opcode::Repeat) {
        variances_[op.body().arguments[0]] = {op.attrs.get<gpu::Unroll>(Attr::Unroll) != gpu::Unroll::Never,
                                              0, 1U << trips_.size()};
        trips_.push_back(static_cast<double>(ceil_div(op.attrs.get(Attr::Count), op.attrs.get(Attr::Step))));
        visit(op.body(), runs);
        trips_.pop_back();
      } else if (op.code == Opcode::When) {
        if (!is_for_edges(op)) visit(op.body(), runs);
      } else if (op.code != Opcode::Roles) {
        for (const ir::Block& region : op.regions) {
          for (const Value argument : region.arguments)
            variances_[argument] = {false, program_.loop_depth(&region)};
          visit(region, runs);
        }
        if (const double repeats = repeats_of(op, variance); runs * repeats > 0)
          counted.push_back({&op, {runs, repeats}});
      }
    }
  }

  const analysis::Dataflow& program_;
  const Work& work_;
  ir::ValueMap<bool> is_live_;
  ir::ValueMap<Variance> variances_;
  std::vector<double> trips_;  ///< Of each `repeat` around this point.
  // By origin.
  std::map<Value, int> depths_;
  std::map<Value, int64_t> widths_;
};

}  // namespace

std::vector<std::pair<const Op*, Frequency>> frequencies_in(const analysis::Dataflow& program,
                                                            const ir::Block& role, const Work& work) {
  return FrequencyCounter(program, role, work).counted;
}

}  // namespace anytile::estimate
