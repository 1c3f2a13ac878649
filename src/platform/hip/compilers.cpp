#include <dlfcn.h>

#include <map>
#include <mutex>

#include "platform/compiler_identity.h"
#include "platform/environment.h"
#include "platform/errors.h"
#include "platform/files.h"
#include "platform/hip/declarations.h"
#include "platform/hip/hip.h"
#include "platform/hip/rocm.h"
#include "platform/programs.h"
#include "support/interrupts.h"
#include "support/support.h"

namespace anytile::platform::hip {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSetting = "ANYTILE_HIP_COMPILER";
constexpr std::string_view kCure =
    "Install ROCm 6 or later, or run `apt install clang-19 lld-19 rocm-device-libs`, or set "
    "ANYTILE_HIP_COMPILER to the path of libhiprtc.so or of clang";

std::vector<std::string> options_for(const std::string& target) {
  return {"--offload-arch=" + target, "-std=c++17", "-O3", "-ffp-contract=off", "-fno-strict-aliasing"};
}

bool names_library(const std::string& program) {
  return fs::path(program).filename().native().starts_with("lib");
}

/// LLVM takes each % in the path of a temporary file for a place to put a random letter.
void require_usable_temporary_folder() {
  if (const std::string folder = directory_for_temporary_files(); folder.find('%') != std::string::npos)
    fail("AMD's compilers cannot work in {}, because of its '%'; set TMPDIR to another folder", folder);
}

struct Hiprtc {
  SharedLibrary library;
  ANYTILE_IMPORT(hiprtcGetErrorString);
  ANYTILE_IMPORT(hiprtcVersion);
  ANYTILE_IMPORT(hiprtcCreateProgram);
  ANYTILE_IMPORT(hiprtcDestroyProgram);
  ANYTILE_IMPORT(hiprtcAddNameExpression);
  ANYTILE_IMPORT(hiprtcGetLoweredName);
  ANYTILE_IMPORT(hiprtcCompileProgram);
  ANYTILE_IMPORT(hiprtcGetProgramLogSize);
  ANYTILE_IMPORT(hiprtcGetProgramLog);
  ANYTILE_IMPORT(hiprtcGetCodeSize);
  ANYTILE_IMPORT(hiprtcGetCode);

  void check(hiprtcResult result) const {
    if (result != HIPRTC_SUCCESS) fail("hiprtc failed: {}", hiprtcGetErrorString(result));
  }

  std::string identity() const {
    int major = 0, minor = 0;
    check(hiprtcVersion(&major, &minor));
    Dl_info own{};
    dladdr(reinterpret_cast<void*>(hiprtcVersion), &own);
    return fmt::format("hiprtc {}.{} {}", major, minor, identity_of_file(own.dli_fname));
  }
};

/// Stays loaded, because loading takes longer than compiling.
const Hiprtc& load_hiprtc(const std::string& path) {
  static std::mutex mutex;
  static std::map<std::string, const Hiprtc*> loaded;
  const std::lock_guard lock(mutex);
  const Hiprtc*& api = loaded[path];
  if (!api)
    api = new Hiprtc{{path.empty() ? candidates_for("libhiprtc") : std::vector{path}, "hiprtc was not found",
                      "Install ROCm 6 or later, or set ANYTILE_HIP_COMPILER to the path of libhiprtc.so"}};
  return *api;
}

class Program {
 public:
  Program(const Hiprtc& api, const std::string& source, const char* file_name) : api_(api) {
    api_.check(api_.hiprtcCreateProgram(&program_, source.c_str(), file_name, 0, nullptr, nullptr));
    owner_.reset(program_, [&api](hiprtcProgram program) { api.hiprtcDestroyProgram(&program); });
  }

