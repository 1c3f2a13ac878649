#pragma once

#include <cctype>
#include <charconv>
#include <string>
#include <string_view>

#include "support/support.h"

namespace anytile::ir {

/// The words and punctuation of the text form. Only `skip_blank_lines` crosses the end of a line.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  [[noreturn]] void error(std::string_view message) const { fail("line {}: {}", line_, message); }

  /// The next character, or NUL at the end.
  char peek() {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r"), text_.size()));
    if (text_.starts_with("//")) text_.remove_prefix(std::min(text_.find('\n'), text_.size()));
    return text_.empty() ? '\0' : text_.front();
  }

  bool at_end() { return peek() == '\0' && text_.empty(); }

  void skip_blank_lines() {
    while (accept('\n')) ++line_;
  }

  bool accept(char c) {
    if (peek() != c) return false;
    text_.remove_prefix(1);
    return true;
  }

  bool accept(std::string_view keyword) {
    if (peek_word() != keyword) return false;
    text_.remove_prefix(keyword.size());
    return true;
  }

  template <typename Token>
  void expect(Token token) {
    if (!accept(token)) error(fmt::format("expected '{}'", token));
  }

  /// A name or a number.
  std::string_view word() {
    const std::string_view found = peek_word();
    if (found.empty()) error("expected a name or a number");
    text_.remove_prefix(found.size());
    return found;
  }

  template <typename Number, typename... Base>
  Number convert(std::string_view digits, Base... base) const {
    Number value{};
    const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base...);
    if (status != std::errc() || end != digits.data() + digits.size())
      error(fmt::format("'{}' is not a valid number here", digits));
    return value;
  }

  int64_t integer() { return convert<int64_t>(word()); }

  std::string string() {
    expect('"');
    const size_t end = text_.find_first_of("\"\n");
    if (end == std::string_view::npos || text_[end] != '"') error("the string does not end");
    std::string out;
    for (size_t i = 0; i < end; ++i) {
      if (text_[i] == '\\') {
        out += static_cast<char>(convert<uint8_t>(text_.substr(i + 1, 2), 16));
        i += 2;
      } else {
        out += text_[i];
      }
    }
    text_.remove_prefix(end + 1);
    return out;
  }

 private:
  static constexpr size_t kLongestWord = 1024;

  std::string_view peek_word() {
    peek();
    const std::string_view start = text_.substr(0, kLongestWord + 1);
    const auto* end = std::ranges::find_if_not(start, [](unsigned char c) {
      return std::isalnum(c) || c == '_' || c == '.' || c == '-' || c == '+';
    });
    if (end == start.end() && start.size() > kLongestWord) error("a name or a number is too long");
    return {start.begin(), end};
  }

  std::string_view text_;
  int line_ = 1;
};

}  // namespace anytile::ir
