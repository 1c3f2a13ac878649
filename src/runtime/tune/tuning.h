// Autotuning, for any front end.
#pragma once

#include "anytile/tuning.h"
#include "runtime/launch/compiled_kernel.h"

namespace anytile::runtime {

/// One configuration: a specialised kernel and all that its launch takes.
struct Candidate {
  ir::Function function;
  ir::Grid grid;
  ir::Signature signature;
  std::vector<uint64_t> words;
  Place arrays;
};

/// Is given each state of the progress bar, on the caller's thread. It may throw, to stop the tuning.
using Progress = std::function<void(std::string_view text)>;

/// As `Tuner::run`.
std::vector<Trial> tune(std::span<const Candidate* const> candidates, const Destination& destination,
                        std::span<const Choices> choices, const Progress& progress);

/// The seconds that a tuning would find for one launch, but neither taken from the store nor kept there.
double time_launch(const Candidate& candidate, const Destination& destination, const Choices& choices);

}  // namespace anytile::runtime
