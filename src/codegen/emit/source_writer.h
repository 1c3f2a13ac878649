#pragma once

#include <string>
#include <string_view>

#include "ir/function.h"

namespace anytile::codegen {

/// Collects indented C. A `#line` before each statement lets profilers and sanitizers name the user's line.
class SourceWriter {
 public:
  explicit SourceWriter(int depth = 0) : depth_(depth) {}

  /// An empty one at the same place in the user's source.
  SourceWriter for_new_function() const {
    SourceWriter other;
    other.place_ = place_;
    return other;
  }
  void set_location(const ir::Location& location);
  void line(std::string_view text);
  /// A line that the compiler makes no code for.
  void directive(std::string_view text);
  void open(std::string_view header);
  void otherwise();
  void close();

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_;
  ir::SourceLine place_;
  std::string announced_file_;
};

/// The symbol of a kernel: its own name, made a C identifier, behind a prefix that no keyword or builtin has.
std::string entry_symbol(std::string_view kernel_name);

/// An identifier that no other name has. It is longer than `name`, so that can take its place in a binary.
std::string unique_symbol(std::string_view name);

}  // namespace anytile::codegen
