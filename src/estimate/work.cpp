#include "estimate/work.h"

#include <cmath>

#include "analysis/views.h"
#include "check/tile.h"
#include "gpu/layout/mma_layouts.h"
#include "ir/arithmetic.h"
#include "support/support.h"

namespace anytile::estimate {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

constexpr int64_t kSampledBlocks = 256, kSampledTrips = 8, kSampledUnevenTrips = 64, kMostTrips = 1 << 16,
                  kLargestLoadRead = 1024;
/// After evaluating this many elements, loops get the fewest samples, to bound the time.
constexpr int64_t kBudget = 20'000'000;

struct Sample {
  int64_t index;
  double weight;
};

/// The first and last index, and the middles of `between` equal parts of the rest. The weights sum to
/// `count`.
std::vector<Sample> sample(int64_t count, int64_t between) {
  const bool takes_all = count <= between + 2;
  std::vector<Sample> samples;
  const double part = takes_all ? 1 : static_cast<double>(count - 2) / static_cast<double>(between);
  for (int64_t i = 0; i < (takes_all ? count : between); ++i) {
    auto index = takes_all ? i : 1 + static_cast<int64_t>((static_cast<double>(i) + 0.5) * part);
    // Each remainder comes in turn, or a kernel that treats even and odd apart might show only one.
    const int64_t period = std::min<int64_t>(8, std::bit_floor(static_cast<uint64_t>(part)));
    index += ((i - index + period / 2) & (period - 1)) - period / 2;
    samples.push_back({index, part});
  }
  if (!takes_all) samples.insert(samples.end(), {{0, 1}, {count - 1, 1}});
  return samples;
}

class Counter {
 public:
  Counter(const ir::Function& function, const ir::Grid& grid, ir::Arguments arguments,
          const Contents& contents)
      : function_(function),
        dataflow_(function),
        contents_(contents),
        grid_(grid),
        is_needed_(function),
        values_(function),
        work_{{}, {}, {}, ir::ValueMap<double>(function)} {
    find_needed();
    for (size_t i = 0; i < std::min(arguments.size(), function.body.arguments.size()); ++i)
      set(function.body.arguments[i], static_cast<int64_t>(arguments[i]));
  }

  Work run() {
    const auto axes =
        static_cast<double>(std::ranges::count_if(grid_, [](int64_t extent) { return extent > 1; }));
    const auto between = static_cast<int64_t>(std::pow(kSampledBlocks, 1 / std::max(axes, 1.0)));
    // The pieces of a tile block do alike.
    const double pieces = std::max(function_.attrs.get<int>(ir::Attr::Pieces), 1);
    double most_elements = 0;
    for (const Sample z : sample(grid_[2], between))
      for (const Sample y : sample(grid_[1], between))
        for (const Sample x : sample(grid_[0], between)) {
          block_ = {x.index, y.index, z.index};
          const double weight = x.weight * y.weight * z.weight, before = elements_;
          run(function_.body, weight * pieces);
          most_elements = std::max(most_elements, (elements_ - before) / weight);
        }
    if (elements_ > 0)
      work_.longest_block = most_elements * static_cast<double>(ir::block_count(grid_)) / elements_;
    return std::move(work_);
  }

 private:
  /// A tile's values: empty if they are unknown, and a single one if all are equal.
  using Elements = std::vector<uint64_t>;

  const ir::Type& type(Value value) const { return function_.type(value); }
  int width(Value value) const {
    return type(value).element.is_pointer ? 64 : ir::bit_width(type(value).scalar());
  }
  void set(Value value, int64_t number) { values_[value] = {number & low_bits(width(value))}; }
  std::optional<int64_t> number(analysis::Dimension dimension) const {
    if (!dimension.value) return dimension.constant;
    const Elements& elements = values_[dimension.value];
    return elements.empty() ? std::nullopt : std::optional(sign_extend(elements[0], width(dimension.value)));
  }

  /// Marks the values that control flow, masks and the bounds of views depend on.
  void find_needed() {
    std::vector<Value> pending;
    ir::walk(function_.body, [&](const Op& op) {
      if (op.family() == ir::Family::Control)
        std::copy_n(op.operands.begin(), ir::info(op.code).single_operands(), std::back_inserter(pending));
    });
    work_.is_guessed = mark_needed(std::exchange(pending, {}));
    ir::walk(function_.body, [&](const Op& op) {
      if (op.code == Opcode::MakeTensorView)
        pending.insert(pending.end(), op.operands.begin(), op.operands.end());
      if (analysis::is_view_access(op))
        pending.insert(pending.end(), op.list().begin(), op.list().end());
      else if (op.is_access())
        pending.push_back(analysis::access_mask(op));
    });
    mark_needed(std::move(pending));
  }

