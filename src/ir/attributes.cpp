#include "ir/attributes.h"

namespace anytile::ir {
namespace {

const std::vector<AttrInfo>& table() {
  using Kind = AttrInfo::Kind;
  static const std::vector<AttrInfo> entries{
      {Attr::Alignment, "alignment"},
      {Attr::Along, "along"},
      {Attr::AtomicMode,
       "mode",
       Kind::Integer,
       {"and", "or", "xor", "add", "addf", "max", "min", "umax", "umin", "xchg"}},
      {Attr::Axis, "axis"},
      {Attr::Count, "count"},
      {Attr::DivisibleBy, "divisible_by"},
      {Attr::Every, "every"},
      {Attr::FastAccumulation, "fast_accumulation"},
      {Attr::FlushToZero, "flush_to_zero"},
      {Attr::Global, "global"},
      {Attr::Hints, "hints", Kind::Hints},
      {Attr::Identities, "identities", Kind::Integers},
      {Attr::InBounds, "in_bounds", Kind::Integers},
      {Attr::Lower, "lower"},
      {Attr::Ordered, "nan", Kind::Integer, {"unordered", "ordered"}},
      {Attr::Overflow, "overflow", Kind::Integer, {"wraps", "no_signed_wrap", "no_unsigned_wrap", "no_wrap"}},
      {Attr::Permutation, "permutation", Kind::Integers},
      {Attr::Predicate, "predicate", Kind::Integer, {"eq", "ne", "lt", "le", "gt", "ge"}},
      {Attr::PropagateNaN, "propagate_nan"},
      {Attr::Reverse, "reverse"},
      {Attr::Rounding,
       "rounding",
       Kind::Integer,
       {"nearest_even", "zero", "negative_inf", "positive_inf", "approx", "full", "nearest_int_to_zero",
        "nearest_away"}},
      {Attr::Saturating, "saturating"},
      {Attr::Scope, "scope", Kind::Integer, {"block", "device", "system"}},
      {Attr::Semantics, "semantics", Kind::Integer, {"weak", "relaxed", "acquire", "release", "acq_rel"}},
      {Attr::Signed, "sign", Kind::Integer, {"unsigned", "signed"}},
      {Attr::SignedRhs, "rhs_sign", Kind::Integer, {"unsigned", "signed"}},
      {Attr::Text, "text", Kind::Text},
      {Attr::UnsignedCompare, "unsigned_compare"},
      {Attr::Upper, "upper"},
      {Attr::Values, "values", Kind::Integers},
  };
  return entries;
}

}  // namespace

const AttrInfo& info(Attr attr) { return table()[static_cast<size_t>(attr)]; }

std::optional<Attr> attr_named(std::string_view name) {
  for (const AttrInfo& entry : table())
    if (entry.name == name) return entry.attr;
  return std::nullopt;
}

std::optional<int64_t> Attributes::hint(std::string_view target, std::string_view name) const {
  std::optional<int64_t> general;
  for (const Hint& entry : read<Hints>(Attr::Hints)) {
    if (entry.name != name) continue;
    if (entry.target == target) return entry.value;
    if (entry.target == "default") general = entry.value;
  }
  return general;
}

}  // namespace anytile::ir
