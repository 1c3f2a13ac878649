// What a kernel's products cost on one of Hopper's multiprocessors, for choosing warps and stages.
//
// An iteration of a loop keeps several units busy at once, and takes a little longer than the slowest:
//
//   tensor cores      the multiplications, repeated where there are more warpgroups than parts of the tile
//   shared memory     each 64 rows read all of the second factor
//   vector units      the work between the products
//   L2                the loads, less what a pair of blocks shares
//   the ring          a stage is refilled one latency after its release, and the others must last till then
//   one warpgroup     it does its share of all that in sequence, so only others can fill its gaps
#pragma once

#include "gpu/layout/matrix_layouts.h"
#include "gpu/transform/kernel_analysis.h"

namespace anytile::codegen::gpu {

class CostModel {
 public:
  /// `kernel` has its products' forms chosen, and no loop rotated.
  CostModel(const KernelAnalysis& kernel, const Target& target);

  /// The best number for tensor cores, each with the stages and blocks that it is likely to get.
  int cheapest_warps() const;
  /// Whether the registers of so many warps can hold each accumulator of the tensor cores.
  bool holds_sums(int warps) const;
  /// For one block of the grid, among `blocks` on a multiprocessor. Only its ratio to another has meaning.
  double cycles(int warps, int blocks, int64_t stages) const;

 private:
  struct Product {
    ProductShape shape;
    int element_bytes;
    bool is_wgmma, has_computed_first_factor;
  };
  /// A block of operations that holds products.
  struct Step {
    double repeats = 1;
    std::vector<Product> products;
    double vector_cycles = 0;
    int64_t loaded_bytes = 0, largest_load = 0;
  };

  static double cycles_of(const Step& step, int groups, int blocks, int64_t stages);

  std::vector<Step> steps_;
  int64_t room_;  ///< For the rings, in bytes.
};

}  // namespace anytile::codegen::gpu
