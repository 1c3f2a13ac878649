#include "binding/stored_arguments.h"

#include "binding/arguments.h"
#include "binding/pytorch.h"
#include "frontend/cpp/numbers.h"
#include "support/support.h"

namespace anytile::python {

using detail::Argument;

StoredArguments::StoredArguments(nb::tuple values, LaunchStream& stream)
    : stream_(stream), held_{std::move(values)} {
  for (const nb::handle value : nb::handle(held_[0])) {
    try {
      add(value, 0);
    } catch (const Error& error) {
      fail("argument {} {}", erased_.size() + 1, error.what());
    }
  }
}

std::optional<Argument> StoredArguments::hold_array(nb::handle value) {
  std::optional<Array> found = read_array(value, stream_);
  if (!found) return std::nullopt;
  if (!found->is_element_aligned) fail("is not aligned to its own elements; pass a copy");
  numbers_.push_back(erased_.size());
  return erase(arrays_.emplace_back(std::move(*found)));
}

void StoredArguments::announce_write_to(size_t number) const {
  for (auto held = std::ranges::lower_bound(numbers_, number); held != numbers_.end() && *held == number;
       ++held)
    announce_write(arrays_[held - numbers_.begin()].object);
}

void StoredArguments::add(nb::handle value, int depth) {
  if (PyTuple_Check(value.ptr())) {
    if (depth == kMaxTupleDepth) fail("has tuples nested more than {} deep", kMaxTupleDepth);
    for (const nb::handle member : value) add(member, depth + 1);
    return;
  }
  if (PyList_Check(value.ptr())) {
    std::vector<Argument>& members = lists_.emplace_back();
    for (const nb::handle member : held_.emplace_back(value)) {
      const std::optional<Argument> array = hold_array(member);
      // Signs are compared later, if the bundle knows which its kernel was built for.
      const auto kind = [](const Argument& x) { return std::pair(language::scalar_of(x.type), x.rank); };
      if (!array || (!members.empty() && kind(*array) != kind(members[0])))
        fail("is a list, which takes only arrays of one type and rank");
      members.push_back(*array);
    }
    erased_.push_back({.kind = Argument::Kind::List,
                       .type = detail::DType::Int64,
                       .data = members.data(),
                       .length = std::ssize(members),
                       .member = [](const void* list, int64_t index) {
                         return static_cast<const Argument*>(list)[index];
                       }});
    return;
  }
  if (const std::optional<Argument> array = hold_array(value)) return erased_.push_back(*array);
  const nb::object plain = plain_number(value);
  detail::Number number;
  if (int64_t integer = 0; nb::isinstance<nb::bool_>(plain))
    number = nb::cast<bool>(plain);
  else if (nb::isinstance<nb::float_>(plain))
    number = nb::cast<double>(plain);
  else if (nb::try_cast(plain, integer))
    number = integer;
  else
    fail("is a {}; pass a 64-bit int, a float, a bool, an array, a list of arrays, or a tuple of these",
         class_name(value));
  erased_.push_back({.kind = Argument::Kind::Number, .number = number});
}

}  // namespace anytile::python
