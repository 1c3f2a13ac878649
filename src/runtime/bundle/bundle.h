// Kernels with the code that was compiled for them ahead of time.
#pragma once

#include "codegen/generated_kernel.h"
#include "platform/cuda/gpu.h"
#include "runtime/launch/device.h"
#include "runtime/launch/globals.h"
#include "runtime/launch/specialisation.h"

namespace anytile::runtime {

/// The array, or list of arrays, that a kernel was specialised for.
struct ExampleArray {
  size_t origin = 0;
  size_t rank = 0;
  ArrayTraits traits;
};

std::vector<ExampleArray> examples_of(const ir::Signature& signature, std::span<const ArrayTraits> traits);

/// Machine code or PTX.
struct TargetCode {
  std::string target;
  int toolkit = 0;  ///< The version of NVRTC, counted as the driver's is: 12090 for 12.9.
  codegen::LaunchPlan plan;
  std::string bytes;

  bool is_ptx() const { return target.starts_with("compute_"); }
};

/// One specialisation of a kernel.
struct Variant {
  ir::Function function;
  std::vector<ExampleArray> examples = {};  ///< None if another front end wrote it.
  std::vector<TargetCode> code = {};
  /// The parameters that are unsigned integers, or lead to arrays of them. Tile IR does not say, so this is
  /// unknown if another front end wrote the kernel, and in a bundle of version 1.
  std::optional<std::vector<size_t>> unsigned_parameters = {};
  size_t module = 0;  ///< Kernels with the same number share their globals.
};

/// Cuts each source path to the file's name, so that what is stored does not depend on where it was built.
void forget_source_folders(ir::Function& function);

struct Bundle {
  std::vector<Variant> variants;
  /// Each public `Bundle` starts with its own, as loading a module does.
  std::shared_ptr<BundleGlobals> globals = std::make_shared<BundleGlobals>();
};

/// For a name that `anytile compile` takes. A virtual target gives the real one whose code suits all later
/// GPUs.
codegen::Target target_for(std::string_view name);
/// Adds code for a target, in place of any that it had.
void compile(Variant& variant, const std::string& target);

/// The best of `code` that a processor of this level runs, if any.
const TargetCode* code_for_cpu(std::span<const TargetCode> code, std::string_view level);
/// Machine code that the GPU runs, else PTX that its driver compiles, else nothing.
const TargetCode* code_for_gpu(std::span<const TargetCode> code, const platform::cuda::Properties& gpu);
/// For a device of this machine. An AMD GPU runs only the code of its own target.
const TargetCode* code_for(std::span<const TargetCode> code, Backend backend, int index);

// The file. docs/bundles.md gives its layout.

constexpr int kBundleVersion = 2;

bool is_bundle(std::string_view file);
std::string write_bundle(const Bundle& bundle);
/// The kernels alone, as standard bytecode.
std::string write_bytecode(const Bundle& bundle);
/// Also takes plain bytecode.
Bundle read_bundle(std::string_view file);

}  // namespace anytile::runtime