  /// Call this before compiling, so that `symbol_of` can give the mangled name after.
  void ask_for(const std::string& name) const {
    api_.check(api_.hiprtcAddNameExpression(program_, name.c_str()));
  }
  bool compile(const std::vector<std::string>& options) const {
    require_usable_temporary_folder();
    return run_interruptibly([*this, options] {
      std::vector<const char*> words;
      words.reserve(options.size());
      for (const std::string& option : options) words.push_back(option.c_str());
      return api_.hiprtcCompileProgram(program_, static_cast<int>(words.size()), words.data()) ==
             HIPRTC_SUCCESS;
    });
  }

  std::string symbol_of(const std::string& name) const {
    const char* symbol = nullptr;
    api_.check(api_.hiprtcGetLoweredName(program_, name.c_str(), &symbol));
    return symbol;
  }
  std::string log() const {
    const std::string bytes = fetch(api_.hiprtcGetProgramLogSize, api_.hiprtcGetProgramLog);
    return bytes.substr(0, bytes.find('\0'));
  }
  std::string code() const { return fetch(api_.hiprtcGetCodeSize, api_.hiprtcGetCode); }

 private:
  std::string fetch(hiprtcResult (*get_size)(hiprtcProgram, size_t*),
                    hiprtcResult (*get)(hiprtcProgram, char*)) const {
    size_t size = 0;
    api_.check(get_size(program_, &size));
    std::string bytes(size, '\0');
    if (size > 0) api_.check(get(program_, bytes.data()));
    return bytes;
  }

  const Hiprtc& api_;
  hiprtcProgram program_ = nullptr;
  std::shared_ptr<void> owner_;  ///< Shared with a compilation that runs on after Ctrl-C.
};

/// The files of AMD's maths library that a target needs, if it is installed.
std::vector<fs::path> device_libraries(const fs::path& clang, const std::string& target) {
  // An LLVM reads no bitcode of a later one, so what came with this clang is tried first.
  const fs::path prefix = fs::canonical(clang).parent_path().parent_path();
  std::vector<fs::path> folders{prefix / "amdgcn/bitcode", prefix / "../../amdgcn/bitcode",
                                "/usr/lib/x86_64-linux-gnu/amdgcn/bitcode"};
  for (const int llvm : {19, 18, 17})
    folders.emplace_back(fmt::format("/usr/lib/llvm-{0}/lib/clang/{0}/amdgcn/bitcode", llvm));
  if (const auto folder = environment_variable("HIP_DEVICE_LIB_PATH")) folders = {*folder};
  std::error_code absent;
  const auto folder =
      std::ranges::find_if(folders, [&](const fs::path& each) { return exists(each / "ocml.bc", absent); });
  if (folder == folders.end()) return {};

  std::string isa = "oclc_isa_version_" + target.substr(3);
  // Debian's library predates some targets. Another's file will do, since it only tests for gfx8 or later.
  if (!exists(*folder / (isa + ".bc"), absent)) isa = "oclc_isa_version_90a";
  std::vector<fs::path> files;
  for (const std::string name : {"ocml", "oclc_unsafe_math_off", "oclc_finite_only_off", "oclc_daz_opt_off",
                                 "oclc_correctly_rounded_sqrt_on", isa.c_str()})
    if (const fs::path file = *folder / (name + ".bc"); exists(file, absent)) files.push_back(file);
  return files;
}

class ClangCompiler final : public Compiler {
 public:
  ClangCompiler(const fs::path& program, const std::string& target)
      : command_{program,
                 "-x",
                 "hip",
                 "--cuda-device-only",
                 "-nogpuinc",
                 "-nogpulib",
                 "-mcode-object-version=5"},
        libraries_(device_libraries(program, target)) {
    for (const std::string& option : options_for(target)) command_.push_back(option);
  }

  std::string identity() const override {
    std::vector<std::string> command = command_;
    command.emplace_back("-cuid=anytile");
    std::string identity = identity_of_compiler(command, kSetting);
    for (const fs::path& file : libraries_) identity += " " + identity_of_file(file);
    return identity;
  }

