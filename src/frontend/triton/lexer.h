#pragma once

#include <string>
#include <string_view>

namespace anytile::triton {

/// The tokens of MLIR's text form.
class Lexer {
 public:
  enum class Kind : uint8_t {
    End,
    Newline,
    Word,  ///< A name or a number. It may start with one of % ^ @ # !.
    String,
    Symbol,  ///< One character, or an arrow.
  };

  explicit Lexer(std::string_view text) : rest_(text) { advance(); }

  Kind kind() const { return kind_; }
  /// A string's has its escapes resolved.
  const std::string& text() const { return text_; }
  int64_t line() const { return line_; }
  /// Whether the line ends after this token.
  bool is_last_of_line() const;

  bool is(std::string_view text) const { return kind_ != Kind::String && text_ == text; }
  bool is_word_starting(char first) const { return kind_ == Kind::Word && text_[0] == first; }
  bool accept(std::string_view text);
  void expect(std::string_view text);
  /// Returns this token's text, and moves on.
  std::string take();
  std::string take(Kind kind);
  void skip_newlines();

  [[noreturn]] void error(std::string_view message) const;

 private:
  void advance();
  void read_string();

  std::string_view rest_;
  Kind kind_ = Kind::End;
  std::string text_;
  int64_t line_ = 1;
};

}  // namespace anytile::triton
