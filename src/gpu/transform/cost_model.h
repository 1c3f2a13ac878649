// What a kernel's MMAs cost on one of Hopper's multiprocessors, for choosing warps and stages.
//
// An iteration of a loop keeps several units busy at once, and takes a little longer than the slowest:
//
//   tensor cores      the multiplications, repeated where there are more warpgroups than parts of the tile
//   shared memory     each 64 rows read all of B
//   vector units      the work between the MMAs
//   L2                the loads, less what multicast saves
//   the pipeline      a stage is refilled one latency after its release, and the others must last till then
//   one warpgroup     it does its share of all that in sequence, so only others can fill its gaps
#pragma once

#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/kernel_analysis.h"

namespace anytile::gpu {

class CostModel {
 public:
  /// `kernel` has no pipelines yet.
  CostModel(const KernelAnalysis& kernel, const Target& target);

  /// The best number for wgmma, each with the stages and occupancy that it is likely to get.
  int cheapest_warps() const;
  /// Whether the registers of so many warps can hold each accumulator of wgmma.
  bool holds_accumulators(int warps) const;
  /// The fewest stages with which two CTAs on a multiprocessor beat one, or zero if they never do.
  int64_t stages_for_two_ctas(int warps) const;

 private:
  struct Mma {
    MmaShape shape;
    int element_bytes;
    bool is_wgmma, has_computed_a, promotes;
    bool is_fresh;  ///< Its accumulator is none of those that a loop carries.
  };
  /// An IR block that holds MMAs.
  struct Step {
    double repeats = 1;
    std::vector<Mma> mmas;
    double vector_cycles = 0;
    double cycles_of_a_group = 0;  ///< Of work that each warp repeats, such as on addresses.
    int64_t loaded_bytes = 0, multicast_bytes = 0, carried_bytes = 0;
  };

  static double cycles_of(const Step& step, int groups, int ctas, int64_t stages);
  /// For one tile block, among `ctas` on a multiprocessor. Only its ratio to another has meaning.
  double cycles(int warps, int ctas, int64_t stages) const;
  double cycles_alone(int warps) const;
  int64_t stages_in(int64_t room) const;

  std::vector<Step> steps_;
  int64_t room_;  ///< For the pipelines' stages, in bytes.
};

}  // namespace anytile::gpu
