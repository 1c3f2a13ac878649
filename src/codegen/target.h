#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace anytile::codegen {

enum class Dialect : uint8_t { C, Cuda, OpenCl, Hip };

/// The generation of a GPU's instructions for one warp's matrices. Later NVIDIA GPUs have Ada's.
enum class MatrixUnit : uint8_t { None, Turing, Ampere, Ada, Cdna2, Cdna3, Rdna3 };

/// All that code generation may know about a machine.
struct Target {
  std::string name;
  Dialect dialect = Dialect::C;

  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_vnni = false;        ///< A dot product of pairs of 16-bit integers.
  bool has_bf16_pairs = false;  ///< The same of bf16.
  bool has_amx = false;

  int lanes = 1;  ///< Threads in a warp; 1 where there are no sub-groups.
  int max_threads = 256;
  int64_t shared_bytes = int64_t{32} << 10;  ///< The most that one block may use.
  MatrixUnit matrix_unit = MatrixUnit::None;
  bool has_async_copy = false;  ///< It has cp.async.
  bool has_wgmma = false;
  bool has_tma = false;
  int max_cluster = 16;
  bool is_standalone = false;  ///< For NVIDIA's launchers; see gpu/thread/make_standalone.cpp.

  /// Whether a kernel may start before the one ahead of it on its stream ends, and so must wait for that.
  bool may_start_early() const { return has_tma || is_standalone; }

  /// With it come FMA and F16C.
  bool has_avx() const { return vector_bytes >= 32; }
  /// What the C compiler is told. Further instructions are written in assembly.
  std::string_view base_level() const { return has_vnni ? "x86-64-v4" : std::string_view(name); }
  /// The name under which a kernel gives hints for this target.
  std::string_view architecture() const {
    return std::string_view(name).substr(0, name.size() - name.ends_with('a'));
  }
};

/// Each runs the code of those before it.
constexpr std::array<std::string_view, 6> kX86Levels{"x86-64",         "x86-64-v3",      "x86-64-v4",
                                                     "x86-64-v4-vnni", "x86-64-v4-bf16", "x86-64-v4-amx"};

const std::vector<Target>& targets();
/// Throws for an unknown name, listing the known ones.
Target target_named(std::string_view name);
/// For a GPU as tileiras names it, such as sm_90. Throws for one that cannot have standalone kernels.
Target standalone_target(std::string_view gpu);

}  // namespace anytile::codegen
