#include "gpu/transform/layout_solver.h"

#include "gpu/layout/warp_mma.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kProhibitive = int64_t{1} << 32;
/// Beside wgmma, a larger conversion would take shared memory from the pipelines' stages.
constexpr int64_t kLargestConversionBesideWgmma = 32 << 10;

class Solver {
 public:
  Solver(const KernelAnalysis& kernel, const Target& target)
      : kernel_(kernel),
        target_(target),
        has_wgmma_(transform::has_op(kernel.function.body, is_wgmma)),
        nodes_(kernel.function.types.size()) {
    for (uint32_t id = 0; id < nodes_.size(); ++id)
      nodes_[id] = {id, kernel.sources.is_materialised({id}) ? kernel.type({id}).size() : 0,
                    kernel.dataflow.block_of(Value{id})};
  }

  LayoutSolution run() {
    ir::walk(kernel_.function.body, [&](const Op& op) { connect(op); });
    for (const analysis::Flow& flow : analysis::control_flows(kernel_.function))
      if (kernel_.sources.is_materialised(flow.to)) demand(flow.to.id, flow.from);
    for (const Anchor& anchor : anchors_) anchors_of_[group_of(anchor.node)].push_back(&anchor);
    for (const Link& link : links_)
      for (const size_t group : std::set{group_of(link.from), group_of(link.to.id)})
        links_of_[group].push_back(&link);

    std::vector<size_t> groups;
    for (size_t node = 0; node < nodes_.size(); ++node)
      if (group_of(node) == node && nodes_[node].size > 0) groups.push_back(node);
    for (const Anchor& anchor : anchors_)
      if (anchor.kind == Anchor::Kind::Accumulator && unit_of(*anchor.op) != Unit::Fma)
        layouts_[group_of(anchor.node)] = anchor.proposal;
    std::ranges::stable_sort(groups, std::greater<>(), [&](size_t group) {
      return std::pair(nodes_[group].size, anchors_of_.contains(group));
    });
    for (const size_t group : groups)
      if (!layouts_.contains(group)) decide(group);

    LayoutSolution solution;
    for (uint32_t id = 0; id < kernel_.function.types.size(); ++id)
      if (kernel_.sources.is_materialised({id})) solution.tiles[{id}] = layouts_.at(group_of(id));
    for (const Anchor& anchor : anchors_) {
      if (anchor.kind == Anchor::Kind::OperandA || anchor.kind == Anchor::Kind::OperandB) continue;
      solution.operations[anchor.op] = cheapest_way(anchor, layouts_.at(group_of(anchor.node))).layout;
    }
    return solution;
  }

 private:
  /// One for each value, then one for each anchor.
  struct Node {
    size_t parent = 0;
    int64_t size = 0;
    const ir::Block* block = nullptr;
  };
  /// An operation that has an opinion on the layout of a tile.
  struct Anchor {
    enum class Kind : uint8_t { Indifferent, Access, Copy, Accumulator, OperandA, OperandB };
    Kind kind;
    const Op* op;
    size_t node;
    Layout proposal;
    std::optional<AccessPattern> pattern;
  };
  /// No conversion is needed if `to` has the threads of `from`, seen through `positions`.
  struct Link {
    size_t from;
    Value to;
    LinearMap positions;
  };

  size_t group_of(size_t node) {
    while (nodes_[node].parent != node) node = nodes_[node].parent = nodes_[nodes_[node].parent].parent;
    return node;
  }

  void link(size_t node, Value value, const LinearMap& positions) {
    if (!kernel_.sources.is_rematerialised(value))
      links_.push_back({node, kernel_.sources[value].tile, positions.then(kernel_.sources[value].positions)});
  }

  void demand(size_t node, Value value) {
    if (!value || kernel_.sources.is_rematerialised(value)) return;
    const TileSources::Source& source = kernel_.sources[value];
    if (source.positions != LinearMap::identity(source.positions.bits()))
      return links_.push_back({node, source.tile, source.positions});
    const size_t a = group_of(node), b = group_of(source.tile.id);
    nodes_[std::max(a, b)].parent = std::min(a, b);
  }

  size_t add_anchor(Anchor::Kind kind, const Op& op, Value tile, Layout proposal,
                    std::optional<AccessPattern> pattern = {}) {
    nodes_.push_back({nodes_.size(), kernel_.type(tile).size(), kernel_.dataflow.block_of(op)});
    anchors_.push_back({kind, &op, nodes_.size() - 1, std::move(proposal), std::move(pattern)});
    demand(anchors_.back().node, tile);
    return anchors_.back().node;
  }

