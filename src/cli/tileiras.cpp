#include "cli/tileiras.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>

#include "codegen/choices.h"
#include "compiler/generate.h"
#include "gpu/emit/standalone.h"
#include "platform/files.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/launch/failures.h"
#include "support/support.h"

namespace anytile::cli {
namespace {

struct Assembly {
  std::string input, output = "elf.o", gpu = "sm_100", remarks_file;
  std::vector<std::string> libraries;
  bool has_lines = false;
};

codegen::Target standalone_target(const std::string& gpu) {
  const std::string base = gpu.substr(0, gpu.size() - gpu.ends_with('a'));
  if (base != "sm_90" && base != "sm_100" && base != "sm_120")
    fail(
        "{} is not one of sm_90, sm_100 and sm_120; a kernel for an older GPU cannot state its own block "
        "size",
        gpu);
  codegen::Target target = codegen::target_named(base == "sm_90" ? "sm_90a" : base);
  // Static shared memory is limited to 48 KiB, except in architecture-specific code (sm_90a).
  if (!target.has_wgmma) target.shared_bytes = 48 << 10;
  target.shared_bytes -= gpu::kStandaloneSharedBytes;
  target.is_standalone = true;
  return target;
}

void require_standalone(const ir::Function& kernel) {
  if (!std::ranges::all_of(kernel.name, [](unsigned char c) { return std::isalnum(c) || c == '_'; }))
    fail("the kernel's name, '{}', is no C identifier", kernel.name);
  ir::walk(kernel.body, [&](const ir::Op& op) {
    using enum ir::Opcode;
    if (contains(std::array{Print, Assert, GetGlobal, Alloca}, op.code))
      fail("{}: {} needs memory from the host", to_string(op.location), op.name());
  });
}

void assemble(const Assembly& request) {
  if (!request.libraries.empty()) fail("the library {} cannot be linked", request.libraries[0]);
  if (std::error_code absent; std::filesystem::equivalent(request.input, request.output, absent))
    fail("{} is the input; give -o another file", request.output);
  const codegen::Target target = standalone_target(request.gpu);
  const runtime::Options options = runtime::Options::from_environment();
  std::string source;
  for (size_t count = 0;
       runtime::Variant & variant : runtime::read_bundle(platform::read_file(request.input)).variants) {
    ir::Function& kernel = variant.function;
    require_standalone(kernel);
    codegen::pin(kernel, {.cluster = 1});  // The launcher's grid may have any size.
    try {
      source += fmt::format("namespace kernel{} {{\n{}}}\n", count++,
                            codegen::generate(kernel, target, options.dump_for(kernel.name)).source);
    } catch (...) {
      runtime::rethrow_with_reproducer(kernel, target.name);
    }
  }
  const auto compiler = runtime::compiler_for(
      target, options, request.has_lines ? platform::LineInfo::With : platform::LineInfo::Without);
  platform::write_file(request.output, compiler->compile(source, platform::Compiler::Output::Binary).bytes);
  if (!request.remarks_file.empty()) platform::write_file(request.remarks_file, "");
}

}  // namespace

int run_as_tileiras(std::vector<std::string> words, std::ostream& out, std::ostream& errors) {
  CLI::App app("anytile's stand-in for NVIDIA's tileiras. It compiles Tile IR bytecode to a cubin.",
               "tileiras");
  app.set_version_flag("--version", "tileiras: anytile " ANYTILE_VERSION
                                    ", not NVIDIA's\nFor the Tile IR of release 13.5, V13.5.0");
  Assembly request;
  app.add_option("input", request.input, "Tile IR bytecode")->required();
  app.add_option("-o,--output-file", request.output, "The cubin to write");
  app.add_option("--gpu-name", request.gpu, "sm_90, sm_100 or sm_120");
  app.add_flag("--lineinfo,-g,--device-debug", request.has_lines, "Add source lines");
  app.add_option("--remarks-output-file", request.remarks_file, "It is left empty");
  app.add_option("-l", request.libraries, "Refused")->allow_extra_args(false);
  for (const char* name : {"-O,--opt-level", "--remarks", "--remark-format", "--preview"})
    app.add_option(name, "Ignored")->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  try {
    std::ranges::reverse(words);  // CLI11 takes them in reverse
    app.parse(words);
    assemble(request);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error, out, errors) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    errors << "error: " << error.what()
           << "\nThis tileiras is anytile's. `python -m anytile` runs more kernels, on more GPUs.\n";
    return 1;
  }
}

}  // namespace anytile::cli
