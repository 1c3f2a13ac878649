#include "estimate/traffic.h"

#include "analysis/memory_effects.h"
#include "analysis/views.h"

namespace anytile::estimate {

Traffic traffic_of(const analysis::Dataflow& dataflow, const Work& work, const ir::Signature& signature,
                   ir::Arguments arguments) {
  const analysis::MemoryEffects effects(dataflow.function());
  std::map<std::pair<std::set<size_t>, ir::Family>, double> by_array;
  for (const auto& [result, elements] : work.accesses) {
    const Op& access = *dataflow.definition(result);
    const ir::Value location = analysis::accessed_location(access);
    by_array[{effects.origins(location), access.family()}] +=
        elements.enabled * ir::byte_size(dataflow.function().type(location).scalar());
  }
  Traffic traffic;
  for (const auto& [key, bytes] : by_array) {
    double size = 0;
    for (const ir::ArrayParameter& array : signature.arrays)
      if (key.first.contains(array.origin())) {
        const ir::ArrayLayout layout(array, arguments);
        double dense = layout.element_bytes();
        for (size_t axis = 0; axis < layout.rank(); ++axis) dense *= static_cast<double>(layout.extent(axis));
        size += std::min(dense, static_cast<double>(layout.range().size()));
      }
    traffic.requested += bytes;
    traffic.least += std::min(bytes, size);
  }
  return traffic;
}

}  // namespace anytile::estimate