  Result compile(const std::string& source, Output output) const override {
    if (output == Output::Binary) require_usable_temporary_folder();
    const TemporaryDirectory directory;
    write_file(directory / "anytile.hip", source);
    std::vector<std::string> command = command_;
    for (const fs::path& file : libraries_)
      command.insert(command.end(), {"-Xclang", "-mlink-builtin-bitcode", "-Xclang", file});
    if (output == Output::AssemblyWithLines) command.emplace_back("-gline-tables-only");
    // Otherwise the id is derived from the temporary path, and builds are not reproducible.
    command.insert(command.end(),
                   {"-cuid=anytile", output == Output::Binary ? "--no-gpu-bundle-output" : "-S",
                    directory / "anytile.hip", "-o", directory / "out"});
    const bool succeeded = run_compiler(command, directory / "log", kSetting);
    std::string log = read_file(directory / "log");
    if (succeeded) return {read_file(directory / "out"), std::move(log)};
    const auto says = [&](std::string_view words) { return log.find(words) != std::string::npos; };
    if (libraries_.empty() && says("__ocml_"))
      fail("this kernel needs AMD's maths library, ocml.bc, which HIP_DEVICE_LIB_PATH can point to. {}",
           kCure);
    if (says("unable to execute command") || says("invalid target ID") || says("unknown argument"))
      fail("{} cannot compile for this AMD GPU. {}. It said:\n{}", command_[0], kCure, log);
    throw Rejection("clang rejected generated code:\n" + log);
  }

 private:
  std::vector<std::string> command_;
  std::vector<fs::path> libraries_;
};

std::unique_ptr<Compiler> clang_compiler(const std::string& program, const std::string& target,
                                         std::string_view problem) {
  const std::vector<std::string> names =
      program.empty() ? std::vector<std::string>{rocm_folder() + "/llvm/bin/clang", "clang-19", "clang-20",
                                                 "clang-21", "clang-18"}
                      : std::vector{program};
  for (const std::string& name : names)
    if (const auto path = find_program(name)) return std::make_unique<ClangCompiler>(*path, target);
  fail("{}, and there is no {}. {}", problem, fmt::join(names, " or "), kCure);
}

class HiprtcCompiler final : public Compiler {
 public:
  HiprtcCompiler(const Hiprtc& api, std::string target) : api_(api), target_(std::move(target)) {}

  std::string identity() const override {
    return fmt::format("{} {}", api_.identity(), fmt::join(options_for(target_), " "));
  }

  Result compile(const std::string& source, Output output) const override {
    if (output != Output::Binary)
      return clang_compiler("", target_, "hiprtc gives no assembly")->compile(source, output);
    const Program program(api_, source, "anytile.hip");
    if (!program.compile(options_for(target_)))
      throw Rejection("hiprtc rejected generated code:\n" + program.log());
    return {program.code(), program.log()};
  }

 private:
  const Hiprtc& api_;
  std::string target_;
};

}  // namespace

std::unique_ptr<Compiler> compiler(const std::string& program, const std::string& target) {
  if (names_library(program)) return std::make_unique<HiprtcCompiler>(load_hiprtc(program), target);
  if (!program.empty()) return clang_compiler(program, target, "ANYTILE_HIP_COMPILER is set");
  try {
    return std::make_unique<HiprtcCompiler>(load_hiprtc(""), target);
  } catch (const Error&) {
    return clang_compiler("", target, "compiling for AMD GPUs needs hiprtc or clang; hiprtc was not found");
  }
}

Image compile_kernel(const std::string& program, const std::string& target, const std::string& source,
                     const std::string& name, const std::vector<std::string>& options) {
  const Program compiled(load_hiprtc(names_library(program) ? program : ""), source, "source.hip");
  std::vector<std::string> all{"--offload-arch=" + target};
  all.insert(all.end(), options.begin(), options.end());
  compiled.ask_for(name);
  if (!compiled.compile(all)) fail("kernel '{}' does not compile:\n{}", name, compiled.log());
  return {compiled.code(), compiled.symbol_of(name)};
}

}  // namespace anytile::platform::hip