  /// Returns whether any depends on a load.
  bool mark_needed(std::vector<Value> pending) {
    bool has_load = false;
    std::multimap<Value, Value> sources;
    for (const analysis::Flow& flow : analysis::control_flows(function_)) sources.emplace(flow.to, flow.from);
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      if (!value || std::exchange(is_needed_[value], true)) continue;
      for (auto [source, end] = sources.equal_range(value); source != end; ++source)
        pending.push_back(source->second);
      const Op* op = dataflow_.definition(value);
      if (!op || op->family() == ir::Family::Control || !op->regions.empty() || gpu::is_mma(*op)) continue;
      has_load |= op->is_access();
      if (!op->is_access() || !type(value).element.is_float() || type(value).element.is_pointer)
        std::ranges::copy_if(op->operands, std::back_inserter(pending), [&](Value operand) {
          return operand && type(operand).kind != ir::Type::Kind::Token;
        });
    }
    return has_load;
  }

  void assign(std::span<const Value> variables, std::span<const Value> sources) {
    std::vector<Elements> next(variables.size());
    for (size_t i = 0; i < sources.size(); ++i) next[i] = values_[sources[i]];
    for (size_t i = 0; i < variables.size(); ++i) values_[variables[i]] = std::move(next[i]);
  }

  /// Returns the terminator that it ended at.
  const Op& run(const ir::Block& block, double weight) {
    for (const Op& op : block.ops) {
      if (op.family() == ir::Family::Terminator) return op;
      if (op.family() != ir::Family::Control) {
        count(op, weight);
        if (std::ranges::any_of(op.results, [&](Value result) { return is_needed_[result]; })) evaluate(op);
      } else if (const Op* jump = op.is_loop() ? run_loop(op, weight) : run_if(op, weight)) {
        return *jump;
      }
    }
    return block.ops.back();
  }

  /// This and the next return the terminator that jumps past `op`, if one does.
  const Op* run_if(const Op& op, double weight) {
    const std::optional<int64_t> condition = number({op.operands[0]});
    if (!condition) {
      work_.is_guessed = true;
      guessed_jumps_ += analysis::may_jump_out(op);
      for (const ir::Block& region : op.regions) run(region, weight / 2);
      assign(op.results, {});
      return nullptr;
    }
    const Op& end = run(op.regions[*condition == 0], weight);
    if (end.code != Opcode::Yield) return &end;
    assign(op.results, end.operands);
    return nullptr;
  }

  /// The trip count of a `for`, if its bounds are known.
  std::optional<int64_t> trips_of(const Op& op) const {
    const std::optional<int64_t> lower = number({op.operands[0]}), upper = number({op.operands[1]}),
                                 step = number({op.operands[2]});
    if (!lower || !upper || !step) return std::nullopt;
    if (*step <= 0 || *upper <= *lower) return 0;
    const uint64_t span = static_cast<uint64_t>(*upper) - static_cast<uint64_t>(*lower);
    return static_cast<int64_t>(std::min<uint64_t>((span - 1) / *step + 1, INT64_MAX / 2));
  }

  const Op* run_loop(const Op& op, double weight) {
    assign(op.carried(), op.list());
    const std::optional<int64_t> trips = op.code == Opcode::For ? trips_of(op) : std::nullopt;
    const auto run_trip = [&](Sample trip) -> const Op& {
      if (trips)
        set(op.body().arguments[0],
            static_cast<int64_t>(values_[op.operands[0]][0] + trip.index * values_[op.operands[2]][0]));
      else if (op.code == Opcode::For)
        values_[op.body().arguments[0]] = {};
      spent_ += std::ssize(op.body().ops);
      return run(op.body(), weight * trip.weight);
    };
    if (trips && !analysis::may_jump_out(op) &&
        std::ranges::none_of(op.carried(), [&](Value value) { return is_needed_[value]; })) {
      const bool varies = std::ranges::any_of(
          op.body().ops, [](const Op& inner) { return inner.family() == ir::Family::Control; });
      for (const Sample trip : sample(*trips, spent_ > kBudget ? 1
                                              : varies         ? kSampledUnevenTrips
                                                               : kSampledTrips))
        run_trip(trip);
      return nullptr;
    }
    const int64_t guessed = guessed_jumps_;
    for (int64_t trip = 0; !trips || trip < *trips; ++trip) {
      const bool is_last = trip == kMostTrips || spent_ > 2 * kBudget;
      const Op& end = run_trip({trip, is_last && trips ? static_cast<double>(*trips - trip) : 1});
      if (end.code == Opcode::Return) return &end;
      assign(end.code == Opcode::Break ? op.results : op.carried(), end.operands);
      if (end.code == Opcode::Break) return nullptr;
      if (is_last || (!trips && (op.code == Opcode::For || guessed_jumps_ > guessed))) {
        work_.is_guessed |= !trips;
        assign(op.results, {});
        return nullptr;
      }
    }
    assign(op.results, op.carried());
    return nullptr;
  }

