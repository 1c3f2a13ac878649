#include "platform/compiler_identity.h"

#include <iomanip>
#include <map>
#include <sstream>

#include "platform/files.h"
#include "platform/programs.h"
#include "support/support.h"

namespace anytile::platform {

std::string identity_of_compiler(const std::vector<std::string>& command, const char* setting) {
  const std::string program = identity_of_file(command[0]);
  const std::string key = fmt::format("{} {}", program, fmt::join(command, " "));
  thread_local std::map<std::string, std::string> known;
  if (const auto found = known.find(key); found != known.end()) return found->second;

  // With -###, a compiler prints its version and the commands that it would run, and runs none.
  std::vector<std::string> query = command;
  query.insert(query.end(), {"-###", "-fsyntax-only", "/dev/null"});
  const TemporaryDirectory directory;
  run_compiler(query, directory / "log", setting);  // If it fails, compiling will say why.
  std::string identity = key;
  std::istringstream log(read_file(directory / "log"));
  for (std::string word; log >> std::quoted(word);) {
    if (word.find("-compilation-dir") != std::string::npos) continue;  // clang names the working directory.
    // A program that it names may have been rebuilt under the same version.
    std::error_code absent;
    const bool is_file = word.starts_with('/') && std::filesystem::is_regular_file(word, absent);
    identity += " " + (is_file ? identity_of_file(word) : word);
  }
  // clang is slow to start. A compiler that would run its own file is not a wrapper, so its answer is cached.
  if (identity.find(program, key.size()) != std::string::npos) known.emplace(key, identity);
  return identity;
}

}  // namespace anytile::platform
