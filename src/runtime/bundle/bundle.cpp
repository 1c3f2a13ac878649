#include "runtime/bundle/bundle.h"

#include "compiler/generate.h"
#include "platform/cuda/images.h"
#include "platform/hip/hip.h"
#include "platform/host/host.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/launch/failures.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

using codegen::kX86Levels;
using platform::cuda::Architecture;

/// `rank` gives the code's merit, or nothing if it cannot run.
template <typename Rank>
const TargetCode* best_of(std::span<const TargetCode> code, const Rank& rank) {
  const auto best = std::ranges::max_element(code, {}, rank);
  return best != code.end() && rank(*best) ? &*best : nullptr;
}

}  // namespace

std::vector<ExampleArray> examples_of(const ir::Signature& signature, std::span<const ArrayTraits> traits) {
  std::vector<ExampleArray> examples;
  for (size_t i = 0; i < traits.size(); ++i)
    if (const ir::ArrayParameter& array = signature.arrays[i];
        examples.empty() || examples.back().origin != array.origin())
      examples.push_back({array.origin(), array.rank, traits[i]});
  return examples;
}

codegen::Target target_for(std::string_view name) {
  if (name == "cpu") return platform::host::native_target(Options::from_environment().cpu_target);
  const std::optional<Architecture> nvidia = Architecture::named(name);
  if (!nvidia || !nvidia->is_virtual) return codegen::target_named(name);
  codegen::Target target = codegen::target_named(fmt::format("sm{}", name.substr(name.find('_'))));
  if (!nvidia->is_specific)  // PTX must run on later GPUs, of which sm_120 has the least shared memory.
    target.shared_bytes = std::min(target.shared_bytes, codegen::target_named("sm_120").shared_bytes);
  return target;
}

void compile(Variant& variant, const std::string& target_name) try {
  const Options options = Options::from_environment();
  const codegen::Target target = target_for(target_name);
  if (target.dialect == codegen::Dialect::OpenCl)
    fail("only a device's driver compiles for {}; leave it out, and the Tile IR is used there", target_name);
  const std::optional<Architecture> nvidia = Architecture::named(target_name);
  const std::unique_ptr<platform::Compiler> compiler =
      compiler_for(target, options, platform::LineInfo::Without);
  codegen::GeneratedKernel generated =
      codegen::generate(variant.function, target, options.dump_for(variant.function.name));
  TargetCode code{nvidia ? target_name : target.name,
                  nvidia ? platform::cuda::nvrtc_version(options.nvrtc_library) : 0,
                  std::move(generated.plan),
                  nvidia && nvidia->is_virtual
                      ? compiler->compile(generated.source, platform::Compiler::Output::Assembly).bytes
                      : cached_binary(*compiler, generated.source, options.cache_directory)};
  std::erase_if(variant.code, [&](const TargetCode& old) { return old.target == code.target; });
  variant.code.push_back(std::move(code));
} catch (...) {
  rethrow_with_reproducer(variant.function, target_name);
}

const TargetCode* code_for_cpu(std::span<const TargetCode> code, std::string_view level) {
  const auto height = [](std::string_view name) {
    return std::ranges::find(kX86Levels, name) - kX86Levels.begin();
  };
  return best_of(code, [&](const TargetCode& entry) {
    const bool runs =
        entry.target == level || (contains(kX86Levels, level) && height(entry.target) < height(level));
    return runs ? std::optional(height(entry.target)) : std::nullopt;
  });
}

const TargetCode* code_for_gpu(std::span<const TargetCode> code, const platform::cuda::Properties& gpu) {
  return best_of(code, [&](const TargetCode& entry) {
    const std::optional<Architecture> built = Architecture::named(entry.target);
    return built && can_run(gpu, *built, entry.toolkit) && entry.plan.shared_bytes <= gpu.shared_bytes
               ? std::optional(built->merit())
               : std::nullopt;
  });
}

const TargetCode* code_for(std::span<const TargetCode> code, Backend backend, int index) {
  switch (backend) {
    case Backend::Cpu: return code_for_cpu(code, target_for("cpu").name);
    case Backend::Cuda: return code_for_gpu(code, platform::cuda::properties_of(index));
    case Backend::Hip: {
      const auto own =
          std::ranges::find(code, platform::hip::properties_of(index).target, &TargetCode::target);
      return own == code.end() ? nullptr : &*own;
    }
    default: return nullptr;
  }
}

}  // namespace anytile::runtime
