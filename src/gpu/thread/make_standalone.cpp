// A *standalone* kernel is launched by NVIDIA's launchers for Tile IR. They start one CTA, or one cluster,
// for each tile block, and pass only the kernel's own parameters. So it begins by doing what our launcher
// would have done from its `LaunchPlan`:
//
// - It renumbers its CTAs, to change the order of the grid.
// - If it is persistent, the first CTAs take all the tile blocks, and the rest end at once.
// - Its workspace is a *slot* of a table in the module, which the CTA locks. So launches may run together.
// - It writes its tensor maps into that workspace.
#include "analysis/memory_effects.h"
#include "gpu/ir/tile_blocks.h"
#include "gpu/thread/buffer_uses.h"
#include "gpu/thread/thread_builder.h"
#include "gpu/thread/thread_passes.h"
#include "transform/editor.h"
#include "transform/static_memory.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kMostMultiprocessors = 192;
/// In bytes. A table is larger than usual only to give each multiprocessor a slot.
constexpr int64_t kUsualSlotTable = int64_t{32} << 20, kLargestSlotTable = int64_t{256} << 20;

/// As threads and shared memory allow. Registers may allow fewer, but only ptxas knows those.
int64_t most_ctas_on_a_multiprocessor(const ir::Function& program, const Target& target) {
  constexpr int64_t kMostCtas = 32, kMostThreads = 2048;
  return std::min({kMostCtas, kMostThreads / launched_threads(program),
                   (target.shared_bytes + kReservedForEachCta) /
                       (program.attrs.get(Attr::SharedBytes) + kReservedForEachCta)});
}

/// What the body's `special` and `get_num_tile_blocks` operations give from now on.
struct Numbering {
  BlockCoordinates grid;
  std::map<Special, Val> specials = {};
  Val has_work = {};
};

/// As the launcher numbers them.
struct LaunchedCta {
  LaunchedCta(ScalarBuilder& out, int64_t cluster)
      : grid(grid_size(out)),
        block{out.special(Special::CtaX) / cluster, out.special(Special::CtaY), out.special(Special::CtaZ)},
        rank(out.special(Special::CtaX) % cluster),
        linear(block[0] + grid[0] * (block[1] + grid[1] * block[2])),
        is_countable(
            less(resize(grid[0], Scalar::I64) * resize(grid[1] * grid[2], Scalar::I64), int64_t{1} << 31)) {}

  BlockCoordinates grid, block;
  Val rank, linear;
  Val is_countable;  ///< Whether `linear` fits.
};

Numbering renumber_blocks(ScalarBuilder& out, size_t fastest_axis) {
  const int64_t cluster = cluster_size(out.function());
  LaunchedCta cta(out, cluster);
  if (fastest_axis != 0) {
    std::swap(cta.grid[0], cta.grid[fastest_axis]);
    std::swap(cta.block[0], cta.block[fastest_axis]);
    const BlockCoordinates in_order = Rasterisation{}.locate(cta.linear, cta.grid);
    for (size_t axis = 0; axis < 3; ++axis)
      cta.block[axis] = select(cta.is_countable, in_order[axis], cta.block[axis]);
  }
  return {
      cta.grid,
      {{Special::CtaX, fastest_axis == 0 ? out.special(Special::CtaX) : cta.block[0] * cluster + cta.rank},
       {Special::CtaY, cta.block[1]},
       {Special::CtaZ, cta.block[2]},
       {Special::FirstY, out.i32(0)},
       {Special::FirstZ, out.i32(0)}}};
}

/// Gives each CTA of a persistent kernel its rounds; see `add_round_scheduler`.
///
/// A *wave* is the CTAs that run at once. If they will all take the same time, the first wave does every
/// round. If not, there is no counter to claim work from. Instead each wave does half of the rounds that are
/// left, and the GPU evens the load by starting each CTA when there is room. This is guided self-scheduling.
/// A larger share would spare set-ups, but a CTA with the longest tile blocks could then outlast all the
/// others.
Numbering share_out_blocks(ScalarBuilder& out, const Target& target, bool one_block_per_cta) {
  const ir::Function& program = out.function();
  const int64_t cluster = cluster_size(program), together = ctas_per_tile_block(program),
                most = most_ctas_on_a_multiprocessor(program, target);
  const LaunchedCta cta(out, cluster);
  out.add(Opcode::Assert, {cta.is_countable}, {}, {{Attr::Text, "the grid is too large"}});
  const Val blocks = cta.grid[0] * cta.grid[1] * cta.grid[2];
  const Val clusters =
      one_block_per_cta ? blocks : maximum(out.special(Special::Multiprocessors) * most / cluster, 1);
  const Val wave = cta.linear / clusters, leader = (cta.linear - wave * clusters) * cluster,
            width = clusters * (cluster / together), rounds = (blocks - 1) / width + 1;
  // If registers allow fewer CTAs than `most`, some of the first wave start late.
  const bool is_guided = program.attrs.flag(Attr::Uneven) || most > program.attrs.get(Attr::Occupancy);
  const Val left = is_guided ? rounds >> wave : select(equal(wave, 0), rounds, 0);
  const Val end = is_guided ? rounds - left / 2 : rounds;
  const Val is_last_outside_grid =
      negated(less(number_in_round(end - 1, rounds - left, (leader + cta.rank) / together, width), blocks));
  Numbering numbering{cta.grid,
                      {{Special::CtaX, leader + cta.rank},
                       {Special::Ctas, clusters * cluster},
                       {Special::FirstRound, rounds - left},
                       {Special::EndRound, select(is_last_outside_grid, end - 1, end)}},
                      less(out.i32(0), left) & less(leader / together, blocks)};
  // With an odd number of tile blocks, the two CTAs of a multicasting pair ignore each other.
  if (cluster > together) numbering.specials[Special::ClusterSize] = out.i32(2) - (blocks & 1);
  return numbering;
}

