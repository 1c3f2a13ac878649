#include "check/memory.h"

#include <cstring>

#include "analysis/views.h"
#include "support/support.h"

namespace anytile::check {
namespace {

template <typename T>
uint64_t load(uint64_t address) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
  return value;
}

template <typename T>
void store(uint64_t address, uint64_t bits) {
  std::memcpy(reinterpret_cast<void*>(address), &bits, sizeof(T));
}

ir::Shape numbers_of(const ir::ArrayLayout& layout, int64_t (ir::ArrayLayout::*number)(size_t) const) {
  ir::Shape numbers;
  for (size_t axis = 0; axis < layout.rank(); ++axis) numbers.push_back((layout.*number)(axis));
  return numbers;
}

}  // namespace

uint64_t Pointer::read(int element_bits) const {
  switch (element_bits) {
    case 1: return load<uint8_t>(address) != 0;
    case 4: return load<uint8_t>(address) >> (is_high_half ? 4 : 0) & 15;
    case 8: return load<uint8_t>(address);
    case 16: return load<uint16_t>(address);
    case 32: return load<uint32_t>(address);
    default: return load<uint64_t>(address);
  }
}

void Pointer::write(int element_bits, uint64_t bits) const {
  switch (element_bits) {
    case 4:
      return store<uint8_t>(address, is_high_half ? (read(8) & 15) | bits << 4 : (read(8) & 0xf0) | bits);
    case 16: return store<uint16_t>(address, bits);
    case 32: return store<uint32_t>(address, bits);
    case 64: return store<uint64_t>(address, bits);
    default: return store<uint8_t>(address, bits);
  }
}

Array::Array(std::string name, ir::Scalar scalar, const ir::ArrayLayout& layout, size_t parameter)
    : name(std::move(name)), scalar(scalar), layout(layout), parameter(parameter), range_(layout.range()) {
  int64_t reach = 0, count = 1;
  for (const size_t axis : layout.axes_by_stride()) {
    const int64_t extent = layout.extent(axis), stride = std::abs(layout.stride(axis));
    if (stride == 0) continue;
    axes_.push_back({axis, extent, stride, reach, count});
    has_gaps_ |= stride > reach + 1;
    reach += (extent - 1) * stride;
    count *= extent;
  }
}

int64_t Array::number_at(int64_t offset, size_t count) const {
  if (count == 0) return offset == 0 ? 0 : kOutside;
  const Axis& axis = axes_[count - 1];
  // Only an array that overlaps itself has more than one index to try.
  for (int64_t index = std::min(offset / axis.stride, axis.extent - 1);
       index >= 0 && offset - index * axis.stride <= axis.inner_reach; --index)
    if (const int64_t inner = number_at(offset - index * axis.stride, count - 1); inner != kOutside)
      return index * axis.inner_count + inner;
  return kOutside;
}

int64_t Array::key_of(Pointer pointer, int bytes) const {
  const uint64_t offset = pointer.address - range_.begin;
  if (offset >= range_.size() || offset + bytes > range_.size()) return kOutside;
  auto place = static_cast<int64_t>(pointer.address - key_address_);
  if (has_gaps_) {
    const int shift = exponent_of(layout.element_bytes());
    const auto first = static_cast<int64_t>(offset >> shift),
               last = static_cast<int64_t>((offset + bytes - 1) >> shift);
    const int64_t number = number_at(first, axes_.size());
    if (number == kOutside || (last != first && number_at(last, axes_.size()) == kOutside)) return kOutside;
    if (keys_skip_gaps_) place -= (first - number) << shift;
  }
  return first_key_ + ((2 * place + pointer.is_high_half) >> key_shift_);
}

std::string Array::describe() const {
  return fmt::format("'{}' (shape [{}])", name,
                     fmt::join(numbers_of(layout, &ir::ArrayLayout::extent), ", "));
}

