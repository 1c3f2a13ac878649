#pragma once

#include <cstdint>

namespace anytile::platform::host {

/// Where a running block keeps its tiles. It is mapped, so that only what a launch touches takes memory.
class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { release(); }

  /// The one that this thread keeps from launch to launch.
  static Workspace& of_this_thread();

  /// Its first byte is zero, as LaunchPlan says. Null if there is no memory for it.
  char* for_new_launch(int64_t bytes);

 private:
  void release();

  void* mapping_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace anytile::platform::host
