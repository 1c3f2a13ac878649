#include "explain/machine_code.h"

#include <cuda_occupancy.h>
#include <elf.h>

#include <cstring>
#include <sstream>

#include "compiler/generate.h"
#include "inventory/units.h"
#include "platform/cuda/targets.h"
#include "runtime/cache/binary_cache.h"

namespace anytile::explain {
namespace {

using fmt::format;
using inventory::counted;
using inventory::in_bytes;

/// For its assembly, a kernel is generated again with all its lines in a file of this name, so that no path
/// has to be recognised after a compiler has escaped it.
constexpr std::string_view kFileOfLines = "anytile_lines";
constexpr size_t kListedInstructions = 5;

using Counts = std::map<std::string, int64_t>;

/// Empty for a label, a directive, or what only moves a register.
std::string mnemonic_in(std::string_view text) {
  std::istringstream words{std::string(text)};
  std::string word;
  while (words >> word && (word == "{" || word.starts_with('@') || word.ends_with(':'))) word.clear();
  if (word.empty() || word[0] < 'a' || word[0] > 'z' ||
      (word.starts_with("vmov") && !word.starts_with("vmovnt")) || word.starts_with("mov") ||
      word.starts_with("v_mov") || word.starts_with("s_mov") || word.starts_with("cvta") ||
      word.starts_with("ld.param"))
    return "";
  word = word.substr(0, word.find(';'));
  for (const char* registers : {"%zmm", "%ymm", "%xmm"})
    if (text.find(registers) != std::string_view::npos) return format("{} {}", word, registers + 1);
  return word;
}

/// Counts by line of kFileOfLines. Code that is inlined from a helper counts for the last such line, which
/// called it.
std::map<int64_t, Counts> count_instructions(const std::string& assembly) {
  std::istringstream in(assembly);
  int64_t own_file = -1, line = 0;
  std::string text, directive;
  while (own_file < 0 && std::getline(in, text))
    if (std::istringstream words(text); text.find(kFileOfLines) != std::string::npos && words >> directive &&
                                        directive == ".file" && !(words >> own_file))
      own_file = -1;
  std::map<int64_t, Counts> counts;
  for (in = std::istringstream(assembly); std::getline(in, text);) {
    const size_t inlined = text.find("inlined_at");
    std::istringstream words(inlined == std::string::npos ? text : text.substr(inlined));
    int64_t file = 0, number = 0;
    if (!(words >> directive)) continue;
    if ((directive == ".loc" || directive == "inlined_at") && words >> file >> number && file == own_file &&
        number > 0)
      line = number;
    if (directive == ".cfi_startproc" || directive == ".func") line = 0;
    if (const std::string mnemonic = mnemonic_in(text); line > 0 && !mnemonic.empty())
      ++counts[line][mnemonic];
  }
  return counts;
}

/// Whether an instruction is worth listing first: float, vector and memory instructions say more about a line
/// than address arithmetic and branches.
bool is_telling(std::string_view mnemonic) {
  constexpr std::array kParts{"mm",    "f16",     "f32", "f64",  "global", "shared",
                              "local", "scratch", "ds_", "shfl", "atom"};
  return mnemonic.starts_with('f') || std::ranges::any_of(kParts, [&](const char* part) {
           return mnemonic.find(part) != std::string_view::npos;
         });
}

std::string summary_of(const Counts& counts) {
  std::vector<std::pair<std::string, int64_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& entry) {
    return std::pair(is_telling(entry.first), entry.second);
  });
  std::vector<std::string> parts;
  int64_t others = 0;
  for (const auto& [mnemonic, count] : sorted)
    if (parts.size() < kListedInstructions)
      parts.push_back(format("{} {}", count, mnemonic));
    else
      others += count;
  if (others > 0) parts.push_back(counted(others, "other"));
  return format("{}", fmt::join(parts, ", "));
}