  ThreadShape threads_at(const Op& op) const {
    return threads_of(kernel_.dataflow, kernel_.dataflow.block_of(op));
  }

  /// For an operation that can work in any layout of its operands.
  size_t add_indifferent_anchor(const Op& op) {
    const size_t node = add_anchor(Anchor::Kind::Indifferent, op, op.operands[0],
                                   default_layout(kernel_.type(op.operands[0]).size(), threads_at(op)));
    for (const Value operand : op.operands) demand(node, operand);
    return node;
  }

  void connect_mma(const Op& op) {
    const MmaShape shape = mma_shape(kernel_.function, op);
    const Layout layout = is_wgmma(op) ? wgmma_layout(shape, threads_at(op))
                          : unit_of(op) == Unit::Warp
                              ? WarpMmaLayouts(kernel_.function, op, target_.matrix_unit).accumulator
                              : register_tiled_layout(shape, threads_at(op));
    const size_t node = add_anchor(Anchor::Kind::Accumulator, op, op.result(), layout);
    for (const Value operand : std::span(op.operands).subspan(2)) demand(node, operand);
    if (op.attrs.flag(Attr::AInRegisters))
      add_anchor(Anchor::Kind::OperandA, op, op.operands[0], layout_of_a(kernel_.function, op, target_));
    // Only a B of 16 bits can lie in shared memory whichever way the threads hold it.
    const ir::Type& b = kernel_.type(op.operands[1]);
    if (!is_wgmma(op) || b.is_shared() || b.element.bytes() == 2) return;
    // One that the kernel has transposed is K-major already.
    if (const TileSources::Source& source = kernel_.sources[op.operands[1]];
        source.tile && source.positions == LinearMap::identity(source.positions.bits()))
      add_anchor(Anchor::Kind::OperandB, op, op.operands[1], transposing_layout(b.shape, threads_at(op)));
  }

  /// A thread has a vector of one row of B, and most lanes have different rows.
  static Layout transposing_layout(const ir::Shape& shape, ThreadShape threads) {
    constexpr int64_t kVector = 8;
    std::vector<uint32_t> order = axis_bits(shape, shape.size() - 1);
    const std::vector<uint32_t> rows = axis_bits(shape, shape.size() - 2);
    order.insert(order.begin() + std::min<int64_t>(exponent_of(2 * kVector), std::ssize(order)), rows.begin(),
                 rows.end());
    return blocked_layout(order, kVector, threads);
  }

  /// Of writing B to shared memory, K-major.
  int64_t staging_cost(const Op& mma, const Layout& layout) const {
    const ir::Type& b = kernel_.type(mma.operands[1]);
    const int bytes = b.element.bytes();
    const LinearMap offsets = SwizzledMatrix{b.shape[b.rank() - 2], b.shape.back(), bytes}.offsets(true);
    const Layout placed = layout.then(offsets);
    uint32_t width = 1;
    while (width * bytes < kVectorBytes && contains(placed.registers.bases, width)) width *= 2;
    return layout.register_count() / width * ceil_div(width * bytes, 4) *
           bank_conflicts(placed.lanes.scaled(bytes), width * bytes);
  }

  void connect(const Op& op) {
    const auto shape_of = [&](Value value) -> const ir::Shape& { return kernel_.type(value).shape; };
    if (op.is_access() || op.code == Opcode::CopyPtr || op.code == Opcode::PrefetchPtr) {
      const AccessPattern pattern = kernel_.pattern(op);
      const size_t node = add_anchor(op.is_access() ? Anchor::Kind::Access : Anchor::Kind::Copy, op,
                                     op.is_access() ? analysis::accessed_tile(op) : op.operands[0],
                                     pattern.coalesced(threads_at(op)), pattern);
      for (const Value operand : op.operands) demand(node, operand);
      for (const Value result : op.results) demand(node, result);
    } else if (is_mma(op)) {
      connect_mma(op);
    } else if (op.code == Opcode::Scan) {
      const size_t node = add_indifferent_anchor(op);
      for (const Value result : op.results) demand(node, result);
    } else if (op.code == Opcode::Reduce) {
      const size_t node = add_indifferent_anchor(op);
      for (const Value result : op.results)
        link(node, result, dropping_axis(shape_of(op.operands[0]), op.attrs.get<size_t>(Attr::Axis)));
    } else if (op.code == Opcode::Cat) {
      link(add_indifferent_anchor(op), op.result(),
           embedding(shape_of(op.operands[0]), shape_of(op.result())));
    } else if (op.code == Opcode::Extract && kernel_.sources.is_materialised(op.result())) {
      link(op.result().id, op.operands[0], embedding(shape_of(op.result()), shape_of(op.operands[0])));
    } else if (op.is_elementwise() && kernel_.sources.is_materialised(op.result())) {
      for (const Value operand : op.operands) demand(op.result().id, operand);
    }
  }

