#include <gnu/libc-version.h>

#include "platform/compiler_identity.h"
#include "platform/errors.h"
#include "platform/files.h"
#include "platform/host/host.h"
#include "platform/programs.h"
#include "support/support.h"

namespace anytile::platform::host {
namespace {

namespace fs = std::filesystem;

class CCompiler final : public Compiler {
 public:
  CCompiler(const fs::path& program, const codegen::Target& target, LineInfo line_info)
      : command_{program,
                 "-std=gnu11",
                 "-O2",
                 fmt::format("-march={}", target.base_level()),
                 line_info == LineInfo::With ? "-g1" : "-g0",
                 "-fPIC",
                 "-ffp-contract=off",
                 "-fno-strict-aliasing",
                 "-fno-math-errno",
                 "-fno-trapping-math",
                 "-xc"} {
    if (target.vector_bytes == 64) command_.emplace_back("-mprefer-vector-width=512");
  }

  std::string identity() const override {
    // Machines that share a home may differ in the C library that the code is linked against.
    std::string identity =
        fmt::format("{} glibc {}", identity_of_compiler(command_, "ANYTILE_CC"), gnu_get_libc_version());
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
      command.insert(command.end(), {"-S", output == Output::Assembly ? "-g0" : "-g1"});
    const bool succeeded = run_compiler(command, directory / "log", "ANYTILE_CC");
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

std::unique_ptr<Compiler> c_compiler(const std::string& program, const codegen::Target& target,
                                     LineInfo line_info) {
  const std::vector<std::string> names =
      program.empty() ? std::vector<std::string>{"gcc", "cc", "clang"} : std::vector{program};
  for (const std::string& name : names)
    if (const auto path = find_program(name)) return std::make_unique<CCompiler>(*path, target, line_info);
  fail(
      "the cpu backend needs a C compiler, and found no {}. Install gcc (apt install gcc), or set ANYTILE_CC "
      "to a compiler's path",
      fmt::join(names, " or "));
}

}  // namespace anytile::platform::host
