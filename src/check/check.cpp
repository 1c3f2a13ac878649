// Schedules the tile blocks of a launch, and looks at its outputs when they have ended.
#include "check/check.h"

#include <list>

#include "check/interpreter.h"
#include "support/float_mode.h"
#include "support/support.h"

namespace anytile::check {
namespace {

using Reason = Pause::Reason;

/// How many blocks may wait at once: about as many as a large GPU holds, and fewer if their tiles are large.
int64_t room_for_blocks(const ir::Function& function) {
  int64_t bytes = 1;
  for (const ir::Type& type : function.types) bytes += type.is_tile() ? 8 * type.size() : 0;
  return std::clamp<int64_t>((int64_t{1} << 30) / bytes, 256, 4096);
}

/// Tile blocks start in order and run to their end, unless they wait. Then more start, and all run
/// round-robin.
class Scheduler {
 public:
  Scheduler(Context& context, Show& show, Report& report)
      : context_(context), interpreter_(context, show), report_(report) {}

  /// Whether every block of the grid ran to its end.
  bool run() {
    const int64_t room = room_for_blocks(context_.function);
    int64_t still_rounds = 0, quiet_rounds = 0;
    while (started_ < context_.blocks.size() || !running_.empty()) {
      // Doubling the number of running blocks keeps a grid-wide barrier from taking quadratic time.
      for (int64_t more = std::max<int64_t>(std::ssize(running_), 1);
           more > 0 && started_ < context_.blocks.size() && std::ssize(running_) < room; --more)
        start_next();
      const Change change = run_round();
      still_rounds = change == Change::None ? still_rounds + 1 : 0;
      quiet_rounds = change == Change::Progress ? 0 : quiet_rounds + 1;
      // A round that repeats the last one leaves memory as that did, so after two such rounds nothing can
      // change. A loop that counts its iterations may still time out, so it gets many more rounds.
      if (still_rounds >= 2 ||
          (quiet_rounds >= kFewestRounds && quiet_rounds * std::ssize(running_) >= kPatience)) {
        report_deadlock(still_rounds >= 2 ? 0 : quiet_rounds);
        return false;
      }
    }
    if (stopped_ > 0)
      context_.findings.add_unchecked(
          fmt::format("the rest of {} that {} stopped", counted(stopped_, "block"),
                      context_.memory.has_unknown_arrays() ? "a fault or an unknown value" : "a fault"));
    return stopped_ == 0 && context_.blocks.are_all();
  }

 private:
  static constexpr int64_t kPatience = int64_t{1} << 20, kFewestRounds = 1024;

  enum class Change : uint8_t { None, Counters, Progress };

  struct Running {
    Block block;
    Pause last = {Reason::Busy};
  };

  void start_next() {
    if (spare_.empty()) spare_.push_back({Block(context_.function)});
    running_.splice(running_.end(), spare_, spare_.begin());
    running_.back().last = {Reason::Busy};
    interpreter_.start(running_.back().block, started_++);
    ++report_.checked_blocks;
  }

  Change run_round() {
    Change change = Change::None;
    for (auto next = running_.begin(); next != running_.end();) {
      const auto current = next++;
      const Pause pause = interpreter_.resume(current->block), last = std::exchange(current->last, pause);
      const bool repeats =
          pause.reason == Reason::Waits && last.reason == Reason::Waits && pause.accesses == last.accesses;
      change = std::max(change, !repeats                    ? Change::Progress
                                : pause.state == last.state ? Change::None
                                                            : Change::Counters);
      stopped_ += pause.reason == Reason::Stopped;
      if (!pause.loop) spare_.splice(spare_.begin(), running_, current);
    }
    return change;
  }

