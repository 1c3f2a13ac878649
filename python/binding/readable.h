#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace anytile::python {

/// For names, paths and source files, which need not be in UTF-8.
inline nanobind::str readable(const std::string& text) {
  return nanobind::steal<nanobind::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

}  // namespace anytile::python
