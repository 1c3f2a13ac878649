// anytile_fuzz BACKEND FIRST_SEED COUNT
//
// Runs random kernels on a backend and on `check`. A kernel that differs is shrunk, and written with its
// arguments to fuzz-BACKEND-SEED.ir. Seeds from 500,000 on aim at the passes that rewrite addresses, those
// from 900,000 on at splitting accumulators, those from 1,000,000 on at the pipelines and clusters of
// Hopper, and those from 2,000,000 on at quantised operands, epilogues and hints. BACKEND may also be a
// target of another CPU, such as armv8-a or x86-64-v4-amx. For the target of a GPU, such as gfx942 or sm_75,
// the kernels are only compiled; simulated-sm_90a and the like run them in the simulator. As tileiras would
// write them, `standalone` runs them on a Hopper GPU, and simulated-standalone in the simulator.
#include <cmath>
#include <cstring>
#include <random>

#include "anytile/check.h"
#include "compiler/generate.h"
#include "fuzz/foreign_cpu.h"
#include "fuzz/random_kernel.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "platform/cuda/cubin.h"
#include "platform/files.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/launch/compiled_kernel.h"
#include "simulator/simulator.h"
#include "support/support.h"
#include "transform/passes.h"

namespace anytile::fuzz {
namespace {

constexpr int64_t kGuardElements = 64;
constexpr std::string_view kSimulated = "simulated-", kStandalone = "standalone";
constexpr uint64_t kFirstAddressSeed = 500000, kFirstSplitSeed = 900000, kFirstPipelineSeed = 1000000,
                   kFirstModelSeed = 2000000;

/// An array, with its gaps and some elements on either side.
class Memory {
 public:
  Memory(const RandomArray& array, uint64_t seed) : scalar_(array.scalar), bytes_(ir::byte_size(scalar_)) {
    int64_t below = kGuardElements, above = kGuardElements;
    for (const size_t axis : {0, 1})
      (array.strides[axis] < 0 ? below : above) += array.extents[axis] * std::abs(array.strides[axis]);
    first_ = round_up(below, 16) + array.misalignment;
    size_ = first_ + above;
    storage_.resize(size_ * bytes_);
    std::mt19937_64 random(seed);
    for (int64_t i = 0; i < size_; ++i) {
      const auto small = static_cast<int64_t>(random() % 7) - 3;
      uint64_t bits = ir::is_float(scalar_) ? ir::encode_float(scalar_, static_cast<double>(small)) : small;
      if (!array.holds_small_integers && random() % 4 == 0) bits = random();
      if (scalar_ == ir::Scalar::I1) bits &= 1;
      std::memcpy(&storage_[i * bytes_], &bits, bytes_);
    }
  }

  uint64_t address() { return reinterpret_cast<uint64_t>(&storage_[first_ * bytes_]); }

  std::span<char> bytes() { return storage_; }

  std::string first_difference(const Memory& expected) const {
    const auto is_nan = [&](uint64_t bits) {
      return ir::is_float(scalar_) && std::isnan(ir::decode_float(scalar_, bits));
    };
    for (int64_t i = 0; i < size_; ++i)
      if (at(i) != expected.at(i) && !(is_nan(at(i)) && is_nan(expected.at(i))))
        return fmt::format("offset {} holds {:#x}, not {:#x}", i - first_, at(i), expected.at(i));
    return "";
  }

 private:
  uint64_t at(int64_t i) const {
    uint64_t bits = 0;
    std::memcpy(&bits, &storage_[i * bytes_], bytes_);
    return bits;
  }