  void report_deadlock(int64_t iterations) {
    constexpr int64_t kListed = 4;
    const int64_t waiting = std::ssize(running_), unstarted = context_.blocks.size() - started_;
    if (stopped_ > 0 || !context_.blocks.are_all())
      return context_.findings.add_unchecked(fmt::format(
          "the rest of {} left waiting at {}, perhaps for one that was {}", counted(waiting, "block"),
          ir::to_string(running_.front().last.loop->location), stopped_ > 0 ? "stopped" : "not chosen"));
    std::vector<std::string> lines;
    for (const auto& [block, last] : running_) {
      const Poll& poll = block.last_poll;
      if (std::ssize(lines) < kListed)
        lines.push_back(fmt::format("{} keeps reading {} from {}, at {}", to_string(block.id),
                                    to_string({poll.array->scalar}, poll.bits),
                                    poll.array->element_at(poll.pointer), ir::to_string(poll.op->location)));
    }
    if (waiting > kListed) lines.push_back(fmt::format("and {} more wait too", waiting - kListed));
    if (iterations > 0) lines.push_back(fmt::format("nothing has changed in {} iterations", iterations));
    const auto& [first, pause] = running_.front();
    context_.findings.add(
        {Kind::Deadlock,
         pause.loop,
         waiting == 1 ? "a block waits forever"
                      : fmt::format("{} blocks wait for each other forever", waiting),
         fmt::format("{}", fmt::join(lines, "\n  ")),
         {},
         first.last_poll.array->name,
         unstarted > 0
             ? fmt::format("is a lock never released? Or do they wait for the {} that cannot start, since a "
                           "GPU holds only so many at once?",
                           counted(unstarted, "block"))
             : "every other block has ended; is a lock never released, or a flag never set or reset?"},
        first.id);
  }

  Context& context_;
  Interpreter interpreter_;
  Report& report_;
  std::list<Running> running_, spare_;
  int64_t started_ = 0, stopped_ = 0;
};

/// Reports the unwritten elements of each array that has a plain store. Atomics may well leave some elements
/// as they are.
void find_unwritten(Context& context) {
  for (const auto& [origin, array] : context.memory.arrays()) {
    if (!array.first_write || array.first_write->is_atomic()) continue;
    Box unwritten;
    ir::Shape first;
    int64_t total = 0;
    array.for_each_element([&, &array = array](const ir::Shape& at, Pointer pointer) {
      ++total;
      if (context.races.was_written(array.key_of(pointer, 1))) return;
      if (unwritten.count == 0) first = at;
      unwritten.add(at);
    });
    if (unwritten.count > 0)
      context.findings.add(
          {Kind::Unwritten, array.first_write,
           fmt::format("no block writes {} of the {} elements of {}", unwritten.count, total,
                       array.describe()),
           fmt::format("the first is {}[{}]; {}", array.name, fmt::join(first, ", "),
                       unwritten.describe(array)),
           first, array.name,
           fmt::format("the grid is ({}); does it cover the array, with its division rounded up?",
                       fmt::join(context.grid, ", "))},
          std::nullopt);
  }
}

}  // namespace

void run(const ir::Function& function, const ir::Signature& signature, const ir::Grid& grid,
         ir::Arguments arguments, const Task& task) try {
  const DefaultFloatMode mode;
  Findings findings(function, task.settings, task.source, task.report);
  Context context{function, grid, task.settings, signature, arguments, findings};
  if (task.rival) context.comparison.emplace(function, *task.rival);
  task.report.blocks += ir::block_count(grid);
  if (!context.blocks.are_all())
    findings.add_unchecked(fmt::format(
        "{} of the {} blocks of grid ({}), and any race with them{}",
        ir::block_count(grid) - context.blocks.size(), ir::block_count(grid), fmt::join(grid, ", "),
        task.rival ? "" : "; they did not run, so the outputs are incomplete"));
  if (context.memory.has_unknown_arrays())
    findings.add_unchecked("all values that come from arrays with no memory; no array was written");
  Show show(context, task.report.shown);
  const bool is_whole = Scheduler(context, show, task.report).run();
  show.finish();
  if (task.settings.options.unwritten && context.memory.has_unknown_arrays())
    findings.add_unchecked("which elements are never written, since that takes real arrays");
  else if (task.settings.options.unwritten)
    is_whole ? find_unwritten(context)
             : findings.add_unchecked("which elements are never written, since that takes every block");
  if (context.comparison) context.comparison->finish(context.memory, context.blocks, is_whole, findings);
} catch (const Findings::Enough&) {
}

}  // namespace anytile::check
