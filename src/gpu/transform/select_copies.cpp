#include "gpu/layout/warp_mma.h"
#include "gpu/transform/early_addresses.h"
#include "gpu/transform/narrow_accesses.h"
#include "gpu/transform/place_mma_operands.h"
#include "gpu/transform/scheduling_passes.h"
#include "gpu/transform/staged_tiles.h"
#include "gpu/transform/tensor_access.h"
#include "transform/editor.h"

namespace anytile::gpu {
namespace {

using transform::Editor;

constexpr int64_t kSmallestCopy = 4, kLargestVector = 2048;
/// How many bytes a thread may prefetch into registers: in a kernel with MMAs, and in one without.
constexpr int64_t kMostOperandBytesAhead = 256, kMostOtherBytesAhead = 64;
/// A multiprocessor keeps the memory busy with about 48 KiB in flight. Most kernels have several CTAs on it.
constexpr int64_t kBytesInFlight = 48 << 10, kUsualOccupancy = 3;
/// Two CTAs on a multiprocessor hide more than a deeper pipeline of cp.async does.
constexpr int64_t kMostAsyncStages = 4;

/// cuTile's `latency` runs from 1 to 10.
constexpr int64_t kHighLatency = 6;

const Obstacle kMustFollow{"it must follow an earlier write or atomic",
                           "write to an array that does not overlap it, and give atomics the relaxed order"};

bool is_write_or_atomic(const Op& op) { return op.family() == ir::Family::Write || op.is_atomic(); }

class CopySelector {
 public:
  CopySelector(const ir::Function& kernel, PassContext& context)
      : kernel_(kernel),
        dataflow_(kernel_.dataflow),
        context_(context),
        target_(context.target),
        threads_(consumer_threads(kernel)),
        needs_(dataflow_),
        steering_(loads_that_steer(dataflow_)) {
    ir::walk(kernel.body, [&](const Op& op) {
      for (size_t operand = 0; is_mma(op) && operand < 2; ++operand)
        for (const Op* load : kernel_.sources.loads_behind(dataflow_, op.operands[operand]))
          fed_units_[load] = std::max(fed_units_[load], unit_of(op));
    });
    has_producer_ = target_.has_tma && !fed_units_.empty() && threads_.warps <= kMaxConsumerWarps;
  }

  void run() {
    transform::for_each_block(kernel_.function.body, [&](const ir::Block& block) {
      // From the end, so that a `cat` is offered before its parts.
      for (auto op = block.ops.rbegin(); op != block.ops.rend(); ++op)
        if ((op->code == Opcode::Cat || is_load(*op)) && !decided_.contains(&*op)) consider(*op);
    });
    std::map<const Op*, size_t> order;
    ir::walk(kernel_.function.body, [&](const Op& op) { order.emplace(&op, order.size()); });
    std::ranges::sort(tiles_, {}, [&](const StagedTile& tile) { return order.at(tile.root); });
    const int64_t wanted = operand_bytes_by_producer();
    fit_in_shared_memory();
    // A producer takes registers from the consumers, who need them if they are left to load most of the
    // operands.
    if (2 * operand_bytes_by_producer() < wanted || wanted == 0)
      for (size_t i = tiles_.size(); i-- > 0;)
        if (is_by_producer(copy_of(*tiles_[i].root))) drop_for_want_of_memory(i);
    limit_async_stages();
    for (const StagedTile& tile : tiles_)
      if (fed_units_.empty()) record_followed_hints(*owner_of(tile));
  }

 private:
  bool feeds_mma(const StagedTile& tile) const { return fed_units_.contains(tile.parts[0].load); }
  bool feeds_wgmma(const StagedTile& tile) const {
    return feeds_mma(tile) && fed_units_.at(tile.parts[0].load) == Unit::Wgmma;
  }
  const Op* owner_of(const StagedTile& tile) const { return dataflow_.owner(dataflow_.block_of(*tile.root)); }
  bool is_in_loop(const StagedTile& tile) const { return loop_around(dataflow_, *tile.root) != nullptr; }

  int64_t operand_bytes_by_producer() const {
    int64_t bytes = 0;
    for (const StagedTile& tile : tiles_)
      if (is_by_producer(copy_of(*tile.root)) && feeds_mma(tile)) bytes += bytes_of(tile.type);
    return bytes;
  }