  void evaluate(const Op& op) {
    if (op.code == Opcode::BlockId || op.code == Opcode::GridSize) {
      for (size_t axis = 0; axis < 3; ++axis)
        set(op.results[axis], (op.code == Opcode::BlockId ? block_ : grid_)[axis]);
    } else if (op.code == Opcode::IndexSpaceShape || op.code == Opcode::TensorShape) {
      assign(op.results, {});
      const analysis::View view = analysis::resolve_view(dataflow_, op.operands[0]);
      for (size_t axis = 0; axis < view.axes.size(); ++axis)
        if (const std::optional<int64_t> extent = number(view.axes[axis].extent))
          set(op.results[axis], ceil_div(*extent, view.axes[axis].step));
    } else if (type(op.result()).is_tile()) {
      values_[op.result()] = elements_of(op);
      spent_ += std::ssize(values_[op.result()]);
    }
  }

  /// Of an element that a load reads. Zero if it is masked off or outside its view.
  std::optional<uint64_t> address_of(const Op& load, int64_t element) const {
    const auto at = [&](Value tile) -> std::optional<uint64_t> {
      const Elements& elements = values_[tile];
      return elements.empty() ? std::nullopt : std::optional(elements[element % elements.size()]);
    };
    if (!analysis::is_view_access(load)) {
      const Value mask = analysis::access_mask(load);
      return mask && at(mask) != 1 ? at(mask) : at(load.operands[0]);
    }
    const analysis::View view = analysis::accessed_view(dataflow_, load);
    std::optional<uint64_t> address = at(view.base);
    for (auto axis = view.axes.rbegin(); address && axis != view.axes.rend(); element /= axis++->tile) {
      const auto extent = number(axis->extent), stride = number(axis->stride), index = number({axis->index});
      if (!extent || !stride || !index) return std::nullopt;
      const uint64_t coordinate = static_cast<uint64_t>(*index) * axis->step + element % axis->tile;
      if (coordinate >= static_cast<uint64_t>(*extent)) return 0;
      *address += coordinate * *stride * ir::byte_size(view.scalar);
    }
    return address;
  }

  Elements loaded_by(const Op& load) const {
    const ir::Type& tile = type(load.result());
    if (tile.size() > kLargestLoadRead) return {};
    Elements elements(tile.size());
    const Value padding = analysis::masked_result(load);
    for (int64_t i = 0; i < tile.size(); ++i) {
      const std::optional<uint64_t> address = address_of(load, i);
      if (address == 0 && padding && values_[padding].size() == 1) elements[i] = values_[padding][0];
      if (address == 0) continue;
      const std::optional<uint64_t> bits =
          address ? contents_.read(*address, tile.element.bytes()) : std::nullopt;
      if (!bits) return {};
      elements[i] = *bits & low_bits(width(load.result()));
    }
    return elements;
  }

