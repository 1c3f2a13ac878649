// The state of a launch that is being checked, and of each of its tile blocks.
#pragma once

#include "analysis/dataflow.h"
#include "check/comparison.h"
#include "check/findings.h"
#include "check/races.h"
#include "check/taint.h"

namespace anytile::check {

/// What all the blocks of a launch share.
struct Context {
  const ir::Function& function;
  const ir::Grid grid;
  const Settings& settings;
  const ir::Signature& signature;
  const ir::Arguments arguments;
  Findings& findings;
  const ChosenBlocks blocks{grid, settings.options.blocks};
  const analysis::Dataflow dataflow{function};
  const analysis::MemoryEffects effects{function};
  const Memory memory{function, effects, signature, arguments};
  Races races{dataflow, memory, blocks.size()};
  std::optional<Comparison> comparison = {};
};

/// A load whose result another tile block may change.
struct Poll {
  const ir::Op* op = nullptr;
  const Array* array = nullptr;
  Pointer pointer = {};
  uint64_t bits = 0;
};

/// A tile block that has started. It can be suspended after any iteration of a loop, while others run.
struct Block {
  /// A region that is being run.
  struct Frame {
    const ir::Op* owner;  ///< Null for the kernel's body.
    const ir::Block* region;
    size_t next = 0;
    int64_t iterations = 0;  ///< For a loop, how many it has finished.
    // To tell whether a `loop` spins: the tile block's totals when this iteration began, and the hash of the
    // last iteration's accesses.
    uint64_t trace_before = 0, polls_before = 0;
    std::optional<uint64_t> last_iteration = {};
  };

  explicit Block(const ir::Function& function) : values(function) {}

  ir::Grid id = {};
  Races::Standing standing;
  ir::ValueMap<Tile> values;
  Causes causes;
  std::vector<Frame> frames;

  int open_loops = 0;  ///< How many of the frames are a `loop`.
  uint64_t trace = 0;  ///< A sum of hashes of the addresses and values that it has accessed in those loops.
  uint64_t polls = 0;
  Poll last_poll;
};

inline uint64_t mixed(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15 + 1;
  return (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9;
}

/// How a kernel relies on an element.
enum class Use : uint8_t { Stored, Address, Mask, Branch, Assertion, LoopBound };

/// Whether an element with this shadow may be put to this use.
inline bool is_fit_for(Use use, const Shadow& shadow) {
  if (shadow.is_unknown()) return use == Use::Stored;
  if (shadow.taint != Taint::Overflowed && shadow.taint != Taint::Wrapped) return !shadow.is_tainted();
  return use != Use::Address && (use != Use::LoopBound || shadow.mixing == Mixing::Mixed);
}

/// Reports the taint of an element that is not fit for its use.
void report_taint(Context& context, const Block& block, const ir::Op& op, Use use, const Shadow& shadow,
                  const ir::Shape& element, const Array* array = nullptr,
                  std::optional<Pointer> pointer = {});

}  // namespace anytile::check
