// What a backend generates: source text, and what a platform needs to launch it.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "codegen/note.h"
#include "codegen/target.h"
#include "ir/launch.h"
#include "support/support.h"

namespace anytile::codegen {

/// A number that the host knows at launch: a kernel parameter's value if there is one, else `constant`.
struct HostValue {
  std::optional<size_t> parameter;
  int64_t constant = 0;
  bool operator==(const HostValue&) const = default;
};

/// How to build one TMA descriptor. Axis 0 is the contiguous one.
struct TensorMapPlan {
  size_t base_parameter = 0;
  int element_bytes = 0;
  std::vector<HostValue> extents;
  std::vector<HostValue> strides;  ///< In elements.
  std::vector<uint32_t> box;
  int swizzle_bytes = 0;
  bool rounds_to_tf32 = false;
  bool operator==(const TensorMapPlan&) const = default;
};

/// Why a block on the CPU calls its host.
enum class PollReason : uint8_t {
  Works,    ///< It has run for about a millisecond.
  Waits,    ///< It may be waiting for another block.
  Stalled,  ///< It still waits, and has seen nothing change since its last call.
};

/// Returns nonzero to have the entry return at once. Other blocks may run on the thread meanwhile.
using CpuPoll = int32_t (*)(void* host, int32_t reason);
using CpuEntry = void (*)(const uint64_t* arguments, const int64_t* grid, int64_t first_block,
                          int64_t end_block, char* workspace, CpuPoll poll, void* host);

/// What a platform needs, besides the compiled source, to run it.
///
/// The first byte of a `CpuEntry`'s workspace is zero at its first use in a launch, and from then on the
/// workspace is as the call before left it.
///
/// A GPU entry takes the kernel's parameters; five u32, the grid's x, y and z and the y and z of this
/// launch's first block; the address of the workspace; and then the tensor maps and the counter
/// (CUDA) or the buffer that addresses are offsets into (OpenCL).
struct LaunchPlan {
  std::string entry;
  std::vector<int> parameter_bytes;
  size_t fastest_axis = 0;  ///< The axis of the user's grid that the generated code takes for x.
  /// For each CPU thread or persistent CTA. It depends on tile sizes alone.
  int64_t workspace_bytes = 0;

  int threads = 1;
  int64_t shared_bytes = 0;
  /// Persistent CTAs that multicast their loads. The kernel also runs in clusters of one, as an odd grid
  /// needs.
  int cluster = 1;
  int ctas_per_tile_block = 1;  ///< Where a cluster shares out the work of one block of the grid.
  /// For the dynamic tile scheduler: a u32 that is zero before and after a launch.
  bool has_tile_counter = false;
  /// Programmatic dependent launch: it waits for the launch before it, so it may start while that one
  /// finishes.
  bool is_dependent_launch = false;
  /// Launch only as many CTAs as run at once, along x: each works through its share of the grid. On a
  /// CPU, each thread may have a range of its own; otherwise blocks start in ascending order.
  bool is_persistent = false;
  std::vector<TensorMapPlan> tensor_maps;
  /// A CTA may have up to so many times `threads`, and then runs as many tile blocks, neighbours along x.
  int blocks_per_cta = 1;

  ir::Grid grid_for(ir::Grid users) const {
    std::swap(users[0], users[fastest_axis]);
    return users;
  }

  /// A GPU starts only about two CTAs a nanosecond. Fewer than a quarter of those that are `resident` at once
  /// would spread unevenly.
  int64_t blocks_in_cta(const ir::Grid& grid, int64_t resident) const {
    const int64_t most = std::clamp<int64_t>(ir::block_count(grid) / (resident / 4 + 1), 1, blocks_per_cta);
    return most == 1 ? 1 : ceil_div(grid[0], ceil_div(grid[0], most));
  }

  /// The CTAs for a grid.
  ir::Grid launched(const ir::Grid& grid, int64_t resident, int64_t blocks_in_cta) const {
    if (is_persistent)
      return {std::min(std::min(ir::block_count(grid), resident) * ctas_per_tile_block, resident), 1, 1};
    return {ceil_div(grid[0], blocks_in_cta) * ctas_per_tile_block, grid[1], grid[2]};
  }
};

struct GeneratedKernel {
  std::string source;
  LaunchPlan plan;
  Notes notes;
};

}  // namespace anytile::codegen
