#include "platform/cuda/images.h"

#include <elf.h>

#include <cstdlib>
#include <cstring>

#include "support/support.h"

namespace anytile::platform::cuda {
namespace {

// NVIDIA does not publish these. They are as nvcc 12 and 13 write them, and a test has cuobjdump read them.

constexpr std::string_view kVersion = "\n.version";
constexpr uint32_t kFatbinMagic = 0xba55ed50;

struct FatbinHeader {
  uint32_t magic = kFatbinMagic;
  uint16_t version = 1;
  uint16_t header_bytes = sizeof(FatbinHeader);
  uint64_t content_bytes = 0;
};

struct EntryHeader {
  enum Kind : uint16_t { kPtx = 1, kCubin };
  enum Flag : uint64_t { k64Bit = 1, kLinux = 0x10, kSpecific = 0x100000 };

  Kind kind = kCubin;
  uint16_t version = 0x101;
  uint32_t header_bytes = sizeof(EntryHeader);
  uint64_t content_bytes = 0;
  uint32_t compressed_bytes = 0;
  uint32_t options_offset = 0;
  uint16_t code_minor = 0, code_major = 1;
  uint32_t capability = 0;
  uint64_t name = 0;
  uint64_t flags = k64Bit | kLinux;
  std::array<uint64_t, 2> unused = {};
};

/// Follows the header of PTX, and says where its options for ptxas are. There are none.
struct PtxOptions {
  uint32_t offset = sizeof(EntryHeader) + 8;
  uint32_t length = 0;
  uint64_t text = 0;
};

template <typename T>
std::string bytes_of(const T& header) {
  static_assert(std::has_unique_object_representations_v<T>);
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

template <typename T>
T header_of(std::string_view image) {
  T header{};
  std::memcpy(static_cast<void*>(&header), image.data(), std::min(sizeof header, image.size()));
  return header;
}

}  // namespace

std::string fatbin(std::span<const FatbinEntry> entries) {
  std::string content;
  for (const auto& [architecture, bytes] : entries) {
    std::string padded(bytes);
    padded.resize(round_up(std::ssize(bytes) + architecture.is_virtual, 8));  // PTX ends in a zero
    EntryHeader header{.content_bytes = padded.size(),
                       .capability = static_cast<uint32_t>(architecture.capability)};
    if (architecture.is_specific) header.flags |= EntryHeader::kSpecific;
    if (architecture.is_virtual) {
      header.kind = EntryHeader::kPtx;
      header.options_offset = std::exchange(header.header_bytes, sizeof(EntryHeader) + sizeof(PtxOptions));
      char* dot = nullptr;
      header.code_major = std::strtoul(&padded.at(padded.find(kVersion)) + kVersion.size(), &dot, 10);
      header.code_minor = std::strtoul(dot + 1, nullptr, 10);
    } else {
      header.code_minor =
          header_of<Elf64_Ehdr>(bytes).e_ident[EI_ABIVERSION];  // 7 from CUDA 12, and 8 from 13
    }
    content.append(bytes_of(header))
        .append(architecture.is_virtual ? bytes_of(PtxOptions{}) : "")
        .append(padded);
  }
  return bytes_of(FatbinHeader{.content_bytes = content.size()}) + content;
}

void require_whole(std::string_view image) {
  uint64_t length = 1;
  if (image.starts_with(ELFMAG)) {
    const auto elf = header_of<Elf64_Ehdr>(image);
    length = std::max({sizeof elf, elf.e_phoff + uint64_t{elf.e_phnum} * elf.e_phentsize,
                       elf.e_shoff + uint64_t{elf.e_shnum} * elf.e_shentsize});
  } else if (image.starts_with(bytes_of(kFatbinMagic))) {
    length = sizeof(FatbinHeader) + header_of<FatbinHeader>(image).content_bytes;
  }
  if (image.size() < length)
    fail("this GPU code is cut short: it has {} bytes of at least {}", image.size(), length);
}

}  // namespace anytile::platform::cuda
