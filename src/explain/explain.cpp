#include "explain/explain.h"

#include "analysis/views.h"
#include "codegen/choices.h"
#include "compiler/generate.h"
#include "explain/account.h"
#include "explain/diagnosis.h"
#include "explain/machine_code.h"
#include "inventory/measure.h"
#include "inventory/units.h"
#include "runtime/bundle/bundle.h"
#include "runtime/launch/failures.h"
#include "runtime/launch/native_target.h"
#include "runtime/tune/estimates.h"

namespace anytile::explain {
namespace {

using estimate::Traffic;
using estimate::Work;
using fmt::format;
using inventory::counted;
using inventory::in_bytes;
using inventory::in_units;
using ir::Op;

/// An access gets a note if more than this share of its elements is masked off.
constexpr double kWastedShare = 0.25;

std::string grid_of(const codegen::Target& target, const codegen::LaunchPlan& plan,
                    const runtime::Candidate* launch) {
  std::vector<std::string> parts{launch ? format("({}), so {}", fmt::join(launch->grid, ", "),
                                                 counted(ir::block_count(launch->grid), "tile block"))
                                        : "given at the launch"};
  if (target.dialect == codegen::Dialect::C)
    parts.emplace_back(plan.is_persistent ? "each thread takes ranges of tile blocks"
                                          : "tile blocks start in order, since they may wait for each other");
  else if (plan.is_persistent)
    parts.emplace_back("persistent CTAs loop over the tile blocks");
  if (plan.blocks_per_cta > 1)
    parts.push_back(format("a CTA runs up to {} tile blocks, each on one warp", plan.blocks_per_cta));
  if (plan.cluster > 1) parts.push_back(format("TMA multicast in clusters of {}", plan.cluster));
  if (plan.ctas_per_tile_block > 1)
    parts.push_back(format("each tile block is split over a cluster of {} CTAs", plan.ctas_per_tile_block));
  if (plan.fastest_axis != 0) parts.push_back(format("axis {} runs fastest", plan.fastest_axis));
  return format("{}", fmt::join(parts, "; "));
}

void add_masks(const analysis::Dataflow& dataflow, const Work* work, Sheet& sheet) {
  for (auto& [place, line] : sheet.lines)
    for (Step& step : line.steps) {
      if (!step.access) continue;
      const Op& access = *dataflow.definition(step.access);
      const bool is_tiled = analysis::is_view_access(access);
      std::string masked = is_tiled                        ? "masked at the array's edges"
                           : analysis::access_mask(access) ? "masked by element"
                                                           : "none masked off";
      if (work && work->accesses.contains(step.access) && work->accesses.at(step.access).is_known) {
        const Work::Elements& elements = work->accesses.at(step.access);
        const double share = 1 - elements.enabled / elements.all;
        masked = share == 0 ? "none masked off" : format("{:.3g}% masked off", 100 * share);
        if (share > kWastedShare)
          sheet.add_note(
              {access.location,
               format("the {} has {}", step.operation, masked),
               {is_tiled ? "its tiles reach past the array"
                         : "its mask is false there, or its indices lie outside the array",
                "use a grid that just covers the array, and a smaller tile unless an MMA needs this one"},
               codegen::Waste::Padding});
      }
      step.masked = step.masked.empty() ? masked : format("{}, {}", masked, step.masked);
    }
}

/// The arithmetic that the roofline is plotted for: MMAs if there are any, and of the commonest type.
std::pair<inventory::Arithmetic, double> main_arithmetic(const Work& work) {
  const auto& counts = work.in_mmas.empty() ? work.in_other_floats : work.in_mmas;
  if (counts.empty()) return {{ir::Scalar::F32, false}, 0};
  const auto& [scalar, count] =
      *std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  return {{scalar, !work.in_mmas.empty()}, count};
}

Roofline run(const runtime::Candidate& launch, const Request& request, const Work& work,
             const Traffic& traffic) {
  if (traffic.least == 0)
    fail("kernel '{}' has no place on a roofline: this launch moves no bytes", launch.function.name);
  const Backend backend = request.device.backend;
  const Device device = runtime::device_of(backend, request.device.gpu);
  const auto [arithmetic, operations] = main_arithmetic(work);
  Roofline roofline{.device = format("{}, {}", device.name(), device.description()),
                    .seconds = runtime::time_launch(launch, request.device, request.choices),
                    .arithmetic = arithmetic.name(),
                    .operations = operations,
                    .peak_operations = inventory::measure_arithmetic(device, arithmetic),
                    .bytes = traffic.least,
                    .peak_bytes = inventory::measure_bandwidth(device),
                    .caveats = {}};
  if (backend != Backend::OpenCl && launch.arrays != runtime::place_of(device))
    roofline.caveats.emplace_back("the time includes copying the arrays to the device and back");
  if (roofline.share() > 1)
    roofline.caveats.emplace_back(roofline.is_bound_by_memory()
                                      ? "it is above the roof, as arrays that stay in a cache can be"
                                      : "it is faster than the kernel that measures the roof");
  if (roofline.seconds < 10e-6) roofline.caveats.emplace_back("so short a time is mostly that of launching");
  return roofline;
}

void drop_repeats(std::vector<Advice>& notes) {
  std::set<std::string> seen;
  std::erase_if(notes, [&](const codegen::Note& note) { return !seen.insert(to_string(note, "")).second; });
  std::ranges::stable_sort(
      notes, {}, [](const codegen::Note& note) { return note.location.empty() ? 0 : note.location[0].line; });
}

Sheet explain(const ir::Function& function, const runtime::NativeTarget& named,
              const runtime::Candidate* launch, const Request* request) {
  const codegen::Target& target = named.target;
  Sheet sheet;
  sheet.kernel = function.name;
  sheet.target = named.name == "cpu" ? target.name : named.name;
  sheet.source = check::read_source(function);
  Account account(target, sheet);
  codegen::GeneratedKernel generated;
  try {
    generated = codegen::generate(function, target,
                                  runtime::Options::from_environment().dump_for(function.name), &account);
  } catch (...) {
    runtime::rethrow_with_reproducer(function, target.name);
  }
  const codegen::LaunchPlan& plan = generated.plan;
  for (const codegen::Note& note : generated.notes) sheet.add_note(note);
  account.add_unfollowed_hints(function);

  const bool is_cpu = target.dialect == codegen::Dialect::C;
  sheet.facts.insert(sheet.facts.begin(), {"Grid", grid_of(target, plan, launch)});
  if (is_cpu)
    sheet.facts.insert(
        sheet.facts.end(),
        {{"Threads", "one runs a whole tile block, so there are no warps, shared memory or occupancy"},
         {"Vectors", format("{} registers of {} bytes", target.vector_registers, target.vector_bytes)}});
  else
    sheet.facts.emplace_back("Shared memory",
                             format("{} of {}", in_bytes(plan.shared_bytes), in_bytes(target.shared_bytes)));
  if (plan.workspace_bytes > 0)
    sheet.facts.emplace_back("Workspace", format("{} for each {}", in_bytes(plan.workspace_bytes),
                                                 is_cpu ? "thread" : "persistent CTA"));
  const std::optional<runtime::Resources> resources = add_machine_code(function, target, generated, sheet);

  const analysis::Dataflow dataflow(account.function());
  const std::optional<Work> work =
      launch ? std::optional(runtime::count_work(*launch, account.function(), plan, request->device.stream))
             : std::nullopt;
  add_masks(dataflow, work ? &*work : nullptr, sheet);
  drop_repeats(sheet.notes);
  if (!work) return sheet;

  const Traffic traffic = estimate::traffic_of(dataflow, *work, launch->signature, launch->words);
  const auto [arithmetic, operations] = main_arithmetic(*work);
  const char* doubt =
      work->is_guessed
          ? "; a guess, since its loops or branches depend on what the arrays hold, or run very long"
          : "";
  sheet.facts.emplace_back("Arithmetic",
                           format("{} in {}{}", in_units(operations, "OP"), arithmetic.name(), doubt));
  sheet.facts.emplace_back("Traffic",
                           format("{} loaded and stored, of which {} must reach memory{}",
                                  in_units(traffic.requested, "B"), in_units(traffic.least, "B"), doubt));
  if (const std::optional<codegen::GpuKernelStages>& kernel = account.gpu_kernel();
      kernel && estimate::find_gpu_model(target))
    diagnose(runtime::estimate_launch(*launch, *kernel, plan, target, *work, resources), *kernel, sheet);
  if (is_cpu) diagnose_for_cpu(dataflow, target, *work, traffic, sheet);
  if (request->runs) sheet.roofline = run(*launch, *request, *work, traffic);
  return sheet;
}

}  // namespace

Sheet explain_kernel(const ir::Function& function, const std::string& target) {
  return explain(function, {target, runtime::target_for(target)}, nullptr, nullptr);
}

Sheet explain_launch(const runtime::Candidate& launch, const Request& request) {
  ir::Function function = launch.function;
  codegen::pin(function, request.choices);
  if (!request.target.empty() && !request.runs)
    return explain(function, {request.target, runtime::target_for(request.target)}, &launch, &request);
  if (request.device.backend == Backend::Check)
    fail("check interprets a kernel, so there is no code to explain; name a target, or another backend");
  const runtime::NativeTarget native = runtime::native_target(request.device.backend, request.device.gpu,
                                                              runtime::Options::from_environment());
  if (!request.target.empty() && request.target != native.name &&
      request.target != runtime::name_of(request.device.backend))
    fail("a run on {} is of code for {}, not {}; leave out the target, or the run",
         runtime::name_of(request.device.backend), native.name, request.target);
  return explain(function, native, &launch, &request);
}

}  // namespace anytile::explain
