#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/scheduling_passes.h"
#include "gpu/transform/staged_tiles.h"
#include "gpu/transform/tensor_access.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

using transform::Editor;
using transform::Rewriter;

/// A second stage for what a tile block loads once lets the next one's loads start before this one ends.
constexpr int64_t kOuterStages = 2;

class Pipeliner {
 public:
  Pipeliner(ir::Function& function, const PassContext& context)
      : kernel_(function), context_(context), editor_(function) {}

  void run() {
    std::vector<StagedTile> tiles;
    ir::walk(kernel_.function.body, [&](const Op& op) {
      if (copy_of(op) == Copy::None || is_scalar(kernel_.type(op.result()))) return;
      const std::optional<StagedTile> tile = stage_tile(kernel_, context_.target, op);
      if (!tile) throw std::logic_error("a tile with a `copy` cannot be staged");
      for (const StagedTile::Part& part : tile->parts)
        if (part.load != &op)
          std::erase_if(tiles, [&](const StagedTile& other) { return other.root == part.load; });
      tiles.push_back(*tile);
    });
    // A tile that goes through registers and feeds no MMA needs no shared memory.
    std::erase_if(tiles, [](const StagedTile& tile) {
      return copy_of(*tile.root) == Copy::Registers &&
             std::ranges::none_of(tile.uses, [](const auto& use) { return use.in_place.has_value(); });
    });
    const std::vector<PipelineUse> pipelines = group_into_pipelines(kernel_, tiles);
    for (const PipelineUse& use : pipelines) add_pipeline(use);
    for (const auto& [mma, operand, shared] : read_in_place_) Editor::modify(*mma).operands[operand] = shared;
    editor_.apply();
  }

 private:
  static bool is_unrounded(const KernelAnalysis& kernel, const StagedTile& tile) {
    const Op& load = *tile.parts[0].load;
    return (copy_of(load) == Copy::Async || copy_of(load) == Copy::Producer) &&
           kernel.type(load.operands[0]).scalar() != tile.type.scalar();
  }

  ir::Attributes pipeline_attributes(const PipelineUse& use) const {
    const int pinned = context_.choices.stages;
    const int64_t most = use.copy == Copy::Async ? use.batches[0].tiles[0]->root->attrs.get(Attr::Stages)
                         : use.is_innermost      ? pinned_or(pinned, kMaxStages)
                                                 : kOuterStages;
    ir::Attributes attrs{
        {Attr::Copy, number(use.copy)}, {Attr::MinStages, use.min_stages(pinned)}, {Attr::Stages, most}};
    set_flag(attrs, Attr::Innermost, use.is_innermost || use.copy == Copy::Async);
    int64_t by_tma = 0;
    for (const StagedTile* tile : use.batches[0].tiles)
      by_tma += copy_of(*tile->root) == Copy::Tma ? bytes_of(tile->type) : 0;
    if (by_tma > 0) attrs.set(Attr::Bytes, by_tma);
    for (const Batch& batch : use.batches)
      for (const StagedTile* tile : batch.tiles)
        for (const StagedTile::Use& read : tile->uses)
          if (copy_of(*tile->root) != Copy::Tma && read.in_place && is_wgmma(*read.user))
            set_flag(attrs, Attr::Fence);
    return attrs;
  }

  void add_pipeline(const PipelineUse& use) {
    const Batch& first = use.batches[0];
    // The producer's stages carry on from one tile block to the next. The others last as long as their loop.
    Rewriter out = editor_.before(
        is_by_producer(use.copy) ? kernel_.function.body.ops.front()
                                 : *kernel_.dataflow.owner(kernel_.dataflow.block_of(*first.first_load)));
    out.stand_for(*first.first_load);
    const Value pipeline =
        use.copy == Copy::Registers
            ? Value{}
            : out.make(Opcode::Pipeline, {}, {ir::Type::Kind::Pipeline}, pipeline_attributes(use));
    std::vector<Value> buffers;
    for (const StagedTile* tile : first.tiles) {
      buffers.push_back(out.make(Opcode::AllocShared, {pipeline}, tile->type));
      set_flag(out.last().attrs, Attr::Unrounded, is_unrounded(kernel_, *tile));
    }
    for (const Batch& batch : use.batches)
      pipeline ? add_batch(batch, pipeline, buffers) : stage_through_registers(batch, buffers);
  }

  void stage_through_registers(const Batch& batch, std::span<const Value> buffers) {
    for (size_t i = 0; i < buffers.size(); ++i) {
      const Op& load = *batch.tiles[i]->root;
      editor_.after(load).add(Opcode::SharedStore, {load.result(), buffers[i]}, {},
                              {{Attr::Copy, number(Copy::Registers)}});
      redirect_mmas(*batch.tiles[i], buffers[i]);
    }
  }

