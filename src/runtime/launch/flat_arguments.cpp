#include "runtime/launch/flat_arguments.h"

namespace anytile::runtime {

FlatArguments::FlatArguments(size_t count) {
  words_.reserve(8 * count);
  signature_.arrays.reserve(count);
}

ir::ArrayParameter& FlatArguments::append(const ArrayArgument& array, std::vector<uint64_t>& address_words,
                                          std::vector<uint64_t>& shape_words) {
  place_ = array.place;
  ir::ArrayParameter& added = signature_.arrays.emplace_back();
  added.name.append(array.name);
  added.pointer = address_words.size();
  added.rank = array.extents.size();
  added.scalar = array.scalar;
  address_words.push_back(array.address);
  for (const int64_t extent : array.extents) shape_words.push_back(extent);
  for (const int64_t stride : array.strides) shape_words.push_back(stride);
  return added;
}

void FlatArguments::append_array(const ArrayArgument& array) {
  if (members_to_come_ == 0) {
    append(array, words_, words_);
    return;
  }
  --members_to_come_;
  ir::ListParameter& list = signature_.lists.back();
  append(array, trailing_words_, trailing_words_).list = list.pointer;
  list.word_count = trailing_words_.size() - list.first_word;
}

void FlatArguments::append_pointer(const ArrayArgument& array) {
  const size_t shape = trailing_words_.size();
  append(array, words_, trailing_words_).shape = shape;
}

void FlatArguments::append_list(size_t length) {
  signature_.lists.push_back({words_.size(), trailing_words_.size()});
  words_.insert(words_.end(), {0, length});
  members_to_come_ = length;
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

}  // namespace anytile::runtime
