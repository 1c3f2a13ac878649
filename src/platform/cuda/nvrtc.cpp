#include <dlfcn.h>
#include <nvrtc.h>

#include <csignal>
#include <map>
#include <mutex>
#include <thread>

#include "platform/cuda/gpu.h"
#include "platform/environment.h"
#include "platform/errors.h"
#include "platform/files.h"
#include "platform/shared_library.h"
#include "support/interrupts.h"
#include "support/support.h"

namespace anytile::platform::cuda {
namespace {

const void* library_of(const void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 ? info.dli_fbase : nullptr;
}

/// While NVRTC parses, it installs a handler for SIGINT that exits the process, and no option prevents that.
/// Until the thread that this returns is destroyed, it puts the program's own back within a millisecond.
std::jthread keep_sigint_handler(const void* nvrtc_function) {
  const auto restore = [nvrtc = library_of(nvrtc_function)] {
    static std::mutex mutex;
    static struct sigaction own {};
    const std::scoped_lock lock(mutex);
    struct sigaction now {};
    sigaction(SIGINT, nullptr, &now);
    if (now.sa_handler == own.sa_handler || library_of(reinterpret_cast<void*>(now.sa_handler)) != nvrtc)
      own = now;
    else
      sigaction(SIGINT, &own, nullptr);
  };
  restore();
  return std::jthread([restore](const std::stop_token& token) {
    for (; !token.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) restore();
  });
}

struct Nvrtc {
  SharedLibrary library;
  ANYTILE_IMPORT(nvrtcVersion);
  ANYTILE_IMPORT(nvrtcGetErrorString);
  ANYTILE_IMPORT(nvrtcGetNumSupportedArchs);
  ANYTILE_IMPORT(nvrtcGetSupportedArchs);
  ANYTILE_IMPORT(nvrtcCreateProgram);
  ANYTILE_IMPORT(nvrtcDestroyProgram);
  ANYTILE_IMPORT(nvrtcAddNameExpression);
  ANYTILE_IMPORT(nvrtcGetLoweredName);
  ANYTILE_IMPORT(nvrtcCompileProgram);
  ANYTILE_IMPORT(nvrtcGetProgramLogSize);
  ANYTILE_IMPORT(nvrtcGetProgramLog);
  ANYTILE_IMPORT(nvrtcGetPTXSize);
  ANYTILE_IMPORT(nvrtcGetPTX);
  ANYTILE_IMPORT(nvrtcGetCUBINSize);
  ANYTILE_IMPORT(nvrtcGetCUBIN);
  ANYTILE_IMPORT_IF_PRESENT(nvrtcSetFlowCallback);  // 12.8

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  int version() const {
    int major = 0, minor = 0;
    check(nvrtcVersion(&major, &minor));
    return 1000 * major + 10 * minor;
  }

  std::vector<int> capabilities() const {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> all(count);
    check(nvrtcGetSupportedArchs(all.data()));
    return all;
  }

  std::filesystem::path file() const {
    Dl_info own{};
    dladdr(reinterpret_cast<void*>(nvrtcVersion), &own);
    return own.dli_fname;
  }

  const Toolkit toolkit{version(), capabilities()};
  /// The version alone leaves out the patch level.
  const std::string identity = fmt::format("NVRTC {} {}", version(), identity_of_file(file()));
};

/// NVRTC loads libnvrtc-builtins by name alone, which fails in the wheel of version 13.
void load_builtins(const Nvrtc& api) {
  const std::string name =
      fmt::format("libnvrtc-builtins.so.{}.{}", api.version() / 1000, api.version() % 1000 / 10);
  dlopen(api.file().replace_filename(name).c_str(), RTLD_NOW | RTLD_LOCAL);
}

/// Stays loaded, because loading takes longer than compiling.
const Nvrtc& load_nvrtc(const std::string& path) {
  static std::mutex mutex;
  static std::map<std::string, const Nvrtc*> loaded;
  const std::lock_guard lock(mutex);
  const Nvrtc*& api = loaded[path];
  if (api) return *api;
  std::vector<std::string> candidates;
#ifdef ANYTILE_IN_WHEEL
  // The NVRTC from anytile's pip extras comes first. The loader takes $ORIGIN for the folder of the module,
  // or of the library below it.
  for (const std::string packages : {"$ORIGIN/../", "$ORIGIN/../../"})
    for (const char* file : {"nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"})
      candidates.push_back(packages + file);
#endif
  const std::string home = environment_variable("CUDA_HOME").value_or("/usr/local/cuda");
  for (const std::string& folder : {std::string(), home + "/lib64/"})
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) candidates.push_back(folder + name);
  // A machine may have both, and a driver of CUDA 12 loads nothing that version 13 compiles.
  if (installed_driver_version() / 1000 == 12)
    std::stable_partition(candidates.begin(), candidates.end(),
                          [](const std::string& name) { return name.ends_with(".12"); });
  if (!path.empty()) candidates = {path};
  api = new Nvrtc{{candidates, "compiling for NVIDIA GPUs needs NVRTC 12 or 13, which was not found",
                   "Run `pip install 'anytile[cu13]'` (cu12 for a driver before 580), or install the CUDA "
                   "toolkit, or set "
                   "ANYTILE_NVRTC to the library's path"}};
  load_builtins(*api);
  return *api;
}

class Program {
 public:
  Program(const Nvrtc& api, const std::string& source, const char* file_name) : api_(api) {
    api_.check(api_.nvrtcCreateProgram(&program_, source.c_str(), file_name, 0, nullptr, nullptr));
    owner_.reset(program_, [&api](nvrtcProgram program) { api.nvrtcDestroyProgram(&program); });
  }

