// Races between tile blocks.
//
// Two accesses of different blocks to one element race if one writes, they are not both atomic, and neither
// happens before the other. So a race is found even if this run of it did no harm.
//
// Only a release that an acquire reads from orders blocks. A block's releases cut its run into *segments*.
// Vector clocks with an entry for each block would take quadratic memory, so releases are strung into
// *chains* instead: a release extends any chain whose end happens before it. A clock says how much of each
// chain is known, and a lock that a million blocks take in turn is one chain.
#pragma once

#include <memory>

#include "analysis/dataflow.h"
#include "check/memory.h"

namespace anytile::check {

class Races {
  struct Release {
    uint32_t chain = 0;
    uint32_t length = 0;  ///< Of the chain, up to and including this release. Zero for none.
  };
  using Clock = std::shared_ptr<std::vector<Release>>;  ///< Sorted by chain; copied before it is changed.

 public:
  /// The synchronisation state of one running tile block.
  struct Standing {
    uint32_t block = 0;  ///< Its index among the tile blocks that are run.
    uint32_t segment = block;
    bool has_accesses = false;  ///< In this segment.
    bool has_acquired = false;
    Clock clock = {};
  };

  struct Access {
    const ir::Op* op;
    uint32_t block;
  };

  Races(const analysis::Dataflow& dataflow, const Memory& memory, int64_t blocks);

  /// Call this before `touch`, and after any `acquire` of the same access.
  void begin(Standing& standing, const ir::Op& access);
  /// Notes an access to an element, and gives an earlier one that it races with.
  const std::optional<Access>& touch(int64_t key) {
    History& history = histories_[key];
    if (before_ != history) {
      before_ = after_ = history;
      rival_ = advance(after_);
    }
    history = after_;
    return rival_;
  }

  void acquire(Standing& standing, std::span<const int64_t> keys);
  void release(Standing& standing, std::span<const int64_t> keys);

  bool was_written(int64_t key) const;

 private:
  /// An access in four bytes: its segment and its operation. Zero for none.
  using Id = uint32_t;

  /// The last plain write, and two of the accesses since. Forgetting the others can hide a race, but never
  /// invents one.
  struct History {
    Id write = 0;
    std::array<Id, 2> others = {};
    bool operator==(const History&) const = default;
  };

  struct Site {
    const ir::Op* op;
    bool writes, is_plain;
  };

  const Site& site_of(Id id) const { return sites_[(id - 1) % sites_.size()]; }
  uint32_t segment_of(Id id) const { return (id - 1) / sites_.size(); }
  uint32_t block_of(uint32_t segment) const {
    return segment < blocks_ ? segment : later_segments_[segment - blocks_];
  }
  bool happened_before(Id id) const;
  void require_room(int64_t segments) const;
  std::optional<Access> advance(History& history) const;
  static void join(Clock& into, const Clock& from);

  std::vector<Site> sites_;
  std::map<const ir::Op*, uint32_t> site_numbers_;
  int64_t blocks_;
  bool follows_order_ = false;
  std::vector<uint32_t> later_segments_;  ///< The block of each. A block's first segment has its own number.
  std::vector<Release> releases_;         ///< The release that ended each segment.
  std::vector<uint32_t> chain_lengths_;
  ByKey<History> histories_;
  ByKey<Clock> released_;

  // The access in progress. Neighbouring elements mostly have the same history, so the last transition is
  // cached.
  const Standing* standing_ = nullptr;
  Id id_ = 0;
  std::optional<History> before_;
  History after_;
  std::optional<Access> rival_;
};

}  // namespace anytile::check
