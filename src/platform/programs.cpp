#include "platform/programs.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <sstream>

#include <csignal>
#include "support/interrupts.h"
#include "support/support.h"

namespace anytile::platform {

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

bool run_compiler(std::vector<std::string> command, const fs::path& log, std::string_view setting) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  // In a group of its own, it can be stopped with the programs that it starts, and Ctrl-C does not make it
  // fail as if the source were at fault.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawn(&child, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    fail("cannot run the compiler {}: {}; set {} to another", command[0], std::strerror(error), setting);
  try {
    return run_interruptibly([child] {
      int status = 0;
      while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
      return status == 0;
    });
  } catch (...) {
    killpg(child, SIGTERM);
    throw;
  }
}

}  // namespace anytile::platform
