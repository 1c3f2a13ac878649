// What a stored kernel assumes about its arguments.
//
// Bytecode has no list of these, so they are read from its IR: the assumptions on its parameters, and each
// extent or stride that is a constant where an array's parameter would be. The kernels that anytile
// specialises come with the arrays that they were specialised for, which also say what may overlap.
#pragma once

#include "analysis/dataflow.h"
#include "analysis/memory_effects.h"
#include "runtime/bundle/bundle.h"
#include "runtime/launch/flat_arguments.h"

namespace anytile::runtime {

class Contract {
 public:
  /// `variant` must outlive it.
  explicit Contract(const Variant& variant);

  /// Why the kernel cannot run on these arguments at all, since it has other values compiled in; or nothing.
  std::string conflict_with(const FlatArguments& arguments) const;
  /// Which of its assumptions they break, or nothing. Its Tile IR can still run, without those.
  std::string broken_by(const FlatArguments& arguments) const;

 private:
  struct Assumption {
    size_t parameter;
    int64_t divisor, lowest, highest;
  };

  /// One extent or stride of the arrays that come through a parameter.
  struct Dimension {
    size_t origin, rank, axis;
    bool is_stride, is_of_list;
    int64_t value;
  };

  void read_view(const analysis::Dataflow& dataflow, const ir::Op& view);
  void read_gather(const analysis::Dataflow& dataflow, const ir::Op& access);
  /// As a signed number, which is how bounds are meant.
  int64_t value_of(size_t parameter, const FlatArguments& arguments) const;
  const ExampleArray* example_for(const ir::ArrayParameter& array) const;
  std::string conflict_with(const ir::ArrayParameter& array, const ir::ArrayLayout& layout) const;
  bool forbids_overlap(const FlatArguments& arguments, size_t number) const;

  const Variant& variant_;
  analysis::MemoryEffects effects_;
  std::vector<Assumption> assumptions_;
  std::vector<Dimension> dimensions_;
  std::vector<bool> is_used_;                   ///< By parameter.
  std::map<size_t, ir::Scalar> list_elements_;  ///< By origin.
};

}  // namespace anytile::runtime
