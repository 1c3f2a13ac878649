#include "gpu/transform/staged_tiles.h"

#include "codegen/choices.h"
#include "gpu/layout/warp_mma.h"

namespace anytile::gpu {
namespace {

/// Beyond these, the batches of one IR block share pipelines, as those of an unrolled loop should.
constexpr size_t kMaxPipelinesOfABlock = 4;
constexpr int64_t kMaxStageBytesOfABlock = 96 << 10;

/// A load, and where its elements are in the tile that it is part of.
struct Leaf {
  const Op* load;
  LinearMap positions;
  uint32_t start = 0;
};

bool add_leaves(const KernelAnalysis& kernel, const Op& op, const Leaf& place, std::vector<Leaf>& leaves) {
  if (is_load(op)) {
    leaves.push_back({&op, place.positions, place.start});
    return kernel.type(op.result()).rank() > 0;
  }
  if (op.code != Opcode::Cat && op.code != Opcode::Reshape && op.code != Opcode::Permute) return false;
  const ir::Shape &whole = kernel.type(op.result()).shape, &part = kernel.type(op.operands[0]).shape;
  const bool is_cat = op.code == Opcode::Cat;
  Leaf inner{nullptr,
             (is_cat ? embedding(part, whole) : source_positions(kernel.function, op).inverse())
                 .then(place.positions),
             place.start};
  for (const Value operand : op.operands) {
    const Op* source = kernel.dataflow.definition(operand);
    if (!source || kernel.dataflow.block_of(operand) != kernel.dataflow.block_of(op) ||
        kernel.dataflow.users(operand).size() != 1 || !add_leaves(kernel, *source, inner, leaves))
      return false;
    if (is_cat) inner.start ^= place.positions(axis_bits(whole, op.attrs.get<size_t>(Attr::Axis)).back());
  }
  return true;
}

void add_uses(const KernelAnalysis& kernel, Value seen, std::vector<StagedTile::Use>& uses) {
  const Op* previous = nullptr;
  for (const Op* user : kernel.dataflow.users(seen)) {
    if (std::exchange(previous, user) == user) continue;
    if (user->family() == ir::Family::Rearrange) {
      add_uses(kernel, user->result(), uses);
      continue;
    }
    for (size_t operand = 0; operand < user->operands.size(); ++operand)
      if (user->operands[operand] == seen) uses.push_back({user, operand, {}});
  }
}

LinearMap choose_offsets(const KernelAnalysis& kernel, const Target& target, const StagedTile& tile,
                         const Leaf& first) {
  const ir::Type& type = kernel.type(tile.root->result());
  const int bytes = type.element.bytes();
  const AccessPattern pattern = kernel.pattern(*first.load);
  const Layout written = pattern.coalesced(consumer_threads(kernel.function));
  // With no ldmatrix to transpose it, the tile is better laid out for its readers than for its writers.
  for (const StagedTile::Use& use : tile.uses) {
    if (target.has_async_copy || !is_mma(*use.user) || unit_of(*use.user) != Unit::Warp || use.operand > 1 ||
        first.load != tile.root)
      continue;
    const WarpMmaLayouts layouts(kernel.function, *use.user, target.matrix_unit);
    const Layout read =
        layouts.one_step_of(use.operand).then(kernel.sources[use.user->operands[use.operand]].positions);
    if (layouts.instruction.family != WarpMma::Family::Mma)
      return exchange_offsets(written, read, bytes, true);
  }
  const std::vector<uint32_t> nearest =
      axis_bits(kernel.type(first.load->result()).shape, pattern.nearest_axis());
  size_t axis = type.rank() - 1;
  while (axis > 0 && !nearest.empty() && !contains(axis_bits(type.shape, axis), first.positions(nearest[0])))
    --axis;
  return offsets_along(type, axis);
}

/// Whether copies can write the part's rows in vectors, and its start can be added to its offsets.
bool lies_apart(const KernelAnalysis& kernel, const StagedTile::Part& part) {
  const int64_t bytes = part.type.element.bytes();
  const LinearMap along =
      LinearMap{axis_bits(part.type.shape, kernel.pattern(*part.load).nearest_axis())}.then(
          part.type.offsets);
  for (int bit = 0; bit < along.bits() && bytes << bit < kVectorBytes; ++bit)
    if (along.bases[bit] != 1U << bit) return false;
  return (part.offset & part.type.offsets.reach()) == 0 && part.offset * bytes % kSwizzleAlignment == 0;
}

/// How many MMAs of its block, one feeding an operand of the next, lead to each value.
ir::ValueMap<int> mma_depths(const KernelAnalysis& kernel) {
  ir::ValueMap<int> depths(kernel.function);
  ir::walk(kernel.function.body, [&](const Op& op) {
    int depth = 0;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Value operand = op.operands[i];
      const bool is_beside = operand && kernel.dataflow.block_of(operand) == kernel.dataflow.block_of(op);
      depth = std::max(depth, (is_beside ? depths[operand] : 0) + (is_mma(op) && i < 2));
    }
    for (const Value result : op.results) depths[result] = depth;
  });
  return depths;
}

Copy copy_of(const Batch& batch) {
  Copy copy = Copy::None;
  for (const StagedTile* tile : batch.tiles)
    for (const StagedTile::Part& part : tile->parts) copy = std::max(copy, gpu::copy_of(*part.load));
  return copy;
}

std::vector<Batch> batches_of(const KernelAnalysis& kernel, std::span<const StagedTile> tiles) {
  const ir::ValueMap<int> depths = mma_depths(kernel);
  const auto depth_of = [&](std::span<const StagedTile* const> some) {
    int depth = 0;
    for (const StagedTile* tile : some)
      for (const StagedTile::Use& use : tile->uses)
        depth = std::max(depth, is_mma(*use.user) ? depths[use.user->result()] : 0);
    return depth;
  };
  // A loop whose threads copy for themselves takes one barrier for all its tiles. A producer's tiles arrive
  // together if nothing slow comes between their loads, and the same phase of the block uses them.
  const auto joins = [&](const Batch& batch, const StagedTile& tile) {
    const Copy copy = gpu::copy_of(*tile.root);
    if (kernel.dataflow.block_of(*batch.first_load) != kernel.dataflow.block_of(*tile.root)) return false;
    if (!is_by_producer(copy) || !is_by_producer(copy_of(batch))) return copy == copy_of(batch);
    const int own = depth_of(std::array{&tile}), theirs = depth_of(batch.tiles);
    return (own == 0 || theirs == 0 || own == theirs) &&
           std::none_of(batch.last_root, tile.root,
                        [](const Op& op) { return is_mma(op) || op.family() == ir::Family::Control; });
  };
  std::vector<Batch> batches;
  for (const StagedTile& tile : tiles) {
    auto batch = std::find_if(batches.rbegin(), batches.rend(),
                              [&](const Batch& other) { return joins(other, tile); });
    Batch& own = batch != batches.rend()
                     ? *batch
                     : batches.emplace_back(Batch{{}, tile.first_load, tile.root, tile.last_use});
    own.tiles.push_back(&tile);
    own = {own.tiles, std::min(own.first_load, tile.first_load), tile.root,
           std::max(own.last_use, tile.last_use)};
  }
  return batches;
}

bool are_alike(const KernelAnalysis& kernel, const StagedTile& a, const StagedTile& b) {
  const auto array_of = [&](const StagedTile::Part& part) {
    const bool is_view = analysis::is_view_access(*part.load);
    return std::pair(gpu::copy_of(*part.load),
                     is_view ? kernel.dataflow.without_assumptions(
                                   analysis::accessed_view(kernel.dataflow, *part.load).base)
                             : Value{});
  };
  if (a.is_cramped() && b.is_cramped())
    return a.type.element == b.type.element && a.type.size() == b.type.size();
  return a.type == b.type && std::ranges::equal(a.parts, b.parts, {}, array_of, array_of);
}

/// Two batches take turns in one pipeline if they load alike, and the first is released before the second is
/// awaited.
bool can_follow(const KernelAnalysis& kernel, const Batch& first, const Batch& second,
                bool may_share_a_block) {
  const ir::Block* block = kernel.dataflow.block_of(*first.last_use);
  const Op* beside = kernel.dataflow.ancestor_in(block, *second.first_load);
  return (may_share_a_block || beside != second.first_load) && (!beside || beside > first.last_use) &&
         std::ranges::equal(first.tiles, second.tiles, [&](const StagedTile* a, const StagedTile* b) {
           return are_alike(kernel, *a, *b);
         });
}

}  // namespace

