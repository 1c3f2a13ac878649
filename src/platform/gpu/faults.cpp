#include "platform/gpu/faults.h"

#include <array>
#include <mutex>

#include "platform/errors.h"
#include "support/support.h"

namespace anytile::platform {
namespace {

std::mutex mutex;
std::array<std::string, 3> newest_first;

}  // namespace

void note_launch(const std::string& kernel) {
  const std::lock_guard lock(mutex);
  if (newest_first[0] == kernel) return;
  auto* const place = std::find(newest_first.begin(), newest_first.end() - 1, kernel);
  *place = kernel;
  std::rotate(newest_first.begin(), place, place + 1);
}

std::string advice_on_fault() {
  const std::lock_guard lock(mutex);
  if (newest_first[0].empty()) return "No kernel of anytile's has been launched";
  return fmt::format(
      "A kernel faulted, and this process can use the GPU no more. anytile's last launch was of '{}'. {}",
      fmt::join(newest_first.begin(), std::ranges::find(newest_first, ""), "', after '"), kTryCheck);
}

}  // namespace anytile::platform
