#include "runtime/launch/options.h"

#include <charconv>

#include "codegen/emit/source_writer.h"
#include "platform/environment.h"
#include "platform/files.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxThreads = 4096;

std::string variable(const char* name) { return platform::environment_variable(name).value_or(""); }

std::optional<int> integer_variable(const char* name, int lowest, int highest) {
  const std::string text = variable(name);
  if (text.empty()) return std::nullopt;
  int value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc() || *end != '\0' || value < lowest || value > highest)
    fail("{} is '{}'; set it to a whole number from {} to {}", name, text, lowest, highest);
  return value;
}

check::Settings check_settings() try {
  return check::Settings::parse(variable("ANYTILE_CHECK"));
} catch (const Error& error) {
  fail("in ANYTILE_CHECK, {}", error.what());
}

std::string requested_opencl_target() {
  const std::optional<int> emulate_warps = integer_variable("ANYTILE_EMULATE_WARPS", 0, 1);
  std::string name = variable("ANYTILE_OPENCL_TARGET");
  if (name.empty()) return !emulate_warps ? "" : *emulate_warps == 1 ? "opencl-warps" : "opencl";
  if (!name.starts_with("opencl"))
    fail("ANYTILE_OPENCL_TARGET is '{}'; set it to a target such as opencl-warps", name);
  return name;
}

fs::path default_cache_directory() {
  if (const fs::path base = variable("XDG_CACHE_HOME"); !base.empty()) return base / "anytile";
  const fs::path home = variable("HOME");
  return home.empty() ? home : home / ".cache/anytile";
}

}  // namespace

Options Options::from_environment() {
  return {.cache_directory = std::getenv("ANYTILE_CACHE_DIR") ? fs::path(variable("ANYTILE_CACHE_DIR"))
                                                              : default_cache_directory(),
          .dump_directory = variable("ANYTILE_DUMP_DIR"),
          .save_directory = variable("ANYTILE_SAVE_DIR"),
          .check = check_settings(),
          .c_compiler = variable("ANYTILE_CC"),
          .nvrtc_library = variable("ANYTILE_NVRTC"),
          .hip_compiler = variable("ANYTILE_HIP_COMPILER"),
          .cpu_target = variable("ANYTILE_CPU_TARGET"),
          .cuda_target = variable("ANYTILE_CUDA_TARGET"),
          .opencl_target = requested_opencl_target(),
          .threads = integer_variable("ANYTILE_NUM_THREADS", 1, kMaxThreads).value_or(0)};
}

transform::Dump Options::dump_for(std::string_view kernel_name) const {
  if (dump_directory.empty()) return {};
  fs::path folder;
  std::error_code error;
  for (int number = 0; folder.empty() || !fs::create_directories(folder, error); ++number) {
    if (error) fail("cannot make {} for ANYTILE_DUMP_DIR: {}", folder.string(), error.message());
    folder = dump_directory / fmt::format("{}.{}", codegen::entry_symbol(kernel_name), number);
  }
  return [folder, count = 0](std::string_view stage, std::string_view text) mutable {
    platform::write_file(folder / fmt::format("{:02}-{}.txt", count++, stage), text);
  };
}

}  // namespace anytile::runtime