std::string Array::element_at(Pointer pointer) const {
  const int64_t number =
      number_at(static_cast<int64_t>(pointer.address - range_.begin) / layout.element_bytes(), axes_.size());
  ir::Shape at(layout.rank());
  for (const Axis& axis : axes_) {
    const int64_t index = number / axis.inner_count % axis.extent;
    at[axis.number] = layout.stride(axis.number) < 0 ? axis.extent - 1 - index : index;
  }
  return fmt::format("{}[{}]", name, fmt::join(at, ", "));
}

std::string Array::describe_outside(Pointer pointer) const {
  const int bytes = layout.element_bytes();
  const auto offset = static_cast<int64_t>(pointer.address - range_.begin);
  const auto size = static_cast<int64_t>(range_.size());
  const std::string where = layout.empty() ? "but the array is empty"
                            : offset < 0   ? fmt::format("{} before its start", ceil_div(-offset, bytes))
                            : offset >= size
                                ? fmt::format("{} past its end", (offset - size) / bytes + 1)
                                : fmt::format("in a gap left by its strides [{}]",
                                              fmt::join(numbers_of(layout, &ir::ArrayLayout::stride), ", "));
  return fmt::format("at offset {} from the array's first element, {}",
                     static_cast<int64_t>(pointer.address - layout.address()) / bytes, where);
}

void Array::for_each_element(const std::function<void(const ir::Shape&, Pointer)>& visit) const {
  if (layout.empty()) return;
  ir::Shape at(layout.rank());
  for (uint64_t address = layout.address();;) {
    visit(at, {address});
    size_t axis = at.size();
    for (; axis > 0 && ++at[axis - 1] == layout.extent(axis - 1); --axis)
      address -= (std::exchange(at[axis - 1], 0) - 1) * layout.stride(axis - 1) * layout.element_bytes();
    if (axis == 0) return;
    address += layout.stride(axis - 1) * layout.element_bytes();
  }
}

void Box::add(const ir::Shape& element) {
  if (count++ == 0) lowest = highest = element;
  for (size_t axis = 0; axis < element.size(); ++axis) {
    lowest[axis] = std::min(lowest[axis], element[axis]);
    highest[axis] = std::max(highest[axis], element[axis]);
  }
}

std::string Box::describe(const Array& array) const {
  std::vector<std::string> slices;
  int64_t room = 1;
  for (size_t axis = 0; axis < lowest.size(); ++axis) {
    slices.push_back(fmt::format("{}:{}", lowest[axis], highest[axis] + 1));
    room *= highest[axis] + 1 - lowest[axis];
  }
  return fmt::format("they {} {}[{}]", room == count ? "are" : "lie within", array.name,
                     fmt::join(slices, ", "));
}

