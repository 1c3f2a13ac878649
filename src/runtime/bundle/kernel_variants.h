#pragma once

#include "anytile/bundle.h"
#include "runtime/bundle/contract.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/launch/erased_arguments.h"

namespace anytile::runtime {

/// The kernels of a bundle that have one name, and what has been loaded or compiled of them.
class KernelVariants {
 public:
  /// An empty name stands for the only one.
  KernelVariants(const Bundle& bundle, std::string_view name);
  KernelVariants(const KernelVariants&) = delete;
  KernelVariants& operator=(const KernelVariants&) = delete;

  const std::string& name() const { return variants_[0].function.name; }
  void launch(const Destination& destination, const ir::Grid& grid, detail::Arguments arguments) const;
  Code prepare(const Destination& destination, detail::Arguments arguments) const;
  /// The numbers of the arguments that a launch may write to.
  std::vector<size_t> written(detail::Arguments arguments) const;

 private:
  ErasedArguments flatten(detail::Arguments arguments) const;
  /// Whether the kernel takes extents and strides with these arrays. Throws if neither form fits its
  /// parameters.
  bool takes_shapes(detail::Arguments arguments) const;
  /// Why a variant would misread an integer among the arguments, or nothing.
  std::string conflict_of_signs(const Variant& variant, detail::Arguments arguments) const;
  const CompiledKernel& choose(const Destination& destination, detail::Arguments given,
                               const FlatArguments& arguments) const;
  std::shared_ptr<ModuleGlobals> globals_for(const Destination& destination, size_t variant) const;
  const CompiledKernel& load(const Destination& destination, size_t variant) const;
  /// Compiles the variant again without its assumptions, for arguments that break them.
  const CompiledKernel& relax(const Destination& destination, size_t variant,
                              const FlatArguments& arguments) const;

  std::vector<Variant> variants_;
  std::shared_ptr<BundleGlobals> globals_;
  std::vector<Contract> contracts_;
  std::vector<ir::Element> parameters_;
  std::vector<bool> is_written_;  ///< For each parameter, by any variant.
  KernelCache compiled_;
};

/// In the order in which they first appear.
std::vector<std::string> names_in(const Bundle& bundle);

}  // namespace anytile::runtime
