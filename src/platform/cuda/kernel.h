#pragma once

#include <map>
#include <mutex>

#include "platform/gpu/kernel.h"

namespace anytile::platform::cuda {

class Kernel final : public GpuKernel {
 public:
  /// `code` is a cubin or PTX.
  Kernel(std::string code, codegen::LaunchPlan plan) : code_(std::move(code)), plan_(std::move(plan)) {}

  bool load(const StreamScope& scope) const override { return loaded_for(scope).has_room; }
  bool launch(const StreamScope& scope, const ir::Grid& users_grid, ir::Arguments arguments) const override;

 private:
  struct Loaded {
    const LoadedFunction* function = nullptr;
    int64_t persistent_ctas = 0;
    int64_t persistent_ctas_in_clusters = 0;
    bool has_room = true;
  };

  /// The SMs that a stream runs on: a context's id, a green context, and its SM count. The count tells apart
  /// green contexts that reuse an address.
  using Share = std::tuple<uint64_t, void*, int>;

  Loaded loaded_for(const StreamScope& scope) const;
  const LoadedFunction& function_in(uint64_t context) const;

  std::string code_;
  codegen::LaunchPlan plan_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, LoadedFunction> functions_;  ///< By context.
  mutable std::map<Share, Loaded> loaded_;
};

}  // namespace anytile::platform::cuda
