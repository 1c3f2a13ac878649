// Reads a ThreadProgram back, statement by statement.
#include "explain/account.h"
#include "explain/instructions.h"
#include "gpu/emit/printer.h"
#include "gpu/layout/access_pattern.h"
#include "gpu/transform/layout_assignment.h"
#include "inventory/units.h"

namespace anytile::explain {
namespace {

using namespace codegen::gpu;
using codegen::Obstacle;
using fmt::format;
using inventory::counted;
using inventory::in_bytes;
using ir::Op;

constexpr int64_t kVectorBytes = 16;

class Reader {
 public:
  Reader(const codegen::Target& target, const KernelAnalysis& kernel, const LayoutAssignment& layouts,
         const ThreadProgram& program, Sheet& sheet)
      : target_(target), kernel_(kernel), layouts_(layouts), program_(program), sheet_(sheet) {}

  /// `loop` is the innermost of the kernel's own.
  void read(const Statements& statements, const Scope* loop = nullptr, int64_t trips = 1,
            std::string_view suffix = "") {
    for (const Statement& statement : statements) {
      if (const auto* scope = std::get_if<Scope>(&statement.what)) {
        read(scope->body, scope->kind == codegen::ScopeKind::Loop ? scope : loop, trips * scope->trips,
             suffix);
        read(scope->otherwise, loop, trips, scope->kind == codegen::ScopeKind::Plain ? " otherwise" : suffix);
      } else if (std::optional<Instruction> instruction = instruction_of(statement, program_, target_)) {
        // A load that is started ahead appears before its loop, and again in it.
        if (instruction->kind == Instruction::Kind::Global && statement.origin &&
            copied_ahead_.try_emplace(statement.origin, loop).first->second != loop)
          continue;
        instruction->name += suffix;
        add(statement, *instruction, trips * instruction->count);
      }
    }
  }

