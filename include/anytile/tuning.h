// Finding the fastest of several ways to launch a kernel.
#pragma once

#include "anytile/stream.h"

namespace anytile {
namespace runtime {
struct Candidate;
}  // namespace runtime

/// One configuration, compiled with one set of choices.
struct Trial {
  size_t configuration = 0;  ///< Counted in the order in which they were added.
  Choices choices = {};
  double seconds = 0;       ///< Of one launch; infinite if it failed.
  bool was_stored = false;  ///< It was timed earlier, by any process.
  std::string error = {};
};

struct TuningOptions {
  /// The choices to try with each configuration. If there are none, the compiler proposes some.
  std::vector<Choices> choices = {};
  bool show_progress = true;  ///< On standard error, if anything has to be timed.
  /// Such as "sm_90a", to rank by estimates for a GPU that need not be here. Then nothing runs.
  std::string target = {};
};

/// Times launches that do the same work. Each timing is stored, and is never repeated on the same kind of
/// device.
class ANYTILE_API Tuner {
 public:
  explicit Tuner(const Stream& stream) : stream_(stream) {}

  /// Adds a configuration, given as to `Stream::launch`. Its arrays must live until `run` returns.
  template <typename... P, typename... X>
  void add(const Kernel<P...>& kernel, const Grid& grid, X&&... arguments) {
    add_erased(kernel.erased_, grid, kernel.erase(arguments...));
  }

  /// Returns the trials, the fastest first. The arrays end as one launch of the fastest leaves them.
  std::vector<Trial> run(const TuningOptions& options = {}) const;

 private:
  void add_erased(const detail::ErasedKernel& kernel, const Grid& grid, detail::Arguments arguments);

  Stream stream_;
  std::vector<std::shared_ptr<const runtime::Candidate>> candidates_;
};

}  // namespace anytile