  bool is_worth_starting_early(const StagedTile& tile) {
    const auto is_index = [&](const StagedTile::Part& part) {
      return is_index_load(kernel_.function, *part.load) && steering_.contains(part.load);
    };
    if (std::ranges::any_of(tile.parts, is_index)) return false;
    if (feeds_mma(tile))
      return is_in_loop(tile) || (has_producer_ && feeds_wgmma(tile) && !tile.is_read_by_threads());
    const Op* loop = owner_of(tile);
    if (!loop || !loop->is_loop() || is_index_load(kernel_.function, *tile.parts[0].load) ||
        tile.parts.size() > 1)
      return false;
    if (context_.hint(tile.root->attrs, "latency") == 1) {
      context_.followed_hints.insert("latency");
      return false;
    }
    // What an outer loop loads waits for far less than its inner loop takes.
    if (has_loop(loop->body())) return false;
    if (!fed_units_.empty()) return has_producer_ || transform::has_op(loop->body(), is_mma);
    return bytes_of(tile.type) >= kSmallestCopy * threads_.threads() &&
           (target_.has_async_copy || has_few_ctas(*loop));
  }

  bool has_high_latency_hint(const Op& loop) const {
    return transform::has_op(loop.body(), [&](const Op& op) {
      return is_load(op) && context_.hint(op.attrs, "latency") >= kHighLatency;
    });
  }
  bool is_hinted_to_run_alone() const { return context_.hint(kernel_.function.attrs, "occupancy") == 1; }

  void record_followed_hints(const Op& loop) {
    if (has_high_latency_hint(loop)) context_.followed_hints.insert("latency");
    if (is_hinted_to_run_alone()) context_.followed_hints.insert("occupancy");
  }

  /// Whether a multiprocessor will have too few CTAs to hide the latency of this loop's loads: the launch or
  /// a hint says so, or the loop strides by the size of the grid, as a persistent kernel's does.
  bool has_few_ctas(const Op& loop) const {
    const Op* step = loop.code == Opcode::For
                         ? dataflow_.definition(dataflow_.without_assumptions(loop.operands[2]))
                         : nullptr;
    return kernel_.function.attrs.flag(Attr::HasFewBlocks) || is_hinted_to_run_alone() ||
           has_high_latency_hint(loop) ||
           (step && (step->code == Opcode::GridSize || std::ranges::any_of(step->operands, [&](Value factor) {
                       return dataflow_.definition(factor) &&
                              dataflow_.definition(factor)->code == Opcode::GridSize;
                     })));
  }

  std::optional<Obstacle> why_not_early(const StagedTile& tile, const Op& load) const {
    if (load.is_atomic()) return Obstacle{"it is atomic", ""};
    // The threads' own copies start no earlier than their loop does.
    if (const Op* loop = loop_around(dataflow_, load);
        load.attrs.flag(Attr::Follows) && (!loop || transform::has_op(loop->body(), is_write_or_atomic) ||
                                           dataflow_.function().attrs.has(Attr::Pieces)))
      return kMustFollow;
    const Value padding = analysis::masked_result(load);
    if (analysis::is_view_access(load) ? kernel_.type(load.operands[0]).padding_bits() != 0
                                       : padding && dataflow_.splat(padding) != 0)
      return Obstacle{"its padding is not zero", "pad with zeros"};
    if (tile.type.scalar() == Scalar::I1) return Obstacle{"it holds bools", "load the array as bytes"};
    if (std::any_of(tile.first_load, tile.last_use + 1, analysis::may_jump_out) ||
        std::any_of(tile.first_load, tile.root,
                    [](const Op& op) { return is_mma(op) || op.family() == ir::Family::Control; }))
      return Obstacle{"the kernel may jump out before its last use",
                      "break, continue or return before the load or after the MMA"};
    return std::nullopt;
  }

  std::optional<Obstacle> why_not_by_producer(const Op& load) const {
    if (load.attrs.flag(Attr::Follows)) return kMustFollow;
    if (needs_.to_issue(load) != Need::Everything) return std::nullopt;
    if (needs_.to_follow_jumps() == Need::Everything)
      return Obstacle{
          "a `while`, `break`, `continue` or `return` depends on tiles of data, or on memory that may change",
          "decide those from integers, and from arrays that the kernel does not write"};
    return Obstacle{"its position depends on tiles of data, or on memory that may change",
                    "work out its index from integers, and from arrays that the kernel does not write"};
  }

