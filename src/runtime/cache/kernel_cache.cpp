#include "runtime/cache/kernel_cache.h"

namespace anytile::runtime {

std::string kernel_key(const Destination& destination, const Choices& choices) {
  struct Start {
    int backend, gpu;
    Choices choices;
  };
  std::string key;
  key.reserve(512);  // Most keys then take one allocation.
  add_to_key(key, Start{static_cast<int>(destination.backend), destination.gpu, choices});
  return key;
}

void add_traits_to_key(std::string& key, const FlatArguments& arguments) {
  struct Entry {
    uint32_t origin;
    ArrayTraits traits;
  };
  const std::vector<ir::ArrayParameter>& arrays = arguments.signature().arrays;
  // A list's first array has the traits of the whole list.
  for (size_t i = 0; i < arrays.size(); ++i)
    if (i == 0 || arrays[i].origin() != arrays[i - 1].origin())
      add_to_key(key, Entry{static_cast<uint32_t>(arrays[i].origin()), arguments.traits()[i]});
}

}  // namespace anytile::runtime
