// What the compiler makes of a kernel, and why. docs/explain.md is the manual.
#pragma once

#include <optional>

#include "anytile/stream.h"

namespace anytile {

struct ExplainOptions {
  /// A target that `anytile compile` takes. By default that of `run_on`, or else of the preferred device.
  std::string target = {};
  /// Also times the launch here, and places it on the device's roofline. The arrays end as one launch leaves
  /// them.
  std::optional<Stream> run_on = {};
  Choices choices = {};
};

class ANYTILE_API Explanation {
 public:
  /// Explains a launch, which is given as to `Stream::launch`.
  template <typename... P, typename... X>
  Explanation(const ExplainOptions& options, const Kernel<P...>& kernel, const Grid& grid, X&&... arguments) {
    explain_erased(options, kernel.erased_, grid, kernel.erase(arguments...));
  }

  const std::string& text() const { return text_; }
  /// A self-contained HTML page.
  const std::string& html() const { return html_; }

 private:
  void explain_erased(const ExplainOptions& options, const detail::ErasedKernel& kernel, const Grid& grid,
                      detail::Arguments arguments);

  std::string text_, html_;
};

}  // namespace anytile
