#include "frontend/triton/lexer.h"

#include <charconv>

#include "support/support.h"

namespace anytile::triton {
namespace {

std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r"), text.size()));
  if (text.starts_with("//")) text.remove_prefix(std::min(text.find('\n'), text.size()));
  return text;
}

/// Zero if `text` does not start with one.
size_t length_of_word(std::string_view text) {
  const auto is_part = [&](size_t i) {
    const bool is_sign = (text[i] == '-' || text[i] == '+') && !text.substr(i).starts_with("->");
    return std::isalnum(static_cast<unsigned char>(text[i])) || is_sign ||
           contains(std::string_view("_.$#"), text[i]) ||
           (i == 0 && contains(std::string_view("%^@!"), text[i]));
  };
  size_t length = 0;
  while (length < text.size() && is_part(length)) ++length;
  return length;
}

}  // namespace

bool Lexer::is_last_of_line() const { return without_blanks(rest_).starts_with('\n'); }

bool Lexer::accept(std::string_view text) {
  if (!is(text)) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) error(fmt::format("expected '{}'", text));
}

std::string Lexer::take() {
  if (kind_ == Kind::End) error("the text ends too soon");
  std::string taken = std::move(text_);
  advance();
  return taken;
}

std::string Lexer::take(Kind kind) {
  if (kind_ != kind) error(kind == Kind::String ? "expected a string" : "expected a name or a number");
  return take();
}

void Lexer::skip_newlines() {
  while (kind_ == Kind::Newline) advance();
}

void Lexer::error(std::string_view message) const { fail("line {} of the TTIR: {}", line_, message); }

void Lexer::advance() {
  line_ += kind_ == Kind::Newline;
  rest_ = without_blanks(rest_);
  if (rest_.starts_with('"')) return read_string();
  const size_t word = length_of_word(rest_);
  kind_ = rest_.empty() ? Kind::End : word > 0 ? Kind::Word : rest_[0] == '\n' ? Kind::Newline : Kind::Symbol;
  text_ = rest_.substr(0, word > 0 ? word : rest_.starts_with("->") ? 2 : 1);
  rest_.remove_prefix(text_.size());
}

void Lexer::read_string() {
  kind_ = Kind::String;
  text_.clear();
  for (size_t i = 1; i < rest_.size() && rest_[i] != '\n'; ++i) {
    if (rest_[i] == '"') return rest_.remove_prefix(i + 1);
    if (rest_[i] != '\\' || i + 2 >= rest_.size()) {
      text_ += rest_[i];
      continue;
    }
    const char* digits = &rest_[++i];
    uint8_t byte = 0;
    const bool is_hexadecimal = std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    text_ += is_hexadecimal   ? static_cast<char>(byte)
             : *digits == 'n' ? '\n'
             : *digits == 't' ? '\t'
                              : *digits;
    i += is_hexadecimal;
  }
  error("the string does not end");
}

}  // namespace anytile::triton
