#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "bytecode/reader.h"
#include "codegen/generate.h"
#include "ir/support.h"
#include "ir/text.h"
#include "passes/memory_effects.h"
#include "platform/files.h"
#include "platform/host/host.h"
#include "runtime/binary_cache.h"
#include "runtime/device.h"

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
};

std::vector<ir::Function> read_kernels(const Request& request) {
  const std::string bytes = platform::read_file(request.file);
  std::vector<ir::Function> kernels;
  try {
    kernels = bytecode::is_bytecode(bytes) ? bytecode::read(bytes) : ir::parse(bytes);
  } catch (const Error& error) {
    fail("{}: {}{}", request.file, error.what(),
         bytecode::is_bytecode(bytes) ? "" : " (read as IR text, since it is not Tile IR bytecode)");
  }
  if (!request.kernel.empty())
    std::erase_if(kernels, [&](const ir::Function& kernel) { return kernel.name != request.kernel; });
  if (kernels.empty())
    fail("{} holds no kernel{}", request.file,
         request.kernel.empty() ? "" : fmt::format(" named '{}'", request.kernel));
  return kernels;
}

void inspect(const Request& request, std::ostream& out) {
  for (const ir::Function& kernel : read_kernels(request)) {
    const passes::MemoryEffects effects(kernel);
    std::vector<size_t> written;
    for (size_t i = 0; i < kernel.body.arguments.size(); ++i)
      if (effects.writes(i)) written.push_back(i);
    out << fmt::format("// {} parameters; writes through {}\n", kernel.body.arguments.size(),
                       written.empty() ? "none" : fmt::format("%{}", fmt::join(written, ", %")))
        << ir::print(kernel, {.locations = !request.no_locations});
  }
}

std::string compile_one(const Request& request, const ir::Function& kernel, const std::string& target_name,
                        std::ostream& errors) {
  const runtime::Options options = runtime::Options::from_environment();
  const codegen::Target target =
      target_name == "cpu" ? platform::host::native_target() : codegen::target_named(target_name);
  passes::Dump dump = options.dump_for(kernel.name);
  if (request.dump)
    dump = [&](std::string_view stage, std::string_view text) {
      errors << "// ---- " << stage << '\n' << text;
    };
  codegen::GeneratedKernel generated = codegen::generate(kernel, target, dump);
  for (const std::string& note : generated.notes) errors << "note: " << note << '\n';
  if (request.emit == "source") return std::move(generated.source);
  using Output = platform::Compiler::Output;
  auto result = runtime::compiler_for(target, options)
                    ->compile(generated.source, request.emit == "binary" ? Output::Binary : Output::Assembly);
  errors << result.log;
  return std::move(result.bytes);
}

void compile(const Request& request, std::ostream& out, std::ostream& errors) {
  const std::vector<ir::Function> kernels = read_kernels(request);
  if (request.emit == "binary" && request.output.empty())
    fail("--emit binary needs a file to write; give -o OUT");
  if (request.emit == "binary" && kernels.size() * request.targets.size() > 1)
    fail("a binary holds one kernel for one target; give one --target, and choose a kernel with --kernel");
  if (std::error_code absent; std::filesystem::equivalent(request.file, request.output, absent))
    fail("{} is the input; give -o another file", request.output);
  std::string result;
  for (const ir::Function& kernel : kernels)
    for (const std::string& target : request.targets) result += compile_one(request, kernel, target, errors);
  if (request.output.empty())
    out << result;
  else
    platform::write_file(request.output, result);
}

void list_devices(std::ostream& out) {
  for (const runtime::DeviceReport& report : runtime::find_devices())
    out << fmt::format("{:8}{}{}\n", name_of(report.backend),
                       report.is_usable ? "" : "unavailable: ", report.description);
}

}  // namespace

int run(std::vector<std::string> words, std::ostream& out, std::ostream& errors) {
  CLI::App app("Compiles and inspects tile kernels.", "anytile");
  app.set_version_flag("--version", ANYTILE_VERSION);
  app.footer(
      "With the Python package, `anytile [--backend B] script.py` or `-m module` runs an unchanged cuTile "
      "program.");
  app.require_subcommand(1);
  Request request;
  const auto add_reader = [&](const char* name, const char* description) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("file", request.file, "Tile IR bytecode, or IR text")->required();
    command->add_option("--kernel", request.kernel, "Only the kernel with this name");
    return command;
  };
  add_reader("inspect", "Print a file's kernels as IR text")
      ->callback([&] { inspect(request, out); })
      ->add_flag("--no-locations", request.no_locations, "Leave out source locations");
  CLI::App* compiler = add_reader("compile", "Compile a file's kernels; this needs no GPU")->callback([&] {
    compile(request, out, errors);
  });
  compiler->add_option("--target", request.targets, "Such as sm_90a, cpu, x86-64-v3 or opencl")->required();
  compiler->add_option("--emit", request.emit, "What to produce")
      ->check(CLI::IsMember({"source", "assembly", "binary"}))
      ->capture_default_str();
  compiler->add_option("-o,--output", request.output, "Write here instead of to standard output");
  compiler->add_flag("--dump", request.dump, "Print the kernel after each pass to standard error");
  app.add_subcommand("devices", "List the backends and the devices that they found")->callback([&] {
    list_devices(out);
  });

  try {
    std::ranges::reverse(words);  // as CLI11 takes them
    app.parse(words);
    if (!out.flush()) fail("cannot write to standard output");
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error, out, errors) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    errors << "anytile: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace anytile::cli
