#pragma once

#include <algorithm>

#include "binding/arrays.h"
#include "ir/launch.h"
#include "runtime/launch/compiled_kernel.h"
#include "runtime/launch/specialisation.h"

namespace anytile::python {

/// How a kernel annotates a parameter, or one member of a tuple.
struct Annotation {
  std::string name;
  bool is_constant = false;
  bool is_64_bit = false;
  std::vector<int> static_extents;  ///< Axes whose values are compiled in.
  std::vector<int> static_strides;
  std::optional<std::vector<Annotation>> members;  ///< Of a tuple.
  bool repeats = false;                            ///< One member stands for any number.
};

/// The Python number that a NumPy scalar stands for; any other object as it is.
nb::object plain_number(nb::handle value);

/// The arguments of one launch, flattened.
class Arguments {
 public:
  Arguments(const std::vector<Annotation>& parameters, nb::handle values, LaunchStream& stream);

  ir::Arguments words() const { return words_; }
  size_t parameter_count() const { return words_.size() - list_words_.size(); }
  const ir::Signature& signature() const { return signature_; }
  /// The host, if there is no array.
  runtime::Place place() const { return device_.value_or(runtime::Place{}); }

  /// Equal for launches that can share a compiled kernel.
  const std::string& key() const { return key_; }
  /// What the front end needs to know, as a tree of the tuples that anytile._cutile reads.
  nb::list describe() const;
  std::span<const runtime::ArrayTraits> traits() const { return traits_; }
  /// The words of the extents and strides that `describe` has compiled in, apart from those of lists.
  std::vector<size_t> fixed_words() const;
  /// The parameters that lead to arrays of unsigned integers.
  std::vector<size_t> unsigned_parameters() const;
  bool has_negative_stride() const {
    return std::ranges::any_of(traits_, &runtime::ArrayTraits::has_negative_stride);
  }

  /// Throws unless the arrays that the kernel writes may be written, and announces that they will be.
  void prepare_writes(const analysis::MemoryEffects& effects) const;
  /// For the arrays that had to be copied to align them.
  void write_back(const analysis::MemoryEffects& effects) const;

 private:
  enum class Kind : char { Array, Scalar, Constant, Tuple, List };

  struct Item {
    Kind kind;
    nb::handle value;
    const Annotation* annotation;
    std::string_view dtype = {};
    size_t array = 0;  ///< Its number, or that of a list's first.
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
  void add_array(const Annotation& annotation, nb::handle value, Array array,
                 std::optional<size_t> list = {});

  /// Whether the front end is told this extent or stride.
  bool is_fixed(const Item& array, size_t axis, bool is_stride) const;
  nb::object describe(size_t& item) const;

  template <typename T>
  void add_to_key(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>);
    key_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  LaunchStream* stream_;
  const Annotation* parameter_ = nullptr;  ///< The one being read.
  int depth_ = 0;
  std::vector<Item> items_;  ///< Each tuple before its members.
  std::vector<HeldArray> arrays_;
  std::vector<uint64_t> words_, list_words_;
  std::vector<nb::tuple> lists_;  ///< Copies, which keep the arrays alive if another thread changes a list.
  ir::Signature signature_;
  std::vector<runtime::ArrayTraits> traits_;
  std::optional<runtime::Place> device_;
  std::string key_;
};

}  // namespace anytile::python
