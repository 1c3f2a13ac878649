#pragma once

#include <algorithm>

#include "analysis/memory_effects.h"
#include "binding/arrays.h"
#include "runtime/launch/flat_arguments.h"

namespace anytile::python {

/// How a kernel annotates a parameter, or one member of a tuple.
struct Annotation {
  std::string name;
  bool is_constant = false;
  bool is_64_bit = false;
  bool is_pointer = false;          ///< The kernel takes an array without its extents and strides.
  bool is_left_out = false;         ///< It is compiled in, and an earlier constant stands for it in the key.
  std::vector<int> static_extents;  ///< Axes whose values are compiled in.
  std::vector<int> static_strides;
  std::optional<std::vector<Annotation>> members;  ///< Of a tuple.
  bool repeats = false;                            ///< Any length: `members[0]` annotates them all.
};

/// The Python number that a NumPy scalar stands for; any other object as it is.
nb::object plain_number(nb::handle value);

/// Checks and flattens the Python arguments of a kernel.
class Arguments : public runtime::FlatArguments {
 public:
  Arguments(const std::vector<Annotation>& parameters, nb::handle values, LaunchStream& stream);

  /// The types, constants and static dimensions. With the traits, they decide what the front end exports.
  const std::string& key() const { return key_; }
  /// What the front end needs to know, as a tree of the tuples that anytile._cutile reads.
  nb::list describe() const;
  /// The indices in `words` of the extents and strides that are compiled in, apart from those of lists.
  std::vector<size_t> fixed_words() const;
  /// The parameters that lead to arrays of unsigned integers.
  std::vector<size_t> unsigned_parameters() const;
  bool has_negative_stride() const {
    return std::ranges::any_of(traits(), &runtime::ArrayTraits::has_negative_stride);
  }

  /// Throws unless the arrays that the kernel writes may be written, and announces that they will be.
  void prepare_writes(const analysis::MemoryEffects& effects) const;
  /// Copies results back into the arrays that had to be copied to align them.
  void write_back(const analysis::MemoryEffects& effects) const;

 private:
  enum class Kind : char { Array, Scalar, Constant, Tuple, List };

  struct Item {
    Kind kind;
    nb::handle value;
    const Annotation* annotation;
    std::string_view dtype = {};
    size_t array = 0;  ///< Its index in the signature; for a list, its first array's.
  };

  struct HeldArray {
    nb::handle object;
    nb::object keep_alive;
    nb::object aligned_copy;
    bool is_read_only;
  };

  void add(const Annotation& annotation, nb::handle value);
  void add_tuple(const Annotation& annotation, nb::handle value);
  void add_list(const Annotation& annotation, nb::handle value);
  void add_constant(const Annotation& annotation, nb::handle value);
  bool add_scalar(const Annotation& annotation, nb::handle value);
  /// For the later members of a list, `first` is its first. A misaligned `array` is replaced by a copy.
  void add_array(const Annotation& annotation, Kind kind, Array& array, const Array* first = nullptr);

  /// Whether the front end is told this extent or stride.
  bool is_fixed(const Item& array, size_t axis, bool is_stride) const;
  nb::object describe(size_t& item) const;

  LaunchStream* stream_;
  const Annotation* parameter_ = nullptr;  ///< The one being read.
  int depth_ = 0;
  std::vector<Item> items_;  ///< Each tuple before its members.
  std::vector<HeldArray> arrays_;
  std::vector<nb::tuple> lists_;  ///< Copies, which keep the arrays alive if another thread changes a list.
  std::string key_;
};

}  // namespace anytile::python
