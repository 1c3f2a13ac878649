#include "inventory/inventory.h"

#include <nlohmann/json.hpp>

#include "inventory/facts.h"
#include "inventory/measure.h"
#include "platform/cuda/gpu.h"
#include "platform/hip/hip.h"
#include "platform/nvml/nvml.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/launch/device.h"

namespace anytile::inventory {
namespace {

using fmt::format;
using Json = nlohmann::ordered_json;
using Text = std::optional<std::string>;

constexpr int kJsonVersion = 1;

struct Entry {
  std::string name;
  runtime::DeviceReport report;
  Facts facts = {}, measured = {};
};

Text if_available(const std::function<std::string()>& ask) try { return ask(); } catch (const Error&) {
  return std::nullopt;
}

std::string cuda_release(int version) { return format("{}.{}", version / 1000, version % 1000 / 10); }

/// The compiler's version, as it states it in its assembly.
std::string version_of_compiler(const std::string& target, const runtime::Options& options) {
  const std::unique_ptr<platform::Compiler> compiler =
      runtime::compiler_for(runtime::target_for(target), options);
  if (const std::string identity = compiler->identity(); identity.starts_with("hiprtc "))
    return identity.substr(0, identity.find(' ', identity.find(' ') + 1));
  const std::string assembly = compiler->compile("", platform::Compiler::Output::Assembly).bytes;
  const size_t quote = assembly.find('"', assembly.find(".ident"));
  return quote == std::string::npos ? "of unknown version"
                                    : assembly.substr(quote + 1, assembly.find('"', quote + 1) - quote - 1);
}

Facts software() {
  const runtime::Options options = runtime::Options::from_environment();
  const int cuda = platform::cuda::installed_driver_version();
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  Facts facts;
  facts.row("anytile").text("anytile", ANYTILE_VERSION);
  facts.row("C compiler").text("c_compiler", if_available([&] {
                                 return version_of_compiler("cpu", options);
                               }));
  facts.row("NVIDIA driver")
      .text("nvidia_driver", platform::nvml::driver_release())
      .text("cuda", cuda > 0 ? Text(cuda_release(cuda)) : std::nullopt, "for CUDA {}");
  facts.row("NVRTC").text("nvrtc", if_available([&] {
                            return cuda_release(platform::cuda::nvrtc_version(options.nvrtc_library));
                          }));
  facts.row("Visible GPUs")
      .text("cuda_visible_devices", visible ? Text(visible) : std::nullopt, "CUDA_VISIBLE_DEVICES={}");
  facts.row("HIP runtime").text("hip_runtime", if_available([] {
                                  const int version = platform::hip::properties_of(0).runtime_version;
                                  return format("{}.{}", version / 10'000'000, version / 100'000 % 100);
                                }));
  facts.row("HIP compiler").text("hip_compiler", if_available([&] {
                                   return version_of_compiler("gfx90a", options);
                                 }));
  return facts;
}

Facts measurements_of(Device device, const Facts& known) {
  std::vector<Arithmetic> kinds{{ir::Scalar::F32, false}};
  const auto lacks_f64 = [](const Fact& fact) { return fact.key == "f64" && !std::get<bool>(fact.value); };
  if (std::ranges::none_of(known.all(), lacks_f64)) kinds.push_back({ir::Scalar::F64, false});
  for (const Fact& fact : known.all())
    for (const std::string& name : fact.key == "matrix_types" ? std::get<Names>(fact.value) : Names{})
      if (name != "f8e5m2")
        kinds.push_back({*ir::scalar_named(name), true});  // It is as fast as the other FP8.
  Facts facts;
  facts.row("Bandwidth").amount("bytes_per_second", measure_bandwidth(device), "B/s");
  facts.row("Memory latency").amount("latency_seconds", measure_latency(device), "s");
  if (const std::optional<Transfers> transfers = measure_transfers(device))
    facts.row("Host transfers")
        .amount("to_device_bytes_per_second", transfers->to_device, "B/s", "{} to the device")
        .amount("to_host_bytes_per_second", transfers->to_host, "B/s", "{} back");
  for (const Arithmetic kind : kinds)
    facts.row(format("Peak {}", ir::name_of(kind.scalar)))
        .amount(format("{}_operations_per_second", ir::name_of(kind.scalar)),
                measure_arithmetic(device, kind), "OP/s");
  return facts;
}

std::vector<Entry> entries_for(const Request& request) {
  std::vector<Entry> entries;
  Names unmatched = request.devices, all;
  for (const runtime::DeviceReport& report : runtime::find_devices(request.root)) {
    const Device device = runtime::device_of(report.backend, report.index);
    const std::string backend(runtime::name_of(report.backend));
    all.push_back(device.name());
    if (!request.devices.empty() && !contains(request.devices, device.name()) &&
        !contains(request.devices, backend))
      continue;
    std::erase_if(unmatched,
                  [&](const std::string& name) { return name == device.name() || name == backend; });
    Entry& entry = entries.emplace_back(Entry{device.name(), report});
    try {
      entry.facts = facts_of(device);
    } catch (const Error&) {
      if (report.is_usable) throw;  // Otherwise the report has said what is wrong.
    }
    if (report.backend != Backend::OpenCl || !report.is_usable) continue;
    for (OpenClDevice& other : opencl_devices())
      if (!other.is_chosen)
        entries.push_back({backend,
                           {report.backend, 0, false,
                            other.name + " comes after the device above. To use it, point OCL_ICD_VENDORS at "
                                         "a folder with only its driver's file"},
                           std::move(other.facts)});
  }
  if (!unmatched.empty()) fail("there is no device '{}'; choose from {}", unmatched[0], fmt::join(all, ", "));
  for (Entry& entry : entries)
    if (request.measures && entry.report.is_usable && entry.report.backend != Backend::Check) try {
        entry.measured = measurements_of(Device::named(entry.name), entry.facts);
      } catch (const Error& error) {
        entry.measured.row("Not measured").text("error", error.what());
      }
  return entries;
}

std::string rows_of(const Facts& facts) {
  std::string text, label;
  for (const Fact& fact : facts.all())
    if (!fact.text.empty())
      text += std::exchange(label, fact.label) == fact.label
                  ? ", " + fact.text
                  : format("\n{:8}{:17}{}", "", fact.label, fact.text);
  return text;
}

Json json_of(const Facts& facts) {
  Json object = Json::object();
  for (const Fact& fact : facts.all())
    std::visit(Overloaded{[&](std::monostate) { object[fact.key] = nullptr; },
                          [&](const auto& value) { object[fact.key] = value; }},
               fact.value);
  return object;
}

}  // namespace

std::string list_devices(const Request& request) {
  const std::vector<Entry> entries = entries_for(request);
  if (!request.as_json) {
    std::string text;
    for (const auto& [name, report, facts, measured] : entries)
      text += format("{:8}{}{}{}{}\n",
                     report.is_usable || !facts.all().empty() ? name : runtime::name_of(report.backend),
                     report.is_usable ? "" : "unavailable: ", report.description, rows_of(facts),
                     rows_of(measured));
    return format("{}software{}\n", text, rows_of(software()));
  }
  Json json{{"version", kJsonVersion}, {"devices", Json::array()}, {"software", json_of(software())}};
  for (const auto& [name, report, facts, measured] : entries) {
    Json device{{"name", name},
                {"backend", runtime::name_of(report.backend)},
                {"usable", report.is_usable},
                {"description", report.description}};
    device.update(json_of(facts));
    if (!measured.all().empty()) device["measured"] = json_of(measured);
    json["devices"].push_back(std::move(device));
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace anytile::inventory
