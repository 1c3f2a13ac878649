#include "runtime/bundle/bundle.h"
#include "runtime/tune/ranking.h"

#include <cstdio>

#include "runtime/launch/queue.h"
#include "runtime/launch/recorded_kernel.h"

namespace anytile {

void Tuner::add_erased(const detail::ErasedKernel& kernel, const Grid& grid, detail::Arguments arguments) {
  candidates_.push_back(std::make_shared<runtime::Candidate>(
      (*kernel).candidate(stream_.queue_->destination(), runtime::grid_of(grid), arguments)));
}

std::vector<Trial> Tuner::run(const TuningOptions& options) const {
  std::vector<const runtime::Candidate*> candidates;
  candidates.reserve(candidates_.size());
  for (const auto& candidate : candidates_) candidates.push_back(candidate.get());
  if (!options.target.empty())
    return runtime::rank(candidates, runtime::target_for(options.target), options.choices,
                         stream_.queue_->destination().stream);
  return runtime::tune(candidates, stream_.queue_->destination(), options.choices,
                       [&](std::string_view text) {
                         if (options.show_progress) std::fwrite(text.data(), 1, text.size(), stderr);
                       });
}

}  // namespace anytile
