#include "gpu/transform/pipeline_plan.h"

#include "gpu/transform/loop_variance.h"
#include "gpu/transform/thread_shape.h"
#include "support/support.h"
#include "transform/passes.h"

namespace anytile::codegen::gpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

class Planner {
 public:
  Planner(const KernelAnalysis& kernel, const Target& target, ThreadShape threads, const WgmmaProducts& wgmma,
          Notes& notes)
      : kernel_(kernel),
        dataflow_(kernel.dataflow),
        target_(target),
        threads_(threads),
        wgmma_(wgmma),
        notes_(notes) {}

  PipelinePlan run() {
    ir::walk(kernel_.function.body, [&](const Op& op) {
      if (!is_product(op)) return;
      if (target_.has_tma && threads_.warps <= kMaxWarpsBesideProducer)
        for (const size_t factor : {0, 1}) consider_factor(op, factor);
      if (!wgmma_.contains(op.result()) || !suits_registers(op)) return;
      plan_.left_in_registers.insert(op.result());
      if (!is_made_anew(kernel_, plan_, op, op.operands[0])) plan_.left_may_repeat.insert(op.result());
    });
    plan_.producer = producer_for([&](Value tile) { return plan_.loads.contains(tile); });
    plan_block(kernel_.function.body);
    for (size_t batch = 0; batch < plan_.batches.size(); ++batch) assign_channel(batch);
    return std::move(plan_);
  }

 private:
  const ir::Type& type(Value value) const { return kernel_.function.type(value); }
  bool is_in_loop(const Op& op) const { return dataflow_.loop_depth(dataflow_.block_of(op)) > 0; }
  bool is_read_in_place(const Op& product, size_t factor) const {
    return plan_.is_read_in_place(kernel_.sources[product.operands[factor]].held);
  }

  void consider_factor(const Op& product, size_t factor) {
    const bool uses_wgmma = wgmma_.contains(product.result());
    const auto refuse = [&](const Obstacle& obstacle) {
      if (uses_wgmma)
        notes_.push_back({product.location,
                          fmt::format("the {} factor is not loaded by TMA", factor ? "second" : "first"),
                          obstacle});
    };
    for (const Op* load : kernel_.sources.loads_behind(dataflow_, product.operands[factor])) {
      if ((!uses_wgmma && !is_in_loop(*load)) || !considered_.insert(load->result()).second) continue;
      const TensorAttempt attempt = try_load(*load);
      if (const auto* obstacle = std::get_if<Obstacle>(&attempt)) {
        refuse(*obstacle);
        continue;
      }
      plan_.loads[load->result()] = std::get<TensorAccess>(attempt);
      if (!is_only_a_factor(*load, std::get<TensorAccess>(attempt)))
        plan_.read_by_threads.insert(load->result());
    }
  }

  /// A tile that the threads load anew for each product is better written to shared memory as they hold it.
  bool suits_registers(const Op& product) const {
    const Value held = kernel_.sources[product.operands[0]].held;
    const Op* source = held ? dataflow_.definition(held) : nullptr;
    if (is_read_in_place(product, 0) || (source && source->is_access() && !plan_.loads.contains(held) &&
                                         dataflow_.block_of(*source) == dataflow_.block_of(product)))
      return false;
    const int bytes = type(product.operands[0]).element.bytes();
    return wgmma_factor_layout(product_shape(kernel_.function, product), bytes, threads_).register_count() *
               bytes <=
           4 * kMaxFactorRegisters;
  }

  /// The uses of `tile` that are not rearrangements, with the value that each sees.
  std::vector<std::pair<const Op*, Value>> final_uses(Value tile) const {
    std::vector<std::pair<const Op*, Value>> uses;
    for (const Op* user : dataflow_.users(tile)) {
      const auto more = user->family() == ir::Family::Rearrange ? final_uses(user->result())
                                                                : std::vector{std::pair(user, tile)};
      uses.insert(uses.end(), more.begin(), more.end());
    }
    return uses;
  }

  const Op* last_use(const Op& load) const {
    const Op* last = &load;
    for (const auto& use : final_uses(load.result()))
      last = std::max(last, dataflow_.ancestor_in(dataflow_.block_of(load), *use.first));
    return last;
  }