  std::optional<Obstacle> why_not_tma(const StagedTile::Part& part) const {
    const auto access = describe_to_tma(kernel_, target_, *part.load);
    if (const auto* obstacle = std::get_if<Obstacle>(&access)) return *obstacle;
    if (!largest_box(part.type, std::get<TensorAccess>(access)))
      return Obstacle{"its tile has fewer than 8 rows of 32 bytes", "use a larger tile"};
    // Making a tensor map on the device takes longer than an iteration.
    const Op* loop = loop_around(dataflow_, *part.load);
    const bool is_made_often = (!loop || view_varies_in(dataflow_, *loop, part.load->operands[0])) &&
                               !has_loop(loop ? loop->body() : kernel_.function.body);
    if (!std::get<TensorAccess>(access).is_known_to_host && is_made_often)
      return Obstacle{"its slice would need a new tensor map for each load",
                      "index the whole array, or slice it before the loop"};
    return std::nullopt;
  }

  static bool has_loop(const ir::Block& block) {
    return transform::has_op(block, [](const Op& op) { return op.is_loop(); });
  }

  std::optional<Obstacle> why_not_vectors(const StagedTile& tile, const Op& load, Copy copy) const {
    const AccessPattern pattern = kernel_.pattern(load);
    const ThreadShape threads =
        copy == Copy::Producer ? ThreadShape{threads_.lanes, kWarpsInGroup} : threads_;
    if ((copy == Copy::Registers ? pattern.uncut_width(threads) : pattern.copy_width(threads)) *
            tile.type.element.bytes() <
        kSmallestCopy)
      return why_narrower_than(kSmallestCopy, kernel_, load)
          .value_or(Obstacle{"each thread would have under four bytes of it", "use a larger tile"});
    // wgmma would drop the bits that the load should round.
    if (copy != Copy::Registers && feeds_wgmma(tile) &&
        kernel_.type(load.operands[0]).scalar() != tile.type.scalar())
      return Obstacle{"only TMA can round it to tf32 on the way", ""};
    return std::nullopt;
  }

  std::optional<Obstacle> why_not_skewed(const StagedTile& tile, const Op& load) {
    const Op* loop = owner_of(tile);
    if (!loop || loop->code != Opcode::For)
      return Obstacle{"it is not directly in the body of a `for` over a range",
                      "count the iterations before the loop, and load in each"};
    const std::vector<Op>& ops = loop->body().ops;
    if (analysis::may_jump_out(*loop) || std::any_of(ops.data(), &load, analysis::may_jump_out))
      return Obstacle{"the kernel may jump out of the loop or past it", "load before any `continue`"};
    LoopSlice slice;
    if (!std::ranges::all_of(load.operands,
                             [&](Value operand) { return slice.add(dataflow_, *loop, operand); }))
      return Obstacle{"its position depends on the loop's other work",
                      "work out its index from the loop's counter"};
    if (target_.has_async_copy) return std::nullopt;
    const int64_t bytes = bytes_ahead_[loop] + bytes_of(tile.type) / threads_.threads();
    if (tile.parts.size() > 1 || bytes > (fed_units_.empty() ? kMostOtherBytesAhead : kMostOperandBytesAhead))
      return Obstacle{"it would take too many registers", "use a tile that is shorter along K"};
    return std::nullopt;
  }

  template <typename Test>
  static std::optional<Obstacle> first_obstacle(const StagedTile& tile, const Test& why_not) {
    for (const StagedTile::Part& part : tile.parts)
      if (std::optional<Obstacle> obstacle = why_not(part)) return obstacle;
    return std::nullopt;
  }

  /// For a vector beside wgmma, such as of scales. The consumers have neither time nor registers for its
  /// addresses, and a producer's warpgroup is there anyway.
  bool is_worth_producer_warps(const StagedTile& tile) const {
    return threads_.warps > kWarpsInGroup && bytes_of(tile.type) <= kLargestVector &&
           transform::has_op(*dataflow_.block_of(*tile.root), is_wgmma);
  }

