#include "platform/cuda/kernel.h"

#include "ir/support.h"
#include "platform/cuda/driver.h"

namespace anytile::platform::cuda {
namespace {

/// Of the y and z of one launch.
constexpr int64_t kMaxGridExtent = 65535;
/// Fewer blocks are kept resident rather than use more than this.
constexpr int64_t kWorkspaceBudget = int64_t{1} << 30;

/// The driver wants 64-byte alignment, which not every version of its header declares.
struct alignas(128) TensorMap {
  CUtensorMap map;
};

TensorMap encode(const codegen::TensorMapPlan& plan, ir::Arguments arguments) {
  const auto value = [&](const codegen::HostValue& number) {
    return number.parameter ? arguments[*number.parameter] : number.constant;
  };
  std::array<cuuint64_t, 5> extents{}, strides{};
  for (size_t axis = 0; axis < plan.box.size(); ++axis) {
    extents[axis] = value(plan.extents[axis]);
    strides[axis] = value(plan.strides[axis]) * plan.element_bytes;
  }
  constexpr std::array<cuuint32_t, 5> kEveryElement{1, 1, 1, 1, 1};
  // TMA only moves bits, so an integer of the right size stands for any type.
  constexpr std::array kTypes{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                              CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  constexpr std::array kSwizzles{CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B,
                                 CU_TENSOR_MAP_SWIZZLE_128B};
  TensorMap result{};
  check(driver().cuTensorMapEncodeTiled(
            &result.map, kTypes[exponent_of(plan.element_bytes)], plan.box.size(),
            reinterpret_cast<void*>(arguments[plan.base_parameter]), extents.data(), strides.data() + 1,
            plan.box.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            kSwizzles[exponent_of(plan.swizzle_bytes / 32)], CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe an array to TMA");
  return result;
}

}  // namespace

Kernel::Loaded Kernel::load(int device) const {
  const Driver& api = driver();
  unsigned long long context = 0;
  check(api.cuCtxGetId(nullptr, &context), "find the CUDA context");
  const std::lock_guard lock(mutex_);
  if (const auto found = loaded_.find(context); found != loaded_.end()) return found->second;

  int version = 0;
  check(api.cuDriverGetVersion(&version), "query the driver");
  if (version < 13000)
    fail(
        "the NVIDIA driver supports CUDA {}.{}, and anytile's kernels need 13.0. Install driver 580 or later",
        version / 1000, version % 1000 / 10);
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  int per_multiprocessor = 0;
  check(api.cuModuleLoadData(&module, cubin_.data()), "load the kernel");
  check(api.cuModuleGetFunction(&function, module, plan_.entry.c_str()), "load the kernel");
  check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               static_cast<int>(plan_.shared_bytes)),
        "reserve shared memory");
  check(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, function, plan_.threads,
                                                        plan_.shared_bytes),
        "query the kernel");
  int64_t blocks =
      int64_t{per_multiprocessor} * device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  if (plan_.workspace_bytes > 0) blocks = std::min(blocks, kWorkspaceBudget / plan_.workspace_bytes);
  return loaded_[context] = {function, std::max<int64_t>(blocks, 1)};
}

void Kernel::launch(const StreamScope& scope, const ir::Grid& users_grid, ir::Arguments arguments) const {
  const ir::Grid grid = plan_.grid_for(users_grid);
  const Loaded loaded = load(scope.device());
  const ir::Grid launched =
      plan_.resident ? ir::Grid{std::min(ir::block_count(grid), loaded.resident_blocks), 1, 1} : grid;
  const StreamBuffer workspace(scope, launched[0] * plan_.workspace_bytes);
  std::vector<TensorMap> maps;
  maps.reserve(plan_.tensor_maps.size());
  for (const codegen::TensorMapPlan& map : plan_.tensor_maps) maps.push_back(encode(map, arguments));

  // Each parameter is read from the low bytes of its word.
  int64_t first_y = 0, first_z = 0;
  const uint64_t workspace_address = workspace.address();
  std::vector<const void*> parameters;
  parameters.reserve(arguments.size() + 6 + maps.size());
  for (const uint64_t& word : arguments.first(plan_.parameter_bytes.size())) parameters.push_back(&word);
  parameters.insert(parameters.end(), {&grid[0], &grid[1], &grid[2], &first_y, &first_z, &workspace_address});
  for (const TensorMap& map : maps) parameters.push_back(&map);

  for (first_z = 0; first_z < launched[2]; first_z += kMaxGridExtent)
    for (first_y = 0; first_y < launched[1]; first_y += kMaxGridExtent)
      check(driver().cuLaunchKernel(static_cast<CUfunction>(loaded.function), launched[0],
                                    std::min(launched[1] - first_y, kMaxGridExtent),
                                    std::min(launched[2] - first_z, kMaxGridExtent), plan_.threads, 1, 1,
                                    plan_.shared_bytes, static_cast<CUstream>(scope.stream()),
                                    const_cast<void**>(parameters.data()), nullptr),
            "launch the kernel");
}

}  // namespace anytile::platform::cuda
