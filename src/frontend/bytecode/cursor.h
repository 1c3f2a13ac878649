#pragma once

#include <string_view>
#include <vector>

#include "ir/type.h"
#include "support/support.h"

namespace anytile::bytecode {

[[noreturn]] inline void malformed(std::string_view what) { fail("malformed Tile IR bytecode: {}", what); }

/// Reads little-endian fields from a range of bytes, and never past its end.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(std::string_view bytes) : bytes_(bytes) {}

  size_t remaining() const { return bytes_.size() - position_; }

  std::string_view take(uint64_t count) {
    if (count > remaining()) malformed("it ends too early");
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  uint64_t fixed(int byte_count) {
    uint64_t value = 0;
    int shift = 0;
    for (const char c : take(byte_count)) {
      value |= uint64_t{static_cast<uint8_t>(c)} << shift;
      shift += 8;
    }
    return value;
  }

  uint8_t byte() { return static_cast<uint8_t>(fixed(1)); }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      value |= uint64_t{next & 0x7fU} << shift;
      if (next < 0x80) return value;
    }
    malformed("an integer is too long");
  }

  int64_t signed_varint() {
    const uint64_t zigzag = varint();
    return static_cast<int64_t>(zigzag & 1 ? ~(zigzag >> 1) : zigzag >> 1);
  }

  /// The length of a list whose items take at least `item_bytes` each, so that it is safe to allocate.
  size_t count(size_t item_bytes = 1) {
    const uint64_t n = varint();
    if (n > remaining() / item_bytes) malformed("a list is longer than the file");
    return n;
  }

  /// A list with one integer for each axis of a tile or view.
  std::vector<int64_t> integers(int byte_count) {
    const size_t axes = count();
    if (axes > ir::kMaxRank) fail("a tile or view has more than {} axes", ir::kMaxRank);
    std::vector<int64_t> items(axes);
    for (int64_t& item : items) item = sign_extend(fixed(byte_count), 8 * byte_count);
    return items;
  }

  void align(uint64_t alignment) {
    if (alignment == 0) malformed("an alignment is zero");
    take((alignment - position_ % alignment) % alignment);
  }

 private:
  std::string_view bytes_;
  size_t position_ = 0;
};

template <typename T>
const T& entry(const std::vector<T>& table, uint64_t index, std::string_view what) {
  if (index >= table.size()) malformed(fmt::format("{} {} does not exist", what, index));
  return table[index];
}

}  // namespace anytile::bytecode
