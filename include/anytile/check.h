// Finding a kernel's faults. docs/checking.md is the manual.
#pragma once

#include <array>
#include <filesystem>
#include <functional>

#include "anytile/device.h"

namespace anytile {

struct CheckOptions {
  /// The tile blocks to run: "first", "last", "edges", or an id such as "3" or "3,1". Empty means all.
  std::vector<std::string> blocks = {};
  bool nan = false;        ///< Also find where a NaN or an infinity is made.
  bool unwritten = false;  ///< Also find the elements of outputs that no block writes.
  /// Lines whose tiles to show, for the first tile block that is run, each as "file:line".
  std::vector<std::string> show = {};
  std::vector<std::string> ignore = {};  ///< Kinds of finding, and lines as "file:line".
};

/// A fault, the first time that it happened at one place in the source.
struct Finding {
  std::string kind;
  std::string file = {};
  int64_t line = 0;
  std::array<int64_t, 3> block = {};
  std::vector<int64_t> element = {};  ///< Of the tile; for "unwritten" and "difference", of the array.
  std::string argument = {};          ///< The name of the array, if there is one.
  int64_t count = 1;                  ///< How often the operation was at fault.
  std::string message = {};           ///< All of this and more, as `CheckError` gives it.
};

struct ANYTILE_API Report {
  std::vector<Finding> findings;
  int64_t suppressed = 0;  ///< Findings that a comment or `ignore` left out.
  int64_t blocks = 0, checked_blocks = 0;
  int64_t compared = 0;  ///< Elements of the outputs whose values on another backend were held to a bound.
  std::vector<std::string> unchecked;  ///< What the report cannot vouch for, and why.
  std::string shown;                   ///< The tiles of `CheckOptions::show`.

  std::string text() const;
};

/// Lists the faults of the kernels that `launches` launches on this thread, and does not throw for them. A
/// launch on any device but `check` is checked on a copy of its arrays. If that finds nothing, it then runs
/// on its own device, and the results are compared by the numerical contract.
[[nodiscard]] ANYTILE_API Report check_launches(const std::function<void()>& launches,
                                                const CheckOptions& options = {});

/// Saves the one kernel that `launch` launches, with its grid and arguments, in place of running it.
ANYTILE_API void save_launch(const std::function<void()>& launch, const std::filesystem::path& file);

/// Checks a saved launch, as `check_launches` would a launch on `device`.
[[nodiscard]] ANYTILE_API Report replay(const std::filesystem::path& file, const CheckOptions& options = {},
                                        Device device = Device::check());

}  // namespace anytile
