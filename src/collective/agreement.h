// Ranks compare their calls before they make them. Neither MPI nor NCCL does: given calls that differ, they
// hang or write the wrong bytes.
#pragma once

#include "collective/hosts.h"

namespace anytile::collective {

/// What a rank is about to do, or why it cannot.
struct Intent {
  std::string text;
  bool is_fault = false;
};

/// Every rank calls this, and gets the same answer: the lowest rank's fault, or else how two of them differ,
/// or else nothing. Ranks that agree exchange only a digest.
std::optional<std::string> find_objection(const Hosts& hosts, const Intent& own);

/// One direction of a send or receive.
struct Leg {
  int peer;
  Intent intent;
  std::optional<std::string> objection = {};
};

/// Compares the two ranks of each leg. Both get the same objection.
void find_objections(const Hosts& hosts, std::optional<Leg>& sending, std::optional<Leg>& receiving);

}  // namespace anytile::collective
