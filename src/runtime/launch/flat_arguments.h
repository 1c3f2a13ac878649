#pragma once

#include "runtime/launch/device.h"
#include "runtime/launch/specialisation.h"

namespace anytile::runtime {

/// The arguments of one launch, as the words and signature that a compiled kernel takes.
///
/// A number is one word. An array is its address, extents and strides. A list is an address, which the launch
/// fills in, and a length. Words that are not kernel parameters, such as those of a list's arrays, come last.
///
/// C++ and Python each have a subclass, which reads that language's values and refuses bad ones in its terms.
class FlatArguments {
 public:
  const ir::Signature& signature() const { return signature_; }
  ir::Arguments words() const { return words_; }
  size_t parameter_count() const { return words_.size() - trailing_words_.size(); }
  std::span<const ArrayTraits> traits() const { return traits_; }
  /// Where the arrays are: the host, if there are none.
  Place place() const { return place_; }

 protected:
  struct ArrayArgument {
    std::string_view name;  ///< For errors and `check`.
    ir::Scalar scalar;
    uint64_t address;
    std::span<const int64_t> extents, strides;
    Place place;
  };

  /// `count` is the expected number of arguments.
  explicit FlatArguments(size_t count);

  /// Whether the arrays so far are all there.
  bool is_all_on(Place place) const { return signature_.arrays.empty() || place_ == place; }

  void append_word(uint64_t word) { words_.push_back(word); }
  void append_array(const ArrayArgument& array);
  /// For a kernel that takes an array without its extents and strides.
  void append_pointer(const ArrayArgument& array);
  /// The next `length` arrays are its members.
  void append_list(size_t length);
  /// Call once, after the last argument.
  void finish();

 private:
  /// Puts the array's address in `address_words`, and its extents and strides in `shape_words`.
  ir::ArrayParameter& append(const ArrayArgument& array, std::vector<uint64_t>& address_words,
                             std::vector<uint64_t>& shape_words);

  std::vector<uint64_t> words_, trailing_words_;
  ir::Signature signature_;
  std::vector<ArrayTraits> traits_;
  Place place_;
  size_t members_to_come_ = 0;
};

}  // namespace anytile::runtime
