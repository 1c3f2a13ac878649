#include "analysis/dataflow.h"
#include "gpu/thread/buffer_uses.h"
#include "gpu/thread/thread_passes.h"

namespace anytile::gpu {
namespace {

constexpr int64_t kStagesThatHideLatency = 3;
/// Beyond so many stages, a third or fourth CTA on the multiprocessor gains more.
constexpr int64_t kStagesOfADeepPipeline = 5, kMostCtas = 4;
constexpr int64_t kWorkspaceAlignment = 128;
/// Sharing memory costs a barrier, which a buffer this small is not worth.
constexpr int64_t kTooSmallToShare = 256;
/// OpenCL on a CPU keeps the arrays of all of a work-group's threads on one stack, which is often 8 MiB.
constexpr int64_t kMaxOpenClArray = 16384, kMaxOpenClStackBytes = 2 << 20;

struct Buffer {
  Op* op;
  const Op* pipeline;
  int64_t first, last = 0;     ///< When it is live, by the numbers of operations.
  bool stays_on_chip = false;  ///< Only plain loads and stores reach the workspace.
  int64_t offset = 0;
  bool is_in_workspace = false;

  bool is_dedicated() const { return op->attrs.flag(Attr::Dedicated); }
};

/// How many stages each kind of pipeline gets, within its own limits.
struct Depths {
  int64_t of_async = 0, of_innermost = 0, of_others = 0;

  int64_t stages_of(const Op& pipeline) const {
    const int64_t wanted = copy_of(pipeline) == Copy::Async       ? of_async
                           : pipeline.attrs.flag(Attr::Innermost) ? of_innermost
                                                                  : of_others;
    return std::clamp(wanted, pipeline.attrs.get(Attr::MinStages), pipeline.attrs.get(Attr::Stages));
  }
  int64_t bytes_of(const Buffer& buffer) const {
    return buffer.op->attrs.get(Attr::Bytes) * (buffer.pipeline ? stages_of(*buffer.pipeline) : 1);
  }
};

class Allocator {
 public:
  Allocator(ir::Function& program, const Target& target)
      : program_(program), target_(target), dataflow_(program) {
    find_buffers(program.body, false);
    std::stable_partition(buffers_.begin(), buffers_.end(),
                          [](const Buffer& buffer) { return buffer.stays_on_chip; });
  }

  void run() {
    choose_async_stages();
    const int64_t start = place_short_lived(target_.shared_bytes - dedicated_end(0, {}) -
                                            (has_dedicated() ? kReservedForEachCta : 0));
    choose_producer_stages(start);
    const int64_t end = dedicated_end(start, depths_);
    if (end > target_.shared_bytes) throw std::logic_error("the pipelines do not fit in shared memory");
    program_.attrs.set(Attr::SharedBytes, end);
    for (const Buffer& buffer : buffers_) {
      const bool is_in_workspace = buffer.is_in_workspace || buffer.op->attrs.flag(Attr::InWorkspace);
      buffer.op->attrs.set(Attr::Offset,
                           is_in_workspace ? take_workspace(depths_.bytes_of(buffer)) : buffer.offset);
      set_flag(buffer.op->attrs, Attr::InWorkspace, is_in_workspace);
    }
    ir::walk(program_.body, [&](Op& op) { settle(op); });
    ir::walk(program_.body, [&](Op& op) {
      if (op.code != Opcode::Pipeline) return;
      op.attrs.set(Attr::Stages, depths_.stages_of(op));
      op.attrs.erase(Attr::MinStages);
    });
    if (workspace_bytes_ > 0) program_.attrs.set(Attr::WorkspaceBytes, workspace_bytes_);
  }

  bool has_given_up_on_two_ctas() const {
    return program_.attrs.has(Attr::StagesForTwo) && program_.attrs.get(Attr::SharedBytes) > share_among(2);
  }

  bool has_spilled() const {
    return has_spilled_registers_ || std::ranges::any_of(buffers_, &Buffer::is_in_workspace);
  }

