#include "platform/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>

#include "support/support.h"

namespace anytile::platform {

SharedLibrary::SharedLibrary(std::span<const std::string> candidates, std::string_view problem,
                             std::string_view cure) {
  std::string why;
  for (const std::string& candidate : candidates) {
    if (void* handle = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      handle_.reset(handle, dlclose);
      return;
    }
    // The error of a file that exists but does not load is more useful than "not found".
    const std::string_view error = dlerror();
    if (why.empty() || error.find(candidate + ": cannot open") == std::string_view::npos) why = error;
  }
  fail("{} ({}). {}", problem, why, cure);
}

bool SharedLibrary::is_loaded(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle) dlclose(handle);
  return handle != nullptr;
}

bool LibraryWatch::is_loaded() {
  if (is_found_) return true;
  // Asking the loader by name would search the disk, on machines that have no such library.
  std::pair search{this, loads_seen_.load()};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*bytes*/, void* data) -> int {
        auto& [watch, loads] = *static_cast<decltype(search)*>(data);
        loads = library->dlpi_adds;
        if (std::strstr(library->dlpi_name, watch->name_)) watch->is_found_ = true;
        return watch->is_found_ || loads == watch->loads_seen_;
      },
      &search);
  loads_seen_ = search.second;
  return is_found_;
}

void* SharedLibrary::symbol_or_null(const char* name) const { return dlsym(handle_.get(), name); }

void* SharedLibrary::symbol(const char* name) const {
  void* address = symbol_or_null(name);
  if (!address) fail("{}; the library is older than anytile needs, so update it", dlerror());
  return address;
}

}  // namespace anytile::platform
