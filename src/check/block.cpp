#include "check/block.h"

#include "support/support.h"

namespace anytile::check {

void report_taint(Context& context, const Block& block, const ir::Op& op, Use use, const Shadow& shadow,
                  const ir::Shape& element, const Array* array, std::optional<Pointer> pointer) {
  const ir::Op& source = *context.dataflow.definition({shadow.source});
  if (shadow.is_unknown()) {
    constexpr std::array kSubjects{
        "", "addresses", "mask", "branch, and all after it,", "assertion", "loop, and all after it,"};
    return context.findings.add_unchecked(fmt::format(
        "the {} at {}, since the values loaded at {} are unknown", kSubjects[static_cast<size_t>(use)],
        ir::to_string(op.location), ir::to_string(source.location)));
  }
  if (shadow.taint == Taint::Drowned && !context.settings.options.nan)
    return context.findings.add_unchecked(fmt::format(
        "whether the unspecified padding at {} is finite, as it must be for adding an infinity to mask it",
        ir::to_string(source.location)));

  constexpr std::array kReaches{"is stored",        "reaches an address",   "decides a mask",
                                "decides a branch", "decides an assertion", "bounds a loop"};
  const std::string reaches = kReaches[static_cast<size_t>(use)] + (array ? " in " + array->describe() : "");
  const Cause& cause = block.causes.at(shadow.source);
  const ir::Type& type = context.function.type({shadow.source});
  const ir::Shape first = ir::coordinates_of(static_cast<int64_t>(cause.element), type.shape);
  const auto happened = [&] {
    return (first.empty() ? "" : fmt::format("in {}, ", name_element(first))) +
           describe(context.function, source, cause);
  };

  // A division by zero or a NaN is reported where it arises, and the other taints where they are used.
  if (shadow.taint == Taint::DividedByZero || shadow.taint == Taint::NotFinite) {
    const bool is_division = shadow.taint == Taint::DividedByZero;
    const char* headline = is_division ? "integer division by zero"
                           : std::isnan(ir::decode_float(type.scalar(), cause.result))
                               ? "this makes a NaN"
                               : "this makes an infinity";
    return context.findings.add(
        {is_division ? Kind::Division : Kind::NaN, &source, headline, happened(), first,
         array ? array->name : "", "", &op,
         fmt::format("the result {}{}, at", reaches, pointer ? ", as " + array->element_at(*pointer) : "")},
        block.id);
  }
  const std::string subject = use != Use::Address ? name_element(element)
                              : element.empty()   ? "the index"
                                                  : "the address of " + name_element(element);
  Fault fault{
      .kind = shadow.overflowed() ? Kind::Wrap : Kind::Padding,
      .op = &op,
      .headline = (!shadow.overflowed() ? "unspecified padding "
                   : use == Use::Stored ? "an integer that overflowed decides what "
                                        : "an integer that overflowed ") +
                  reaches,
      .detail = subject + " depends on it" + (pointer ? ", and goes to " + array->element_at(*pointer) : ""),
      .element = element,
      .argument = array ? array->name : "",
      .other = &source};
  if (shadow.overflowed()) {
    fault.other_part = happened() + ", at";
    fault.help = "compute it in int64, or in an unsigned type if it is meant to wrap";
  } else {
    const Array* padded = context.memory.find(cause.array);
    const bool is_view = source.code == ir::Opcode::LoadView;
    fault.other_part = fmt::format("the padding is where a tile {} {}, first in its element [{}], at",
                                   is_view ? "hangs over the edge of" : "is masked out of",
                                   padded ? padded->describe() : "its array", fmt::join(first, ", "));
    fault.help = fmt::format(
        "give that load a padding {}, or replace the edge with `where`; it may be NaN, so arithmetic cannot "
        "mask it",
        is_view ? "mode" : "value");
  }
  context.findings.add(fault, block.id);
}

}  // namespace anytile::check