  /// In the units of AccessPattern::cost.
  int64_t conversion_cost(Value value, const Layout& layout) const {
    if (has_wgmma_ && bytes_of(kernel_.type(value)) > kLargestConversionBesideWgmma) return kProhibitive;
    return 16 + layout.register_count() * (1 + kernel_.type(value).element.bytes()) / 2;
  }

  /// Whether it reduces what a loop carries and does not load or store. Each iteration then waits for the
  /// reductions of the one before.
  bool is_on_a_chain(const Anchor& anchor) const { return chained_.contains(anchor.op); }

  void find_chains(size_t group) {
    const auto depth = [&](const Anchor* anchor) {
      return kernel_.dataflow.loop_depth(kernel_.dataflow.block_of(*anchor->op));
    };
    int of_others = kernel_.function.attrs.get<int>(Attr::Persistent);
    for (const Anchor* anchor : anchors_of_[group])
      if (anchor->kind != Anchor::Kind::Indifferent) of_others = std::max(of_others, depth(anchor));
    const auto is_carried = [&](Value value) { return group_of(value.id) == group; };
    for (const Anchor* anchor : anchors_of_[group])
      if (anchor->op->code == Opcode::Reduce && depth(anchor) > of_others &&
          std::ranges::any_of(loop_around(kernel_.dataflow, *anchor->op)->carried(), is_carried))
        chained_.insert(anchor->op);
  }

  std::vector<uint32_t> reduced_bits(const Op& reduction) const {
    return axis_bits(kernel_.type(reduction.operands[0]).shape, reduction.attrs.get<size_t>(Attr::Axis));
  }

  int64_t reduction_cost(const Op& reduction, const Layout& layout) const {
    constexpr int64_t kShuffleLatency = 8, kBarrierLatency = 32;
    const uint32_t reduced = LinearMap{reduced_bits(reduction)}.reach();
    const int64_t totals = layout.register_count() >> std::popcount(layout.registers.reach() & reduced);
    const int warp_bits = std::popcount(layout.warps.reach() & reduced);
    return std::popcount(layout.lanes.reach() & reduced) * (kShuffleLatency + totals) +
           (warp_bits > 0 ? kBarrierLatency + (totals << warp_bits) : 0);
  }

  /// Of doing the anchor's operation in its group's layout.
  int64_t direct_cost(const Anchor& anchor, const Layout& layout) const {
    switch (anchor.kind) {
      case Anchor::Kind::Indifferent: return is_on_a_chain(anchor) ? reduction_cost(*anchor.op, layout) : 0;
      case Anchor::Kind::Access: return anchor.pattern ? anchor.pattern->cost(layout) : 0;
      case Anchor::Kind::Accumulator: return layout == anchor.proposal ? 0 : 16 * kProhibitive;
      case Anchor::Kind::Copy: return layout.same_threads(anchor.proposal) ? 0 : 16 * kProhibitive;
      case Anchor::Kind::OperandA: return layout.same_threads(anchor.proposal) ? 0 : kProhibitive;
      case Anchor::Kind::OperandB: return staging_cost(*anchor.op, layout);
    }
    return 0;
  }

  /// Of doing it in another, and converting.
  int64_t detour_cost(const Anchor& anchor, const Layout& group, const Layout& other) const {
    if (anchor.kind == Anchor::Kind::OperandA) return conversion_cost(anchor.op->operands[0], other);
    const int64_t swaps = std::ssize(lane_swaps(group, other));
    int64_t cost = direct_cost(anchor, other);
    for (const auto* values : {&anchor.op->operands, &anchor.op->results})
      for (const Value value : *values) {
        if (!value || kernel_.sources.is_rematerialised(value)) continue;
        cost += swaps > 0 ? swaps * ceil_div(other.register_count() * kernel_.type(value).element.bytes(), 4)
                          : conversion_cost(value, other);
      }
    return cost;
  }

  struct Way {
    Layout layout;
    int64_t cost;
  };

  /// The layout for an anchor's operation, given that of its group.
  Way cheapest_way(const Anchor& anchor, const Layout& group) const {
    if (anchor.kind == Anchor::Kind::Indifferent || anchor.kind == Anchor::Kind::OperandB)
      return {group, direct_cost(anchor, group)};
    std::vector<Way> ways{{group, direct_cost(anchor, group)},
                          {anchor.proposal, detour_cost(anchor, group, anchor.proposal)}};
    if (anchor.kind == Anchor::Kind::Access && anchor.pattern) {
      const Layout widened = anchor.pattern->widened(group);
      ways.push_back({widened, detour_cost(anchor, group, widened)});
    }
    return std::ranges::min(ways, {}, &Way::cost);
  }