Memory::Memory(const ir::Function& function, const analysis::MemoryEffects& effects,
               const ir::Signature& signature, ir::Arguments arguments) {
  std::map<size_t, int> members;
  for (const ir::ArrayParameter& array : signature.arrays)
    arrays_.try_emplace(array.pointer + 1,
                        array.list ? fmt::format("{}[{}]", array.name, members[*array.list]++) : array.name,
                        array.scalar, ir::ArrayLayout(array, arguments), array.origin());
  list_words_.reserve(signature.lists.size());
  for (const ir::ListParameter& list : signature.lists) {
    const auto member = std::ranges::find(signature.arrays, list.pointer, &ir::ArrayParameter::origin);
    arrays_.try_emplace(
        list.pointer + 1, member == signature.arrays.end() ? "(globals)" : "(the list " + member->name + ")",
        ir::Scalar::I64,
        ir::ArrayLayout(
            list_words_.emplace_back(std::array<uint64_t, 3>{arguments[list.pointer], list.word_count, 1}),
            sizeof(uint64_t)),
        list.pointer);
  }

  std::set<size_t> plain;
  int narrowest_bits = 64;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.code == ir::Opcode::PtrToPtr)
      narrowest_bits =
          std::min(narrowest_bits, std::max(4, ir::bit_width(function.type(op.result()).scalar())));
    if (!op.is_access()) return;
    const std::set<size_t>& origins = effects.origins(analysis::accessed_location(op));
    if (is_plain(op)) plain.insert(origins.begin(), origins.end());
    for (const ir::ArrayParameter& parameter : signature.arrays)
      if (Array& array = arrays_.at(parameter.pointer + 1);
          !array.first_write && op.family() == ir::Family::Write && origins.contains(array.parameter))
        array.first_write = &op;
  });
  const bool lacks_memory =
      std::ranges::any_of(arrays_, [](const auto& entry) { return entry.second.layout.has_no_memory(); });
  // The addresses of a list's arrays lead to those alone.
  const bool reaches_any = signature.lists.empty() && analysis::has_raw_addresses(function);
  std::vector<Array*> sorted;
  for (auto& [origin, array] : arrays_) {
    array.is_written = reaches_any || effects.writes(array.parameter);
    array.has_plain_access = reaches_any || plain.contains(array.parameter);
    sorted.push_back(&array);
    // Of arrays that start at one address, the larger is taken, so that a finding is never false.
    uint32_t& largest = origins_.try_emplace(array.layout.address(), origin).first->second;
    if (array.range_.size() >= arrays_.at(largest).range_.size()) largest = origin;
  }
  std::ranges::sort(sorted, {}, [](const Array* array) { return array->range_.begin; });
  for (auto first = sorted.begin(), next = first; first != sorted.end(); first = next) {
    for (uint64_t end = (*next++)->range_.end; next != sorted.end() && (*next)->range_.begin < end; ++next)
      end = std::max(end, (*next)->range_.end);
    give_keys({first, next}, narrowest_bits);
    for (Array* array : std::span(first, next))
      array->is_unknown = array->layout.has_no_memory() || (lacks_memory && array->is_written);
  }
}

void Memory::give_keys(std::span<Array* const> overlapping, int narrowest_bits) {
  const uint64_t begin = overlapping[0]->range_.begin;
  uint64_t end = begin;
  bool is_written = false, has_plain_access = false,
       is_one_view = !overlapping[0]->layout.may_overlap_itself();
  const auto view = [](const Array* array) {
    return std::tuple(array->layout.address(), array->scalar,
                      numbers_of(array->layout, &ir::ArrayLayout::extent),
                      numbers_of(array->layout, &ir::ArrayLayout::stride));
  };
  for (const Array* array : overlapping) {
    end = std::max(end, array->range_.end);
    is_written |= array->is_written;
    has_plain_access |= array->has_plain_access;
    narrowest_bits =
        std::min(narrowest_bits, ir::bit_width(array->scalar) == 4 ? 4 : 8 * array->layout.element_bytes());
    is_one_view &= view(array) == view(overlapping[0]);
  }
  for (Array* array : overlapping) {
    array->is_written = is_written;
    array->has_plain_access = has_plain_access;
    array->keys_skip_gaps_ = is_one_view;
    array->key_address_ = begin;
    array->first_key_ = key_count_;
    array->key_shift_ = exponent_of(narrowest_bits / 4);
  }
  key_count_ += static_cast<int64_t>(2 * (end - begin));
}

const Array* Memory::find(uint32_t origin) const {
  const auto found = arrays_.find(origin);
  return found == arrays_.end() ? nullptr : &found->second;
}

uint32_t Memory::origin_of(uint64_t address, uint32_t otherwise) const {
  if (const auto found = origins_.find(address); found != origins_.end()) return found->second;
  uint64_t largest = 0;
  if (otherwise != 0) return otherwise;
  for (const auto& [origin, array] : arrays_)
    if (array.range_.overlaps({address, address + 1}) && array.range_.size() > largest)
      std::tie(largest, otherwise) = std::pair(array.range_.size(), origin);
  return otherwise;
}

}  // namespace anytile::check
