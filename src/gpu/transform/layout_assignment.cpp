#include "gpu/transform/layout_assignment.h"

#include "gpu/layout/access_pattern.h"
#include "gpu/layout/matrix_layouts.h"
#include "support/support.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

constexpr int64_t kProhibitive = int64_t{1} << 32;
/// Beside a pipeline, a larger conversion would take shared memory from its stages.
constexpr int64_t kLargestConversionBesideWgmma = 32 << 10;

class Assigner {
 public:
  Assigner(const KernelAnalysis& kernel, const Schedule& schedule)
      : kernel_(kernel),
        threads_(schedule.threads),
        wgmma_(schedule.wgmma),
        warp_products_(schedule.warp_products),
        pipeline_(schedule.pipeline),
        nodes_(kernel.function.types.size()) {
    for (uint32_t id = 0; id < nodes_.size(); ++id)
      nodes_[id] = {id, kernel.sources.is_held({id}) ? type({id}).size() : 0};
  }

  LayoutAssignment run() {
    ir::walk(kernel_.function.body, [&](const Op& op) { connect(op); });
    for (const analysis::Flow& flow : analysis::control_flows(kernel_.function))
      if (kernel_.sources.is_held(flow.to)) demand(flow.to.id, flow.from);

    std::vector<size_t> groups;
    for (size_t node = 0; node < nodes_.size(); ++node)
      if (group_of(node) == node && nodes_[node].size > 0) groups.push_back(node);
    for (const Anchor& anchor : anchors_)
      if (!anchor.is_factor && is_product(*anchor.op) &&
          (wgmma_.contains(anchor.op->result()) || warp_products_.contains(anchor.op->result())))
        layouts_[group_of(anchor.node)] = anchor.proposal;
    std::set<size_t> anchored;
    for (const Anchor& anchor : anchors_) anchored.insert(group_of(anchor.node));
    std::ranges::stable_sort(groups, std::greater<>(), [&](size_t group) {
      return std::pair(nodes_[group].size, anchored.contains(group));
    });
    for (const size_t group : groups)
      if (!layouts_.contains(group)) decide(group);

    LayoutAssignment assignment;
    for (uint32_t id = 0; id < kernel_.function.types.size(); ++id)
      if (kernel_.sources.is_held({id})) assignment.tiles[{id}] = layouts_.at(group_of(id));
    for (const Anchor& anchor : anchors_) {
      if (anchor.is_factor) continue;
      const Layout& shared = layouts_.at(group_of(anchor.node));
      assignment.operations[anchor.op] =
          direct_cost(anchor, shared) <= detour_cost(anchor) ? shared : anchor.proposal;
    }
    return assignment;
  }

 private:
  /// One for each value, then one for each anchor.
  struct Node {
    size_t parent = 0;
    int64_t size = 0;
  };

  struct Anchor {
    const Op* op;
    size_t node;
    Layout proposal;
    std::optional<AccessPattern> pattern;
    bool is_factor = false;  ///< It stands for a first factor in registers, not for the product.
  };

  /// No conversion is needed if `to` has the layout of `from`, seen through `positions`.
  struct Link {
    size_t from;
    Value to;
    LinearMap positions;
  };

  const ir::Type& type(Value value) const { return kernel_.function.type(value); }

  size_t group_of(size_t node) {
    while (nodes_[node].parent != node) node = nodes_[node].parent = nodes_[nodes_[node].parent].parent;
    return node;
  }

  void demand(size_t node, Value value) {
    if (!value || kernel_.sources.is_free(value)) return;
    const TileSources::Source& source = kernel_.sources[value];
    if (source.positions != LinearMap::identity(source.positions.bits()))
      return links_.push_back({node, source.held, source.positions});
    const size_t a = group_of(node), b = group_of(source.held.id);
    nodes_[std::max(a, b)].parent = std::min(a, b);
  }

  size_t add_anchor(const Op& op, Value tile, Layout proposal, std::optional<AccessPattern> pattern = {}) {
    nodes_.push_back({nodes_.size(), type(tile).size()});
    anchors_.push_back({&op, nodes_.size() - 1, std::move(proposal), std::move(pattern)});
    demand(anchors_.back().node, tile);
    return anchors_.back().node;
  }

  void add_factor_anchor(const Op& product, Layout layout) {
    add_anchor(product, product.operands[0], std::move(layout));
    anchors_.back().is_factor = true;
  }

