#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>

namespace anytile::platform {

class SharedLibrary {
 public:
  /// Opens the first of `candidates` that loads. Throws "`problem` (why). `cure`" if none does.
  SharedLibrary(std::span<const std::string> candidates, std::string_view problem, std::string_view cure);

  /// By anyone in this process.
  static bool is_loaded(const std::string& name);

  template <typename Pointer>
  Pointer function(const char* name) const {
    return reinterpret_cast<Pointer>(symbol(name));
  }

  template <typename Pointer>
  Pointer function_or_null(const char* name) const {
    return reinterpret_cast<Pointer>(symbol_or_null(name));
  }

 private:
  void* symbol(const char* name) const;
  void* symbol_or_null(const char* name) const;

  std::shared_ptr<void> handle_;
};

/// Tells whether anyone in this process has loaded a library, cheaply enough to ask at each launch.
class LibraryWatch {
 public:
  /// `name` is a part of the library's path.
  explicit constexpr LibraryWatch(const char* name) : name_(name) {}

  bool is_loaded();

 private:
  const char* name_;
  std::atomic<unsigned long long> loads_seen_ = 0;
  std::atomic<bool> is_found_ = false;
};

}  // namespace anytile::platform

#define ANYTILE_SPELLED(name) #name
/// Declares a member that points to the vendor's function `name` in the member `library`. Vendors'
/// headers rename functions by macro to pick a version, and the symbol follows that.
#define ANYTILE_IMPORT(name) \
  decltype(&::name) name = library.function<decltype(&::name)>(ANYTILE_SPELLED(name))
/// The same, for a function that the oldest usable library lacks. It is then null.
#define ANYTILE_IMPORT_IF_PRESENT(name) \
  decltype(&::name) name = library.function_or_null<decltype(&::name)>(ANYTILE_SPELLED(name))
