#include "runtime/launch/flat_arguments.h"

#include <charconv>

#include "frontend/cpp/numbers.h"
#include "runtime/cache/once_map.h"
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

FlatArguments::FlatArguments(std::string_view kernel, size_t count) : kernel_(kernel) {
  words_.reserve(8 * count);
  signature_.arrays.reserve(count);
}

void FlatArguments::refuse(size_t number, std::string_view complaint) const {
  fail("argument {} of kernel '{}' {}", number + 1, kernel_, complaint);
}

uint64_t FlatArguments::bits_of(size_t number, const Argument& value, detail::DType type) const {
  const std::optional<uint64_t> bits = language::bits_of(value.number, type);
  if (!bits)
    refuse(number, fmt::format("is {}, which does not fit in {}", language::to_string(value.number),
                               language::name_of(type)));
  return is_signed(type) ? sign_extend(*bits, ir::bit_width(language::scalar_of(type))) : *bits;
}

void FlatArguments::add_number(size_t number, const Argument& value, detail::DType type) {
  words_.push_back(bits_of(number, value, type));
}

ir::ArrayParameter& FlatArguments::add_shape(size_t number, const Argument& array, ir::Scalar index,
                                             std::vector<uint64_t>& words) {
  if (const char* fault = fault_of(array)) refuse(number, fault);
  if ((reinterpret_cast<uint64_t>(array.data) & (array.element_bytes - 1)) != 0)
    refuse(number, "is not aligned to its own elements");
  const Place place = place_of(array.device);
  if (place_ && *place_ != place)
    refuse(number, fmt::format("is on {}, but an earlier array is on {}; copy them to one place",
                               to_string(place), to_string(*place_)));
  place_ = place;
  for (size_t i = 0; i < 2 * array.rank; ++i) {
    const int64_t value = i < array.rank ? array.extent(i) : array.stride(i - array.rank);
    if (index != ir::Scalar::I64 && value != static_cast<int32_t>(value))
      refuse(number,
             fmt::format(
                 "has {} {}, which does not fit in 32 bits; make its parameter an Array<T, Rank, int64_t>",
                 i < array.rank ? "extent" : "stride", value));
    words.push_back(value);
  }
  if (array.is_read_only) read_only_.emplace_back(signature_.arrays.size(), number);
  ir::ArrayParameter& added = signature_.arrays.emplace_back();
  // Only `check` and errors read the name, so it is made as cheaply as it can be.
  std::array<char, 24> name{'#'};
  added.name.append(name.data(), std::to_chars(&name[1], name.end(), number + 1).ptr - name.data());
  added.rank = array.rank;
  added.scalar = language::scalar_of(array.type);
  return added;
}

void FlatArguments::add_array(size_t number, const Argument& array, ir::Scalar index) {
  const size_t pointer = words_.size();
  words_.push_back(reinterpret_cast<uint64_t>(array.data));
  add_shape(number, array, index, words_).pointer = pointer;
}

void FlatArguments::add_pointer(size_t number, const Argument& array) {
  const size_t shape = trailing_words_.size();
  ir::ArrayParameter& added = add_shape(number, array, ir::Scalar::I64, trailing_words_);
  added.pointer = words_.size();
  added.shape = shape;
  words_.push_back(reinterpret_cast<uint64_t>(array.data));
}

void FlatArguments::add_list(size_t number, const Argument& list, ir::Scalar index) {
  const size_t origin = words_.size(), first_word = trailing_words_.size();
  words_.insert(words_.end(), {0, static_cast<uint64_t>(*list.length)});
  for (int64_t i = 0; i < *list.length; ++i) {
    const Argument array = list.member(list.data, i);
    const size_t pointer = trailing_words_.size();
    trailing_words_.push_back(reinterpret_cast<uint64_t>(array.data));
    ir::ArrayParameter& added = add_shape(number, array, index, trailing_words_);
    added.pointer = pointer;
    added.list = origin;
  }
  signature_.lists.push_back({origin, first_word, trailing_words_.size() - first_word});
}

void FlatArguments::finish() {
  for (ir::ArrayParameter& array : signature_.arrays) {
    if (array.list) array.pointer += words_.size();
    if (array.shape) *array.shape += words_.size();
  }
  for (ir::ListParameter& list : signature_.lists) list.first_word += words_.size();
  words_.insert(words_.end(), trailing_words_.begin(), trailing_words_.end());
  traits_ = traits_of(signature_, words_);
}

std::string FlatArguments::key_for(const Destination& destination) const {
  struct Entry {
    uint32_t origin;
    ArrayTraits traits;
  };
  const std::vector<ir::ArrayParameter>& arrays = signature_.arrays;
  std::string key;
  key.reserve(64 + 32 * arrays.size());
  add_to_key(key, std::array{static_cast<int>(destination.backend), destination.gpu});
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (i > 0 && arrays[i].origin() == arrays[i - 1].origin())
      continue;  // The first of a list speaks for it.
    add_to_key(key, Entry{static_cast<uint32_t>(arrays[i].origin()), traits_[i]});
  }
  return key;
}

Place FlatArguments::checked_place(const analysis::MemoryEffects& effects,
                                   const Destination& destination) const {
  for (const auto& [array, number] : read_only_)
    if (effects.writes(signature_.arrays[array].origin()))
      refuse(number, "is read-only, but the kernel stores to it");
  const Place own = place_of(destination.backend, destination.gpu), arrays = place_.value_or(own);
  if (own.gpu && arrays.gpu && own != arrays)
    fail("the stream is on {} but the arrays are on {}; use a stream of their device", to_string(own),
         to_string(arrays));
  return arrays;
}

void FlatArguments::launch(const CompiledKernel& kernel, const Destination& destination,
                           const ir::Grid& grid) const {
  const Place arrays = checked_place(kernel.effects(), destination);
  kernel.launch({grid, signature_, words_, arrays, destination.stream, destination.context});
}

}  // namespace anytile::runtime
