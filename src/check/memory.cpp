#include "check/memory.h"

#include <cstring>

#include "ir/support.h"

namespace anytile::check {

Memory::Memory(const ir::Signature& signature, ir::Arguments arguments) {
  for (const ir::ArrayParameter& array : signature.arrays) {
    const ir::ArrayLayout layout(array, arguments);
    arrays_.emplace(array.pointer, Array{array.name, layout, layout.range(), layout.axes_by_stride()});
  }
  list_words_.reserve(signature.lists.size());
  for (const ir::ListParameter& list : signature.lists) {
    const ir::ArrayLayout layout(
        list_words_.emplace_back(std::array<uint64_t, 3>{arguments[list.pointer], list.word_count, 1}),
        sizeof(uint64_t));
    arrays_.emplace(list.pointer,
                    Array{"(a list or a global)", layout, layout.range(), layout.axes_by_stride()});
  }
}

uint32_t Memory::origin_of(Cell pointer) const {
  // Of arrays that start together, the larger is taken, so that a finding is never false.
  uint32_t origin = pointer.origin;
  uint64_t largest = 0;
  for (const auto& [index, array] : arrays_)
    if (array.layout.address() == pointer.bits && array.range.size() >= largest)
      std::tie(origin, largest) = std::pair(index, array.range.size());
  return origin;
}

bool Memory::Array::reaches(int64_t offset, size_t count) const {
  if (count == 0 || layout.stride(axes[count - 1]) == 0) return offset == 0;
  int64_t inner_reach = 0;
  for (size_t i = 0; i + 1 < count; ++i)
    inner_reach += (layout.extent(axes[i]) - 1) * std::abs(layout.stride(axes[i]));
  const int64_t stride = std::abs(layout.stride(axes[count - 1]));
  // Only an array that overlaps itself has more than one index to try.
  for (int64_t index = std::min(offset / stride, layout.extent(axes[count - 1]) - 1);
       index >= 0 && offset - index * stride <= inner_reach; --index)
    if (reaches(offset - index * stride, count - 1)) return true;
  return false;
}

void Memory::require_inside(const ir::Op& access, Cell pointer, const ir::Type& tile, int64_t element) const {
  const auto found = arrays_.find(pointer.origin);
  if (found == arrays_.end()) report(access, "a pointer belongs to no array argument");
  const Array& array = found->second;
  const int64_t bytes = array.layout.element_bytes();
  const auto holds = [&](uint64_t address) {
    const uint64_t offset = address - array.range.begin;
    return offset < array.range.size() &&
           array.reaches(static_cast<int64_t>(offset) / bytes, array.axes.size());
  };
  if (holds(pointer.bits) && holds(pointer.bits + tile.element.bytes() - 1)) return;
  report(access,
         fmt::format(
             "{} outside array {}: element [{}] of the tile is at offset {} from the array's first element",
             access.family() == ir::Family::Read ? "load" : "store", describe(pointer.origin),
             fmt::join(ir::coordinates_of(element, tile.shape), ", "),
             static_cast<int64_t>(pointer.bits - array.layout.address()) / bytes));
}

std::string Memory::describe(uint32_t origin) const {
  const auto found = arrays_.find(origin);
  if (found == arrays_.end()) return "of unknown origin";
  const Array& array = found->second;
  ir::Shape shape;
  for (size_t axis = 0; axis < array.layout.rank(); ++axis) shape.push_back(array.layout.extent(axis));
  return fmt::format("'{}' (shape [{}])", array.name, fmt::join(shape, ", "));
}

uint64_t Memory::read(Cell pointer, ir::Scalar scalar) {
  uint64_t bits = 0;
  std::memcpy(&bits, reinterpret_cast<const void*>(pointer.bits), ir::byte_size(scalar));
  if (ir::bit_width(scalar) == 4) return pointer.is_high_half ? bits >> 4 : bits & 15;
  return scalar == ir::Scalar::I1 ? bits != 0 : bits;
}

void Memory::write(Cell pointer, ir::Scalar scalar, uint64_t bits) {
  if (ir::bit_width(scalar) == 4) {
    const uint64_t byte = read(pointer, ir::Scalar::I8);
    bits = pointer.is_high_half ? (byte & 15) | bits << 4 : (byte & 0xf0) | bits;
  }
  std::memcpy(reinterpret_cast<void*>(pointer.bits), &bits, ir::byte_size(scalar));
}

}  // namespace anytile::check
