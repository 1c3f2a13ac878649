// Reads the thread IR back, operation by operation.
#include "estimate/traced_kernel.h"
#include "explain/account.h"
#include "explain/instructions.h"
#include "gpu/layout/mma_layouts.h"
#include "gpu/thread/buffer_uses.h"
#include "gpu/transform/narrow_accesses.h"
#include "inventory/units.h"

namespace anytile::explain {
namespace {

using namespace gpu;
using fmt::format;
using inventory::counted;
using inventory::in_bytes;

class Reader {
 public:
  Reader(const Target& target, const codegen::GpuKernelStages& stages, Sheet& sheet)
      : target_(target), traced_(stages), kernel_(traced_.tiles), program_(traced_.threads), sheet_(sheet) {}

  /// `loop` is the innermost of the kernel's own.
  void read(const ir::Block& block, const Op* loop = nullptr, int64_t trips = 1,
            std::string_view suffix = "") {
    for (const Op& op : block.ops) {
      const int64_t own_trips =
          op.code == Opcode::Repeat ? ceil_div(op.attrs.get(Attr::Count), op.attrs.get(Attr::Step)) : 1;
      for (const ir::Block& region : op.regions)
        read(region, op.is_loop() ? &op : loop, trips * own_trips,
             op.code == Opcode::When && &region != &op.body() ? " otherwise" : suffix);
      std::optional<Instruction> instruction = instruction_of(program_, op, target_);
      // What the tile scheduler and the setting up of pipelines do is no part of the kernel's own lines.
      if (!instruction || (op.code == Opcode::Sync ? is_setting_up(op) : !origin_of(op))) continue;
      // A load that is started ahead appears before its loop, and again in it.
      if (instruction->kind == Instruction::Kind::Global &&
          first_loops_.try_emplace(origin_of(op), loop).first->second != loop)
        continue;
      instruction->name += suffix;
      add(op, *instruction, trips);
    }
  }

  /// What has no instruction of its own kind, and what is said of a whole operation.
  void finish(const Op& op) {
    const std::optional<Layout> found = layout_of(op);
    if (!found) return;
    const Layout& layout = *found;
    const std::string operation = name_of(kernel_.function, op);
    std::vector<Step>& steps = sheet_.line_at(op.location).steps;
    if (op.is_atomic() && !widths_.contains(&op))
      steps.push_back({operation, "atomic", layout.register_count(), in_bytes(tile_of(op).element.bytes()),
                       "", idle_threads(op), op.result()});
    else if (is_mma(op) && !on_tensor_cores_.contains(&op))
      steps.push_back(
          {operation, "multiply-add", layout.register_count() * mma_shape(kernel_.function, op).k});
    else if (op.is_access() && !widths_.contains(&op))
      return;  // The threads have no part in it.
    else if (op.is_access() && !op.is_atomic())
      note_if_narrow(op, layout);

    const ir::Shape& shape = tile_of(op).shape;
    if (ir::size_of(shape) == 1) return;
    auto same = std::ranges::find_if(sheet_.ownerships, [&](const Ownership& other) {
      return other.shape == shape && other.layout.same_threads(layout);
    });
    if (same == sheet_.ownerships.end()) same = sheet_.ownerships.insert(same, {shape, layout.compact(), {}});
    const std::string user =
        op.location.empty() ? operation : format("{} at {}", operation, short_place(op.location));
    if (!contains(same->users, user)) same->users.push_back(user);
  }

 private:
  bool is_setting_up(const Op& barrier) const { return !program_.owner(program_.block_of(barrier)); }

  const Op* origin_of(const Op& op) const { return traced_.origin_of(op); }

  std::optional<Layout> layout_of(const Op& op) const {
    const auto found = traced_.layouts.find(&op);
    return found == traced_.layouts.end() ? std::nullopt : std::optional(found->second);
  }

  const ir::Type& tile_of(const Op& op) const { return kernel_.type(estimate::tile_in(op)); }

  void add(const Op& made, const Instruction& instruction, int64_t count) {
    // A barrier stands between operations.
    const Op* op = made.code == Opcode::Sync ? nullptr : origin_of(made);
    Step step{op ? name_of(kernel_.function, *op) : "", instruction.name, count,
              instruction.bytes > 0 ? in_bytes(instruction.bytes) : ""};
    if (!made.attrs.integers(Attr::Bases).empty() && instruction.name.find("workspace") == std::string::npos)
      step.banks = banks_of(made, instruction);
    if (instruction.kind == Instruction::Kind::Matrix) on_tensor_cores_.insert(op);
    if (op && op->is_access() && instruction.kind == Instruction::Kind::Copy) step.access = op->result();
    if (op && op->is_access() && instruction.kind == Instruction::Kind::Global) {
      // The whole vectors come first.
      if (widths_.try_emplace(op, instruction.bytes).first->second > instruction.bytes) {
        step.instruction += " where an edge cuts a vector";
        step.count = 0;
      } else {
        std::tie(step.access, step.masked) = std::pair(op->result(), idle_threads(*op));
      }
    }
    std::vector<Step>& steps = sheet_.line_at(made.location).steps;
    const auto fields = [](const Step& of) {
      return std::tie(of.operation, of.instruction, of.width, of.banks, of.access);
    };
    const auto same =
        std::ranges::find_if(steps, [&](const Step& other) { return fields(other) == fields(step); });
    if (same == steps.end())
      steps.push_back(std::move(step));
    else
      same->count += step.count;
  }