/// Adds each source line's instructions to the sheet, and returns the whole assembly.
std::string add_assembly(ir::Function function, const codegen::Target& target,
                         const platform::Compiler& compiler, Sheet& sheet) {
  std::vector<ir::Location> places;
  ir::walk(function.body, [&](ir::Op& op) {
    if (op.location.empty()) return;
    const ir::Location place{{op.location[0].file, op.location[0].line}};
    if (!contains(places, place)) places.push_back(place);
    op.location = {{std::string(kFileOfLines), 1 + std::ranges::find(places, place) - places.begin()}};
  });
  std::string assembly = compiler
                             .compile(codegen::generate(std::move(function), target).source,
                                      platform::Compiler::Output::AssemblyWithLines)
                             .bytes;
  for (const auto& [number, counts] : count_instructions(assembly))
    if (number <= std::ssize(places)) sheet.line_at(places[number - 1]).assembly = summary_of(counts);
  return assembly;
}

struct Resources {
  int registers = 0;
  int64_t local_bytes = 0;
};

/// A cubin is an ELF file, whose section .nv.info is a list of attributes of its functions.
Resources resources_in(std::string_view cubin) {
  constexpr uint8_t kSized = 4, kStackSize = 0x12, kRegisterCount = 0x2f;
  const auto read = [&]<typename T>(T& value, uint64_t offset) {
    if (offset > cubin.size() || sizeof value > cubin.size() - offset) fail("the cubin is cut short");
    std::memcpy(&value, cubin.data() + offset, sizeof value);
  };
  Elf64_Ehdr file;
  Elf64_Shdr names, section;
  read(file, 0);
  read(names, file.e_shoff + file.e_shstrndx * sizeof names);
  Resources resources;
  for (size_t i = 0; i < file.e_shnum; ++i) {
    read(section, file.e_shoff + i * sizeof section);
    const std::string_view name = cubin.substr(names.sh_offset + section.sh_name);
    if (name.substr(0, name.find('\0')) != ".nv.info") continue;
    for (uint64_t at = section.sh_offset; at < section.sh_offset + section.sh_size;) {
      struct {
        uint8_t form, attribute;
        uint16_t size;
      } head{};
      read(head, at);
      int32_t value = 0;  // The value follows the index of the function's symbol.
      if (head.form == kSized && head.size == 8) read(value, at + sizeof head + 4);
      if (head.attribute == kRegisterCount) resources.registers = std::max(resources.registers, value);
      if (head.attribute == kStackSize)
        resources.local_bytes = std::max<int64_t>(resources.local_bytes, value);
      at += sizeof head + (head.form == kSized ? head.size : 0);
    }
  }
  if (resources.registers == 0) fail("the cubin does not say how many registers it takes");
  return resources;
}

void add_resources(const Resources& resources, Sheet& sheet) {
  sheet.facts.emplace_back("Registers", format("{} a thread", resources.registers));
  if (resources.local_bytes == 0) return void(sheet.facts.emplace_back("Spills", "none"));
  sheet.facts.emplace_back("Spills", format("{} of local memory a thread", in_bytes(resources.local_bytes)));
  sheet.notes.push_back({{},
                         format("each thread keeps {} in local memory", in_bytes(resources.local_bytes)),
                         {"its values do not all fit in registers, or a maths function needs a table",
                          "use smaller tiles, or more warps"}});
}

