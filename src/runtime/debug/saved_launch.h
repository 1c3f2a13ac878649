// A launch with a copy of its arrays. docs/checking.md gives the layout of its file.
#pragma once

#include <filesystem>

#include "check/source.h"
#include "runtime/launch/executable.h"

namespace anytile::runtime {

constexpr int kLaunchVersion = 1;

/// The arrays of a launch on the host, laid out by `Staging`.
class HostArrays {
 public:
  explicit HostArrays(uint64_t bytes);
  /// Waits for the launch's stream.
  explicit HostArrays(const Launch& launch);

  uint64_t base() const;
  std::span<char> bytes() const { return {reinterpret_cast<char*>(base()), size_}; }

 private:
  uint64_t size_;
  std::unique_ptr<char[]> storage_;
};

struct SavedLaunch {
  ir::Function function;
  check::SourceText source;
  ir::Grid grid;
  ir::Signature signature;
  std::vector<uint64_t> words;  ///< They point into `arrays`.
  HostArrays arrays;
};

void write_launch(const std::filesystem::path& file, const ir::Function& function, const Launch& launch);
/// Whether it is a plain file that starts as one.
bool is_saved_launch(const std::filesystem::path& file);
SavedLaunch read_launch(const std::filesystem::path& file);

}  // namespace anytile::runtime