class StandaloneKernel {
 public:
  StandaloneKernel(ir::Function& program, const PassContext& context)
      : program_(program), context_(context), dataflow_(program), editor_(program), out_(program) {
    ir::walk(program.body, [&](const Op& op) {
      if (op.code == Opcode::HostMap) maps_.push_back(&op);
    });
    out_.stand_for(program.body.ops.back());
  }

  void make() {
    // Only kernels with an MMA are persistent, and those keep their order.
    if (program_.attrs.flag(Attr::Persistent) && context_.setup.fastest_axis != 0)
      throw std::logic_error("a persistent kernel's grid is reordered");
    const bool has_allocations = context_.setup.allocates();
    // A tile block must not wait for one that is queued behind it, or reuse memory that threads still read.
    const Numbering numbering = program_.attrs.flag(Attr::Persistent)
                                    ? share_out_blocks(out_, context_.target, waits_ || has_allocations)
                                    : renumber_blocks(out_, context_.setup.fastest_axis);
    apply(numbering);
    const auto add_work = [&] { add_body(workspace_bytes_ > 0 || has_allocations); };
    numbering.has_work ? out_.branch(numbering.has_work, add_work) : add_work();
    out_.add(Opcode::Return, {});
    program_.body.ops = out_.finish();
    if (workspace_bytes_ == 0) return;
    workspace_bytes_ = round_up(workspace_bytes_, transform::kStaticAlignment);
    program_.attrs.set(Attr::WorkspaceBytes, workspace_bytes_);
    program_.attrs.set(Attr::SharedBytes, std::max(program_.attrs.get(Attr::SharedBytes), shared_bytes_));
    program_.attrs.set(Attr::Slots, count_slots());
  }

 private:
  void apply(const Numbering& numbering) {
    const auto replace = [&](const Op& op, std::span<const Val> values) {
      for (size_t i = 0; i < values.size(); ++i) editor_.replace_uses(op.results[i], values[i].value);
      editor_.erase(op);
    };
    ir::walk(program_.body, [&](Op& op) {
      if (op.code == Opcode::GridSize) replace(op, numbering.grid);
      if (op.code == Opcode::Special)
        if (const auto found = numbering.specials.find(op.attrs.get<Special>(Attr::Special));
            found != numbering.specials.end())
          replace(op, {&found->second, 1});
    });
  }

  /// `is_written` says whether the body stores to its workspace, so that the next owner must wait for that.
  void add_body(bool is_written) {
    const bool has_workspace = is_written || !maps_.empty();
    const Val slot = has_workspace ? set_up_workspace() : Val{};
    find_static_memory();
    editor_.erase(program_.body.ops.back());
    editor_.apply();
    for (Op& op : program_.body.ops) out_.append(std::move(op));
    if (!has_workspace) return;
    out_.sync(Sync::Barrier);
    in_warp(0, [&] {
      out_.add(Opcode::ReleaseSlot, {slot}, {},
               {{Attr::Semantics, number(is_written ? ir::Semantics::Release : ir::Semantics::Relaxed)}});
    });
  }

  /// By its first lane. The numbers wrap round the CTA.
  void in_warp(size_t warp, const ScalarBuilder::Body& body) {
    const int64_t threads = launched_threads(program_);
    out_.when(equal(out_.special(Special::Thread) % threads, number(warp) * context_.target.lanes % threads),
              body);
  }

  int64_t take_workspace(int64_t bytes, int64_t alignment) {
    const int64_t start = round_up(workspace_bytes_, alignment);
    workspace_bytes_ = start + bytes;
    return start;
  }

  /// The last parameters become the results of the operations that they stood for.
  void find_static_memory() {
    const std::vector<Op>& sources = context_.setup.static_memory;
    std::vector<Value>& parameters = program_.body.arguments;
    const size_t first = parameters.size() - sources.size();
    for (size_t i = 0; i < sources.size(); ++i) {
      Op op = sources[i];
      op.results = {parameters[first + i]};
      if (op.code == Opcode::Alloca)
        op.attrs.set(Attr::Offset, take_workspace(op.attrs.get(Attr::Count) *
                                                      ir::byte_size(program_.type(op.result()).scalar()),
                                                  transform::kStaticAlignment));
      out_.append(std::move(op));
    }
    parameters.resize(first);
  }

