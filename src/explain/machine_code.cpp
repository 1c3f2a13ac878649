#include "explain/machine_code.h"

#include <sstream>

#include "compiler/generate.h"
#include "inventory/units.h"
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

void add_assembly(ir::Function function, const codegen::Target& target, const platform::Compiler& compiler,
                  Sheet& sheet) {
  std::vector<ir::Location> places;
  ir::walk(function.body, [&](ir::Op& op) {
    if (op.location.empty()) return;
    const ir::Location place{{op.location[0].file, op.location[0].line}};
    if (!contains(places, place)) places.push_back(place);
    op.location = {{std::string(kFileOfLines), 1 + std::ranges::find(places, place) - places.begin()}};
  });
  const std::string assembly = compiler
                                   .compile(codegen::generate(std::move(function), target).source,
                                            platform::Compiler::Output::AssemblyWithLines)
                                   .bytes;
  for (const auto& [number, counts] : count_instructions(assembly))
    if (number <= std::ssize(places)) sheet.line_at(places[number - 1]).assembly = summary_of(counts);
}

void add_resources(const runtime::Resources& resources, const codegen::Target& target,
                   const codegen::LaunchPlan& plan, Sheet& sheet) {
  const std::string spilled = in_bytes(resources.local_bytes);
  sheet.facts.emplace_back("Registers", format("{} a thread", resources.registers));
  sheet.facts.emplace_back("Spills",
                           resources.local_bytes == 0 ? "none" : spilled + " of local memory a thread");
  if (resources.local_bytes > 0)
    sheet.add_note({{},
                    format("each thread keeps {} in local memory", spilled),
                    {"its values do not all fit in registers, or a maths function needs a table",
                     "use smaller tiles, or more warps"},
                    codegen::Waste::Spills});
  const bool is_amd = target.dialect == codegen::Dialect::Hip;
  const char* unit = !is_amd              ? "multiprocessor"
                     : target.lanes == 32 ? "pair of compute units"
                                          : "compute unit";
  sheet.facts.emplace_back(
      "Occupancy",
      format("{} on a {}, with {} of its {} {}; limited by {}",
             counted(resources.ctas, is_amd ? "workgroup" : "CTA"), unit,
             resources.ctas * plan.threads * plan.blocks_per_cta / target.lanes, resources.most_warps,
             is_amd ? "waves" : "warps", fmt::join(resources.limits, " and ")));
}

}  // namespace

std::optional<runtime::Resources> add_machine_code(const ir::Function& function,
                                                   const codegen::Target& target,
                                                   const codegen::GeneratedKernel& generated, Sheet& sheet) {
  if (target.dialect == codegen::Dialect::OpenCl) {
    sheet.facts.emplace_back("Machine code",
                             "only the device's driver knows its registers, spills and occupancy");
    return std::nullopt;
  }
  try {
    add_assembly(function, target, *runtime::compiler_for(target, runtime::Options::from_environment()),
                 sheet);
    if (target.dialect == codegen::Dialect::C) return std::nullopt;
    runtime::Resources resources = runtime::resources_of(generated, target);
    add_resources(resources, target, generated.plan, sheet);
    return resources;
  } catch (const Error& error) {
    sheet.facts.emplace_back("Machine code", format("unknown: {}", error.what()));
    return std::nullopt;
  }
}

}  // namespace anytile::explain