LinearMap offsets_along(const ir::Type& tile, size_t axis) {
  return tile.shape[axis] == tile.size() ? LinearMap::identity(exponent_of(tile.size()))
                                         : swizzled_offsets(tile.shape, axis, tile.element.bytes());
}

std::optional<StagedTile> stage_tile(const KernelAnalysis& kernel, const Target& target, const Op& root) {
  const ir::Type& type = kernel.type(root.result());
  std::vector<Leaf> leaves;
  if (!add_leaves(kernel, root, {nullptr, LinearMap::identity(exponent_of(type.size()))}, leaves))
    return std::nullopt;
  StagedTile tile{&root, {}, {}, {}, &root, &root};
  add_uses(kernel, root.result(), tile.uses);
  tile.type = ir::Type::shared(type.element, type.shape, choose_offsets(kernel, target, tile, leaves[0]));
  for (const Leaf& leaf : leaves) {
    const ir::Shape& shape = kernel.type(leaf.load->result()).shape;
    tile.parts.push_back({leaf.load,
                          ir::Type::shared(type.element, shape, leaf.positions.then(tile.type.offsets)),
                          tile.type.offsets(leaf.start)});
    tile.first_load = std::min(tile.first_load, leaf.load);
    if (leaf.load != &root && !lies_apart(kernel, tile.parts.back())) return std::nullopt;
  }
  for (StagedTile::Use& use : tile.uses) {
    if (!is_mma(*use.user) || use.operand > 1) continue;
    const Value seen = use.user->operands[use.operand];
    const ir::Type shared = ir::Type::shared(type.element, kernel.type(seen).shape,
                                             kernel.sources[seen].positions.then(tile.type.offsets));
    if (is_wgmma(*use.user) && !as_wgmma_operand(shared, use.operand)) continue;
    use.in_place = shared;
    tile.last_use =
        std::max(tile.last_use, kernel.dataflow.ancestor_in(kernel.dataflow.block_of(root), *use.user));
  }
  return tile;
}