void add_nvidia_occupancy(const codegen::Target& target, const codegen::LaunchPlan& plan, int registers,
                          Sheet& sheet) {
  const int capability = platform::cuda::Architecture::named(target.name)->capability;
  const bool is_for_data_centres = capability == 80 || (capability >= 90 && capability < 110);
  cudaOccDeviceProp gpu;
  gpu.computeMajor = capability / 10;
  gpu.computeMinor = capability % 10;
  gpu.numSms = 1;
  gpu.warpSize = target.lanes;
  gpu.maxThreadsPerBlock = target.max_threads;
  gpu.maxThreadsPerMultiprocessor = is_for_data_centres ? 2048 : capability == 75 ? 1024 : 1536;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 64 << 10;
  gpu.sharedMemPerBlock = 48 << 10;
  gpu.sharedMemPerBlockOptin =
      codegen::target_named(target.name).shared_bytes;  // `target` has less if it is virtual.
  gpu.reservedSharedMemPerBlock = capability >= 80 ? 1024 : 0;
  gpu.sharedMemPerMultiprocessor = gpu.sharedMemPerBlockOptin + gpu.reservedSharedMemPerBlock;
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = plan.threads;
  kernel.numRegs = registers;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  kernel.maxDynamicSharedSizeBytes = plan.shared_bytes;
  kernel.numBlockBarriers = 1;
  const cudaOccDeviceState state;
  cudaOccResult result{};
  if (const cudaOccError error = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state,
                                                                         plan.threads, plan.shared_bytes))
    fail("NVIDIA's occupancy calculator gave error {}", static_cast<int>(error));

  std::vector<std::string_view> limits;
  for (const auto& [factor, name] : {std::pair(OCC_LIMIT_WARPS, "warps"),
                                     {OCC_LIMIT_REGISTERS, "registers"},
                                     {OCC_LIMIT_SHARED_MEMORY, "shared memory"},
                                     {OCC_LIMIT_BLOCKS, "the number of CTAs"}})
    if (result.limitingFactors & factor) limits.emplace_back(name);
  const int blocks = result.activeBlocksPerMultiprocessor;
  sheet.facts.emplace_back(
      "Occupancy", format("{} on a multiprocessor, with {} of its {} warps; limited by {}",
                          counted(blocks, "CTA"), blocks * plan.threads / target.lanes,
                          gpu.maxThreadsPerMultiprocessor / target.lanes, fmt::join(limits, " and ")));
}

/// LLVM ends a kernel's assembly with comments such as "; NumVgprs: 84".
void add_amd_resources(const std::string& assembly, const codegen::Target& target,
                       const codegen::LaunchPlan& plan, Sheet& sheet) {
  const auto figure = [&](std::string_view name) {
    const std::string label = format("; {}: ", name);
    const size_t at = assembly.rfind(label);
    return at == std::string::npos
               ? 0
               : static_cast<int>(std::strtol(assembly.c_str() + at + label.size(), nullptr, 10));
  };
  add_resources({std::max(figure("NumVgprs"), figure("TotalNumVgprs")), figure("ScratchSize")}, sheet);
  // A compute unit has four SIMDs and 64 KiB. With waves of 32 lanes, a workgroup runs on a pair of units
  // that have two SIMDs each.
  const bool is_pair = target.lanes == 32;
  const int waves = plan.threads / target.lanes, most_waves = is_pair ? 64 : 32;
  const int64_t by_waves = 4 * figure("Occupancy") / waves,
                by_memory = (is_pair ? 128 << 10 : 64 << 10) / std::max<int64_t>(plan.shared_bytes, 1),
                blocks = std::min(by_waves, by_memory);
  sheet.facts.emplace_back(
      "Occupancy", format("{} on a {}, with {} of its {} waves; limited by {}", counted(blocks, "workgroup"),
                          is_pair ? "pair of compute units" : "compute unit", blocks * waves, most_waves,
                          blocks * waves == most_waves ? "waves"
                          : blocks == by_memory        ? "shared memory"
                                                       : "registers"));
}

}  // namespace

void add_machine_code(const ir::Function& function, const codegen::Target& target,
                      const codegen::GeneratedKernel& generated, Sheet& sheet) {
  if (target.dialect == codegen::Dialect::OpenCl) {
    sheet.facts.emplace_back("Machine code",
                             "only the device's driver knows its registers, spills and occupancy");
    return;
  }
  try {
    const runtime::Options options = runtime::Options::from_environment();
    const std::unique_ptr<platform::Compiler> compiler = runtime::compiler_for(target, options);
    const std::string assembly = add_assembly(function, target, *compiler, sheet);
    if (target.dialect == codegen::Dialect::C) return;
    if (target.dialect == codegen::Dialect::Hip)
      return add_amd_resources(assembly, target, generated.plan, sheet);
    const Resources resources =
        resources_in(runtime::cached_binary(*compiler, generated.source, options.cache_directory));
    add_resources(resources, sheet);
    add_nvidia_occupancy(target, generated.plan, resources.registers, sheet);
  } catch (const Error& error) {
    sheet.facts.emplace_back("Machine code", format("unknown: {}", error.what()));
  }
}

}  // namespace anytile::explain
