#include "platform/shared_library.h"

#include <dlfcn.h>

#include "ir/support.h"

namespace anytile::platform {

SharedLibrary::SharedLibrary(std::span<const std::string> candidates, std::string_view problem,
                             std::string_view cure) {
  std::string why;
  for (const std::string& candidate : candidates) {
    if (void* handle = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      handle_.reset(handle, dlclose);
      return;
    }
    if (why.empty()) why = dlerror();
  }
  fail("{} ({}). {}", problem, why, cure);
}

void* SharedLibrary::symbol_or_null(const char* name) const { return dlsym(handle_.get(), name); }

void* SharedLibrary::symbol(const char* name) const {
  void* address = symbol_or_null(name);
  if (!address) fail("{}; the library is older than anytile needs, so update it", dlerror());
  return address;
}

}  // namespace anytile::platform
