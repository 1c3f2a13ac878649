#include <nvrtc.h>

#include "ir/support.h"
#include "platform/cuda/gpu.h"
#include "platform/shared_library.h"

namespace anytile::platform::cuda {
namespace {

struct Nvrtc {
  SharedLibrary library;
  ANYTILE_IMPORT(nvrtcVersion);
  ANYTILE_IMPORT(nvrtcGetErrorString);
  ANYTILE_IMPORT(nvrtcCreateProgram);
  ANYTILE_IMPORT(nvrtcDestroyProgram);
  ANYTILE_IMPORT(nvrtcCompileProgram);
  ANYTILE_IMPORT(nvrtcGetProgramLogSize);
  ANYTILE_IMPORT(nvrtcGetProgramLog);
  ANYTILE_IMPORT(nvrtcGetPTXSize);
  ANYTILE_IMPORT(nvrtcGetPTX);
  ANYTILE_IMPORT(nvrtcGetCUBINSize);
  ANYTILE_IMPORT(nvrtcGetCUBIN);
};

/// Stays loaded, because loading takes longer than compiling.
const Nvrtc& load_nvrtc(const std::string& path) {
  static std::mutex mutex;
  static std::map<std::string, const Nvrtc*> loaded;
  const std::lock_guard lock(mutex);
  const Nvrtc*& api = loaded[path];
  if (api) return *api;
  // The bare name finds NVIDIA's wheel too, through the run path of the Python module.
  std::vector<std::string> candidates{"libnvrtc.so.13", "/usr/local/cuda/lib64/libnvrtc.so.13"};
  if (const char* home = std::getenv("CUDA_HOME"))
    candidates.insert(candidates.begin() + 1, fmt::format("{}/lib64/libnvrtc.so.13", home));
  if (!path.empty()) candidates = {path};
  api = new Nvrtc{{candidates, "compiling for NVIDIA GPUs needs NVRTC 13, which was not found",
                   "Run `pip install nvidia-cuda-nvrtc`, or install the CUDA toolkit, or set ANYTILE_NVRTC "
                   "to the library's path"}};
  return *api;
}

class NvrtcCompiler final : public Compiler {
 public:
  NvrtcCompiler(const Nvrtc& api, const codegen::Target& target)
      : api_(api), architecture_("-arch=" + target.name) {}

  std::string identity() const override {
    int major = 0, minor = 0;
    check(api_.nvrtcVersion(&major, &minor));
    return fmt::format("NVRTC {}.{} {}", major, minor, fmt::join(options(), " "));
  }

  Result compile(const std::string& source, Output output) const override {
    nvrtcProgram program = nullptr;
    check(api_.nvrtcCreateProgram(&program, source.c_str(), "anytile.cu", 0, nullptr, nullptr));
    const std::unique_ptr<nvrtcProgram, decltype(api_.nvrtcDestroyProgram)> owner(&program,
                                                                                  api_.nvrtcDestroyProgram);
    const auto fetch = [&](auto get_size, auto get) {
      size_t size = 0;
      check(get_size(program, &size));
      std::string bytes(size, '\0');
      check(get(program, bytes.data()));
      return bytes;
    };
    const auto text = [](const std::string& terminated) {
      return terminated.substr(0, terminated.find('\0'));
    };
    const std::vector<const char*> flags = options();
    const nvrtcResult result =
        api_.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
    std::string log = text(fetch(api_.nvrtcGetProgramLogSize, api_.nvrtcGetProgramLog));
    if (result != NVRTC_SUCCESS)
      fail("NVRTC rejected generated code ({}); please report this with the kernel:\n{}",
           api_.nvrtcGetErrorString(result), log);
    return {output == Output::Binary ? fetch(api_.nvrtcGetCUBINSize, api_.nvrtcGetCUBIN)
                                     : text(fetch(api_.nvrtcGetPTXSize, api_.nvrtcGetPTX)),
            std::move(log)};
  }

 private:
  std::vector<const char*> options() const {
    // 177 and 550 are about variables and labels that go unused.
    return {architecture_.c_str(), "--fmad=false", "-lineinfo", "--diag-suppress=177,550"};
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", api_.nvrtcGetErrorString(result));
  }

  const Nvrtc& api_;
  std::string architecture_;
};

}  // namespace

std::unique_ptr<Compiler> nvrtc_compiler(const std::string& library, const codegen::Target& target) {
  return std::make_unique<NvrtcCompiler>(load_nvrtc(library), target);
}

}  // namespace anytile::platform::cuda