 private:
  /// A buffer lives from its declaration to the end of the last operation of that block that uses it. Returns
  /// those that `block` uses.
  std::set<Value> find_buffers(ir::Block& block, bool is_producers) {
    std::set<Value> used;
    for (Op& op : block.ops) {
      if (op.code == Opcode::Buffer) {
        indices_[op.result()] = buffers_.size();
        // The producer runs beside all that the consumers do.
        buffers_.push_back({&op, op.operands[0] ? dataflow_.definition(op.operands[0]) : nullptr,
                            is_producers ? 0 : now_, is_producers ? INT64_MAX : now_});
      }
      std::set<Value> own;
      for_each_buffer(program_, op, [&](Value buffer) {
        own.insert(buffer);
        buffers_[indices_.at(buffer)].stays_on_chip |= op.code != Opcode::Load && op.code != Opcode::Store;
      });
      for (ir::Block& region : op.regions)
        own.merge(
            find_buffers(region, is_producers || (op.code == Opcode::Roles && &region == &op.regions[0])));
      for (const Value value : own) {
        Buffer& buffer = buffers_[indices_.at(value)];
        buffer.last = std::max(buffer.last, now_);
        if (dataflow_.block_of(value) != &block) used.insert(value);
      }
      ++now_;
    }
    return used;
  }

  bool has_dedicated() const { return std::ranges::any_of(buffers_, &Buffer::is_dedicated); }

  /// Returns where they end.
  int64_t place_short_lived(int64_t limit) {
    std::vector<const Buffer*> placed;  // By offset.
    int64_t small_bytes = 0, end = 0;
    for (Buffer& buffer : buffers_) {
      if (buffer.is_dedicated()) continue;
      const int64_t bytes = depths_.bytes_of(buffer);
      const bool keeps_its_own = !buffer.stays_on_chip && bytes <= kTooSmallToShare &&
                                 (small_bytes += bytes) <= 16 * kTooSmallToShare;
      buffer.offset = 0;
      for (const Buffer* other : placed) {
        const bool are_live_together =
            keeps_its_own || (buffer.first <= other->last && other->first <= buffer.last);
        const int64_t other_end = other->offset + depths_.bytes_of(*other);
        if (are_live_together && buffer.offset < other_end && other->offset < buffer.offset + bytes)
          buffer.offset = round_up(other_end, buffer.op->attrs.get(Attr::Alignment));
      }
      buffer.is_in_workspace = !buffer.stays_on_chip && buffer.offset + bytes > limit;
      if (buffer.is_in_workspace) continue;
      end = std::max(end, buffer.offset + bytes);
      placed.insert(std::ranges::upper_bound(placed, buffer.offset, {}, &Buffer::offset), &buffer);
    }
    return end;
  }

  /// Places the dedicated buffers from `end` on, the most aligned first.
  int64_t dedicated_end(int64_t end, const Depths& depths) {
    std::vector<Buffer*> dedicated;
    for (Buffer& buffer : buffers_)
      if (buffer.is_dedicated() && !buffer.op->attrs.flag(Attr::InWorkspace)) dedicated.push_back(&buffer);
    std::ranges::stable_sort(dedicated, std::greater<>(),
                             [](const Buffer* buffer) { return buffer->op->attrs.get(Attr::Alignment); });
    for (Buffer* buffer : dedicated) {
      buffer->offset = round_up(end, buffer->op->attrs.get(Attr::Alignment));
      end = buffer->offset + depths.bytes_of(*buffer);
    }
    return end;
  }

  int64_t share_among(int64_t ctas) const {
    return (target_.shared_bytes + kReservedForEachCta) / ctas - kReservedForEachCta;
  }