  std::string banks_of(const Op& made, const Instruction& instruction) {
    const int ways = estimate::bank_conflicts(made, instruction.bytes);
    if (ways == 1) return "no bank conflicts";
    sheet_.add_note({made.location,
                     format("{} has {}-way bank conflicts", instruction.name, ways),
                     {"its lanes ask for different rows of the same banks, as the tile lies in shared memory",
                      "try tiles of another shape, or arrays that are contiguous along the other axis"},
                     codegen::Waste::BankConflicts});
    return format("{}-way bank conflicts", ways);
  }

  std::string idle_threads(const Op& access) const {
    const std::optional<Layout> layout = layout_of(access);
    const int copies = layout ? std::popcount(layout->threads().ignored()) : 0;
    if (!layout || copies == 0) return "";
    const int threads = 1 << layout->threads().bits();
    return format(
        "{} of {} threads {}", threads - (threads >> copies), threads,
        access.family() == ir::Family::Read && !access.is_atomic() ? "repeat another's" : "are idle");
  }

  void note_if_narrow(const Op& access, const Layout& layout) {
    const ir::Type& tile = tile_of(access);
    const int64_t moved = widths_.at(&access), bytes = tile.element.bytes();
    if (moved >= kVectorBytes || tile.size() < kTileWorthANote) return;
    // Only cp.async is narrowed by a mask. Other accesses have a second path for the vectors that one cuts.
    const bool is_limited_by_memory =
        kernel_.pattern(access).aligned_run() * bytes <= moved ||
        (traced_.by_cp_async.contains(&access) && !analysis::is_view_access(access));
    const std::optional<Obstacle> in_memory = why_narrower_than(2 * moved, kernel_, access);
    Obstacle why{
        "it takes the layout of an MMA, an atomic or another access, which is cheaper than converting",
        "if it takes much of the time, give the arrays that it meets one order and alignment"};
    if (in_memory && is_limited_by_memory)
      why = *in_memory;
    else if (layout.register_count() * bytes <= moved)
      why = {format("each thread has only {} of it", counted(layout.register_count(), "element")),
             "if it takes much of the time, use a larger tile or fewer warps"};
    sheet_.add_note({access.location,
                     format("the {} moves {} at a time, not {}", name_of(kernel_.function, access),
                            in_bytes(moved), kVectorBytes),
                     why, codegen::Waste::NarrowAccess});
  }

  const Target& target_;
  const estimate::TracedKernel traced_;
  const KernelAnalysis& kernel_;
  const analysis::Dataflow& program_;
  Sheet& sheet_;
  // By operation of the tile IR.
  std::map<const Op*, int64_t> widths_;  ///< In bytes, of the accesses that threads do.
  std::set<const Op*> on_tensor_cores_;
  std::map<const Op*, const Op*> first_loops_;
};

std::string warps_of(const ir::Function& program) {
  const ThreadShape shape = consumer_threads(program);
  const int64_t threads = launched_threads(program);
  if (shape.lanes == 1) return format("none; {} in a work-group", counted(threads, "work-item"));
  std::string text = format("{} of {} lanes, so {} threads", threads / shape.lanes, shape.lanes, threads);
  for (const Op& op : program.body.ops)
    if (op.code == Opcode::Roles)
      text += format("; {} compute, and {}", shape.warps,
                     op.attrs.integers(Attr::Threads)[0] == 1 ? "one loads" : "four load");
  return text;
}

std::vector<std::string> pipelines_of(const codegen::GpuKernelStages& kernel) {
  std::vector<int64_t> stages;
  ir::walk(kernel.threads.body, [&](const Op& op) {
    if (op.code == Opcode::Pipeline) stages.push_back(op.attrs.get(Attr::Stages));
  });
  std::vector<Value> order;
  std::map<Value, int64_t> bytes;
  ir::walk(kernel.scheduled.body, [&](const Op& op) {
    if (op.code == Opcode::Pipeline) order.push_back(op.result());
    if (op.code == Opcode::AllocShared) bytes[op.operands[0]] += bytes_of(kernel.scheduled.type(op.result()));
  });
  std::vector<std::string> pipelines;
  for (size_t i = 0; i < order.size(); ++i)
    if (stages[i] > 1 && bytes[order[i]] > 0)
      pipelines.push_back(format("{} stages of {}", stages[i], in_bytes(bytes[order[i]])));
  return pipelines;
}

}  // namespace

void Account::on_gpu_kernel(codegen::GpuKernelStages stages) {
  const codegen::GpuKernelStages& kernel = gpu_kernel_.emplace(std::move(stages));
  function_ = kernel.tiles;
  sheet_.facts.emplace_back("Warps", warps_of(kernel.threads));
  if (const std::vector<std::string> pipelines = pipelines_of(kernel); !pipelines.empty())
    sheet_.facts.emplace_back("Pipeline", format("{}", fmt::join(pipelines, ", and ")));
  Reader reader(target_, kernel, sheet_);
  reader.read(kernel.threads.body);
  ir::walk(kernel.tiles.body, [&](const Op& op) { reader.finish(op); });
}

}  // namespace anytile::explain