  Elements elements_of(const Op& op) const {
    if (op.family() == ir::Family::Read) return loaded_by(op);
    if (op.code == Opcode::Special) return {0};
    if (op.code == Opcode::Constant)
      return {op.attrs.integers(ir::Attr::Values).begin(), op.attrs.integers(ir::Attr::Values).end()};
    const bool moves = op.family() == ir::Family::Rearrange || op.code == Opcode::Extract;
    if (op.code != Opcode::Iota && !op.is_arithmetic() && !moves) return {};
    std::vector<std::span<const uint64_t>> operands;
    bool is_uniform = op.code != Opcode::Iota;
    for (const Value operand : op.operands) {
      if (operands.emplace_back(values_[operand]).empty()) return {};
      is_uniform &= operands.back().size() == 1;
    }
    if (op.code == Opcode::Assume || (is_uniform && !op.is_elementwise())) return values_[op.operands[0]];
    if (op.code == Opcode::Extract) {
      // As for the record of a list's member.
      const int64_t size = type(op.result()).size();
      if (type(op.result()).rank() != 1 || operands[1][0] >= operands[0].size() / size) return {};
      const std::span<const uint64_t> part = operands[0].subspan(operands[1][0] * size, size);
      return {part.begin(), part.end()};
    }
    if (moves) {
      const check::Tile source{values_[op.operands[0]]};
      check::Tile moved;
      check::rearrange(function_, op, std::array{&source}, moved);
      return std::move(moved.bits);
    }
    Elements result(is_uniform ? 1 : type(op.result()).size());
    if (op.is_elementwise())
      ir::Arithmetic(function_, op).apply(operands, result);
    else
      for (size_t i = 0; i < result.size(); ++i) result[i] = i & low_bits(width(op.result()));
    return result;
  }

  /// The fraction of an access's elements that are in bounds and not masked off.
  std::optional<double> enabled_share(const Op& access) const {
    if (!analysis::is_view_access(access)) {
      const Value mask = analysis::access_mask(access);
      if (!mask) return 1;
      if (values_[mask].empty()) return std::nullopt;
      return static_cast<double>(std::ranges::count(values_[mask], 1)) /
             static_cast<double>(values_[mask].size());
    }
    double share = 1;
    for (const analysis::ViewAxis& axis : analysis::accessed_view(dataflow_, access).axes) {
      const std::optional<int64_t> extent = number(axis.extent), index = number({axis.index});
      if (!extent || !index) return std::nullopt;
      const double room =
          static_cast<double>(*extent) / static_cast<double>(axis.tile) - static_cast<double>(*index);
      share *= *index < 0 ? 0 : std::clamp(room, 0.0, 1.0);
    }
    return share;
  }

  int64_t least_stride_of(const Op& access) const {
    std::optional<int64_t> least;
    for (const analysis::ViewAxis& axis : analysis::accessed_view(dataflow_, access).axes)
      if (axis.tile > 1)
        least = std::min(least.value_or(INT64_MAX),
                         std::abs(std::max(number(axis.stride).value_or(1), -INT64_MAX)));
    return least.value_or(1);
  }

  void count(const Op& op, double weight) {
    const auto size = [&](Value tile) { return weight * static_cast<double>(type(tile).size()); };
    if (op.results.empty()) return;
    work_.runs[op.result()] += weight;
    elements_ += size(op.result());
    if (op.is_access()) {
      const std::optional<double> share = enabled_share(op);
      Work::Elements& elements = work_.accesses[op.result()];
      elements.all += size(analysis::accessed_tile(op));
      elements.enabled += size(analysis::accessed_tile(op)) * share.value_or(1);
      elements.is_known &= share.has_value();
      if (analysis::is_view_access(op)) elements.least_stride = least_stride_of(op);
    } else if (gpu::is_mma(op)) {
      const ir::Type& first = type(op.operands[0]);
      work_.in_mmas[first.scalar()] += 2 * size(op.result()) * static_cast<double>(first.shape.back());
    } else if ((op.family() == ir::Family::Float || op.code == Opcode::Reduce || op.code == Opcode::Scan) &&
               type(op.operands[0]).element.is_float()) {
      const bool is_double = type(op.operands[0]).scalar() == ir::Scalar::F64;  // Narrower ones work in f32.
      work_.in_other_floats[is_double ? ir::Scalar::F64 : ir::Scalar::F32] +=
          size(op.operands[0]) * (op.code == Opcode::Fma ? 2 : 1);
    }
  }

  const ir::Function& function_;
  const analysis::Dataflow dataflow_;
  const Contents& contents_;
  ir::Grid grid_, block_ = {};
  ir::ValueMap<bool> is_needed_;
  ir::ValueMap<Elements> values_;
  int64_t spent_ = 0, guessed_jumps_ = 0;
  double elements_ = 0;  ///< Of all results so far.
  Work work_;
};

}  // namespace

Work count_work(const ir::Function& function, const ir::Grid& grid, ir::Arguments arguments,
                const Contents& contents) {
  return Counter(function, grid, arguments, contents).run();
}

}  // namespace anytile::estimate
