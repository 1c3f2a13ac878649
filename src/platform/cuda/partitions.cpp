#include "platform/cuda/partitions.h"

#include <map>
#include <mutex>
#include <numeric>

#include "platform/cuda/driver.h"
#include "support/support.h"

namespace anytile::platform::cuda {
namespace {

/// A GPU's multiprocessors in the smallest groups that its driver hands out. The device is split only once,
/// because the groups of two splits would overlap.
class Groups {
 public:
  explicit Groups(int device) : device_(device) {
    CUdevResource whole{}, rest{};
    check(driver().cuDeviceGetDevResource(device, &whole, CU_DEV_RESOURCE_TYPE_SM), kAction);
    unsigned count = whole.sm.smCount;
    groups_.resize(count);
    check(driver().cuDevSmResourceSplitByCount(groups_.data(), &count, &whole, &rest, 0, 1), kAction);
    groups_.resize(count);
    // Last, because it may have no room for clusters.
    if (rest.type == CU_DEV_RESOURCE_TYPE_SM && rest.sm.smCount > 0) groups_.push_back(rest);
    users_.resize(groups_.size());
  }

  std::vector<size_t> least_used(unsigned count) const {
    std::vector<size_t> order(groups_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t group) { return users_[group]; });
    size_t taken = 0;
    for (unsigned sum = 0; sum < count && taken < order.size(); ++taken)
      sum += groups_[order[taken]].sm.smCount;
    order.resize(taken);
    std::ranges::sort(order);
    return order;
  }

  /// It is kept for good, because a graph that was captured in it may outlive its streams.
  CUgreenCtx context_for(const std::vector<size_t>& chosen) {
    CUgreenCtx& context = contexts_[chosen];
    if (context) return context;
    std::vector<CUdevResource> resources;
    resources.reserve(chosen.size());
    for (const size_t group : chosen) resources.push_back(groups_[group]);
    CUdevResourceDesc description = nullptr;
    check(driver().cuDevResourceGenerateDesc(&description, resources.data(), resources.size()), kAction);
    check(driver().cuGreenCtxCreate(&context, description, device_, CU_GREEN_CTX_DEFAULT_STREAM), kAction);
    return context;
  }

  void add_users(const std::vector<size_t>& chosen, int change) {
    for (const size_t group : chosen) users_[group] += change;
  }

 private:
  static constexpr const char* kAction = "partition the GPU";

  int device_;
  std::vector<CUdevResource> groups_;
  std::vector<int> users_;  ///< How many streams use each group.
  std::map<std::vector<size_t>, CUgreenCtx> contexts_;
};

}  // namespace

std::shared_ptr<void> create_confined_stream(int device, int count, int priority) {
  if (!driver().cuGreenCtxStreamCreate)
    fail("confining a stream to some multiprocessors needs NVIDIA's driver 555 or later; update it");
  if (const int all = device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device); count > all)
    fail("a stream cannot have {} multiprocessors: cuda:{} has {}", count, device, all);
  static std::mutex mutex;
  static auto& of_device = *new std::map<int, Groups>;  // outlives the streams
  const std::lock_guard lock(mutex);
  Groups& groups = of_device.try_emplace(device, device).first->second;
  const std::vector<size_t> chosen = groups.least_used(count);
  CUstream stream = nullptr;
  check(
      driver().cuGreenCtxStreamCreate(&stream, groups.context_for(chosen), CU_STREAM_NON_BLOCKING, priority),
      "create a stream");
  groups.add_users(chosen, 1);
  return {stream, [&groups, chosen](CUstream owned) {
            driver().cuStreamDestroy(owned);
            const std::lock_guard again(mutex);
            groups.add_users(chosen, -1);
          }};
}

int size_of_partition(void* partition) {
  CUdevResource own{};
  check(driver().cuGreenCtxGetDevResource(static_cast<CUgreenCtx>(partition), &own, CU_DEV_RESOURCE_TYPE_SM),
        "query the stream");
  return static_cast<int>(own.sm.smCount);
}

int available_multiprocessors(const StreamState& state) {
  const Driver& api = driver();
  // This much follows MIG, and the share that MPS gives the whole process.
  auto count =
      static_cast<unsigned>(device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, state.device));

  CUdevResource own{};
  // The context may itself be a green one. Where there can be none, this fails.
  if (api.cuCtxGetDevResource)
    api.cuCtxGetDevResource(static_cast<CUcontext>(state.context), &own, CU_DEV_RESOURCE_TYPE_SM);
  if (own.sm.smCount > 0) count = std::min(count, own.sm.smCount);
  if (state.partition) count = std::min<unsigned>(count, size_of_partition(state.partition));

  // MPS may give each context a share of its own.
  int has_affinity = 0;
  CUexecAffinityParam affinity{};
  api.cuDeviceGetExecAffinitySupport(&has_affinity, CU_EXEC_AFFINITY_TYPE_SM_COUNT, state.device);
  if (has_affinity) api.cuCtxGetExecAffinity(&affinity, CU_EXEC_AFFINITY_TYPE_SM_COUNT);
  if (affinity.param.smCount.val > 0) count = std::min(count, affinity.param.smCount.val);
  return static_cast<int>(count);
}

}  // namespace anytile::platform::cuda