  ir::Scalar scalar_;
  int64_t bytes_, first_ = 0, size_ = 0;
  std::vector<char> storage_;
};

bool is_foreign_cpu(const std::string& backend) {
  return backend.starts_with("x86") || backend.starts_with("arm");
}

codegen::Target target_of(std::string_view name) {
  return name == kStandalone ? codegen::standalone_target("sm_90") : codegen::target_named(name);
}

runtime::TargetCode standalone_code(const ir::Function& function) {
  const codegen::Target target = target_of(kStandalone);
  const codegen::GeneratedKernel kernel = codegen::generate(function, target);
  const auto compiler =
      runtime::compiler_for(target, runtime::Options::from_environment(), platform::LineInfo::Without);
  std::string cubin = compiler->compile(kernel.source, platform::Compiler::Output::Binary).bytes;
  platform::cuda::require_block_sizes(cubin);
  return {target.name, 0, kernel.plan, std::move(cubin)};
}

std::vector<Memory> run(const RandomKernel& kernel, const std::string& backend) {
  std::vector<Memory> memories;
  ir::Signature signature;
  std::vector<uint64_t> words;
  const auto add = [&](const RandomArray& array, std::optional<size_t> list) {
    signature.arrays.push_back({std::to_string(memories.size()), words.size(), 2, array.scalar, false, list});
    words.push_back(memories.emplace_back(array, words.size()).address());
    for (const ir::Shape* numbers : {&array.extents, &array.strides})
      words.insert(words.end(), numbers->begin(), numbers->end());
  };
  std::map<size_t, const RandomArray*> lists;
  for (const RandomArray& array : kernel.arrays) {
    if (array.list_length == 0) {
      add(array, {});
    } else {
      lists[words.size()] = &array;
      words.insert(words.end(), {0, static_cast<uint64_t>(array.list_length)});
    }
  }
  // The words of a list's members follow all the parameters.
  for (const auto& [pointer, array] : lists) {
    const size_t first = words.size();
    for (int64_t i = 0; i < array->list_length; ++i) add(*array, pointer);
    signature.lists.push_back({pointer, first, words.size() - first});
  }
  if (is_foreign_cpu(backend)) {
    std::vector<Region> regions;
    regions.reserve(memories.size());
    for (size_t i = 0; i < memories.size(); ++i)
      regions.push_back({signature.arrays[i].origin(), memories[i].bytes()});
    run_on_foreign_cpu(codegen::target_named(backend), kernel.function, kernel.grid, words, regions);
  } else if (backend.starts_with(kSimulated)) {
    for (const ir::ListParameter& list : signature.lists)
      words[list.pointer] = reinterpret_cast<uint64_t>(&words[list.first_word]);
    simulator::run(simulator::compile(kernel.function, target_of(backend.substr(kSimulated.size()))),
                   kernel.grid, words);
  } else if (backend == kStandalone) {
    const runtime::TargetCode code = standalone_code(kernel.function);
    runtime::CompiledKernel(kernel.function, Backend::Cuda, 0, &code)
        .launch({kernel.grid, signature, words, {}});
  } else {
    runtime::CompiledKernel(kernel.function, runtime::choose_backend(backend, {}), 0)
        .launch({kernel.grid, signature, words, {}});
  }
  return memories;
}

/// With pieces so small that most MMAs are split, on any backend.
RandomKernel split_finely(RandomKernel kernel) {
  transform::optimise(kernel.function);
  transform::split_large_tiles(kernel.function, 2048);
  return kernel;
}

std::string fault_of(const RandomKernel& kernel, const std::string& backend, bool splits) try {
  ir::verify(kernel.function);
  if (backend.starts_with("gfx") || backend.starts_with("sm_")) {
    runtime::Variant variant{kernel.function};
    runtime::compile(variant, backend);
    return "";
  }
  // The kernels divide by anything and compare integers that wrapped. They are otherwise sound, so any other
  // finding is a false one.
  std::vector<Memory> expected;
  const Report report =
      check_launches([&] { expected = run(kernel, "check"); }, {.ignore = {"division", "wrap"}});
  if (!report.findings.empty()) return report.text();
  const std::vector<Memory> actual = run(splits ? split_finely(kernel) : kernel, backend);
  for (size_t i = 0; i < actual.size(); ++i)
    if (const std::string difference = actual[i].first_difference(expected[i]); !difference.empty())
      return fmt::format("array {}: {}", i, difference);
  return "";
} catch (const std::exception& error) {
  return error.what();
}

bool passes(uint64_t seed, const std::string& backend) {
  std::mt19937_64 random(seed);
  const Focus focus = seed < kFirstAddressSeed ? Focus::Language
                      : seed < kFirstSplitSeed ? Focus::Addresses
                      : seed < kFirstModelSeed ? Focus::Pipelines
                                               : Focus::Models;
  auto blocks = static_cast<int64_t>(1 + random() % 4);
  std::vector<uint64_t> steps(focus == Focus::Language    ? 2 + random() % 9
                              : focus == Focus::Addresses ? 1 + random() % 3
                                                          : 1 + random() % 4 / 3);
  // Enough for several waves of CTAs.
  if (seed >= kFirstPipelineSeed && (backend == "cuda" || backend == kStandalone) && random() % 8 == 0)
    blocks += 270 + (backend == kStandalone) * 530;
  if (backend.starts_with(kSimulated) && backend.ends_with(kStandalone))
    blocks += static_cast<int64_t>(random() % 7);
  for (uint64_t& step : steps) step = random();
  // Another CPU gets copies of the arrays, and the pointers in a list would not follow them.
  const auto kernel_of = [&](const std::vector<uint64_t>& chosen) {
    return random_kernel(chosen, blocks, focus, !is_foreign_cpu(backend));
  };
  const bool splits = seed >= kFirstSplitSeed && seed < kFirstPipelineSeed;
  std::string fault = fault_of(kernel_of(steps), backend, splits);
  if (fault.empty()) return true;

  for (size_t i = steps.size(); i-- > 0 && steps.size() > 1;) {
    std::vector<uint64_t> fewer = steps;
    fewer.erase(fewer.begin() + static_cast<int64_t>(i));
    if (std::string still = fault_of(kernel_of(fewer), backend, splits); !still.empty())
      std::tie(steps, fault) = std::pair(fewer, still);
  }
  const RandomKernel kernel = kernel_of(steps);
  std::string text = fmt::format("// {} blocks; {}\n", blocks, fault.substr(0, fault.find('\n')));
  for (const RandomArray& array : kernel.arrays)
    text += fmt::format("// {}[{}] strides [{}] misaligned by {}{}\n", ir::name_of(array.scalar),
                        fmt::join(array.extents, ","), fmt::join(array.strides, ","), array.misalignment,
                        array.list_length ? fmt::format(", a list of {}", array.list_length) : "");
  const std::string path = fmt::format("fuzz-{}-{}.ir", backend, seed);
  platform::write_file(path, text + ir::print(kernel.function));
  fmt::print("{}: {}\n", path, fault);
  std::fflush(stdout);
  return false;
}

}  // namespace
}  // namespace anytile::fuzz

int main(int count, char** words) try {
  if (count != 4) anytile::fail("usage: anytile_fuzz BACKEND FIRST_SEED COUNT");
  setenv("ANYTILE_CACHE_DIR", "", 1);
  const std::string backend = words[1];
  const uint64_t first = std::stoull(words[2]), total = std::stoull(words[3]);
  uint64_t passed = 0;
  for (uint64_t seed = first; seed < first + total; ++seed) passed += anytile::fuzz::passes(seed, backend);
  fmt::print("{}: {} passed, {} failed\n", words[1], passed, total - passed);
  return passed == total ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