  /// Two CTAs on a multiprocessor hide more than a deep pipeline does, where their registers leave room for
  /// two.
  void choose_async_stages() {
    if (std::ranges::none_of(buffers_,
                             [](const Buffer& buffer) { return buffer.pipeline && !buffer.is_dedicated(); }))
      return;
    const bool may_have_two = program_.attrs.get(Attr::Warps) <= kWarpsInGroup;
    for (const int64_t room : {may_have_two ? share_among(2) : target_.shared_bytes, target_.shared_bytes})
      for (depths_.of_async = kMaxStages; depths_.of_async >= 2; --depths_.of_async)
        if (dedicated_end(place_short_lived(INT64_MAX), {}) <= room) return;
  }

  void choose_producer_stages(int64_t start) {
    const auto most_stages = [&](int64_t room, int64_t of_others) {
      int64_t stages = kMaxStages;
      while (stages > 0 && dedicated_end(start, {0, stages, of_others}) > room) --stages;
      return stages;
    };
    const int64_t for_two = program_.attrs.get(Attr::StagesForTwo);
    int64_t room = target_.shared_bytes;
    for (int64_t ctas = 2; for_two > 0 && ctas <= kMostCtas; ++ctas)
      if (most_stages(share_among(ctas), 1) >=
          (ctas == 2 ? for_two : std::max(for_two, kStagesOfADeepPipeline)))
        room = share_among(ctas);
    depths_.of_others =
        most_stages(room, 2) >= std::clamp<int64_t>(most_stages(room, 1), 1, kStagesThatHideLatency) ? 2 : 1;
    depths_.of_innermost = most_stages(room, depths_.of_others);
  }

  int64_t take_workspace(int64_t bytes) {
    return std::exchange(workspace_bytes_, workspace_bytes_ + round_up(bytes, kWorkspaceAlignment));
  }

  /// Fills in what waited for the numbers of stages, and spills long register arrays.
  void settle(Op& op) {
    const auto stages = [&] { return depths_.stages_of(*dataflow_.definition(op.operands[0])); };

    if (op.code == Opcode::StageCount) {
      op = {Opcode::Constant, {}, op.results, {{Attr::Values, ir::Integers{stages()}}}, {}, op.location};
    } else if (is_sync(op, Sync::WaitCopies) && op.operands[0]) {
      op.attrs.set(Attr::Pending, stages() - 2);
      op.operands[0] = {};
    } else if (op.code == Opcode::Registers && !op.attrs.has(Attr::Values)) {
      place_registers(op);
    }
  }

  void place_registers(Op& op) {
    const ir::Type& type = program_.type(op.result());
    const int64_t threads = launched_threads(program_), bytes = bytes_of(type) * threads;
    const bool fits = target_.dialect == Dialect::OpenCl
                          ? type.size() == 1 || (type.size() * threads <= kMaxOpenClArray &&
                                                 register_bytes_ + bytes <= kMaxOpenClStackBytes)
                          : type.size() <= kMaxRegisters;
    if (fits) {
      register_bytes_ += bytes;
      return;
    }
    op.attrs.set(Attr::InWorkspace, 1);
    op.attrs.set(Attr::Offset, take_workspace(bytes));
    has_spilled_registers_ = true;
  }

  ir::Function& program_;
  const Target& target_;
  const analysis::Dataflow dataflow_;
  std::vector<Buffer> buffers_;
  std::map<Value, size_t> indices_;  ///< Into those, while they are found.
  int64_t now_ = 0;
  Depths depths_;
  int64_t workspace_bytes_ = 0;
  int64_t register_bytes_ = 0;  ///< Of all threads.
  bool has_spilled_registers_ = false;
};

}  // namespace

void allocate_memory(ir::Function& program, PassContext& context) {
  Allocator allocator(program, context.target);
  allocator.run();
  if (allocator.has_given_up_on_two_ctas())
    context.followed_hints.erase("occupancy");
  else if (program.attrs.has(Attr::StagesForTwo))
    program.attrs.set(Attr::Occupancy, 2);
  if (allocator.has_spilled())
    context.notes.push_back({{},
                             "some tiles are kept in global memory",
                             {"they do not fit on the chip", "use smaller tiles, and loop over them"},
                             Waste::Spills});
}

}  // namespace anytile::gpu
