// What differs between the languages that Python kernels are written in.
#pragma once

#include "binding/arguments.h"

namespace anytile::python {

enum class Language : char { CuTile, Triton };

Language language_of(nb::handle kernel);

/// A function of the language's adapter, anytile._cutile or anytile._triton.
nb::object adapter_function(Language language, const char* name);

/// The backend that stands for the language's own compiler and launcher.
std::string_view own_backend(Language language);

/// Runs the language's front end, for these arguments.
ir::Function export_function(Language language, nb::handle kernel, const Arguments& arguments);

/// A Triton kernel's arguments as its dispatcher takes them, unless they are so already.
nb::tuple bind_for_triton(nb::handle kernel, nb::handle values);

}  // namespace anytile::python
