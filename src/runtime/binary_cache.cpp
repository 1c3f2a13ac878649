#include "runtime/binary_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "ir/support.h"
#include "platform/cuda/gpu.h"
#include "platform/files.h"
#include "platform/host/host.h"

namespace anytile::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;

std::optional<std::string> read_entry(const fs::path& path) try {
  const std::string entry = platform::read_file(path);
  std::string binary = entry.substr(std::min(kDigestLength, entry.size()));
  return entry.starts_with(digest(binary)) ? std::optional(std::move(binary)) : std::nullopt;
} catch (const std::runtime_error&) {
  return std::nullopt;
}

void write_entry(const fs::path& path, const std::string& binary) try {
  platform::publish_file(path, digest(binary) + binary);
} catch (const std::runtime_error&) {
  // The launch does not depend on it.
}

}  // namespace

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::unique_ptr<platform::Compiler> compiler_for(const codegen::Target& target, const Options& options) {
  if (target.dialect == codegen::Dialect::C) return platform::host::c_compiler(options.c_compiler, target);
  if (target.dialect == codegen::Dialect::Cuda)
    return platform::cuda::nvrtc_compiler(options.nvrtc_library, target);
  fail("code for {} is compiled by the device's driver at launch; use --emit source", target.name);
}

std::string cached_binary(const platform::Compiler& compiler, const std::string& source,
                          const fs::path& directory) {
  const auto compile = [&] { return compiler.compile(source, platform::Compiler::Output::Binary).bytes; };
  if (directory.empty()) return compile();
  const fs::path path =
      directory / digest(fmt::format("{}\n{}\n{}", kFormatVersion, compiler.identity(), source));
  if (std::optional<std::string> binary = read_entry(path)) return std::move(*binary);
  std::string binary = compile();
  write_entry(path, binary);
  return binary;
}

}  // namespace anytile::runtime
