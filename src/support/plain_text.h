#pragma once

#include <string>
#include <string_view>

namespace anytile::ir {

/// UTF-8 text as any editor saves it, without a byte order mark, and with each line ended by one '\n'.
inline std::string plain_text(std::string_view saved) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (saved.starts_with(kByteOrderMark)) saved.remove_prefix(kByteOrderMark.size());
  std::string text;
  text.reserve(saved.size() + 1);
  for (size_t i = 0; i < saved.size(); ++i)
    if (!saved.substr(i).starts_with("\r\n")) text += saved[i] == '\r' ? '\n' : saved[i];
  if (!text.ends_with('\n')) text += '\n';
  return text;
}

}  // namespace anytile::ir