  /// The fastest way that is open, or the obstacle on the last one.
  std::variant<Copy, Obstacle> choose(const StagedTile& tile, std::optional<Obstacle>& not_tma) {
    using Part = StagedTile::Part;
    std::optional<Obstacle> obstacle =
        first_obstacle(tile, [&](const Part& part) { return why_not_early(tile, *part.load); });
    if (obstacle) return *obstacle;
    if (has_producer_) {
      obstacle = not_tma =
          first_obstacle(tile, [&](const Part& part) { return why_not_by_producer(*part.load); });
      if (!obstacle) {
        not_tma = first_obstacle(tile, [&](const Part& part) { return why_not_tma(part); });
        if (!not_tma) return Copy::Tma;
        if (!is_in_loop(tile) || !(feeds_mma(tile) || is_worth_producer_warps(tile))) return *not_tma;
        obstacle = first_obstacle(
            tile, [&](const Part& part) { return why_not_vectors(tile, *part.load, Copy::Producer); });
        if (!obstacle) return Copy::Producer;
      }
      if (!feeds_mma(tile) || !is_in_loop(tile)) return *obstacle;
    }
    const Copy copy = target_.has_async_copy ? Copy::Async : Copy::Registers;
    obstacle = first_obstacle(tile, [&](const Part& part) {
      const std::optional<Obstacle> first = why_not_vectors(tile, *part.load, copy);
      return first ? first : why_not_skewed(tile, *part.load);
    });
    if (obstacle) return *obstacle;
    return copy;
  }

  /// Otherwise other CTAs hide its latency.
  bool is_slow_without_a_pipeline(const StagedTile& tile) const {
    return feeds_mma(tile) || has_few_ctas(*owner_of(tile));
  }

  void note_not_started_ahead(const StagedTile& tile, Obstacle why) {
    (is_slow_without_a_pipeline(tile) ? context_.notes : context_.minor_notes)
        .push_back(
            {tile.first_load->location, "the load is not started ahead", std::move(why), Waste::Latency});
  }

  void consider(const Op& root) {
    if (is_scalar(kernel_.type(root.result())) || threads_.ctas > 1) return;
    const std::optional<StagedTile> tile = stage_tile(kernel_, target_, root);
    if (!tile || !is_worth_starting_early(*tile)) return;
    std::optional<Obstacle> not_tma;
    const std::variant<Copy, Obstacle> choice = choose(*tile, not_tma);
    if (const auto* obstacle = std::get_if<Obstacle>(&choice)) {
      if (is_load(root)) note_not_started_ahead(*tile, *obstacle);
      return;
    }
    if (not_tma && feeds_wgmma(*tile))
      context_.note(*tile->first_load, "the load uses cp.async, not TMA", *not_tma);
    bytes_ahead_[owner_of(*tile)] += bytes_of(tile->type) / threads_.threads();
    set_copy(*tile, std::get<Copy>(choice));
    tiles_.push_back(*tile);
    mark_decided(root);
  }

  void mark_decided(const Op& op) {
    decided_.insert(&op);
    for (const Value operand : is_load(op) ? std::span<const Value>() : op.operands)
      mark_decided(*dataflow_.definition(operand));
  }

  static void set_copy(const StagedTile& tile, Copy copy) {
    const auto set = [&](const Op& op) {
      ir::Attributes& attrs = Editor::modify(op).attrs;
      copy == Copy::None ? attrs.erase(Attr::Copy) : attrs.set(Attr::Copy, number(copy));
    };
    set(*tile.root);
    for (const StagedTile::Part& part : tile.parts) set(*part.load);
  }

  void drop_for_want_of_memory(size_t index) {
    note_not_started_ahead(tiles_[index],
                           {"the pipelines' stages do not fit in shared memory", "use smaller tiles"});
    set_copy(tiles_[index], Copy::None);
    tiles_.erase(tiles_.begin() + number(index));
  }

  bool will_have_a_in_registers(const Op& mma) const {
    const Op* maker = kernel_.maker_of(mma.operands[0]);
    const bool is_read_from_a_stage = is_wgmma(mma) && maker && copy_of(*maker) != Copy::None;
    return is_read_from_a_stage ? fits_in_registers(kernel_.function, mma, target_)
                                : keeps_a_in_registers(kernel_, target_, mma);
  }

