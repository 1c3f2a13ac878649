#include <cmath>

#include "ir/text.h"
#include "support/support.h"

namespace anytile::ir {
namespace {

std::string quote(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\' || byte < 0x20 || byte >= 0x7f)
      out += fmt::format("\\{:02x}", byte);
    else
      out += c;
  }
  return out + '"';
}

std::string number(Scalar scalar, uint64_t bits) {
  if (scalar == Scalar::I1) return std::to_string(bits);
  if (!is_float(scalar)) return std::to_string(sign_extend(bits, bit_width(scalar)));

  const double value = decode_float(scalar, bits);
  if (std::isnan(value) || encode_float(scalar, value) != bits) return fmt::format("0x{:x}", bits);
  return fmt::format("{}", value);
}

class Printer {
 public:
  Printer(const Function& function, PrintOptions options)
      : function_(function), options_(options), names_(function) {}

  std::string run() {
    out_ = fmt::format("kernel {}{}", quote(function_.name), attributes(function_.attrs, {}));
    print_block(function_.body, 0);
    return out_ + '\n';
  }

 private:
  std::string define(const std::vector<Value>& values) {
    std::vector<std::string> parts;
    for (const Value value : values) {
      names_[value] = fmt::format("%{}", next_number_++);
      parts.push_back(fmt::format("{}: {}", names_[value], to_string(function_.type(value))));
    }
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  std::string list(Attr attr, const Integers& items, std::span<const Value> results) const {
    std::vector<std::string> parts;
    for (size_t i = 0; i < items.size(); ++i) {
      const size_t result = attr == Attr::Identities ? i : 0;
      const bool typed = (attr == Attr::Values || attr == Attr::Identities) && result < results.size();
      parts.push_back(number(typed ? function_.type(results[result]).scalar() : Scalar::I64, items[i]));
    }
    return fmt::format("[{}]", fmt::join(parts, ","));
  }

  std::string attribute(Attr attr, const AttrValue& value, std::span<const Value> results) const {
    const auto& enumerators = info(attr).enumerators;
    return std::visit(Overloaded{[&](int64_t n) {
                                   return static_cast<size_t>(n) < enumerators.size()
                                              ? std::string(enumerators[n])
                                              : std::to_string(n);
                                 },
                                 [&](const Integers& items) { return list(attr, items, results); },
                                 [](const std::string& text) { return quote(text); },
                                 [](const Hints& hints) {
                                   std::vector<std::string> parts;
                                   for (const Hint& hint : hints)
                                     parts.push_back(fmt::format("{} {} {}", quote(hint.target),
                                                                 quote(hint.name), hint.value));
                                   return fmt::format("[{}]", fmt::join(parts, ","));
                                 }},
                      value);
  }

  std::string attributes(const Attributes& attrs, std::span<const Value> results) const {
    std::vector<std::string> parts;
    for (const auto& [attr, value] : attrs)
      parts.push_back(fmt::format("{}={}", info(attr).name, attribute(attr, value, results)));
    return parts.empty() ? "" : fmt::format("<{}>", fmt::join(parts, ", "));
  }

  void print_block(const Block& block, size_t depth) {
    out_ += fmt::format(" ({}) {{\n", define(block.arguments));
    for (const Op& op : block.ops) print_op(op, depth + 1);
    out_ += std::string(2 * depth, ' ') + '}';
  }

  void print_op(const Op& op, size_t depth) {
    out_ += std::string(2 * depth, ' ');
    if (!op.results.empty()) out_ += define(op.results) + " = ";
    out_ += fmt::format("{}{}", op.name(), attributes(op.attrs, op.results));
    for (size_t i = 0; i < op.operands.size(); ++i)
      out_ += (i ? ", " : " ") + (op.operands[i] ? names_[op.operands[i]] : "_");
    for (size_t i = 0; options_.locations && i < op.location.size(); ++i) {
      const SourceLine& place = op.location[i];
      out_ += fmt::format(" {} {}:{}:{}", i ? "from" : "at", quote(place.file), place.line, place.column);
    }
    for (const Block& region : op.regions) print_block(region, depth);
    out_ += '\n';
  }

  const Function& function_;
  PrintOptions options_;
  ValueMap<std::string> names_;
  size_t next_number_ = 0;
  std::string out_;
};

}  // namespace

std::string print(const Function& function, PrintOptions options) { return Printer(function, options).run(); }

}  // namespace anytile::ir
