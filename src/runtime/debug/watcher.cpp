#include "runtime/debug/watcher.h"

#include <atomic>

#include "check/check.h"
#include "codegen/emit/source_writer.h"
#include "runtime/debug/saved_launch.h"
#include "runtime/launch/compiled_kernel.h"
#include "runtime/launch/options.h"
#include "runtime/launch/staging.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

thread_local Inquiry* current_inquiry = nullptr;
std::atomic<int64_t> checked_launches = 0;

/// For a launch with no `Inquiry` to receive its report.
void announce(Report report, bool lists_all) {
  std::string text = std::exchange(report.shown, "");
  for (const std::string& note : report.findings.empty() ? report.unchecked : std::vector<std::string>{})
    text += fmt::format("anytile: unchecked in {}\n", note);
  std::fwrite(text.data(), 1, text.size(), stderr);
  if (!report.findings.empty()) throw CheckError(lists_all ? report.text() : report.findings[0].message);
}

}  // namespace

Inquiry::Inquiry(const CheckOptions& options) : settings_{options, true, true} {
  check::require_valid(options);
  outer_ = std::exchange(current_inquiry, this);
}

Inquiry::~Inquiry() { current_inquiry = outer_; }

Watcher::Watcher(ir::Function function, Backend backend) : function_(std::move(function)), backend_(backend) {
  Options options = Options::from_environment();
  settings_ = std::move(options.check);
  save_directory_ = std::move(options.save_directory);
}

bool Watcher::wants(const Launch& launch) const {
  if (launch.task) return false;
  return backend_ == Backend::Check ||
         (!launch.is_timed && (current_inquiry || settings_.compares || !save_directory_.empty()));
}

void Watcher::launch(const CompiledKernel& kernel, const Launch& launch) const {
  Inquiry* const inquiry = current_inquiry;
  if (inquiry && inquiry->file) {
    if (++inquiry->launches > 1) fail("a file holds one launch, and this is the second");
    return write_launch(*inquiry->file, function_, launch);
  }
  if (!save_directory_.empty() && !inquiry && !launch.is_timed)
    write_launch(save_directory_ / (codegen::entry_symbol(function_.name) + ".launch"), function_, launch);

  Report own;
  const check::Task task{inquiry ? inquiry->settings_ : settings_, inquiry ? inquiry->report : own,
                         inquiry ? inquiry->source : nullptr};
  const auto run = [&] {
    Launch seen = launch;
    seen.task = &task;
    kernel.launch(seen);
  };
  if (backend_ != Backend::Check && !task.settings.compares) return run();
  ++checked_launches;
  if (inquiry && inquiry->launch_on_rival)
    compare(kernel, launch, task, inquiry->rival, inquiry->launch_on_rival);
  else if (backend_ != Backend::Check)
    compare(kernel, launch, task, std::string(name_of(backend_)), run);
  else
    run();
  if (!inquiry) announce(std::move(own), settings_.lists_all);
}

void Watcher::compare(const CompiledKernel& kernel, const Launch& launch, const check::Task& task,
                      std::string rival, const std::function<void()>& run) const {
  const HostArrays copy(launch);
  std::optional<HostArrays> results;
  const check::Rival other{std::move(rival), [&] {
                             run();
                             return static_cast<int64_t>(results.emplace(launch).base() - copy.base());
                           }};
  const check::Task comparing{task.settings, task.report, task.source, &other};
  const std::vector<uint64_t> words = Staging(launch.signature, launch.arguments).arguments_at(copy.base());
  CompiledKernel(function_, Backend::Check, 0, nullptr, kernel.globals().copy())
      .launch({.grid = launch.grid,
               .signature = launch.signature,
               .arguments = words,
               .arrays = {},
               .task = &comparing});
}

int64_t count_checked_launches() { return checked_launches; }

}  // namespace anytile::runtime
