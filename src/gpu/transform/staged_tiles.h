// Tiles that are copied ahead into shared memory, and how they share pipelines.
#pragma once

#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

/// The tile of one load, or a `cat` of several, such as pages.
struct StagedTile {
  struct Part {
    const Op* load;
    ir::Type type;       ///< Shared.
    int64_t offset = 0;  ///< In elements.
  };
  struct Use {
    const Op* user;
    size_t operand;
    /// How an MMA reads it where it lies. Other users get it through registers.
    std::optional<ir::Type> in_place;
  };

  const Op* root;
  ir::Type type;  ///< Shared.
  std::vector<Part> parts;
  std::vector<Use> uses;  ///< Beyond reshapes, broadcasts and permutes.
  const Op* first_load;
  const Op* last_use;  ///< Of its stage, in the block of `root`.

  /// Shared memory is so short that it may get one stage, and take turns in that with other tiles.
  bool is_cramped() const { return root->attrs.get(Attr::MinStages) == 1; }
  bool is_read_by_threads() const {
    return std::ranges::any_of(uses, [](const Use& use) { return !use.in_place; });
  }
};

/// How a tile lies in shared memory if it is copied in runs along `axis`.
LinearMap offsets_along(const ir::Type& tile, size_t axis);

/// `root` is a load or a `cat`. Nothing, if its parts are not loads that lie apart in one buffer.
std::optional<StagedTile> stage_tile(const KernelAnalysis& kernel, const Target& target, const Op& root);

/// Tiles that arrive together, in one stage.
struct Batch {
  std::vector<const StagedTile*> tiles;
  const Op* first_load;
  const Op* last_root;
  const Op* last_use;
};

struct PipelineUse {
  Copy copy = Copy::None;
  std::vector<Batch> batches;  ///< They take its stages in turn, and their tiles are alike.
  bool is_innermost = false;

  int64_t stage_bytes() const;
  /// With fewer, nothing would overlap, or the kernel's pinned number would not be followed.
  int64_t min_stages(int pinned) const;
};

/// `tiles` are in program order, and their loads have a `copy`.
std::vector<PipelineUse> group_into_pipelines(const KernelAnalysis& kernel,
                                              std::span<const StagedTile> tiles);

/// Bytes of shared memory for the mbarriers and tensor maps of a pipeline, and for the dynamic tile
/// scheduler.
constexpr int64_t kPipelineOverhead = 512;

}  // namespace anytile::gpu