  /// What has no statement of its own kind, and what is said of a whole operation.
  void finish(const Op& op) {
    const std::optional<Layout> found = layout_of(op);
    if (!found) return;
    const Layout& layout = *found;
    const std::string operation = name_of(kernel_.function, op);
    std::vector<Step>& steps = sheet_.line_at(op.location).steps;
    if (op.is_atomic())
      steps.push_back({operation, "atomic", layout.register_count(), in_bytes(tile_of(op).element.bytes()),
                       "", idle_threads(op), op.result()});
    else if (is_product(op) && !on_tensor_cores_.contains(&op))
      steps.push_back(
          {operation, "multiply-add", layout.register_count() * product_shape(kernel_.function, op).depth});
    else if (op.is_access() && !widths_.contains(&op))
      return;  // The threads have no part in it.
    else if (op.is_access())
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
  std::optional<Layout> layout_of(const Op& op) const {
    if (op.is_access() && copied_ahead_.contains(op.result()))
      return AccessPattern(kernel_.dataflow, kernel_.facts, op).coalesced(program_.threads);
    const auto found = layouts_.operations.find(&op);
    return found == layouts_.operations.end() ? std::nullopt : std::optional(found->second);
  }

  const ir::Type& tile_of(const Op& op) const {
    return kernel_.function.type(op.is_access()   ? analysis::accessed_tile(op)
                                 : is_product(op) ? op.result()
                                                  : op.operands[0]);
  }

  void add(const Statement& statement, const Instruction& instruction, int64_t count) {
    // A barrier stands between operations.
    const bool has_origin = statement.origin && !std::holds_alternative<Sync>(statement.what);
    const Op* op = has_origin ? kernel_.dataflow.definition(statement.origin) : nullptr;
    Step step{op ? name_of(kernel_.function, *op) : "", instruction.name, count,
              instruction.bytes > 0 ? in_bytes(instruction.bytes) : ""};
    if (instruction.lane_offsets.bits() > 0) step.banks = banks_of(statement, instruction);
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
    std::vector<Step>& steps = sheet_.line_at(statement.location).steps;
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

  std::string banks_of(const Statement& statement, const Instruction& instruction) {
    const int ways = bank_conflicts(instruction.lane_offsets, instruction.bytes);
    if (ways == 1) return "no bank conflicts";
    sheet_.notes.push_back(
        {statement.location,
         format("{} has {}-way bank conflicts", instruction.name, ways),
         {"its lanes ask for different rows of the same banks, as the tile lies in shared memory",
          "try tiles of another shape, or arrays that are contiguous along the other axis"}});
    return format("{}-way bank conflicts", ways);
  }

  std::string idle_threads(const Op& access) const {
    const std::optional<Layout> layout = layout_of(access);
    const int copies = layout ? std::popcount(layout->threads().ignored()) : 0;
    if (copies == 0) return "";
    const int threads = program_.threads.threads();
    return format(
        "{} of {} threads {}", threads - (threads >> copies), threads,
        access.family() == ir::Family::Read && !access.is_atomic() ? "repeat another's" : "are idle");
  }

  /// Why no layout could give an access wider vectors.
  Obstacle limit_in_memory(const Op& access, int64_t widest) const {
    Obstacle misaligned{format("its runs are not known to start at multiples of {} bytes", kVectorBytes),
                        "pass an array whose start and strides are such multiples"};
    const int64_t bytes = tile_of(access).element.bytes();
    int64_t run = 1;
    if (analysis::is_view_access(access)) {
      for (const analysis::ViewAxis& axis : analysis::accessed_view(kernel_.dataflow, access).axes)
        if (axis.stride.is(1)) run = std::max(run, axis.tile);
    } else {
      for (const analysis::AxisFacts& axis : kernel_.facts[access.operands[0]].axes)
        run = std::max(run, axis.contiguity);
    }
    if (run == 1) return lack_of_neighbours(access);
    if (run > widest) return misaligned;
    return {format("only {} elements of its tile are neighbours in memory", run),
            format("use a tile of at least {} along the contiguous axis", kVectorBytes / bytes)};
  }

  void note_if_narrow(const Op& access, const Layout& layout) {
    const ir::Type& tile = tile_of(access);
    const int64_t moved = widths_.at(&access), bytes = tile.element.bytes();
    if (moved >= kVectorBytes || tile.size() < kTileWorthANote) return;
    const AccessPattern pattern(kernel_.dataflow, kernel_.facts, access);
    const int64_t widest = pattern.width(pattern.coalesced({.lanes = 1, .warps = 1}));
    Obstacle why{
        "it takes the layout of a product, an atomic or another access, which is cheaper than converting",
        "if it takes much of the time, give the arrays that it meets one order and alignment"};
    if (widest * bytes <= moved)
      why = limit_in_memory(access, widest);
    else if (layout.register_count() * bytes <= moved)
      why = {format("each thread has only {} of it", counted(layout.register_count(), "element")),
             "if it takes much of the time, use a larger tile or fewer warps"};
    else if (copied_ahead_.contains(access.result()))
      why = {"the array's edge or a mask may cut a wider copy",
             "pad the array's rows to a multiple of 16 bytes"};
    sheet_.notes.push_back({access.location,
                            format("the {} moves {} at a time, not {}", name_of(kernel_.function, access),
                                   in_bytes(moved), kVectorBytes),
                            why});
  }

  const codegen::Target& target_;
  const KernelAnalysis& kernel_;
  const LayoutAssignment& layouts_;
  const ThreadProgram& program_;
  Sheet& sheet_;
  std::map<const Op*, int64_t> widths_;  ///< In bytes, of the accesses that threads do.
  std::set<const Op*> on_tensor_cores_;
  std::map<ir::Value, const Scope*> copied_ahead_;  ///< With the first loop that does so.
};

std::string warps_of(const ThreadProgram& program) {
  const ThreadShape& shape = program.threads;
  const int threads = launched_threads(program), computing = shape.warps / shape.blocks;
  if (shape.lanes == 1) return format("none; {} in a work-group", counted(threads, "work-item"));
  std::string text = format("{} of {} lanes, so {} threads", threads / shape.lanes, shape.lanes, threads);
  if (program.has_producer()) text += format("; {} compute, and one loads", computing);
  return text;
}

}  // namespace

void Account::on_gpu_kernel(const KernelAnalysis& kernel, const Schedule& /*schedule*/,
                            const LayoutAssignment& layouts, const ThreadProgram& program) {
  function_ = kernel.function;
  sheet_.facts.emplace_back("Warps", warps_of(program));
  std::vector<std::string> rings;
  for (size_t channel = 0; channel < program.channels.size(); ++channel) {
    int64_t bytes = 0;
    for (const SharedBuffer& buffer : program.buffers) bytes += buffer.channel == channel ? buffer.bytes : 0;
    const bool carries_tiles =
        !program.drawn_numbers || program.buffers[*program.drawn_numbers].channel != channel;
    if (const int64_t stages = program.channels[channel].stages; stages > 1 && carries_tiles)
      rings.push_back(format("{} stages of {}", stages, in_bytes(bytes)));
  }
  if (!rings.empty()) sheet_.facts.emplace_back("Pipeline", format("{}", fmt::join(rings, ", and ")));

  Reader reader(target_, kernel, layouts, program, sheet_);
  reader.read(program.producer);
  reader.read(program.compute);
  ir::walk(kernel.function.body, [&](const Op& op) { reader.finish(op); });
}

}  // namespace anytile::explain
