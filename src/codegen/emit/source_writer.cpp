#include "codegen/emit/source_writer.h"

#include "support/support.h"

namespace anytile::codegen {
namespace {

bool is_identifier_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// NVRTC copies a path into PTX without escaping it, so what would need escaping is replaced instead.
std::string path_literal(std::string_view path) {
  std::string out = "\"";
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ' || c == '"' || c == '\\')
      out += '_';
    else
      out +=
          byte > '~' || c == '?' ? fmt::format("\\{:03o}", byte) : std::string(1, c);  // '?' starts trigraphs
  }
  return out + '"';
}

}  // namespace

void SourceWriter::set_location(const ir::Location& location) {
  if (!location.empty()) place_ = location.front();
}

void SourceWriter::line(std::string_view text) {
  if (place_.line > 0 && place_.line <= INT32_MAX) {
    const bool same_file = std::exchange(announced_file_, place_.file) == place_.file;
    text_ += fmt::format("#line {}{}\n", place_.line, same_file ? "" : " " + path_literal(place_.file));
  }
  directive(text);
}

void SourceWriter::directive(std::string_view text) {
  text_ += fmt::format("{:{}}{}\n", "", 2 * depth_, text);
}

void SourceWriter::open(std::string_view header) {
  if (header.empty())
    directive("{");
  else
    line(fmt::format("{} {{", header));
  ++depth_;
}

void SourceWriter::otherwise() {
  --depth_;
  directive("} else {");
  ++depth_;
}

void SourceWriter::close() {
  --depth_;
  directive("}");
}

std::string unique_symbol(std::string_view name) {
  return fmt::format("anytile_{:02x}", fmt::join(std::as_bytes(std::span(name)), ""));
}

std::string entry_symbol(std::string_view kernel_name) {
  constexpr size_t kMaxLength = 60;  // PoCL names files after kernels
  std::string symbol = "anytile_";
  for (const char c : kernel_name)
    symbol += is_identifier_character(c) ? std::string(1, c)
                                         : fmt::format("_{:02x}", static_cast<unsigned char>(c));
  return symbol.substr(0, kMaxLength);
}

}  // namespace anytile::codegen
