// What is done with a launch besides running it: checking it, comparing its results with `check`, saving it.
#pragma once

#include "check/settings.h"
#include "check/source.h"
#include "runtime/launch/executable.h"

namespace anytile::runtime {

class CompiledKernel;

/// While it lives, it takes the place of ANYTILE_CHECK for this thread's launches, and gets their findings.
class Inquiry {
 public:
  explicit Inquiry(const CheckOptions& options);
  Inquiry(const Inquiry&) = delete;
  Inquiry& operator=(const Inquiry&) = delete;
  ~Inquiry();

  Report report;
  const check::SourceText* source = nullptr;
  /// NVIDIA's or Triton's launcher, to compare a launch on `check` with, and its name.
  std::function<void()> launch_on_rival;
  std::string rival;
  /// Where launches are saved, in place of being run.
  std::optional<std::filesystem::path> file;
  int64_t launches = 0;

 private:
  friend class Watcher;

  check::Settings settings_;
  Inquiry* outer_;
};

/// Of one compiled kernel.
class Watcher {
 public:
  Watcher(ir::Function function, Backend backend);

  bool wants(const Launch& launch) const;
  /// Throws `CheckError` for a finding, unless there is an `Inquiry`.
  void launch(const CompiledKernel& kernel, const Launch& launch) const;

 private:
  void compare(const CompiledKernel& kernel, const Launch& launch, const check::Task& task, std::string rival,
               const std::function<void()>& run) const;

  ir::Function function_;  ///< As it was given.
  Backend backend_;
  check::Settings settings_;
  std::filesystem::path save_directory_;
};

/// In this process so far.
int64_t count_checked_launches();

}  // namespace anytile::runtime
