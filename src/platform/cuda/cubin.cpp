#include "platform/cuda/cubin.h"

#include <elf.h>

#include <cstring>
#include <set>
#include <vector>

#include "support/support.h"

namespace anytile::platform::cuda {
namespace {

template <typename T>
T read_at(std::string_view cubin, uint64_t offset) {
  T value;
  if (offset > cubin.size() || sizeof value > cubin.size() - offset) fail("the cubin is cut short");
  std::memcpy(&value, cubin.data() + offset, sizeof value);
  return value;
}

struct Section {
  std::string name;
  Elf64_Shdr header;
};

std::vector<Section> sections_of(std::string_view cubin) {
  const auto file = read_at<Elf64_Ehdr>(cubin, 0);
  const auto header = [&](size_t i) {
    return read_at<Elf64_Shdr>(cubin, file.e_shoff + i * file.e_shentsize);
  };
  std::vector<Section> sections;
  for (size_t i = 0; i < file.e_shnum; ++i) {
    const std::string_view name = cubin.substr(header(file.e_shstrndx).sh_offset + header(i).sh_name);
    sections.push_back({std::string(name.substr(0, name.find('\0'))), header(i)});
  }
  return sections;
}

/// The head of an entry in a section such as .nv.info, which lists attributes of the functions.
struct Attribute {
  uint8_t form, kind;
  uint16_t size;

  uint64_t value_bytes() const { return form == 4 ? size : 0; }
};

constexpr uint8_t kMostThreads = 0x05, kRequiredThreads = 0x10, kStackSize = 0x12, kRegisterCount = 0x2f;

/// By their offsets in the file.
std::map<uint64_t, Attribute> attributes_in(std::string_view cubin, const Elf64_Shdr& section) {
  std::map<uint64_t, Attribute> attributes;
  for (uint64_t at = section.sh_offset; at < section.sh_offset + section.sh_size;)
    at +=
        sizeof(Attribute) + attributes.emplace(at, read_at<Attribute>(cubin, at)).first->second.value_bytes();
  return attributes;
}

}  // namespace

void require_block_sizes(std::string& cubin) {
  for (const auto& [name, section] : sections_of(cubin)) {
    if (name.find(".nv.info.") == std::string::npos) continue;
    for (const auto& [at, attribute] : attributes_in(cubin, section))
      if (attribute.kind == kMostThreads) cubin[at + offsetof(Attribute, kind)] = kRequiredThreads;
  }
}

CubinResources resources_in(std::string_view cubin) {
  CubinResources resources;
  for (const auto& [name, section] : sections_of(cubin)) {
    if (name != ".nv.info") continue;
    for (const auto& [at, attribute] : attributes_in(cubin, section)) {
      // The value follows the index of the function's symbol.
      const int32_t value =
          attribute.value_bytes() == 8 ? read_at<int32_t>(cubin, at + sizeof attribute + 4) : 0;
      if (attribute.kind == kRegisterCount) resources.registers = std::max(resources.registers, value);
      if (attribute.kind == kStackSize)
        resources.local_bytes = std::max<int64_t>(resources.local_bytes, value);
    }
  }
  if (resources.registers == 0) fail("the cubin does not say how many registers it takes");
  return resources;
}

/// A kernel's sections are named like ".text.SYMBOL". Padding keeps the other strings in place.
void rename_symbols(std::string& cubin, const std::map<std::string, std::string, std::less<>>& names) {
  std::set<std::string_view> wanted;
  for (const auto& [symbol, name] : names) wanted.insert(name);
  for (const Section& section : sections_of(cubin)) {
    if (section.header.sh_type != SHT_STRTAB) continue;
    for (size_t at = section.header.sh_offset; at < section.header.sh_offset + section.header.sh_size;) {
      const std::string_view text(&cubin.at(at)), last = text.substr(text.rfind('.') + 1);
      at += text.size() + 1;
      if (wanted.contains(text) && !names.contains(text))
        fail("the name '{}' is taken by CUDA; choose another", text);
      if (const auto found = names.find(last); found != names.end())
        std::ranges::copy(std::string(found->second).append(last.size() - found->second.size(), '\0'),
                          &cubin[at - 1 - last.size()]);
    }
  }
}

}  // namespace anytile::platform::cuda