  /// Call this before compiling, so that `symbol_of` can give the mangled name after.
  void ask_for(const std::string& name) const {
    api_.check(api_.nvrtcAddNameExpression(program_, name.c_str()));
  }

  bool compile(std::vector<std::string> options) const {
    return run_interruptibly([*this, options = std::move(options)] {
      std::vector<const char*> words;
      words.reserve(options.size());
      for (const std::string& option : options) words.push_back(option.c_str());
      const auto cancels = [](void* /*payload*/, void* /*reserved*/) -> int { return is_stop_requested(); };
      if (api_.nvrtcSetFlowCallback) api_.nvrtcSetFlowCallback(program_, cancels, nullptr);
      const std::jthread keeper = keep_sigint_handler(reinterpret_cast<void*>(api_.nvrtcCompileProgram));
      return api_.nvrtcCompileProgram(program_, static_cast<int>(words.size()), words.data()) ==
             NVRTC_SUCCESS;
    });
  }

  std::string symbol_of(const std::string& name) const {
    const char* symbol = nullptr;
    api_.check(api_.nvrtcGetLoweredName(program_, name.c_str(), &symbol));
    return symbol;
  }
  std::string log() const { return text(fetch(api_.nvrtcGetProgramLogSize, api_.nvrtcGetProgramLog)); }
  std::string ptx() const { return text(fetch(api_.nvrtcGetPTXSize, api_.nvrtcGetPTX)); }
  std::string cubin() const { return fetch(api_.nvrtcGetCUBINSize, api_.nvrtcGetCUBIN); }

 private:
  static std::string text(const std::string& terminated) {
    return terminated.substr(0, terminated.find('\0'));
  }

  std::string fetch(nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                    nvrtcResult (*get)(nvrtcProgram, char*)) const {
    size_t size = 0;
    api_.check(get_size(program_, &size));
    std::string bytes(size, '\0');
    api_.check(get(program_, bytes.data()));
    return bytes;
  }

  const Nvrtc& api_;
  nvrtcProgram program_ = nullptr;
  std::shared_ptr<void> owner_;  ///< Shared with a compilation that runs on after Ctrl-C.
};

class NvrtcCompiler final : public Compiler {
 public:
  NvrtcCompiler(const Nvrtc& api, const codegen::Target& target, LineInfo line_info)
      : api_(api), architecture_("-arch=" + target.name), line_info_(line_info) {
    api.toolkit.require(*Architecture::named(target.name));
  }

  std::string identity() const override {
    return fmt::format("{} {}", api_.identity, fmt::join(options(), " "));
  }

  Result compile(const std::string& source, Output output) const override {
    const Program program(api_, source, "anytile.cu");
    if (!program.compile(options())) throw Rejection("NVRTC rejected generated code:\n" + program.log());
    return {output == Output::Binary ? program.cubin() : program.ptx(), program.log()};
  }

 private:
  std::vector<std::string> options() const {
    // 177 and 550 are about variables and labels that go unused.
    std::vector<std::string> all{architecture_, "--fmad=false", "--diag-suppress=177,550"};
    if (api_.toolkit.version >= 12040) all.emplace_back("-minimal");
    // For source lines, NVRTC copies the working directory into PTX without escaping it.
    if (std::error_code gone;
        line_info_ == LineInfo::With &&
        std::filesystem::current_path(gone).native().find_first_of("\"\\\n") == std::string::npos)
      all.emplace_back("-lineinfo");
    return all;
  }

  const Nvrtc& api_;
  std::string architecture_;
  LineInfo line_info_;
};

}  // namespace

std::unique_ptr<Compiler> nvrtc_compiler(const std::string& library, const codegen::Target& target,
                                         LineInfo line_info) {
  return std::make_unique<NvrtcCompiler>(load_nvrtc(library), target, line_info);
}

const Toolkit& toolkit_of(const std::string& library) { return load_nvrtc(library).toolkit; }

Image compile_kernel(const std::string& library, const Architecture& target, const std::string& source,
                     const std::string& name, const std::vector<std::string>& options) {
  const Program program(load_nvrtc(library), source, "source.cu");
  std::vector<std::string> flags{"-arch=" + target.name()};
  flags.insert(flags.end(), options.begin(), options.end());
  program.ask_for(name);
  if (!program.compile(flags)) fail("kernel '{}' does not compile:\n{}", name, program.log());
  return {target.is_virtual ? program.ptx() : program.cubin(), program.symbol_of(name)};
}

}  // namespace anytile::platform::cuda
