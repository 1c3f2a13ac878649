#include "anytile/check.h"

#include "runtime/debug/saved_launch.h"
#include "runtime/launch/compiled_kernel.h"
#include "support/support.h"

namespace anytile {

Report check_launches(const std::function<void()>& launches, const CheckOptions& options) {
  runtime::Inquiry inquiry(options);
  launches();
  return std::move(inquiry.report);
}

void save_launch(const std::function<void()>& launch, const std::filesystem::path& file) {
  runtime::Inquiry inquiry({});
  inquiry.file = file;
  launch();
  if (inquiry.launches == 0)
    fail("there is nothing to save in {}: no block of a tile kernel was launched", file.string());
}

Report replay(const std::filesystem::path& file, const CheckOptions& options, Device device) {
  runtime::Inquiry inquiry(options);
  runtime::SavedLaunch saved = runtime::read_launch(file);
  inquiry.source = &saved.source;
  runtime::CompiledKernel(std::move(saved.function), device.backend(), device.index())
      .launch({saved.grid, saved.signature, saved.words, {}});
  return std::move(inquiry.report);
}

}  // namespace anytile
