#include "platform/cuda/kernel.h"

#include "platform/cuda/driver.h"
#include "platform/cuda/partitions.h"
#include "support/support.h"

namespace anytile::platform::cuda {
namespace {

constexpr int kPortableCluster = 8;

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
                           .swizzle = plan.swizzle_bytes == 0
                                          ? CU_TENSOR_MAP_SWIZZLE_NONE
                                          : kSwizzles[exponent_of(plan.swizzle_bytes / 32)]};
  const auto value = [&](const codegen::HostValue& number) {
    return number.parameter ? arguments[*number.parameter] : number.constant;
  };
  for (size_t axis = 0; axis < tensor.rank; ++axis) {
    // A map cannot be empty. The kernel then asks for what lies outside it.
    tensor.extents[axis] = std::max<int64_t>(static_cast<int64_t>(value(plan.extents[axis])), 1);
    tensor.strides[axis] = value(plan.strides[axis]) * plan.element_bytes;
    tensor.box[axis] = plan.box[axis];
  }
  return tensor;
}

/// Each thread caches recent maps, to spare a call to the driver.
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

/// The dynamic tile scheduler's counter. Launches on one stream never use it at the same time, so they share
/// one. A graph may be replayed on any stream, so it gets its own, in `owner`.
uint64_t tile_counter(const StreamScope& scope, std::optional<StreamBuffer>& owner) {
  auto* const stream = static_cast<CUstream>(scope.stream());
  const auto zeroed = [&](const StreamBuffer& buffer) {
    check(driver().cuMemsetD32Async(buffer.address(), 0, 1, stream), "clear a counter");
    return buffer.address();
  };
  if (scope.is_capturing()) return zeroed(owner.emplace(scope, sizeof(uint32_t)));
  const uint64_t context = current_context_id();
  unsigned long long id = 0;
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
  Configuration(const codegen::LaunchPlan& plan, unsigned cluster, void* stream, unsigned blocks_in_cta = 1) {
    std::tie(config_.blockDimX, config_.blockDimY, config_.blockDimZ) =
        std::tuple(plan.threads, blocks_in_cta, 1);
    config_.sharedMemBytes = plan.shared_bytes;
    config_.hStream = static_cast<CUstream>(stream);
    if (cluster > 1) add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {cluster, 1, 1};
    if (plan.ctas_per_tile_block > 1 && !plan.is_persistent)
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE).clusterSchedulingPolicyPreference =
          CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING;
    if (plan.is_dependent_launch)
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

/// How many clusters run at once on the stream's SMs.
int fitting_clusters(const StreamScope& scope, CUfunction function, const codegen::LaunchPlan& plan,
                     int cluster) {
  std::optional<ContextScope> green;  // The driver answers for the current context.
  if (void* partition = scope.state().partition) {
    CUcontext context = nullptr;
    check(driver().cuCtxFromGreenCtx(&context, static_cast<CUgreenCtx>(partition)), "query the stream");
    green.emplace(context);
  }
  int clusters = 0;
  const CUresult result = driver().cuOccupancyMaxActiveClusters(
      &clusters, function, Configuration(plan, cluster, nullptr).for_grid(cluster, 1, 1));
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) return 0;
  check(result, "query the kernel");
  return clusters;
}

}  // namespace

const LoadedFunction& Kernel::function_in(uint64_t context) const {
  if (const auto found = functions_.find(context); found != functions_.end()) return found->second;
  const LoadedFunction loaded = load_function(code_, plan_.entry, plan_.entry);
  auto* const function = static_cast<CUfunction>(loaded.handle);
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    static_cast<int>(plan_.shared_bytes)),
        "reserve shared memory");
  if (plan_.cluster * plan_.ctas_per_tile_block > kPortableCluster)
    check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
          "allow a large cluster");
  return functions_[context] = loaded;
}

Kernel::Loaded Kernel::loaded_for(const StreamScope& scope) const {
  const StreamState& state = scope.state();
  const uint64_t context = current_context_id();
  const Share share = state.partition ? Share{context, state.partition, size_of_partition(state.partition)}
                                      : Share{context, state.context, 0};
  const std::lock_guard lock(mutex_);
  if (const auto found = loaded_.find(share); found != loaded_.end()) return found->second;

  const LoadedFunction& code = function_in(context);
  auto* const function = static_cast<CUfunction>(code.handle);
  int per_multiprocessor = 0;
  check(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, function, plan_.threads,
                                                             plan_.shared_bytes),
        "query the kernel");
  const int64_t ctas = persistent_ctas(plan_, int64_t{per_multiprocessor} * scope.multiprocessors());
  const int cluster = plan_.cluster * plan_.ctas_per_tile_block;
  const int64_t clusters = cluster > 1 ? fitting_clusters(scope, function, plan_, cluster) : 0;
  return loaded_[share] = {&code, ctas, std::min(clusters, ctas / cluster) * cluster,
                           plan_.ctas_per_tile_block == 1 || clusters > 0};
}

bool Kernel::launch(const StreamScope& scope, const ir::Grid& users_grid, ir::Arguments arguments) const {
  const ir::Grid grid = plan_.grid_for(users_grid);
  const Loaded loaded = loaded_for(scope);
  if (!loaded.has_room) return false;
  const bool multicasts = plan_.cluster > 1 && loaded.persistent_ctas_in_clusters > 0 &&
                          ir::block_count(grid) % plan_.cluster == 0;
  const int cluster = multicasts ? plan_.cluster : plan_.ctas_per_tile_block;
  const int64_t ctas = cluster > 1 ? loaded.persistent_ctas_in_clusters : loaded.persistent_ctas;
  const int64_t blocks_in_cta = plan_.blocks_in_cta(grid, loaded.persistent_ctas);
  const ir::Grid launched = plan_.launched(grid, ctas, blocks_in_cta);
  if (launched[0] > INT32_MAX)
    fail("a kernel with tiles this large has at most {} blocks along x",
         INT32_MAX / plan_.ctas_per_tile_block);
  scope.keep_for_graph(loaded.function->module);
  EntryLaunch launch(scope, plan_, grid, launched, arguments);
  std::optional<StreamBuffer> own_counter;
  const auto is_empty = [&](const codegen::TensorMapPlan& map) { return arguments[map.base_parameter] == 0; };
  const uint64_t counter = plan_.has_tile_counter || std::ranges::any_of(plan_.tensor_maps, is_empty)
                               ? tile_counter(scope, own_counter)
                               : 0;

  thread_local std::vector<TensorMap> maps;  // Reused, so that a launch allocates nothing.
  maps.clear();
  for (const codegen::TensorMapPlan& map : plan_.tensor_maps) {
    TensorDescription tensor = describe(map, arguments);
    // An empty array may have no address, but TMA touches a map's start even for what lies outside it.
    if (is_empty(map)) tensor.base = counter;
    maps.push_back(tensor_map(tensor));
  }
  for (const TensorMap& map : maps) launch.add(&map);
  if (plan_.has_tile_counter) launch.add(&counter);

  Configuration configuration(plan_, cluster, scope.stream(), blocks_in_cta);
  launch.run([&](const ir::Grid& blocks, void** parameters) {
    check(driver().cuLaunchKernelEx(configuration.for_grid(blocks[0], blocks[1], blocks[2]),
                                    static_cast<CUfunction>(loaded.function->handle), parameters, nullptr),
          "launch the kernel");
  });
  return true;
}

}  // namespace anytile::platform::cuda
