#include "estimate/traffic.h"

#include "analysis/memory_effects.h"
#include "analysis/views.h"

namespace anytile::estimate {

Traffic traffic_of(const analysis::Dataflow& dataflow, const Work& work, const ir::Signature& signature,
                   ir::Arguments arguments) {
  const analysis::MemoryEffects effects(dataflow.function());
  std::map<std::pair<std::set<size_t>, ir::Family>, std::pair<double, std::vector<ir::Value>>> by_array;
  for (const auto& [result, elements] : work.accesses) {
    const ir::Op& access = *dataflow.definition(result);
    const ir::Value location = analysis::accessed_location(access);
    auto& [bytes, accesses] = by_array[{effects.origins(location), access.family()}];
    accesses.push_back(result);
    bytes += elements.enabled * ir::byte_size(dataflow.function().type(location).scalar());
  }
  Traffic traffic;
  for (const auto& [key, use] : by_array) {
    const auto& [bytes, accesses] = use;
    double size = 0, span = 0;
    for (const ir::ArrayParameter& array : signature.arrays)
      if (key.first.contains(array.origin())) {
        const ir::ArrayLayout layout(array, arguments);
        double dense = layout.element_bytes();
        for (size_t axis = 0; axis < layout.rank(); ++axis) dense *= static_cast<double>(layout.extent(axis));
        size += std::min(dense, static_cast<double>(layout.range().size()));
        span += static_cast<double>(layout.range().size());
      }
    traffic.requested += bytes;
    traffic.least += std::min(bytes, size);
    for (const ir::Value access : accesses)
      traffic.reaches[access] = {span, (span - std::min(bytes, size)) / static_cast<double>(accesses.size())};
  }
  return traffic;
}

}  // namespace anytile::estimate
