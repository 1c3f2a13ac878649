#include "runtime/tune/estimates.h"

#include <list>

#include "analysis/memory_effects.h"
#include "platform/gpu/stream.h"

namespace anytile::runtime {
namespace {

/// Larger arrays on a GPU hold data, not lengths or indices.
constexpr uint64_t kLargestCopiedArray = 16 << 20;

}  // namespace

estimate::Work count_work(const Candidate& launch, const ir::Function& function,
                          const codegen::LaunchPlan& plan, void* stream) {
  const analysis::MemoryEffects effects(launch.function);
  estimate::Contents contents;
  std::list<std::string> copies;
  for (const ir::ArrayParameter& array : launch.signature.arrays) {
    const ir::ByteRange range = ir::ArrayLayout(array, launch.words).range();
    if (ir::is_float(array.scalar) || effects.writes(array.origin()) || range.size() == 0) continue;
    if (!launch.arrays.gpu) {
      contents.add(range, reinterpret_cast<const void*>(range.begin));
    } else if (range.size() <= kLargestCopiedArray) {
      std::string& copy = copies.emplace_back(range.size(), '\0');
      platform::StreamScope(*launch.arrays.gpu, stream)
          .copy(reinterpret_cast<uint64_t>(copy.data()), range.begin, range.size());
      contents.add(range, copy.data());
    }
  }
  std::vector<uint64_t> words = launch.words;
  for (const ir::ListParameter& list : launch.signature.lists) {
    const uint64_t* first = launch.words.data() + list.first_word;
    words[list.pointer] = reinterpret_cast<uint64_t>(first);
    contents.add({words[list.pointer], reinterpret_cast<uint64_t>(first + list.word_count)}, first);
  }
  return estimate::count_work(function, plan.grid_for(launch.grid), words, contents);
}

estimate::Estimate estimate_launch(const Candidate& launch, const codegen::GpuKernelStages& kernel,
                                   const codegen::LaunchPlan& plan, const codegen::Target& target,
                                   const estimate::Work& work, const std::optional<Resources>& resources) {
  return {kernel,
          target,
          {plan, ir::block_count(launch.grid), work,
           estimate::traffic_of(analysis::Dataflow(kernel.tiles), work, launch.signature, launch.words),
           resources ? estimate::Residency{resources->ctas, resources->local_bytes}
                     : estimate::Residency::guess(target, plan)}};
}

}  // namespace anytile::runtime