  static Value stage_of(Rewriter& out, Value buffer, Value number, const StagedTile& tile) {
    const Value stage = out.make(Opcode::Stage, {buffer, number}, out.type(buffer));
    return out.type(stage) == tile.type ? stage : out.make(Opcode::SharedView, {stage}, tile.type);
  }

  void add_batch(const Batch& batch, Value pipeline, std::span<const Value> buffers) {
    Rewriter out = editor_.before(*batch.first_load);
    const Value filled = out.make(Opcode::ProducerAcquire, {pipeline}, i32_type());
    const Value ready = out.make(Opcode::ConsumerWait, {pipeline}, i32_type());
    for (size_t i = 0; i < buffers.size(); ++i)
      for (const StagedTile::Part& part : batch.tiles[i]->parts)
        add_copy(*batch.tiles[i], part, pipeline, buffers[i], filled);
    editor_.before(*batch.last_root).add(Opcode::ProducerCommit, {pipeline});
    for (size_t i = 0; i < buffers.size(); ++i) {
      const StagedTile& tile = *batch.tiles[i];
      Rewriter reader = editor_.before(*tile.root);
      const Value stage = stage_of(reader, buffers[i], ready, tile);
      editor_.replace_uses(tile.root->result(),
                           reader.make(Opcode::SharedLoad, {stage}, kernel_.type(tile.root->result())));
      redirect_mmas(tile, stage);
    }
    editor_.after(*batch.last_use).add(Opcode::ConsumerRelease, {pipeline});
  }

  void add_copy(const StagedTile& tile, const StagedTile::Part& part, Value pipeline, Value buffer,
                Value number) {
    const Op& load = *part.load;
    Rewriter out = editor_.before(load);
    Value stage = stage_of(out, buffer, number, tile);
    if (&load != tile.root)
      stage = out.make(Opcode::SharedView, {stage}, part.type, {{Attr::Offset, part.offset}});
    if (load.code == Opcode::LoadPtr) {
      out.add(Opcode::CopyPtr, {load.operands[0], load.operands[1], stage}, {}, order_of(load));
      return;
    }
    const bool is_tma = copy_of(load) == Copy::Tma;
    std::vector<Value> operands = is_tma ? std::vector{tensor_map(part, pipeline), stage, Value{}}
                                         : std::vector{load.operands[0], stage};
    operands.insert(operands.end(), load.list().begin(), load.list().end());
    out.add(is_tma ? Opcode::TmaLoad : Opcode::CopyView, operands, {}, order_of(load));
  }

  /// A map that the device makes stands before the load's loop if it can, so that it is made once for all
  /// iterations.
  Value tensor_map(const StagedTile::Part& part, Value pipeline) {
    const Op& load = *part.load;
    const auto access = std::get<TensorAccess>(describe_to_tma(kernel_, context_.target, load));
    ir::Attributes attrs = largest_box(part.type, access).value_or(Box{}).attributes(access);
    attrs.set(Attr::AType, number(part.type.scalar()));
    const Op* loop = loop_around(kernel_.dataflow, load);
    const bool hoists =
        !access.is_known_to_host && loop && !view_varies_in(kernel_.dataflow, *loop, load.operands[0]);
    Rewriter out = editor_.before(hoists ? *loop : load);
    const Value view = hoists ? hoisted(load.operands[0], *loop, out) : load.operands[0];
    return out.make(Opcode::TensorMap, {view, access.is_known_to_host ? Value{} : pipeline},
                    {ir::Type::Kind::TensorMap}, attrs);
  }

  Value hoisted(Value value, const Op& loop, Rewriter& out) {
    const Op* op = kernel_.dataflow.definition(value);
    if (!op || !kernel_.dataflow.ancestor_in(&loop.body(), *op)) return value;
    std::vector<Value> operands;
    for (const Value operand : op->operands) operands.push_back(hoisted(operand, loop, out));
    return out.make(op->code, operands, kernel_.type(value), op->attrs);
  }

  void redirect_mmas(const StagedTile& tile, Value shared) {
    for (const StagedTile::Use& use : tile.uses) {
      if (!use.in_place) continue;
      const Value seen = *use.in_place == tile.type
                             ? shared
                             : editor_.before(*use.user).make(Opcode::SharedView, {shared}, *use.in_place);
      read_in_place_.emplace_back(use.user, use.operand, seen);
    }
  }

  const KernelAnalysis kernel_;
  const PassContext& context_;
  Editor editor_;
  std::vector<std::tuple<const Op*, size_t, Value>> read_in_place_;
};

}  // namespace

void pipeline_loads(ir::Function& kernel, PassContext& context) {
  Pipeliner(kernel, context).run();
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
