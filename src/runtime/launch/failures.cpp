#include "runtime/launch/failures.h"

#include <unistd.h>

#include "ir/text.h"
#include "platform/errors.h"
#include "platform/files.h"
#include "runtime/cache/digest.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

/// Returns what to tell the user.
std::string write_reproducer(const ir::Function& kernel, std::string_view target, bool is_standalone,
                             std::string_view cause) try {
  const std::string text = ir::print(kernel);
  const std::filesystem::path path =
      platform::directory_for_temporary_files() /
      fmt::format("anytile-{}.ir", digest(fmt::format("{} {} {}", geteuid(), target, text)).substr(0, 12));
  const std::string flags =
      is_standalone
          ? fmt::format("--emit bytecode -o k.tileirbc && tileiras k.tileirbc --gpu-name {}", target)
          : fmt::format("--target {} --emit {}", target,
                        target.starts_with("opencl") ? "source" : "assembly");
  platform::publish_file(path, fmt::format("// anytile {}: {:?}\n// anytile compile {} {}\n{}",
                                           ANYTILE_VERSION, cause, path.filename().string(), flags, text));
  return fmt::format("Please report this with {}, which holds the kernel and its source locations",
                     path.string());
} catch (const Error& error) {
  return fmt::format("No reproducer was written: {}", error.what());
}

}  // namespace

void rethrow_with_reproducer(const ir::Function& kernel, std::string_view target, bool is_standalone) {
  std::string cause;
  try {
    throw;
  } catch (const platform::Rejection& rejection) {
    cause = rejection.what();
  } catch (const Error&) {
    rethrow_with_name(kernel.name);
  } catch (const std::bad_alloc&) {
    rethrow_with_name(kernel.name);
  } catch (const std::exception& error) {
    cause = fmt::format("internal compiler error: {}", error.what());
  }
  fail("cannot compile kernel '{}' for {}: {}\n{}", kernel.name, target, cause,
       write_reproducer(kernel, target, is_standalone, cause));
}

void rethrow_with_name(std::string_view kernel) {
  std::string shortage = "the host has no more";
  try {
    throw;
  } catch (const platform::Fault& fault) {
    fail("kernel '{}' faulted: {}. {}", kernel, fault.what(), platform::kTryCheck);
  } catch (const platform::OutOfMemory& error) {
    shortage = error.what();
  } catch (const std::bad_alloc&) {
    // It has no more to say.
  }
  fail(
      "kernel '{}' ran out of memory: {}. Use smaller arrays, tiles or grids, or try it on the `check` "
      "backend, which needs no device memory",
      kernel, shortage);
}

}  // namespace anytile::runtime