  void connect(const Op& op) {
    // A staged tile can be read in any layout.
    if (op.code == Opcode::LoadView && pipeline_.loads.contains(op.result())) return;
    if (op.family() == ir::Family::Read && pipeline_.copied.contains(op.result())) {
      if (op.code == Opcode::LoadView) return;
      const AccessPattern pattern(kernel_.dataflow, kernel_.facts, op);
      demand(add_anchor(op, op.operands[0], pattern.coalesced(threads_), pattern), analysis::access_mask(op));
    } else if (is_product(op) && warp_products_.contains(op.result())) {
      const WarpProduct& product = warp_products_.at(op.result());
      demand(add_anchor(op, op.result(), product.sums), op.operands[2]);
      if (product.left_in_registers) add_factor_anchor(op, product.factors[0]);
    } else if (op.is_access()) {
      const AccessPattern pattern(kernel_.dataflow, kernel_.facts, op);
      const size_t node = add_anchor(op, analysis::accessed_tile(op), pattern.coalesced(threads_), pattern);
      for (const Value operand : op.operands) demand(node, operand);
      demand(node, op.result());
    } else if (is_product(op)) {
      const ProductShape shape = product_shape(kernel_.function, op);
      const Layout layout = wgmma_.contains(op.result()) ? wgmma_layout(shape, threads_)
                                                         : register_tiled_layout(shape, threads_);
      demand(add_anchor(op, op.result(), layout), op.operands[2]);
      if (pipeline_.left_in_registers.contains(op.result()))
        add_factor_anchor(op, wgmma_factor_layout(shape, type(op.operands[0]).element.bytes(), threads_));
    } else if (op.code == Opcode::Reduce || op.code == Opcode::Scan) {
      const ir::Type& tile = type(op.operands[0]);
      const size_t node = add_anchor(op, op.operands[0], default_layout(tile.size(), threads_));
      for (const Value operand : op.operands) demand(node, operand);
      for (const Value result : op.results) {
        if (op.code == Opcode::Scan)
          demand(node, result);
        else if (kernel_.sources.is_held(result))
          links_.push_back({node, result, dropping_axis(tile.shape, op.attrs.get<size_t>(ir::Attr::Axis))});
      }
    } else if (op.is_elementwise() && kernel_.sources.is_held(op.result())) {
      for (const Value operand : op.operands) demand(op.result().id, operand);
    }
  }

  /// In the units of AccessPattern::cost.
  int64_t conversion_cost(Value value, const Layout& layout) const {
    const int64_t bytes = type(value).element.bytes();
    if (!wgmma_.empty() && type(value).size() * bytes > kLargestConversionBesideWgmma) return kProhibitive;
    return 16 + layout.register_count() * (1 + bytes) / 2;
  }

  /// Of doing the anchor's operation in its group's layout.
  static int64_t direct_cost(const Anchor& anchor, const Layout& layout) {
    if (anchor.pattern) return anchor.pattern->cost(layout);
    if (anchor.is_factor) return layout.same_threads(anchor.proposal) ? 0 : kProhibitive;
    return is_product(*anchor.op) && layout != anchor.proposal ? kProhibitive : 0;
  }

  /// Of doing it in its own, and converting.
  int64_t detour_cost(const Anchor& anchor) const {
    if (anchor.is_factor) return conversion_cost(anchor.op->operands[0], anchor.proposal);
    int64_t cost = direct_cost(anchor, anchor.proposal);
    for (const auto* values : {&anchor.op->operands, &anchor.op->results})
      for (const Value value : *values)
        if (value && !kernel_.sources.is_free(value)) cost += conversion_cost(value, anchor.proposal);
    return cost;
  }

  int64_t total_cost(size_t group, const Layout& layout) {
    const auto weight = [&](const ir::Block* block) {
      return int64_t{1} << 3 * std::min(kernel_.dataflow.loop_depth(block), 3);
    };
    int64_t cost = 0;
    for (const Anchor& anchor : anchors_)
      if (group_of(anchor.node) == group)
        cost += weight(kernel_.dataflow.block_of(*anchor.op)) *
                std::min(direct_cost(anchor, layout), detour_cost(anchor));
    layouts_[group] = layout;
    for (const Link& link : links_) {
      const auto from = layouts_.find(group_of(link.from)), to = layouts_.find(group_of(link.to.id));
      if (from == layouts_.end() || to == layouts_.end() || (from->first != group && to->first != group))
        continue;
      const Layout wanted = from->second.then(link.positions).compact();
      if (!wanted.same_threads(to->second))
        cost += weight(kernel_.dataflow.block_of(link.to)) * conversion_cost(link.to, wanted);
    }
    return cost;
  }

  void decide(size_t group) {
    std::vector<Layout> proposals;
    for (const Anchor& anchor : anchors_)
      if (group_of(anchor.node) == group) proposals.push_back(anchor.proposal);
    for (const Link& link : links_) {
      const size_t from = group_of(link.from), to = group_of(link.to.id);
      if (to == group && layouts_.contains(from))
        proposals.push_back(layouts_[from].then(link.positions).compact());
      if (from == group && layouts_.contains(to) && link.positions.is_permutation())
        proposals.push_back(layouts_[to].then(link.positions.inverse()));
    }
    if (proposals.empty()) proposals.push_back(default_layout(nodes_[group].size, threads_));
    std::vector<int64_t> costs;
    costs.reserve(proposals.size());
    for (const Layout& proposal : proposals) costs.push_back(total_cost(group, proposal));
    layouts_[group] = proposals[std::ranges::min_element(costs) - costs.begin()];
  }

  const KernelAnalysis& kernel_;
  ThreadShape threads_;
  const WgmmaProducts& wgmma_;
  const WarpProducts& warp_products_;
  const PipelinePlan& pipeline_;
  std::vector<Node> nodes_;
  std::vector<Anchor> anchors_;
  std::vector<Link> links_;
  std::map<size_t, Layout> layouts_;  ///< By group.
};

}  // namespace

LayoutAssignment assign_layouts(const KernelAnalysis& kernel, const Schedule& schedule) {
  return Assigner(kernel, schedule).run();
}

}  // namespace anytile::codegen::gpu
