#include "check/races.h"

#include "support/support.h"

namespace anytile::check {

Races::Races(const analysis::Dataflow& dataflow, const Memory& memory, int64_t blocks) : blocks_(blocks) {
  ir::walk(dataflow.function().body, [&](const ir::Op& op) {
    if (!op.is_access()) return;
    site_numbers_[&op] = sites_.size();
    sites_.push_back({&op, op.family() == ir::Family::Write, is_plain(op)});
    // Atomics acquire and release by default. But if no tile block uses the result of one, as in a histogram,
    // any ordering that they give is accidental.
    follows_order_ |= !is_plain(op) && op.results.size() > 1 && !dataflow.users(op.result()).empty();
  });
  follows_order_ &=
      std::ranges::any_of(memory.arrays(), [](const auto& entry) { return entry.second.may_race(); });
  require_room(blocks);
}

void Races::require_room(int64_t segments) const {
  if (segments * std::ssize(sites_) >= UINT32_MAX)
    fail("check can follow at most {} blocks and releases of this kernel; choose some blocks",
         UINT32_MAX / sites_.size());
}

void Races::begin(Standing& standing, const ir::Op& access) {
  standing.has_accesses = true;
  standing_ = &standing;
  id_ = 1 + standing.segment * sites_.size() + site_numbers_.at(&access);
  before_.reset();
}

bool Races::happened_before(Id id) const {
  const uint32_t segment = segment_of(id);
  if (block_of(segment) == standing_->block) return true;
  if (!standing_->clock || segment >= releases_.size() || releases_[segment].length == 0) return false;
  const Release release = releases_[segment];
  const auto known = std::ranges::lower_bound(*standing_->clock, release.chain, {}, &Release::chain);
  return known != standing_->clock->end() && known->chain == release.chain && known->length >= release.length;
}

std::optional<Races::Access> Races::advance(History& history) const {
  const Site& own = site_of(id_);
  std::optional<Access> rival;
  for (const Id id : {history.others[1], history.others[0], history.write}) {
    if (id == 0) continue;
    const Site& site = site_of(id);
    if ((own.writes || site.writes) && (own.is_plain || site.is_plain) && !happened_before(id))
      rival = {site.op, block_of(segment_of(id))};
  }
  if (own.writes && own.is_plain) {
    history = {id_};
    return rival;
  }
  // Evicts the access that is least worth keeping. Replacing one of the same kind loses little, and nothing
  // if it happened before this one.
  const auto worth = [&](Id id) {
    if (id == 0) return 1;
    const bool is_alike = site_of(id).writes == own.writes && site_of(id).is_plain == own.is_plain;
    return !is_alike ? 3 : happened_before(id) ? 0 : 2;
  };
  history.others[worth(history.others[1]) <= worth(history.others[0])] = id_;
  return rival;
}

bool Races::was_written(int64_t key) const {
  const History history = histories_.get(key);
  return history.write != 0 ||
         std::ranges::any_of(history.others, [&](Id id) { return id != 0 && site_of(id).writes; });
}

void Races::join(Clock& into, const Clock& from) {
  if (!into) into = from;
  if (!from || from == into) return;
  // If `from` already covers this clock, sharing it makes the next join free, as at a barrier.
  auto known = from->begin();
  const auto is_known = [&](Release release) {
    while (known != from->end() && known->chain < release.chain) ++known;
    return known != from->end() && known->chain == release.chain && known->length >= release.length;
  };
  if (std::ranges::all_of(*into, is_known)) {
    into = from;
    return;
  }
  for (const Release release : *from) {
    const auto place = [&] { return std::ranges::lower_bound(*into, release.chain, {}, &Release::chain); };
    const bool has_chain = place() != into->end() && place()->chain == release.chain;
    if (has_chain && place()->length >= release.length) continue;
    if (into.use_count() > 1) into = std::make_shared<std::vector<Release>>(*into);
    if (has_chain)
      *place() = release;
    else
      into->insert(place(), release);
  }
}

void Races::acquire(Standing& standing, std::span<const int64_t> keys) {
  if (!follows_order_) return;
  standing.has_acquired = true;
  Clock last;
  for (const int64_t key : keys)
    if (Clock clock = released_.get(key); clock != last) join(standing.clock, last = std::move(clock));
}

void Races::release(Standing& standing, std::span<const int64_t> keys) {
  if (!follows_order_) return;
  if (standing.has_accesses) {
    Release own{static_cast<uint32_t>(chain_lengths_.size())};
    if (standing.clock)
      for (const Release known : *standing.clock)
        if (known.length == chain_lengths_[known.chain]) own = known;
    if (own.length++ == 0) chain_lengths_.emplace_back();
    chain_lengths_[own.chain] = own.length;
    releases_.resize(std::max<size_t>(releases_.size(), standing.segment + 1));
    releases_[standing.segment] = own;
    join(standing.clock, std::make_shared<std::vector<Release>>(1, own));
    standing.segment = blocks_ + later_segments_.size();
    standing.has_accesses = false;
    later_segments_.push_back(standing.block);
    require_room(standing.segment + 1);
  }
  if (!standing.clock) return;
  // Elements that shared a clock go on sharing one.
  std::map<Clock, Clock> joined;
  for (const int64_t key : keys) {
    Clock& clock = released_[key];
    if (clock.use_count() <= 1) {
      join(clock, standing.clock);
      continue;
    }
    const auto [entry, is_new] = joined.try_emplace(clock, clock);
    if (is_new) join(entry->second, standing.clock);
    clock = entry->second;
  }
}

}  // namespace anytile::check
