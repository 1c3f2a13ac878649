#include <fcntl.h>
#include <gnu/libc-version.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <sstream>

#include "ir/support.h"
#include "platform/errors.h"
#include "platform/files.h"
#include "platform/host/host.h"

namespace anytile::platform::host {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> find_program(const std::string& name) {
  const auto is_runnable = [](const fs::path& path) {
    return access(path.c_str(), X_OK) == 0 && fs::is_regular_file(path);
  };
  if (name.find('/') != std::string::npos)
    return is_runnable(name) ? std::optional<fs::path>(name) : std::nullopt;
  const char* search_path = std::getenv("PATH");
  std::istringstream directories(search_path ? search_path : "/usr/bin");
  for (std::string directory; std::getline(directories, directory, ':');)
    if (is_runnable(fs::path(directory) / name)) return fs::path(directory) / name;
  return std::nullopt;
}

/// Runs a program with no shell between, and returns whether it succeeded.
bool run(std::vector<std::string> command, const fs::path& log) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    fail("cannot run the C compiler {}: {}; set ANYTILE_CC to another", command[0], std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

class CCompiler final : public Compiler {
 public:
  CCompiler(const fs::path& program, const codegen::Target& target)
      : command_{program,
                 "-std=gnu11",
                 "-O2",
                 fmt::format("-march={}", target.base_level()),
                 "-g1",
                 "-fPIC",
                 "-ffp-contract=off",
                 "-fno-strict-aliasing",
                 "-fno-math-errno",
                 "-fno-trapping-math"} {
    if (target.vector_bytes == 64) command_.emplace_back("-mprefer-vector-width=512");
  }

  std::string identity() const override {
    // Machines that share a home may differ in the C library that the code is linked against.
    std::string identity = fmt::format("{} {} glibc {}", identity_of_file(command_[0]),
                                       fmt::join(command_, " "), gnu_get_libc_version());
    for (const char* name : {"GCC_EXEC_PREFIX", "COMPILER_PATH", "LIBRARY_PATH", "CCC_OVERRIDE_OPTIONS"})
      if (const char* value = std::getenv(name)) identity += fmt::format(" {}={}", name, value);
    return identity;
  }

  Result compile(const std::string& source, Output output) const override {
    const TemporaryDirectory directory;
    write_file(directory / "kernel.c", source);
    std::vector<std::string> command = command_;
    command.insert(command.end(), {directory / "kernel.c", "-o", directory / "out"});
    if (output == Output::Binary)
      command.insert(command.end(), {"-shared", "-lm"});
    else
      command.insert(command.end(), {"-S", "-g0"});
    const bool succeeded = run(command, directory / "log");
    std::string log = read_file(directory / "log");
    if (!succeeded)
      throw Rejection(fmt::format(
          "the C compiler {} failed; anytile needs gcc 11 or clang 14, or later, and ANYTILE_CC can name "
          "one:\n{}",
          command_[0], log));
    return {read_file(directory / "out"), std::move(log)};
  }

 private:
  std::vector<std::string> command_;
};

}  // namespace

std::unique_ptr<Compiler> c_compiler(const std::string& program, const codegen::Target& target) {
  const std::vector<std::string> names =
      program.empty() ? std::vector<std::string>{"gcc", "cc", "clang"} : std::vector{program};
  for (const std::string& name : names)
    if (const auto path = find_program(name)) return std::make_unique<CCompiler>(*path, target);
  fail(
      "the cpu backend needs a C compiler, and found no {}. Install gcc (apt install gcc), or set ANYTILE_CC "
      "to a compiler's path",
      fmt::join(names, " or "));
}

}  // namespace anytile::platform::host