  int64_t total_cost(size_t group, const Layout& layout) {
    const auto weight = [&](const ir::Block* block) {
      // The loop over a persistent CTA's tile blocks is around everything.
      return int64_t{1} << 3 * std::clamp(kernel_.dataflow.loop_depth(block) -
                                              kernel_.function.attrs.get<int>(Attr::Persistent),
                                          0, 3);
    };
    int64_t cost = 0;
    for (const Anchor* anchor : anchors_of_[group])
      cost += weight(kernel_.dataflow.block_of(*anchor->op)) * cheapest_way(*anchor, layout).cost;
    layouts_[group] = layout;
    for (const Link* link : links_of_[group]) {
      const auto from = layouts_.find(group_of(link->from)), to = layouts_.find(group_of(link->to.id));
      if (from == layouts_.end() || to == layouts_.end()) continue;
      const Layout wanted = from->second.then(link->positions).compact();
      if (!wanted.same_threads(to->second))
        cost += weight(kernel_.dataflow.block_of(link->to)) * conversion_cost(link->to, wanted);
    }
    return cost;
  }

  /// The layout of `link.from` that needs no conversion from `layout`, if each thread then has elements of
  /// its own.
  static std::optional<Layout> pulled_back(const Link& link, const Layout& layout) {
    if (link.positions.ignored() != 0 || (layout.threads().reach() & ~link.positions.reach()) != 0)
      return std::nullopt;
    Layout back = layout;
    for (LinearMap* part : {&back.registers, &back.lanes, &back.warps})
      for (uint32_t& base : part->bases) base = link.positions.source_of(base);
    return back.compact();
  }

  void decide(size_t group) {
    const int64_t size = nodes_[group].size;
    std::vector<Layout> proposals;
    const auto propose = [&](const Layout& layout) {
      if (!contains(proposals, layout)) proposals.push_back(layout);
    };
    find_chains(group);
    for (const Anchor* anchor : anchors_of_[group]) {
      propose(anchor->proposal);
      if (is_on_a_chain(*anchor))
        propose(reduction_layout(size, reduced_bits(*anchor->op), threads_at(*anchor->op)));
    }
    for (const Link* link : links_of_[group]) {
      const size_t from = group_of(link->from), to = group_of(link->to.id);
      if (to == group && layouts_.contains(from)) {
        // A small part would leave the whole tile to the registers of a few threads.
        const Layout seen = layouts_[from].then(link->positions).compact(), whole = completed(seen, size);
        if (whole == seen || seen.threads().ignored() == 0) propose(whole);
      }
      if (from == group && layouts_.contains(to))
        if (const std::optional<Layout> layout = pulled_back(*link, layouts_[to])) propose(*layout);
    }
    if (proposals.empty()) propose(default_layout(size, threads_of(kernel_.dataflow, nodes_[group].block)));
    std::vector<int64_t> costs;
    costs.reserve(proposals.size());
    for (const Layout& proposal : proposals) costs.push_back(total_cost(group, proposal));
    layouts_[group] = proposals[std::ranges::min_element(costs) - costs.begin()];
  }

  const KernelAnalysis& kernel_;
  const Target& target_;
  bool has_wgmma_;
  std::vector<Node> nodes_;
  std::vector<Anchor> anchors_;
  std::vector<Link> links_;
  std::set<const Op*> chained_;
  // By group.
  std::map<size_t, std::vector<const Anchor*>> anchors_of_;
  std::map<size_t, std::vector<const Link*>> links_of_;
  std::map<size_t, Layout> layouts_;
};

}  // namespace

LayoutSolution solve_layouts(const KernelAnalysis& kernel, const Target& target) {
  return Solver(kernel, target).run();
}

ThreadShape threads_of(const analysis::Dataflow& dataflow, const ir::Block* block) {
  const Op* owner = dataflow.owner(block);
  if (!owner) return consumer_threads(dataflow.function());
  if (owner->code == Opcode::WarpSpecialize && block == &owner->body())
    return producer_threads(dataflow.function(), *owner);
  return threads_of(dataflow, dataflow.block_of(*owner));
}

Layout completed(Layout layout, int64_t size) {
  const uint32_t covered = layout.registers.reach() | layout.threads().reach();
  for (uint32_t bit = 1; bit < size; bit *= 2)
    if ((covered & bit) == 0) layout.registers.bases.push_back(bit);
  return layout;
}

}  // namespace anytile::gpu
