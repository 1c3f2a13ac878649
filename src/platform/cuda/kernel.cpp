#include "platform/cuda/kernel.h"

#include "ir/support.h"
#include "platform/cuda/driver.h"
#include "platform/cuda/faults.h"

namespace anytile::platform::cuda {
namespace {

/// Of the y and z of one launch.
constexpr int64_t kMaxGridExtent = 65535;
constexpr int kPortableCluster = 8;
/// Fewer blocks are kept resident rather than use more than this.
constexpr int64_t kWorkspaceBudget = int64_t{1} << 30;

/// The driver wants 64-byte alignment, which not every version of its header declares.
struct alignas(128) TensorMap {
  CUtensorMap map;
};

/// All that a tensor map is made from.
struct TensorDescription {
  uint64_t base = 0;
  std::array<cuuint64_t, 5> extents{}, strides{};
  std::array<cuuint32_t, 5> box{};
  size_t rank = 0;
  CUtensorMapDataType type{};
  CUtensorMapSwizzle swizzle{};
  bool operator==(const TensorDescription&) const = default;
};

TensorDescription describe(const codegen::TensorMapPlan& plan, ir::Arguments arguments) {
  // Where TMA only moves bits, an integer of the right size stands for any type.
  constexpr std::array kTypes{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                              CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  constexpr std::array kSwizzles{CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B,
                                 CU_TENSOR_MAP_SWIZZLE_128B};
  TensorDescription tensor{.base = arguments[plan.base_parameter],
                           .rank = plan.box.size(),
                           .type = plan.rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                                       : kTypes[exponent_of(plan.element_bytes)],
                           .swizzle = kSwizzles[exponent_of(plan.swizzle_bytes / 32)]};
  const auto value = [&](const codegen::HostValue& number) {
    return number.parameter ? arguments[*number.parameter] : number.constant;
  };
  for (size_t axis = 0; axis < tensor.rank; ++axis) {
    tensor.extents[axis] = value(plan.extents[axis]);
    tensor.strides[axis] = value(plan.strides[axis]) * plan.element_bytes;
    tensor.box[axis] = plan.box[axis];
  }
  return tensor;
}

/// Each thread remembers the maps that it made last.
TensorMap tensor_map(const TensorDescription& tensor) {
  constexpr int kSlotBits = 8;
  thread_local std::vector<std::pair<TensorDescription, TensorMap>> cache(1 << kSlotBits);
  const uint64_t key = tensor.base + tensor.extents[1] * 512 + tensor.box[1];
  auto& [known, map] = cache[key * 0x9e3779b97f4a7c15 >> (64 - kSlotBits)];
  if (known == tensor) return map;
  known = {};
  constexpr std::array<cuuint32_t, 5> kEveryElement{1, 1, 1, 1, 1};
  check(driver().cuTensorMapEncodeTiled(
            &map.map, tensor.type, tensor.rank, reinterpret_cast<void*>(tensor.base), tensor.extents.data(),
            tensor.strides.data() + 1, tensor.box.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            tensor.swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe an array to TMA");
  known = tensor;
  return map;
}

/// The counter of LaunchPlan. Launches on one stream never use it at the same time, so they share one. A
/// graph may be replayed on any stream, so it gets its own, in `owner`.
uint64_t block_counter(const StreamScope& scope, std::optional<StreamBuffer>& owner) {
  auto* const stream = static_cast<CUstream>(scope.stream());
  const auto zeroed = [&](const StreamBuffer& buffer) {
    check(driver().cuMemsetD32Async(buffer.address(), 0, 1, stream), "clear a counter");
    return buffer.address();
  };
  if (scope.is_capturing()) return zeroed(owner.emplace(scope, sizeof(uint32_t)));
  unsigned long long context = 0, id = 0;
  check(driver().cuCtxGetId(nullptr, &context), "find the CUDA context");
  check(driver().cuStreamGetId(stream, &id), "query the stream");
  static std::mutex mutex;
  static auto& counters = *new std::map<std::pair<uint64_t, uint64_t>, StreamBuffer>;  // outlives the streams
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = counters.try_emplace({context, id}, scope, sizeof(uint32_t));
  return is_new ? zeroed(entry->second) : entry->second.address();
}

/// Owns the attributes that its CUlaunchConfig points to.
class Configuration {
 public:
  Configuration(const codegen::LaunchPlan& plan, unsigned cluster, void* stream) {
    config_.blockDimX = plan.threads;
    config_.blockDimY = config_.blockDimZ = 1;
    config_.sharedMemBytes = plan.shared_bytes;
    config_.hStream = static_cast<CUstream>(stream);
    if (cluster > 1) add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {cluster, 1, 1};
    if (plan.blocks_per_tile_block > 1)
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE).clusterSchedulingPolicyPreference =
          CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING;
    if (plan.starts_early)
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
  }

  const CUlaunchConfig* for_grid(int64_t x, int64_t y, int64_t z) {
    std::tie(config_.gridDimX, config_.gridDimY, config_.gridDimZ) = std::tuple(x, y, z);
    config_.attrs = attributes_.data();
    return &config_;
  }

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    attributes_[config_.numAttrs].id = id;
    return attributes_[config_.numAttrs++].value;
  }

  CUlaunchConfig config_{};
  std::array<CUlaunchAttribute, 3> attributes_{};
};

}  // namespace

Kernel::Loaded Kernel::load(int device) const {
  const Driver& api = driver();
  unsigned long long context = 0;
  check(api.cuCtxGetId(nullptr, &context), "find the CUDA context");
  const std::lock_guard lock(mutex_);
  if (const auto found = loaded_.find(context); found != loaded_.end()) return found->second;

  CUfunction function = load_function(cubin_, plan_.entry, plan_.entry);
  int per_multiprocessor = 0;
  check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               static_cast<int>(plan_.shared_bytes)),
        "reserve shared memory");
  check(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, function, plan_.threads,
                                                        plan_.shared_bytes),
        "query the kernel");
  int64_t blocks =
      int64_t{per_multiprocessor} * device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  int clusters = 0;
  const int cluster = plan_.cluster * plan_.blocks_per_tile_block;
  if (cluster > kPortableCluster)
    check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
          "allow a large cluster");
  if (cluster > 1)
    check(api.cuOccupancyMaxActiveClusters(&clusters, function,
                                           Configuration(plan_, cluster, nullptr).for_grid(cluster, 1, 1)),
          "query the kernel");
  if (plan_.blocks_per_tile_block > 1 && clusters == 0)
    fail("this GPU has no room for a cluster of {} blocks; launch the kernel with a smaller `cluster`",
         cluster);
  if (plan_.workspace_bytes > 0) blocks = std::min(blocks, kWorkspaceBudget / plan_.workspace_bytes);
  return loaded_[context] = {function, std::max<int64_t>(blocks, 1),
                             std::min<int64_t>(clusters, blocks / cluster) * cluster};
}