int64_t PipelineUse::stage_bytes() const {
  int64_t bytes = 0;
  for (const StagedTile* tile : batches[0].tiles) bytes += round_up(bytes_of(tile->type), kSwizzleAlignment);
  return bytes;
}

std::vector<PipelineUse> group_into_pipelines(const KernelAnalysis& kernel,
                                              std::span<const StagedTile> tiles) {
  const std::vector<Batch> batches = batches_of(kernel, tiles);
  std::map<const ir::Block*, size_t> in_block;
  std::map<const ir::Block*, int64_t> bytes_in_block;
  for (const Batch& batch : batches) {
    const ir::Block* block = kernel.dataflow.block_of(*batch.first_load);
    ++in_block[block];
    for (const StagedTile* tile : batch.tiles) bytes_in_block[block] += bytes_of(tile->type);
  }
  std::vector<PipelineUse> pipelines;
  for (const Batch& batch : batches) {
    const ir::Block* block = kernel.dataflow.block_of(*batch.first_load);
    const bool is_crowded = batch.tiles[0]->is_cramped() || in_block[block] > kMaxPipelinesOfABlock ||
                            bytes_in_block[block] >= kMaxStageBytesOfABlock;
    auto pipeline = std::ranges::find_if(pipelines, [&](const PipelineUse& other) {
      return is_by_producer(other.copy) && std::ranges::all_of(other.batches, [&](const Batch& earlier) {
               return can_follow(kernel, earlier, batch, is_crowded);
             });
    });
    if (pipeline == pipelines.end()) pipeline = pipelines.insert(pipeline, {copy_of(batch), {}});
    pipeline->batches.push_back(batch);
    pipeline->is_innermost |= (kernel.dataflow.loop_depth(block) > 0 && batch.last_use->regions.empty()) ||
                              (is_crowded && pipeline->batches.size() > 1);
  }
  return pipelines;
}

int64_t PipelineUse::min_stages(int pinned) const {
  if (copy == Copy::Registers) return 1;
  return is_innermost || copy == Copy::Async
             ? codegen::pinned_or(pinned, batches[0].tiles[0]->is_cramped() ? 1 : 2)
             : 1;
}

}  // namespace anytile::gpu
