#include "gpu/thread/memory_allocation.h"

namespace anytile::codegen::gpu {
namespace {

constexpr int64_t kStagesThatHideLatency = 3;
constexpr int64_t kMostCopyStages = 4;
constexpr int64_t kReservedForEachBlock = 1024;
constexpr int64_t kMbarrierBytes = 8;
constexpr int64_t kWorkspaceAlignment = 128;
/// Sharing memory costs a barrier, which a buffer this small is not worth.
constexpr int64_t kTooSmallToShare = 256;

struct Lifetime {
  int64_t first = INT64_MAX;
  int64_t last = 0;
};

/// A buffer is written and read within one operation's statements, so loops do not extend its life.
std::vector<Lifetime> lifetimes(const ThreadProgram& program) {
  std::vector<Lifetime> lives(program.buffers.size());
  int64_t now = 0;
  for (const Statement& top : program.compute)
    walk(top, [&](const Statement& statement) {
      ++now;
      for_each_buffer(statement, [&](size_t buffer, bool) {
        lives[buffer] = {std::min(lives[buffer].first, now), now};
      });
    });
  // The factors of one product are read in turn by a loop of its own, which does.
  for (size_t a = 0; a < lives.size(); ++a)
    for (size_t b = 0; b < lives.size(); ++b)
      if (program.buffers[a].channel && program.buffers[a].channel == program.buffers[b].channel)
        lives[a].last = std::max(lives[a].last, lives[b].last);
  return lives;
}

int64_t take_workspace(ThreadProgram& program, int64_t bytes) {
  return std::exchange(program.workspace_bytes,
                       program.workspace_bytes + round_up(bytes, kWorkspaceAlignment));
}

bool place_short_lived(ThreadProgram& program, int64_t limit) {
  const std::vector<Lifetime> lives = lifetimes(program);
  std::vector<size_t> placed;  // by offset
  int64_t small_bytes = 0;
  for (size_t i = 0; i < lives.size(); ++i) {
    SharedBuffer& buffer = program.buffers[i];
    if (buffer.is_asynchronous) continue;
    const int64_t bytes = program.bytes_of(buffer);
    const bool keeps_its_own = bytes <= kTooSmallToShare && (small_bytes += bytes) <= 16 * kTooSmallToShare;
    for (const size_t j : placed) {
      const SharedBuffer& other = program.buffers[j];
      const bool together =
          keeps_its_own || (lives[i].first <= lives[j].last && lives[j].first <= lives[i].last);
      if (together && buffer.offset < other.offset + program.bytes_of(other) &&
          other.offset < buffer.offset + bytes)
        buffer.offset = round_up(other.offset + program.bytes_of(other), buffer.alignment);
    }
    if (buffer.offset + bytes > limit) {
      if (buffer.stays_on_chip) return false;
      buffer.in_workspace = true;
      buffer.offset = take_workspace(program, bytes);
      continue;
    }
    program.shared_bytes = std::max(program.shared_bytes, buffer.offset + bytes);
    placed.push_back(i);
    std::ranges::sort(placed, {}, [&](size_t j) { return program.buffers[j].offset; });
  }
  return true;
}

/// Two blocks on a multiprocessor hide more than a deep ring does, where their registers leave room for two.
bool place_with_copy_rings(ThreadProgram& program, int64_t limit, int pinned) {
  const std::vector<SharedBuffer> unplaced = program.buffers;
  const int64_t workspace_bytes = program.workspace_bytes;
  const auto fits = [&](int64_t stages, int64_t room) {
    std::tie(program.buffers, program.shared_bytes, program.workspace_bytes) =
        std::tuple(unplaced, 0, workspace_bytes);
    for (Channel& channel : program.channels)
      if (channel.transport == Channel::Transport::Copies) channel.stages = stages;
    return place_short_lived(program, room) && program.workspace_bytes == workspace_bytes;
  };
  if (pinned > 0) return fits(pinned, limit);
  for (const int64_t room : {program.threads.warps <= 4 ? (limit - kReservedForEachBlock) / 2 : limit, limit})
    for (int64_t stages = kMostCopyStages; stages >= 2; --stages)
      if (fits(stages, room)) return true;
  return false;
}

/// Returns where the asynchronous buffers and their barriers end, if they start at `end`.
int64_t place_rings(ThreadProgram& program, int64_t end, int64_t busy_stages, int64_t other_stages) {
  for (Channel& channel : program.channels)
    if (channel.transport == Channel::Transport::Tma && channel.bytes_per_stage > 0)
      channel.stages = channel.is_busy ? busy_stages : other_stages;
  for (SharedBuffer& buffer : program.buffers) {
    if (!buffer.is_asynchronous) continue;
    buffer.offset = round_up(end, buffer.alignment);
    end = buffer.offset + program.bytes_of(buffer);
  }
  for (Channel& channel : program.channels)
    if (channel.transport != Channel::Transport::Threads) {
      channel.barriers_offset = round_up(end, kMbarrierBytes);
      end = channel.barriers_offset + 2 * channel.stages * kMbarrierBytes;
    }
  return end;
}

bool choose_stages(ThreadProgram& program, int64_t limit, int pinned, const CostModel& costs) {
  const int64_t start = program.shared_bytes;
  const auto most_stages = [&](int64_t room, int64_t other_stages) {
    int64_t stages = pinned_or(pinned, kMaxStages);
    while (stages > 0 && place_rings(program, start, stages, other_stages) > room) --stages;
    return stages;
  };
  // A single warpgroup has the registers for a second block, which may be worth more than half the stages.
  const int warps = program.threads.warps;
  const int64_t half = (limit - kReservedForEachBlock) / 2,
                enough = pinned_or(pinned, kStagesThatHideLatency);
  if (warps <= kWarpsInGroup && most_stages(half, 1) >= pinned &&
      costs.cycles(warps, 2, most_stages(half, 1)) < costs.cycles(warps, 1, most_stages(limit, 1)))
    limit = half;
  // A second stage for what a block loads once lets the next block's loads start before this one ends.
  const int64_t other_stages = most_stages(limit, 2) >= std::min(most_stages(limit, 1), enough) ? 2 : 1;
  const int64_t stages = most_stages(limit, other_stages);
  program.shared_bytes = place_rings(program, start, stages, other_stages);
  return stages >= pinned_or(pinned, 2);
}

void spill_registers(ThreadProgram& program, const Target& target) {
  // OpenCL on a CPU keeps the arrays of all of a block's threads on one stack.
  const int64_t most = target.dialect == Dialect::OpenCl ? 16384 / program.threads.threads() : 256;
  for (const Statement& top : program.compute)
    walk(top, [&](const Statement& statement) {
      const auto* array = std::get_if<Registers>(&statement.what);
      if (array && array->count > most)
        program.spilled[array->name] =
            take_workspace(program, array->count * array->element.bytes() * program.threads.threads());
    });
}

}  // namespace

bool allocate_memory(ThreadProgram& program, const Target& target, const Choices& choices,
                     const CostModel& costs) {
  spill_registers(program, target);
  if (program.has_copy_ring()) return place_with_copy_rings(program, target.shared_bytes, choices.stages);
  if (!place_short_lived(program, target.shared_bytes)) return false;
  if (program.has_producer()) return choose_stages(program, target.shared_bytes, choices.stages, costs);
  program.shared_bytes = place_rings(program, program.shared_bytes, 1, 1);
  return true;
}

}  // namespace anytile::codegen::gpu