  /// Shared memory that the body overwrites.
  Val scratch() {
    return out_.buffer(kTensorMapBytes, kTensorMapBytes, {},
                       {{Attr::Offset, std::exchange(shared_bytes_, shared_bytes_ + kTensorMapBytes)}});
  }

  /// Returns the slot. While one warp claims it, the others each build a tensor map.
  Val set_up_workspace() {
    const Val word = scratch(), zero = out_.i32(0), held = out_.variable("slot", zero);
    in_warp(0, [&] {
      set(held, 0, out_.add(Opcode::ClaimSlot, {}, {i32_type()})[0]);
      out_.add(Opcode::Store, {held, zero, word, zero, {}, {}}, {}, {{Attr::Width, 1}});
    });
    std::vector<Val> built;
    for (const Op* map : maps_) {
      built.push_back(scratch());
      in_warp(built.size(), [&] { build_map(*map, built.back()); });
    }
    out_.sync(Sync::Barrier);
    out_.add(Opcode::Load, {held, zero, word, zero, {}}, {}, {{Attr::Width, 1}});
    // Shuffled, so that ptxas knows it to be uniform.
    const Val slot = out_.add(Opcode::Shuffle, {get(held), zero}, {i32_type()})[0];
    out_.add(Opcode::UseSlot, {slot});
    for (size_t i = 0; i < maps_.size(); ++i) {
      const Val map = replace_with_device_map(*maps_[i]);
      in_warp(i + 1, [&] { out_.add(Opcode::PublishMap, {map, built[i]}); });
    }
    // TMA may next write where the threads have just written.
    if (!maps_.empty()) out_.sync(Sync::ProxyFence);
    out_.sync(Sync::Barrier);
    return slot;
  }

  void build_map(const Op& host_map, Val buffer) {
    std::vector<Val> operands{buffer, out_.wrap(host_map.operands[0])};
    const std::span<const Value> numbers = host_map.list();
    for (size_t i = 0; i < numbers.size(); ++i) {
      const std::optional<uint64_t> bits = dataflow_.splat(numbers[i]);
      const Val given =
          bits ? out_.constant(program_.type(numbers[i]).scalar(), *bits) : out_.wrap(numbers[i]);
      // A map cannot be empty. The kernel then asks for what lies outside it.
      operands.push_back(i < numbers.size() / 2 ? maximum(resize(given, Scalar::I32, true), 1, true)
                                                : resize(given, Scalar::I64, true));
    }
    out_.add(Opcode::BuildMap, operands, {}, host_map.attrs);
  }

  Val replace_with_device_map(const Op& host_map) {
    const Val place = out_.buffer(
        kTensorMapBytes, kTensorMapBytes, {},
        {{Attr::InWorkspace, 1}, {Attr::Offset, take_workspace(kTensorMapBytes, kTensorMapBytes)}});
    const Val map = out_.pure(Opcode::DeviceMap, {place, out_.i32(0)}, {ir::Type::Kind::TensorMap});
    editor_.replace_uses(host_map.result(), map.value);
    editor_.erase(host_map);
    return map;
  }

  /// If they are small, twice the CTAs that can run at once, so that most find one free at the first try.
  /// With too few, CTAs wait for a slot, which could hang those that also wait for each other.
  int64_t count_slots() const {
    const int64_t running = kMostMultiprocessors * most_ctas_on_a_multiprocessor(program_, context_.target),
                  fitting = kLargestSlotTable / workspace_bytes_,
                  needed = waits_ || cluster_size(program_) > 1 ? running : 1;
    if (fitting < needed)
      fail(
          "kernel '{}' keeps {} bytes for each tile block in global memory, and a cubin may reserve "
          "only {} MiB for all that run at once; use smaller tiles",
          program_.name, workspace_bytes_, kLargestSlotTable >> 20);
    return std::max({needed, std::min(kMostMultiprocessors, fitting),
                     std::min(2 * running, kUsualSlotTable / workspace_bytes_)});
  }

  ir::Function& program_;
  const PassContext& context_;
  const analysis::Dataflow dataflow_;
  transform::Editor editor_;
  ThreadBuilder out_;
  std::vector<const Op*> maps_;
  const bool waits_ = analysis::may_wait_for_other_blocks(program_);
  int64_t workspace_bytes_ = program_.attrs.get(Attr::WorkspaceBytes), shared_bytes_ = 0;
};

}  // namespace

void make_standalone(ir::Function& program, PassContext& context) {
  if (context.target.is_standalone) StandaloneKernel(program, context).make();
}

}  // namespace anytile::gpu
