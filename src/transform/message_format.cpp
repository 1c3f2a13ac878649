#include "transform/message_format.h"

#include <fmt/printf.h>

#include "support/support.h"

namespace anytile::transform {
namespace {

constexpr std::string_view kFloatConversions = "eEfFgGaA", kIntegerConversions = "diuoxXc";
constexpr size_t kLongestConversion = 10;

std::string format_number(const FormatPiece& piece, ir::Scalar scalar, uint64_t bits) {
  const int64_t integer =
      scalar == ir::Scalar::I1 ? static_cast<int64_t>(bits) : sign_extend(bits, ir::bit_width(scalar));
  if (piece.shows_a_float())
    return fmt::sprintf(piece.conversion,
                        ir::is_float(scalar) ? ir::decode_float(scalar, bits) : static_cast<double>(integer));
  return piece.shows_a_sign() ? fmt::sprintf(piece.conversion, integer)
                              : fmt::sprintf(piece.conversion, bits);
}

/// A tile prints as nested lists.
void append_tile(std::string& out, const FormatPiece& piece, ir::Scalar scalar,
                 std::span<const int64_t> shape, std::span<const uint64_t>& elements) {
  if (shape.empty()) {
    out += format_number(piece, scalar, elements.front());
    elements = elements.subspan(1);
    return;
  }
  for (int64_t i = 0; i < shape.front(); ++i)
    append_tile(out += i ? ", " : "[", piece, scalar, shape.subspan(1), elements);
  out += ']';
}

}  // namespace

bool FormatPiece::shows_a_float() const { return contains(kFloatConversions, conversion.back()); }

std::vector<FormatPiece> split_format(const ir::Op& print) {
  const std::string& format = print.attrs.text();
  std::vector<FormatPiece> pieces(1);
  for (size_t i = 0; i < format.size(); ++i) {
    const bool has_percent = format[i] == '%';
    i += has_percent;
    if (!has_percent || format[i] == '%') {
      pieces.back().text += format[i];
      continue;
    }
    const size_t end = std::min(format.find_first_not_of("0123456789 #+-.hl", i), format.size());
    std::string conversion = "%" + format.substr(i, end + 1 - i);
    std::erase_if(conversion, [](char c) { return c == 'h' || c == 'l'; });
    if (end == format.size() || conversion.size() > kLongestConversion ||
        (!contains(kFloatConversions, format[end]) && !contains(kIntegerConversions, format[end])))
      fail("{}: print cannot use '{}'; give a conversion for a number, such as %d or %.3f",
           to_string(print.location), conversion);
    pieces.back().conversion = std::move(conversion);
    pieces.emplace_back();
    i = end;
  }
  return pieces;
}

void require_valid_format(const ir::Function& function, const ir::Op& print) {
  const std::vector<FormatPiece> pieces = split_format(print);
  if (pieces.size() != print.list().size() + 1)
    fail("{}: print has {} conversions for {} values", to_string(print.location), pieces.size() - 1,
         print.list().size());
  for (size_t i = 0; i < print.list().size(); ++i) {
    try {
      format_number(pieces[i], function.type(print.list()[i]).scalar(), 0);
    } catch (const fmt::format_error& error) {
      fail("{}: print cannot use '{}': {}", to_string(print.location), pieces[i].conversion, error.what());
    }
  }
}

std::string format_print(const ir::Function& function, const ir::Op& print,
                         std::span<const uint64_t> elements) {
  const std::vector<FormatPiece> pieces = split_format(print);
  std::string out;
  for (size_t i = 0; i < print.list().size(); ++i) {
    const ir::Type& tile = function.type(print.list()[i]);
    append_tile(out += pieces[i].text, pieces[i], tile.scalar(), tile.shape, elements);
  }
  return out + pieces.back().text;
}

std::string describe_failed_assertion(const ir::Op& assertion, const ir::Shape& element) {
  const std::string& message = assertion.attrs.text();
  return fmt::format("assertion failed{}{}{}",
                     element.empty() ? "" : fmt::format(" for element [{}]", fmt::join(element, ", ")),
                     message.empty() ? "" : ": ", message);
}

}  // namespace anytile::transform
