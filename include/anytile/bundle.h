// Kernels that were compiled ahead of time, or that another front end wrote.
#pragma once

#include <filesystem>

#include "anytile/detail/arguments.h"

namespace anytile {
namespace runtime {
class KernelVariants;
struct Bundle;
}  // namespace runtime

/// What a device runs for a stored kernel.
struct Code {
  enum class Kind : uint8_t {
    MachineCode,  ///< Needs no compiler.
    Ptx,          ///< The driver compiles it.
    TileIr,       ///< anytile compiles it, or `check` interprets it.
  };

  Kind kind = Kind::TileIr;
  std::string target = {};  ///< Such as "sm_90a" or "compute_80". Empty for Tile IR.

  bool operator==(const Code&) const = default;
};

/// Such as "machine code for sm_90a".
ANYTILE_API std::string to_string(const Code& code);

/// One kernel of a bundle. Its constants are compiled in, so a launch leaves them out. An array is passed as
/// cuTile does, as a pointer, extents and strides, or as a pointer alone if that is all that the kernel
/// takes.
class ANYTILE_API StoredKernel {
 public:
  /// Does all the work of a first launch with such arguments, short of running it, and says which code would
  /// run.
  template <typename... X>
  Code prepare(Device device, X&&... arguments) const {
    return prepare_erased(device, detail::erase_all(arguments...));
  }

  explicit StoredKernel(std::shared_ptr<const runtime::KernelVariants> variants)
      : variants_(std::move(variants)) {}
  const runtime::KernelVariants& operator*() const { return *variants_; }

 private:
  Code prepare_erased(Device device, detail::Arguments arguments) const;

  detail::Handle<const runtime::KernelVariants> variants_;
};

/// Kernels as Tile IR, each with any code that was compiled for it. It never changes, and copies are cheap.
class ANYTILE_API Bundle {
 public:
  /// From a bundle, or a Tile IR bytecode file. Throws, with the reason, if it is damaged or too new.
  static Bundle load(const std::filesystem::path& file);
  static Bundle from_bytes(std::string_view bytes);

  /// With machine code for each real target, such as "sm_90a", "x86-64-v3" or "cpu" for this one, and PTX for
  /// each virtual one, such as "compute_80". It needs no GPU.
  [[nodiscard]] Bundle compile(const std::vector<std::string>& targets) const;
  /// The kernels of both. Those of one name are variants: a launch takes the first that its arguments suit.
  [[nodiscard]] Bundle operator+(const Bundle& other) const;

  void save(const std::filesystem::path& file) const;
  std::string bytes() const;
  /// The kernels as a standard .tileirbc file.
  std::string bytecode() const;

  std::vector<std::string> names() const;
  /// The name may be left out if there is only one. Keep the result: it holds the loaded code.
  StoredKernel kernel(std::string_view name = {}) const;

  explicit Bundle(runtime::Bundle contents);

 private:
  detail::Handle<const runtime::Bundle> contents_;
};

}  // namespace anytile
