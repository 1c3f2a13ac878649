#include "check/source.h"

#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>

#include "support/plain_text.h"
#include "support/support.h"

namespace anytile::check {
namespace {

std::mutex remembered_mutex;
std::map<std::string, std::string> remembered;

std::string whole_text(const std::string& file) {
  const std::lock_guard lock(remembered_mutex);
  if (const auto found = remembered.find(file); found != remembered.end()) return found->second;
  // A C++ source path is often relative to the build folder, which is also where the program lies.
  namespace fs = std::filesystem;
  std::error_code absent;
  const fs::path path = fs::exists(file, absent)
                            ? fs::path(file)
                            : fs::read_symlink("/proc/self/exe", absent).parent_path() / file;
  std::ostringstream text;
  if (fs::is_regular_file(path, absent)) text << std::ifstream(path).rdbuf();
  return std::move(text).str();
}

std::string quoted_line(const SourceText& source, const ir::SourceLine& place) {
  const std::string_view text = text_of(source, place);
  const size_t indent = text.find_first_not_of(" \t");
  if (indent == std::string_view::npos) return "";
  std::string out = fmt::format("\n{:>7} | {}", place.line, text.substr(indent));
  // Columns count bytes. C++ kernels have no columns.
  if (const auto column = static_cast<size_t>(place.column); column > indent && column < text.size())
    out += fmt::format("\n        | {:{}}^", "",
                       std::ranges::count_if(text.substr(indent, column - indent),
                                             [](char c) { return (c & 0xc0) != 0x80; }));
  return out;
}

}  // namespace

void remember_source(const std::string& file, std::string text) {
  const std::lock_guard lock(remembered_mutex);
  remembered[file] = std::move(text);
}

SourceText read_source(const ir::Function& function) {
  SourceText source;
  ir::walk(function.body, [&](const ir::Op& op) {
    for (const ir::SourceLine& place : op.location) source[place.file][place.line];
  });
  for (auto& [file, lines] : source) {
    std::istringstream in(ir::plain_text(whole_text(file)));
    std::string text;
    for (int64_t number = 1; std::getline(in, text); ++number)
      if (lines.contains(number)) lines[number] = text;
  }
  return source;
}

std::string_view text_of(const SourceText& source, const ir::SourceLine& place) {
  const auto file = source.find(place.file);
  if (file == source.end() || !file->second.contains(place.line)) return "";
  return file->second.at(place.line);
}

std::string excerpt(const SourceText& source, const ir::Location& location) {
  std::string out;
  for (const ir::SourceLine& place : location) {
    if (&place != location.data()) out += fmt::format("\n  called from {}:{}", place.file, place.line);
    out += quoted_line(source, place);
  }
  return out;
}

bool is_named_by(const ir::SourceLine& place, std::string_view name) {
  if (name.starts_with("./")) name.remove_prefix(2);
  return fmt::format("/{}:{}", place.file, place.line).ends_with(fmt::format("/{}", name));
}

}  // namespace anytile::check
