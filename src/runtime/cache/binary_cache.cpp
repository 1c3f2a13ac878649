#include "runtime/cache/binary_cache.h"

#include "platform/cuda/gpu.h"
#include "platform/files.h"
#include "platform/hip/hip.h"
#include "platform/host/host.h"
#include "runtime/cache/cache_folder.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 2;
constexpr uint64_t kMostBytes = uint64_t{1} << 30;

std::optional<std::string> read_entry(const CacheFolder& folder, const std::string& key) try {
  const std::string entry = platform::read_private_file(folder.path / key);  // It is code that will be run.
  std::string binary = entry.substr(std::min(kDigestLength, entry.size()));
  if (!entry.starts_with(digest(key + binary))) return std::nullopt;
  folder.mark_used(key);
  return binary;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

std::unique_ptr<platform::Compiler> compiler_for(const codegen::Target& target, const Options& options,
                                                 platform::LineInfo line_info) {
  if (target.dialect == codegen::Dialect::C)
    return platform::host::c_compiler(options.c_compiler, target, line_info);
  if (target.dialect == codegen::Dialect::Cuda)
    return platform::cuda::nvrtc_compiler(options.nvrtc_library, target, line_info);
  if (target.dialect == codegen::Dialect::Hip)
    return platform::hip::compiler(options.hip_compiler, target.name);
  fail("code for {} is compiled by the device's driver at launch; use --emit source", target.name);
}

std::string cached_binary(const platform::Compiler& compiler, const std::string& source,
                          const fs::path& directory, platform::Compiler::Output output) {
  const auto compile = [&] { return compiler.compile(source, output).bytes; };
  if (directory.empty()) return compile();
  const CacheFolder folder{directory / "binaries", kMostBytes};
  const std::string key = digest(
      fmt::format("{} {}\n{}\n{}", kFormatVersion, static_cast<int>(output), compiler.identity(), source));
  if (std::optional<std::string> binary = read_entry(folder, key)) return std::move(*binary);
  std::string binary = compile();
  folder.keep(key, digest(key + binary) + binary);
  return binary;
}

}  // namespace anytile::runtime
