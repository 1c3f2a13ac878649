#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace anytile::bytecode {

/// Appends the fields that `Cursor` reads.
class Encoder {
 public:
  const std::string& bytes() const { return bytes_; }

  Encoder& raw(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }

  Encoder& fixed(uint64_t value, int byte_count) {
    for (int i = 0; i < byte_count; ++i) bytes_ += static_cast<char>(value >> 8 * i);
    return *this;
  }

  Encoder& byte(uint64_t value) { return fixed(value, 1); }

  Encoder& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) byte(value | 0x80);
    return byte(value);
  }

  Encoder& signed_varint(int64_t value) {
    return varint(static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63));
  }

  /// Writes the length, then the bytes.
  Encoder& sized(std::string_view bytes) { return varint(bytes.size()).raw(bytes); }

  Encoder& integers(std::span<const int64_t> items, int byte_count) {
    varint(items.size());
    for (const int64_t item : items) fixed(item, byte_count);
    return *this;
  }

  Encoder& align(size_t alignment) {
    bytes_.append((alignment - bytes_.size() % alignment) % alignment, '\xcb');
    return *this;
  }

 private:
  std::string bytes_;
};

/// Numbers distinct entries in the order in which they are first seen.
class Table {
 public:
  uint64_t index_of(const std::string& entry) {
    const auto [found, is_new] = indices_.emplace(entry, offsets_.size());
    if (is_new) {
      offsets_.push_back(entries_.size());
      entries_ += entry;
    }
    return found->second;
  }

  void write(Encoder& out, int offset_bytes) const {
    out.varint(offsets_.size()).align(offset_bytes);
    for (const uint64_t offset : offsets_) out.fixed(offset, offset_bytes);
    out.raw(entries_);
  }

 private:
  std::map<std::string, uint64_t> indices_;
  std::vector<uint64_t> offsets_;
  std::string entries_;
};

}  // namespace anytile::bytecode
