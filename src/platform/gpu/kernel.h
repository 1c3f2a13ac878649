#pragma once

#include <algorithm>

#include "codegen/generated_kernel.h"
#include "platform/gpu/faults.h"
#include "platform/gpu/stream.h"

namespace anytile::platform {

/// The hardware's limit on a grid's y and z. Larger grids take several launches.
constexpr int64_t kMaxGridExtent = 65535;

/// A compiled tile kernel. It is loaded wherever it is launched. Its code stays there until this object, its
/// launches and the graphs that captured them are all gone.
class GpuKernel {
 public:
  virtual ~GpuKernel() = default;

  /// A launch does this itself. False if the stream's multiprocessors have no room for one of its clusters.
  [[nodiscard]] virtual bool load(const StreamScope& scope) const = 0;
  /// Enqueues it and returns, unless `load` would be false.
  [[nodiscard]] virtual bool launch(const StreamScope& scope, const ir::Grid& users_grid,
                                    ir::Arguments arguments) const = 0;
};

/// How many persistent CTAs to launch, if `fitting` could run at once. Each needs a workspace.
inline int64_t persistent_ctas(const codegen::LaunchPlan& plan, int64_t fitting) {
  constexpr int64_t kWorkspaceBudget = int64_t{1} << 30;
  if (plan.workspace_bytes > 0) fitting = std::min(fitting, kWorkspaceBudget / plan.workspace_bytes);
  return std::max<int64_t>(fitting, 1);
}

/// One launch of an entry as `LaunchPlan` describes it, with its workspace.
class EntryLaunch {
 public:
  /// `grid` counts tile blocks, in the entry's order of axes. `launched` counts CTAs.
  EntryLaunch(const StreamScope& scope, const codegen::LaunchPlan& plan, const ir::Grid& grid,
              const ir::Grid& launched, ir::Arguments arguments)
      : plan_(plan),
        grid_(grid),
        launched_(launched),
        workspace_(scope, launched[0] * plan.workspace_bytes),
        workspace_address_(workspace_.address()) {
    const std::array<const void*, 6> common{&grid_[0], &grid_[1], &grid_[2],
                                            &first_y_, &first_z_, &workspace_address_};
    const ir::Arguments words = arguments.first(plan.parameter_bytes.size());
    parameters_.resize(words.size() + common.size());
    // Each parameter is read from the low bytes of its word.
    auto next = parameters_.begin();
    for (const uint64_t& word : words) *next++ = &word;
    std::ranges::copy(common, next);
  }

  /// For the parameters that only one vendor's entries have.
  void add(const void* parameter) { parameters_.push_back(parameter); }

  /// Calls `enqueue(blocks, parameters)` for each part of the grid that a GPU takes at once.
  template <typename Enqueue>
  void run(const Enqueue& enqueue) {
    note_launch(plan_.entry);
    for (first_z_ = 0; first_z_ < launched_[2]; first_z_ += kMaxGridExtent)
      for (first_y_ = 0; first_y_ < launched_[1]; first_y_ += kMaxGridExtent)
        enqueue(ir::Grid{launched_[0], std::min(launched_[1] - first_y_, kMaxGridExtent),
                         std::min(launched_[2] - first_z_, kMaxGridExtent)},
                const_cast<void**>(parameters_.data()));
  }

 private:
  /// Reused, so that a launch allocates nothing.
  static std::vector<const void*>& parameters_of_thread() {
    thread_local std::vector<const void*> parameters;
    return parameters;
  }

  const codegen::LaunchPlan& plan_;
  ir::Grid grid_, launched_;
  StreamBuffer workspace_;
  uint64_t workspace_address_;
  int64_t first_y_ = 0, first_z_ = 0;
  std::vector<const void*>& parameters_ = parameters_of_thread();
};

}  // namespace anytile::platform
