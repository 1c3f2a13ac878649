#include "platform/hip/code_object.h"

#include <elf.h>

#include <nlohmann/json.hpp>

#include "support/support.h"

namespace anytile::platform::hip {
namespace {

constexpr std::string_view kBundleMagic = "__CLANG_OFFLOAD_BUNDLE__", kCompressedMagic = "CCOB";
constexpr uint32_t kMetadataNote = 32;

std::string_view part(std::string_view file, uint64_t offset, uint64_t bytes) {
  if (offset > file.size() || bytes > file.size() - offset)
    fail("this GPU code is cut short: it has {} bytes where it needs {} from byte {}", file.size(), bytes,
         offset);
  return file.substr(offset, bytes);
}

template <typename T>
T read(std::string_view file, uint64_t offset) {
  T value;
  part(file, offset, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

/// None for a compressed bundle.
std::vector<std::string_view> objects_in(std::string_view image) {
  if (image.starts_with(ELFMAG)) return {image};
  if (image.starts_with(kCompressedMagic)) return {};
  if (!image.starts_with(kBundleMagic))
    fail("this is not code for an AMD GPU; give a code object, as `hipcc --genco` writes it");
  struct Entry {
    uint64_t offset, bytes, name_bytes;
  };
  std::vector<std::string_view> objects;
  uint64_t next = kBundleMagic.size() + sizeof(uint64_t);
  for (auto left = read<uint64_t>(image, kBundleMagic.size()); left > 0; --left) {
    const auto entry = read<Entry>(image, next);
    next += sizeof entry + part(image, next + sizeof entry, entry.name_bytes).size();
    if (const std::string_view object = part(image, entry.offset, entry.bytes); object.starts_with(ELFMAG))
      objects.push_back(object);
  }
  return objects;
}

/// In MessagePack. Empty if there is none.
std::string_view metadata_of(std::string_view object) {
  const auto elf = read<Elf64_Ehdr>(object, 0);
  for (size_t i = 0; i < elf.e_phnum; ++i) {
    const auto segment = read<Elf64_Phdr>(object, elf.e_phoff + i * elf.e_phentsize);
    if (segment.p_type != PT_NOTE) continue;
    const std::string_view notes = part(object, segment.p_offset, segment.p_filesz);
    for (uint64_t next = 0; next < notes.size();) {
      const auto note = read<Elf64_Nhdr>(notes, next);
      next += sizeof note + round_up(note.n_namesz, 4);
      if (note.n_type == kMetadataNote) return part(notes, next, note.n_descsz);
      next += round_up(note.n_descsz, 4);
    }
  }
  return {};
}

std::vector<size_t> parameters_of(const nlohmann::json& kernel) {
  std::vector<size_t> sizes;
  // The runtime fills in the hidden ones itself.
  for (const nlohmann::json& parameter : kernel.value(".args", nlohmann::json::array()))
    if (!parameter.value(".value_kind", "").starts_with("hidden_"))
      sizes.push_back(parameter.value(".size", size_t{0}));
  return sizes;
}

}  // namespace

void require_whole(std::string_view image) {
  for (const std::string_view object : objects_in(image)) {
    const auto elf = read<Elf64_Ehdr>(object, 0);
    part(object, elf.e_phoff, uint64_t{elf.e_phnum} * elf.e_phentsize);
    part(object, elf.e_shoff, uint64_t{elf.e_shnum} * elf.e_shentsize);
  }
}

std::optional<std::vector<size_t>> parameter_bytes(std::string_view image, std::string_view symbol) try {
  // The objects of a bundle are one source, compiled for several targets.
  const std::vector<std::string_view> objects = objects_in(image);
  const std::string_view metadata = objects.empty() ? "" : metadata_of(objects[0]);
  if (metadata.empty()) return std::nullopt;
  const auto root = nlohmann::json::from_msgpack(metadata, /*strict=*/false);
  for (const nlohmann::json& kernel : root.value("amdhsa.kernels", nlohmann::json::array()))
    if (kernel.value(".name", "") == symbol) return parameters_of(kernel);
  return std::nullopt;
} catch (const nlohmann::json::exception& error) {
  fail("this GPU code is damaged: its metadata cannot be read ({})", error.what());
}

}  // namespace anytile::platform::hip
