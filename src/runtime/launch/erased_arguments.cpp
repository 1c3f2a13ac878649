#include "runtime/launch/erased_arguments.h"

#include <charconv>

#include "frontend/cpp/numbers.h"
#include "support/support.h"

namespace anytile::runtime {

using detail::Argument;

ir::Grid checked_grid(const ir::Grid& grid) {
  const auto blocks =
      static_cast<double>(grid[0]) * static_cast<double>(grid[1]) * static_cast<double>(grid[2]);
  if (std::ranges::min(grid) < 0 || blocks > kMaxBlocks)
    fail("the grid is ({}); its extents must be 0 or more, and make at most {} blocks", fmt::join(grid, ", "),
         kMaxBlocks);
  return blocks == 0 ? ir::Grid{} : grid;
}

const char* fault_of(const Argument& array) {
  static_assert(ir::kMaxRank == 16);
  if (array.rank > ir::kMaxRank) return "has more than 16 axes";
  int64_t least = 1;
  for (size_t axis = 0; axis < array.rank; ++axis) least = std::min(least, array.extent(axis));
  return least < 0                  ? "has a negative extent"
         : least > 0 && !array.data ? "has elements, but a null pointer"
                                    : nullptr;
}

void ErasedArguments::refuse(size_t number, std::string_view complaint) const {
  fail("argument {} of kernel '{}' {}", number + 1, kernel_, complaint);
}

uint64_t ErasedArguments::bits_of(size_t number, const Argument& value, detail::DType type) const {
  const std::optional<uint64_t> bits = language::bits_of(value.number, type);
  if (!bits)
    refuse(number, fmt::format("is {}, which does not fit in {}", language::to_string(value.number),
                               language::name_of(type)));
  return is_signed(type) ? sign_extend(*bits, ir::bit_width(language::scalar_of(type))) : *bits;
}

void ErasedArguments::add_number(size_t number, const Argument& value, detail::DType type) {
  append_word(bits_of(number, value, type));
}

ErasedArguments::ArrayArgument ErasedArguments::checked(size_t number, const Argument& array,
                                                        ir::Scalar index) {
  if (const char* fault = fault_of(array)) refuse(number, fault);
  const auto address = reinterpret_cast<uint64_t>(array.data);
  if ((address & (array.element_bytes - 1)) != 0) refuse(number, "is not aligned to its own elements");
  const Place own = place_of(array.device);
  if (!is_all_on(own))
    refuse(number, fmt::format("is on {}, but an earlier array is on {}; copy them to one place",
                               to_string(own), to_string(place())));
  for (size_t i = 0; i < 2 * array.rank; ++i) {
    const int64_t value = i < array.rank ? array.extent(i) : array.stride(i - array.rank);
    if (index != ir::Scalar::I64 && value != static_cast<int32_t>(value))
      refuse(number,
             fmt::format(
                 "has {} {}, which does not fit in 32 bits; make its parameter an Array<T, Rank, int64_t>",
                 i < array.rank ? "extent" : "stride", value));
  }
  if (array.is_read_only) read_only_.emplace_back(signature().arrays.size(), number);
  static constexpr int64_t kUnitStride = 1;
  // Every launch makes the name, so it avoids the cost of fmt.
  return {{name_.data(), std::to_chars(&name_[1], name_.end(), number + 1).ptr},
          language::scalar_of(array.type),
          address,
          {array.length ? &*array.length : array.extents, array.rank},
          {array.length ? &kUnitStride : array.strides, array.rank},
          own};
}

void ErasedArguments::add_array(size_t number, const Argument& array, ir::Scalar index) {
  append_array(checked(number, array, index));
}

void ErasedArguments::add_pointer(size_t number, const Argument& array) {
  append_pointer(checked(number, array, ir::Scalar::I64));
}

void ErasedArguments::add_list(size_t number, const Argument& list, ir::Scalar index) {
  append_list(*list.length);
  for (int64_t i = 0; i < *list.length; ++i) add_array(number, list.member(list.data, i), index);
}

Place ErasedArguments::checked_place(const analysis::MemoryEffects& effects,
                                     const Destination& destination) const {
  for (const auto& [array, number] : read_only_)
    if (effects.writes(signature().arrays[array].origin()))
      refuse(number, "is read-only, but the kernel stores to it");
  const Place own = place_of(destination.backend, destination.gpu),
              arrays = signature().arrays.empty() ? own : place();
  if (own.gpu && arrays.gpu && own != arrays)
    fail("the stream is on {} but the arrays are on {}; use a stream of their device", to_string(own),
         to_string(arrays));
  return arrays;
}

void ErasedArguments::launch(const CompiledKernel& kernel, const Destination& destination,
                             const ir::Grid& grid) const {
  const Place arrays = checked_place(kernel.effects(), destination);
  kernel.launch({grid, signature(), words(), arrays, destination.stream, destination.context});
}

}  // namespace anytile::runtime
