#include "platform/hip/code_object.h"

#include <elf.h>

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

/// As much of MessagePack as the metadata uses.
class Unpacker {
 public:
  struct Head {
    uint64_t number = 0;
    std::string_view text = {};
    uint64_t items = 0;  ///< That follow: those of an array, or the keys and values of a map.
  };

  explicit Unpacker(std::string_view bytes) : bytes_(bytes) {}

  Head next() {
    const uint64_t tag = number(1);
    if (tag < 0x80) return {tag};
    if (tag < 0x90) return {.items = 2 * (tag - 0x80)};
    if (tag < 0xa0) return {.items = tag - 0x90};
    if (tag < 0xc0) return {.text = take(tag - 0xa0)};
    if (tag == 0xc0 || tag == 0xc2 || tag == 0xc3 || tag >= 0xe0)
      return {};  // nil, bools and small negatives
    if (tag >= 0xcc && tag <= 0xd3) return {number(1 << (tag - 0xcc) % 4)};
    if (tag >= 0xd9 && tag <= 0xdb) return {.text = take(number(1 << (tag - 0xd9)))};
    if (tag == 0xdc || tag == 0xdd) return {.items = number(2 << (tag - 0xdc))};
    if (tag == 0xde || tag == 0xdf) return {.items = 2 * number(2 << (tag - 0xde))};
    fail("this GPU code is damaged: its metadata has the tag {:#x}", tag);
  }

  void skip() {
    for (uint64_t left = 1; left > 0; --left) left += next().items;
  }
  /// `visit` must read each.
  void for_each_item(const auto& visit) {
    for (uint64_t left = next().items; left > 0; --left) visit();
  }
  /// `visit` is given each key, and must read its value.
  void for_each_key(const auto& visit) {
    for (uint64_t left = next().items / 2; left > 0; --left) visit(next().text);
  }

 private:
  std::string_view take(uint64_t count) {
    return part(bytes_, std::exchange(position_, position_ + count), count);
  }
  uint64_t number(int count) {
    uint64_t value = 0;
    for (const char byte : take(count)) value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  }

  std::string_view bytes_;
  uint64_t position_ = 0;
};

/// The runtime fills in the hidden ones itself.
std::vector<size_t> read_parameters(Unpacker& in) {
  std::vector<size_t> sizes;
  in.for_each_item([&] {
    size_t bytes = 0;
    bool is_hidden = false;
    in.for_each_key([&](std::string_view key) {
      if (key == ".size")
        bytes = in.next().number;
      else if (key == ".value_kind")
        is_hidden = in.next().text.starts_with("hidden_");
      else
        in.skip();
    });
    if (!is_hidden) sizes.push_back(bytes);
  });
  return sizes;
}

std::pair<std::string_view, std::vector<size_t>> read_kernel(Unpacker& in) {
  std::string_view name;
  std::vector<size_t> sizes;
  in.for_each_key([&](std::string_view key) {
    if (key == ".name")
      name = in.next().text;
    else if (key == ".args")
      sizes = read_parameters(in);
    else
      in.skip();
  });
  return {name, sizes};
}

}  // namespace

void require_whole(std::string_view image) {
  for (const std::string_view object : objects_in(image)) {
    const auto elf = read<Elf64_Ehdr>(object, 0);
    part(object, elf.e_phoff, uint64_t{elf.e_phnum} * elf.e_phentsize);
    part(object, elf.e_shoff, uint64_t{elf.e_shnum} * elf.e_shentsize);
  }
}

std::optional<std::vector<size_t>> parameter_bytes(std::string_view image, std::string_view symbol) {
  // The objects of a bundle are one source, compiled for several targets.
  const std::vector<std::string_view> objects = objects_in(image);
  const std::string_view metadata = objects.empty() ? "" : metadata_of(objects[0]);
  if (metadata.empty()) return std::nullopt;
  std::optional<std::vector<size_t>> found;
  Unpacker in(metadata);
  in.for_each_key([&](std::string_view key) {
    if (key != "amdhsa.kernels") return in.skip();
    in.for_each_item([&] {
      if (auto [name, sizes] = read_kernel(in); name == symbol) found = std::move(sizes);
    });
  });
  return found;
}

}  // namespace anytile::platform::hip
