#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "analysis/memory_effects.h"
#include "check/settings.h"
#include "compiler/generate.h"
#include "explain/explain.h"
#include "frontend/bytecode/reader.h"
#include "frontend/triton/reader.h"
#include "inventory/inventory.h"
#include "ir/text.h"
#include "platform/cuda/images.h"
#include "platform/files.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/debug/saved_launch.h"
#include "runtime/launch/device.h"
#include "runtime/launch/failures.h"
#include "runtime/tune/tuning_store.h"
#include "support/support.h"

namespace anytile::cli {
namespace {

struct Request {
  std::string file;
  std::string kernel;
  std::vector<std::string> targets;
  std::string emit = "source";
  std::string output;
  bool dump = false;
  bool no_locations = false;
  bool as_html = false;
  std::string run_on;
};

runtime::Bundle read_kernels(const Request& request) {
  const std::string bytes = platform::read_file(request.file);
  const bool is_text = !bytecode::is_bytecode(bytes) && !runtime::is_bundle(bytes);
  const bool is_ttir = is_text && triton::is_ttir(bytes);
  runtime::Bundle bundle;
  try {
    if (is_text)
      for (ir::Function& kernel : is_ttir ? triton::read(bytes) : ir::parse(bytes))
        bundle.variants.push_back({std::move(kernel)});
    else
      bundle = runtime::read_bundle(bytes);
    if (is_ttir)
      for (runtime::Variant& variant : bundle.variants) triton::order_all_accesses(variant.function);
  } catch (const Error& error) {
    fail("{}: {}{}", request.file, error.what(),
         is_text && !is_ttir ? " (read as IR text, since it is not Tile IR bytecode, TTIR or a bundle)" : "");
  }
  if (!request.kernel.empty())
    std::erase_if(bundle.variants,
                  [&](const runtime::Variant& variant) { return variant.function.name != request.kernel; });
  if (bundle.variants.empty())
    fail("{} holds no kernel{}", request.file,
         request.kernel.empty() ? "" : fmt::format(" named '{}'", request.kernel));
  return bundle;
}

void inspect(const Request& request, std::ostream& out) {
  for (const runtime::Variant& variant : read_kernels(request).variants) {
    const ir::Function& kernel = variant.function;
    const analysis::MemoryEffects effects(kernel);
    std::vector<size_t> written;
    for (size_t i = 0; i < kernel.body.arguments.size(); ++i)
      if (effects.writes(i)) written.push_back(i);
    out << fmt::format("// {} parameters; writes through {}\n", kernel.body.arguments.size(),
                       written.empty() ? "none" : fmt::format("%{}", fmt::join(written, ", %")));
    for (const runtime::TargetCode& code : variant.code)
      out << fmt::format("// {} for {}: {} bytes{}\n", code.is_ptx() ? "PTX" : "machine code", code.target,
                         code.bytes.size(),
                         code.toolkit
                             ? fmt::format(", from CUDA {}.{}", code.toolkit / 1000, code.toolkit % 1000 / 10)
                             : "");
    out << ir::print(kernel, {.locations = !request.no_locations});
  }
}

std::string compile_one(const Request& request, const ir::Function& kernel, const std::string& target_name,
                        std::ostream& errors) try {
  const runtime::Options options = runtime::Options::from_environment();
  const codegen::Target target = runtime::target_for(target_name);
  transform::Dump dump = options.dump_for(kernel.name);
  if (request.dump)
    dump = [&](std::string_view stage, std::string_view text) {
      errors << "// ---- " << stage << '\n' << text;
    };
  codegen::GeneratedKernel generated = codegen::generate(kernel, target, dump);
  for (const codegen::Note& note : generated.notes)
    errors << "note: " << to_string(note, kernel.name) << '\n';
  if (request.emit == "source") return std::move(generated.source);
  using Output = platform::Compiler::Output;
  auto result = runtime::compiler_for(target, options)
                    ->compile(generated.source, request.emit == "binary" ? Output::Binary : Output::Assembly);
  errors << result.log;
  return std::move(result.bytes);
} catch (...) {
  runtime::rethrow_with_reproducer(kernel, target_name);
}

std::string make_fatbin(runtime::Variant variant, const std::vector<std::string>& targets) {
  variant.code.clear();
  for (const std::string& target : targets) {
    if (!platform::cuda::Architecture::named(target))
      fail("only NVIDIA's targets share a binary, and {} is not one; use --emit bundle", target);
    runtime::compile(variant, target);
  }
  std::vector<platform::cuda::FatbinEntry> entries;
  for (const runtime::TargetCode& code : variant.code)
    entries.push_back({*platform::cuda::Architecture::named(code.target), code.bytes});
  return platform::cuda::fatbin(entries);
}

std::string produce(const Request& request, runtime::Bundle bundle, std::ostream& errors) {
  if (request.emit == "bytecode") return runtime::write_bytecode(bundle);
  if (request.emit == "bundle") {
    for (runtime::Variant& variant : bundle.variants)
      for (const std::string& target : request.targets) runtime::compile(variant, target);
    return runtime::write_bundle(bundle);
  }
  if (request.emit == "binary" && bundle.variants.size() > 1)
    fail("a binary holds one kernel; choose it with --kernel, or use --emit bundle");
  if (request.emit == "binary" && (request.targets.size() > 1 || request.targets[0].starts_with("compute_")))
    return make_fatbin(std::move(bundle.variants[0]), request.targets);
  std::string result;
  for (const runtime::Variant& variant : bundle.variants)
    for (const std::string& target : request.targets)
      result += compile_one(request, variant.function, target, errors);
  return result;
}

void deliver(const Request& request, const std::string& result, std::ostream& out) {
  if (request.output.empty())
    out << result;
  else
    platform::write_file(request.output, result);
}

void compile(const Request& request, std::ostream& out, std::ostream& errors) {
  if (request.targets.empty() && request.emit != "bytecode") throw CLI::RequiredError("--target");
  runtime::Bundle bundle = read_kernels(request);
  if (request.emit != "source" && request.emit != "assembly" && request.output.empty())
    fail("--emit {} needs a file to write; give -o OUT", request.emit);
  platform::refuse_to_overwrite(request.file, request.output);
  deliver(request, produce(request, std::move(bundle), errors), out);
}

std::vector<explain::Sheet> explain_saved_launch(const Request& request) {
  runtime::SavedLaunch saved = runtime::read_launch(request.file);
  if (!request.kernel.empty() && request.kernel != saved.function.name)
    fail("{} holds no kernel named '{}'", request.file, request.kernel);
  const runtime::Candidate launch{std::move(saved.function), saved.grid, saved.signature, saved.words, {}};
  std::vector<explain::Sheet> sheets;
  for (const std::string& target : request.targets)
    sheets.push_back(explain::explain_launch(launch, {target, {Backend::Check}}));
  if (!request.run_on.empty()) {
    const Device device = Device::named(request.run_on);
    sheets.push_back(explain::explain_launch(launch, {"", {device.backend(), device.index()}, true}));
  }
  for (explain::Sheet& sheet : sheets) sheet.source = saved.source;
  return sheets;
}

void explain_file(const Request& request, std::ostream& out) {
  if (request.targets.empty() && request.run_on.empty()) throw CLI::RequiredError("--target");
  platform::refuse_to_overwrite(request.file, request.output);
  std::vector<explain::Sheet> sheets;
  if (runtime::is_saved_launch(request.file))
    sheets = explain_saved_launch(request);
  else if (!request.run_on.empty())
    fail("--run needs a kernel with its arguments, as anytile.save_launch writes it, and {} is not one",
         request.file);
  else
    for (const runtime::Variant& variant : read_kernels(request).variants)
      for (const std::string& target : request.targets)
        sheets.push_back(explain::explain_kernel(variant.function, target));
  if (request.as_html || request.output.ends_with(".html"))
    return deliver(request, explain::as_html(sheets), out);
  std::string text;
  for (const explain::Sheet& sheet : sheets) text += (text.empty() ? "" : "\n") + explain::as_text(sheet);
  deliver(request, text, out);
}

}  // namespace

int run(std::vector<std::string> words, std::ostream& out, std::ostream& errors) {
  CLI::App app("Compiles, inspects and checks tile kernels.", "anytile");
  app.set_version_flag("--version", ANYTILE_VERSION);
  const auto print_tileiras_path = [&] {
    const std::filesystem::path own = std::filesystem::canonical("/proc/self/exe").parent_path(),
                                built = own / "libexec";
    out << (exists(built / "tileiras") ? built : own.parent_path() / "libexec/anytile").string() << '\n';
    throw CLI::Success();
  };
  app.add_flag_callback("--tileiras-path", print_tileiras_path,
                        "Print the folder of the stand-in for NVIDIA's tileiras")
      ->trigger_on_parse();
  app.footer(
      "With the Python package, `anytile [--backend B] [--profile] script.py` or `-m module` runs an "
      "unchanged cuTile "
      "program, and `anytile --cmake-prefix` prints where CMake finds the C++ library.");
  app.require_subcommand(1);
  Request request;
  const auto add_reader = [&](const char* name, const char* description) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("file", request.file, "Tile IR bytecode, a bundle, TTIR, or IR text")->required();
    command->add_option("--kernel", request.kernel, "Only the kernel with this name");
    return command;
  };
  add_reader("inspect", "Print a file's kernels as IR text, and list a bundle's code")
      ->callback([&] { inspect(request, out); })
      ->add_flag("--no-locations", request.no_locations, "Leave out source locations");
  CLI::App* compiler = add_reader("compile", "Compile a file's kernels; this needs no GPU")->callback([&] {
    compile(request, out, errors);
  });
  compiler->add_option("--target", request.targets, "Such as sm_90a, compute_80, cpu, x86-64-v3 or opencl");
  compiler->add_option("--emit", request.emit, "What to produce")
      ->check(CLI::IsMember({"source", "assembly", "binary", "bundle", "bytecode"}))
      ->capture_default_str();
  compiler->add_option("-o,--output", request.output, "Write here instead of to standard output");
  compiler->add_flag("--dump", request.dump, "Print the kernel after each pass to standard error");
  CLI::App* explainer =
      add_reader("explain", "Say what a file's kernels, or a saved launch, compile to and why")
          ->callback([&] { explain_file(request, out); });
  explainer->add_option("--target", request.targets, "As for compile");
  explainer->add_option("--run", request.run_on,
                        "Time a saved launch on this device, and place it on the roofline");
  explainer->add_flag("--html", request.as_html, "Make one HTML page, as an output that ends in .html does");
  explainer->add_option("-o,--output", request.output, "Write here instead of to standard output");
  std::string imported;
  CLI::App* tuner =
      app.add_subcommand("tuning", "Print the stored tuning results, for another machine to import")
          ->callback([&] {
            const runtime::TuningStore store(runtime::Options::from_environment().cache_directory);
            if (imported.empty())
              deliver(request, store.export_all(), out);
            else
              out << fmt::format("Imported {} results\n", store.import_all(platform::read_file(imported)));
          });
  CLI::Option* importing = tuner->add_option("--import", imported, "Add the results in this file instead");
  tuner->add_option("-o,--output", request.output, "Write here instead of to standard output")
      ->excludes(importing);
  std::string device = "check";
  std::vector<std::string> options;
  bool has_findings = false;
  CLI::App* replayer = app.add_subcommand("replay", "List the faults of a saved launch")->callback([&] {
    const Report report =
        replay(request.file, check::Settings::parse(options).options, Device::named(device));
    out << report.text() << '\n';
    has_findings = !report.findings.empty();
  });
  replayer->add_option("file", request.file, "From save_launch or ANYTILE_SAVE_DIR")->required();
  replayer->add_option("options", options,
                       "nan, unwritten, blocks=BLOCK, show=FILE:LINE or ignore=KIND_OR_FILE:LINE");
  replayer->add_option("--backend", device, "Run it here too, and compare the results with check's");
  inventory::Request listing;
  CLI::App* lister =
      app.add_subcommand("devices", "Describe each device, and say why a backend has none")->callback([&] {
        out << inventory::list_devices(listing);
      });
  lister->add_option("devices", listing.devices, "Only these, such as cpu, cuda or cuda:1");
  lister->add_flag("--json", listing.as_json, "Print JSON instead of a table");
  lister->add_flag("--measure", listing.measures,
                   "Add bandwidth, latency, transfer rates and peak arithmetic");
  lister->add_option("--root", listing.root, "Diagnose from the /proc, /sys and /dev in this folder")
      ->check(CLI::ExistingDirectory);

  try {
    std::ranges::reverse(words);  // CLI11 takes them in reverse
    app.parse(words);
    if (!out.flush()) fail("cannot write to standard output");
    return has_findings ? 1 : 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error, out, errors) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    errors << "anytile: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace anytile::cli