  /// The shared memory for the pipelines at their fewest stages, and for the MMA operands that the threads
  /// write there themselves. Those of different MMAs share one place.
  int64_t bytes_needed(int pinned) const {
    int64_t pipelined = 0, staged = 0;
    for (const PipelineUse& pipeline : group_into_pipelines(kernel_, tiles_))
      pipelined += pipeline.stage_bytes() * pipeline.min_stages(pinned) + kPipelineOverhead;
    std::set<std::pair<const Op*, size_t>> in_place;
    for (const StagedTile& tile : tiles_)
      for (const StagedTile::Use& use : tile.uses)
        if (use.in_place) in_place.emplace(use.user, use.operand);
    ir::walk(kernel_.function.body, [&](const Op& op) {
      int64_t bytes = 0;
      for (size_t operand = 0; is_mma(op) && operand < 2; ++operand) {
        if (!in_place.contains({&op, operand}) && (operand == 1 || !will_have_a_in_registers(op)))
          bytes += round_up(bytes_of(kernel_.type(op.operands[operand])), kSwizzleAlignment);
      }
      staged = std::max(staged, bytes);
    });
    return pipelined + staged + kSwizzleAlignment;
  }

  /// A loop with two MMAs can load the operand of one while the other runs. Even a single stage that TMA
  /// fills is faster than threads that do.
  void try_single_stages() {
    std::vector<ir::Attributes*> marked;
    for (const StagedTile& tile : tiles_)
      if (copy_of(*tile.root) == Copy::Tma && feeds_mma(tile) && is_in_loop(tile))
        marked.emplace_back(&Editor::modify(*tile.root).attrs)->set(Attr::MinStages, 1);
    if (bytes_needed(0) <= target_.shared_bytes) return;
    for (ir::Attributes* attrs : marked) attrs->erase(Attr::MinStages);
  }

  void fit_in_shared_memory() {
    while (!tiles_.empty() && bytes_needed(0) > target_.shared_bytes) {
      const auto least_gain = std::ranges::min_element(tiles_, {}, [&](const StagedTile& tile) {
        return std::tuple(feeds_mma(tile), is_in_loop(tile), -bytes_of(tile.type));
      });
      if (feeds_mma(*least_gain)) try_single_stages();
      if (bytes_needed(0) > target_.shared_bytes) drop_for_want_of_memory(least_gain - tiles_.begin());
    }
    const int pinned = context_.choices.stages;
    if (pinned > 0 && !tiles_.empty() && bytes_needed(pinned) > target_.shared_bytes)
      fail("kernel '{}' does not fit in shared memory with the `stages` and `cluster` that were pinned",
           kernel_.function.name);
  }

  /// Sets the most `stages` of each tile that the threads copy for themselves.
  void limit_async_stages() {
    std::vector<const Op*> too_large;
    for (const PipelineUse& pipeline : group_into_pipelines(kernel_, tiles_)) {
      if (pipeline.copy != Copy::Async) continue;
      const Batch& batch = pipeline.batches[0];
      int64_t stages = kMostAsyncStages;
      if (fed_units_.empty()) {
        const int64_t ctas = has_few_ctas(*owner_of(*batch.tiles[0])) ? 1 : kUsualOccupancy,
                      bytes = ctas * pipeline.stage_bytes();
        // One stage is being read while the others are in flight.
        stages = std::min(
            {std::clamp<int64_t>(kBytesInFlight / bytes + 1, 2, kMaxStages), target_.shared_bytes / bytes});
      }
      stages = pinned_or(context_.choices.stages, stages);
      for (const StagedTile* tile : batch.tiles)
        stages < 2 ? too_large.push_back(tile->root)
                   : Editor::modify(*tile->root).attrs.set(Attr::Stages, stages);
    }
    // Two stages of such tiles would crowd out other CTAs.
    for (size_t i = tiles_.size(); i-- > 0;)
      if (contains(too_large, tiles_[i].root)) drop_for_want_of_memory(i);
  }

  const KernelAnalysis kernel_;
  const analysis::Dataflow& dataflow_;
  PassContext& context_;
  const Target& target_;
  ThreadShape threads_;
  ProducerNeeds needs_;
  std::set<const Op*> steering_;
  std::map<const Op*, Unit> fed_units_;  ///< By load: the fastest unit among the MMAs that it feeds.
  bool has_producer_ = false;
  std::set<const Op*> decided_;
  std::map<const Op*, int64_t> bytes_ahead_;  ///< By loop, in each thread's registers.
  std::vector<StagedTile> tiles_;
};

}  // namespace

void select_copies(ir::Function& kernel, PassContext& context) { CopySelector(kernel, context).run(); }

}  // namespace anytile::gpu
