#include "anytile/explain.h"
#include "explain/explain.h"
#include "runtime/launch/queue.h"
#include "runtime/launch/recorded_kernel.h"

namespace anytile {

void Explanation::explain_erased(const ExplainOptions& options, const detail::ErasedKernel& kernel,
                                 const Grid& grid, detail::Arguments arguments) {
  const Device device = options.target.empty() ? Device::preferred() : Device::check();
  const runtime::Destination destination = options.run_on
                                               ? options.run_on->queue_->destination()
                                               : runtime::Destination{device.backend(), device.index()};
  const explain::Sheet sheet =
      explain::explain_launch((*kernel).candidate(destination, runtime::grid_of(grid), arguments),
                              {options.target, destination, options.run_on.has_value(), options.choices});
  text_ = explain::as_text(sheet);
  html_ = explain::as_html({&sheet, 1});
}

}  // namespace anytile