void Kernel::launch(const StreamScope& scope, const ir::Grid& users_grid, ir::Arguments arguments) const {
  const ir::Grid grid = plan_.grid_for(users_grid);
  const Loaded loaded = load(scope.device());
  const bool shares_loads =
      plan_.cluster > 1 && loaded.resident_in_clusters > 0 && ir::block_count(grid) % plan_.cluster == 0;
  const int64_t resident = shares_loads ? loaded.resident_in_clusters : loaded.resident_blocks;
  const ir::Grid launched = plan_.resident
                                ? ir::Grid{std::min(ir::block_count(grid), resident), 1, 1}
                                : ir::Grid{grid[0] * plan_.blocks_per_tile_block, grid[1], grid[2]};
  if (launched[0] > INT32_MAX)
    fail("a kernel with tiles this large has at most {} blocks along x",
         INT32_MAX / plan_.blocks_per_tile_block);
  const StreamBuffer workspace(scope, launched[0] * plan_.workspace_bytes);
  std::optional<StreamBuffer> own_counter;
  const uint64_t counter = plan_.takes_counter ? block_counter(scope, own_counter) : 0;

  // Kept, so that a launch allocates nothing.
  thread_local std::vector<TensorMap> maps;
  thread_local std::vector<const void*> parameters;
  maps.clear();
  parameters.clear();
  for (const codegen::TensorMapPlan& map : plan_.tensor_maps)
    maps.push_back(tensor_map(describe(map, arguments)));

  // Each parameter is read from the low bytes of its word.
  int64_t first_y = 0, first_z = 0;
  const uint64_t workspace_address = workspace.address();
  for (const uint64_t& word : arguments.first(plan_.parameter_bytes.size())) parameters.push_back(&word);
  parameters.insert(parameters.end(), {&grid[0], &grid[1], &grid[2], &first_y, &first_z, &workspace_address});
  for (const TensorMap& map : maps) parameters.push_back(&map);
  if (plan_.takes_counter) parameters.push_back(&counter);

  Configuration configuration(plan_, shares_loads ? plan_.cluster : plan_.blocks_per_tile_block,
                              scope.stream());
  note_launch(plan_.entry);
  for (first_z = 0; first_z < launched[2]; first_z += kMaxGridExtent)
    for (first_y = 0; first_y < launched[1]; first_y += kMaxGridExtent)
      check(driver().cuLaunchKernelEx(
                configuration.for_grid(launched[0], std::min(launched[1] - first_y, kMaxGridExtent),
                                       std::min(launched[2] - first_z, kMaxGridExtent)),
                static_cast<CUfunction>(loaded.function), const_cast<void**>(parameters.data()), nullptr),
            "launch the kernel");
}

}  // namespace anytile::platform::cuda
