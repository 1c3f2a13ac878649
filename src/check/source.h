// The text of the user's source, for reports.
#pragma once

#include <map>

#include "ir/function.h"

namespace anytile::check {

/// Registers the text of a source that is in no file, such as a notebook's cell, for all later reports.
void remember_source(const std::string& file, std::string text);

/// Lines by file and number.
using SourceText = std::map<std::string, std::map<int64_t, std::string>>;

/// The lines that a kernel's operations are on, as far as they can be read.
SourceText read_source(const ir::Function& function);

/// Empty if the line could not be read.
std::string_view text_of(const SourceText& source, const ir::SourceLine& place);

/// The line with its number and a mark under its column, then each call that led there. Every line of it
/// starts with a line break.
std::string excerpt(const SourceText& source, const ir::Location& location);

/// Whether `place` is what a user means by "file:line". Leading folders may be left out.
bool is_named_by(const ir::SourceLine& place, std::string_view name);

}  // namespace anytile::check