  /// Whether `product` can read `seen` straight from the loaded matrix.
  bool is_readable(const Op& product, Value seen, const Op& load, const TensorAccess& access) const {
    if (!is_product(product) || product.operands[2] == seen) return false;
    if (!wgmma_.contains(product.result())) return true;
    const ir::Shape &shape = type(seen).shape, &loaded = type(load.result()).shape;
    const auto bits_of = [&](size_t axis) {
      return LinearMap{axis_bits(shape, axis)}.then(kernel_.sources[seen].positions).bases;
    };
    const auto inner = axis_bits(loaded, access.axes[0]), outer = axis_bits(loaded, access.axes[1]);
    const auto rows = bits_of(shape.size() - 2), columns = bits_of(shape.size() - 1);
    // Only 16-bit factors may be contiguous along another axis than their depth.
    const bool any_order = access.matrix.element_bytes == 2;
    return (columns == inner && rows == outer && (any_order || product.operands[1] != seen)) ||
           (rows == inner && columns == outer && (any_order || product.operands[0] != seen));
  }

  bool is_only_a_factor(const Op& load, const TensorAccess& access) const {
    return std::ranges::all_of(final_uses(load.result()), [&](const auto& use) {
      return is_readable(*use.first, use.second, load, access);
    });
  }

  template <typename IsStaged>
  ir::Function producer_for(const IsStaged& is_staged) const {
    ir::Function producer = kernel_.function;
    ir::walk(producer.body, [&](Op& op) {
      if (op.code == Opcode::LoadView && is_staged(op.result())) op.operands[1] = {};
    });
    transform::slice(producer,
                     [&](const Op& op) { return op.code == Opcode::LoadView && is_staged(op.result()); });
    return producer;
  }

  bool producer_needs_only_scalars(Value tile) const {
    bool only_scalars = true;
    const ir::Function producer = producer_for([&](Value value) { return value == tile; });
    const analysis::Dataflow uses(producer);
    ir::walk(producer.body, [&](const Op& op) {
      for (const Value result : op.results)
        only_scalars &=
            result == tile ? uses.users(tile).empty() : !type(result).is_tile() || type(result).size() == 1;
      if (op.is_access())
        only_scalars &=
            op.family() == ir::Family::Read && kernel_.effects.is_stable(*dataflow_.definition(op.result()));
    });
    return only_scalars;
  }

  TensorAttempt try_load(const Op& load) const {
    if (load.code != Opcode::LoadView)
      return Obstacle{"it is gathered, not loaded from a view", "load it as a tile of the array"};
    TensorAttempt attempt = describe_to_tma(kernel_, target_, load);
    auto* access = std::get_if<TensorAccess>(&attempt);
    if (!access) return attempt;
    if (access->matrix.swizzle_bytes() < 32 || access->matrix.outer < 8 ||
        type(load.result()).scalar() == ir::Scalar::I1)
      return Obstacle{"its tile has fewer than 8 lines of 32 bytes, or holds bools", "use a larger tile"};
    if (type(load.operands[0]).padding_bits() != 0)
      return Obstacle{"its padding is not zero", "pad with zeros"};
    if (!kernel_.effects.is_stable(load))
      return Obstacle{"the kernel may write to its array", "write to an array that does not overlap it"};
    if (!is_in_loop(load) && !is_only_a_factor(load, *access))
      return Obstacle{"it is loaded only once, and used in a way that wgmma cannot read from shared memory",
                      "load it in the type and order that the product takes"};
    if (std::any_of(&load, last_use(load) + 1, analysis::may_jump_out))
      return Obstacle{"the kernel may jump out before its last use",
                      "break, continue or return before the load or after the product"};
    if (!producer_needs_only_scalars(load.result()))
      return Obstacle{"its position depends on tiles, or on memory that may change",
                      "work out its index from scalars, and from arrays that the kernel does not write"};
    access->choose_box();
    return attempt;
  }

  /// The threads write neither of its factors to shared memory.
  bool needs_no_barrier(const Op& product) const {
    return wgmma_.contains(product.result()) && is_read_in_place(product, 1) &&
           (is_read_in_place(product, 0) || plan_.left_in_registers.contains(product.result()));
  }

  bool only_accumulates(const Op& loop, const Op& product) const {
    const Op& next = loop.body().ops.back();
    const auto slot = std::ranges::find(loop.carried(), product.operands[2]) - loop.carried().begin();
    return slot < std::ssize(next.operands) && next.operands[slot] == product.result() &&
           needs_no_barrier(product) && is_read_in_place(product, 0) &&
           !needs_partial_sums(kernel_.function, product) &&
           dataflow_.users(product.operands[2]).size() == 1 && dataflow_.users(product.result()).size() == 1;
  }

  bool can_overlap(const Op& loop) const {
    const std::vector<Op>& ops = loop.body().ops;
    return loop.code == Opcode::For && ops.back().code == Opcode::Continue &&
           std::ranges::any_of(ops, is_product) && std::ranges::all_of(ops, [&](const Op& op) {
             return is_product(op) ? only_accumulates(loop, op) : op.family() != ir::Family::Control;
           });
  }

  /// If a loop starts all its products together, each warpgroup does so in its turn.
  void plan_turns(const ir::Block& body) {
    std::vector<const Op*> products;
    ir::walk(body, [&](const Op& op) {
      if (is_product(op)) products.push_back(&op);
    });
    const auto qualifies = [&](const Op* product) {
      return dataflow_.block_of(*product) == &body && needs_no_barrier(*product) &&
             !needs_partial_sums(kernel_.function, *product);
    };
    if (threads_.warps == kWarpsInGroup || products.empty() || products.size() > 2 ||
        !std::ranges::all_of(products, qualifies))
      return;
    const auto takes_no_time = [&](const Op& op) {
      return op.regions.empty() && !op.results.empty() && op.family() != ir::Family::Write &&
             (!kernel_.sources.is_held(op.result()) || plan_.is_read_in_place(op.result()));
    };
    if (products.size() == 1 || std::all_of(products[0] + 1, products[1], takes_no_time))
      plan_.turns[products.front()] = products.back();
  }

  void plan_block(const ir::Block& block) {
    // Loads arrive together if no product or control flow comes between them.
    bool joins_last_batch = false;
    for (const Op& op : block.ops) {
      if (op.code == Opcode::LoadView && plan_.loads.contains(op.result())) {
        if (!std::exchange(joins_last_batch, true)) plan_.batches.push_back({{}, &op});
        LoadBatch& batch = plan_.batches.back();
        batch.loads.push_back(op.result());
        batch.last_use = std::max(batch.last_use, plan_.is_read_in_place(op.result()) ? last_use(op) : &op);
      }
      if (is_product(op) || op.family() == ir::Family::Control) joins_last_batch = false;
      if (op.is_loop() && can_overlap(op))
        plan_.overlapped_loops.insert(&op);
      else if (op.is_loop())
        plan_turns(op.body());
      for (const ir::Block& region : op.regions) plan_block(region);
    }
  }

  /// Batches take turns in one ring if they load alike, and the first is released before the second is
  /// awaited.
  bool can_follow(const LoadBatch& first, const LoadBatch& second) const {
    const Op* start = dataflow_.definition(second.loads[0]);
    const ir::Block* block = dataflow_.block_of(*first.last_use);
    const Op* beside = dataflow_.ancestor_in(block, *start);
    return dataflow_.block_of(*start) != block && (!beside || beside > first.last_use) &&
           std::ranges::equal(first.loads, second.loads, [&](Value a, Value b) {
             const TensorAccess &x = plan_.loads.at(a), &y = plan_.loads.at(b);
             return x.map == y.map && x.matrix == y.matrix;
           });
  }

  void assign_channel(size_t number) {
    LoadBatch& batch = plan_.batches[number];
    const auto suits = [&](size_t channel) {
      return std::ranges::all_of(std::span(plan_.batches).first(number), [&](const LoadBatch& earlier) {
        return earlier.channel != channel || can_follow(earlier, batch);
      });
    };
    while (!suits(batch.channel)) ++batch.channel;
    if (batch.channel == plan_.channel_is_busy.size()) plan_.channel_is_busy.push_back(false);
    if (is_in_loop(*batch.last_use) && batch.last_use->regions.empty())
      plan_.channel_is_busy[batch.channel] = true;
  }

  const KernelAnalysis& kernel_;
  const analysis::Dataflow& dataflow_;
  const Target& target_;
  ThreadShape threads_;
  const WgmmaProducts& wgmma_;
  Notes& notes_;
  std::set<Value> considered_;
  PipelinePlan plan_;
};

}  // namespace

bool PipelinePlan::is_depth_major(const KernelAnalysis& kernel, const Op& product, size_t factor) const {
  const TileSources::Source& source = kernel.sources[product.operands[factor]];
  const bool columns_are_inner = source.positions(1) == axis_bits(kernel.function.type(source.held).shape,
                                                                  loads.at(source.held).axes[0])[0];
  return columns_are_inner == (factor == 0);
}

PipelinePlan plan_pipeline(const KernelAnalysis& kernel, const Target& target, ThreadShape threads,
                           const WgmmaProducts& wgmma, Notes& notes) {
  return Planner(kernel, target, threads, wgmma, notes).run();
}

}  // namespace anytile::codegen::gpu
