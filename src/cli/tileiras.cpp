#include "cli/tileiras.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/remarks.h"
#include "codegen/emit/source_writer.h"
#include "compiler/generate.h"
#include "frontend/bytecode/reader.h"
#include "platform/cuda/cubin.h"
#include "platform/cuda/gpu.h"
#include "platform/errors.h"
#include "platform/files.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/cache/digest.h"
#include "runtime/launch/failures.h"
#include "support/support.h"

namespace anytile::cli {
namespace {

/// The defaults are NVIDIA's.
struct Assembly {
  std::string input, output = "elf.o", gpu;
  std::string remarks = "none", remark_format = "command-line", remarks_file = "tileir_remarks.yaml";
  std::vector<std::string> libraries;
  bool has_lines = false;

  bool has_yaml() const { return remark_format == "yaml"; }
};

std::unique_ptr<platform::Compiler> nvrtc_for(const codegen::Target& target, const runtime::Options& options,
                                              bool has_lines) {
  if (platform::cuda::nvrtc_version(options.nvrtc_library) < 13000)
    fail(
        "tileiras needs NVRTC 13, in which a kernel can ask for its own clusters. Run "
        "`pip install 'anytile[cu13]'`, or set ANYTILE_NVRTC to the library's path");
  return runtime::compiler_for(target, options,
                               has_lines ? platform::LineInfo::With : platform::LineInfo::Without);
}

/// The kernels of one file become one source, so that they share their globals.
class Module {
 public:
  explicit Module(const Assembly& request)
      : target_(codegen::standalone_target(request.gpu)),
        compiler_(nvrtc_for(target_, options_, request.has_lines)) {}

  codegen::Notes add(const ir::Function& kernel) try {
    codegen::GeneratedKernel generated = codegen::generate(kernel, target_, options_.dump_for(kernel.name));
    sources_.emplace_back(&kernel, std::move(generated.source));
    names_[generated.plan.entry] = kernel.name;
    ir::walk(kernel.body, [&](const ir::Op& op) {
      if (op.code == ir::Opcode::GetGlobal) names_[codegen::unique_symbol(op.attrs.text())] = op.attrs.text();
    });
    return std::move(generated.notes);
  } catch (...) {
    runtime::rethrow_with_reproducer(kernel, target_.name, true);
  }

  std::string cubin() const try {
    std::string joined;
    for (const auto& [kernel, source] : sources_) joined += source;
    std::string cubin = compile(joined);
    platform::cuda::require_block_sizes(cubin);
    platform::cuda::rename_symbols(cubin, names_);
    return cubin;
  } catch (const platform::Rejection&) {
    for (const auto& [kernel, source] : sources_) try {
        compile(source);
      } catch (...) {
        runtime::rethrow_with_reproducer(*kernel, target_.name, true);
      }
    throw;
  }

 private:
  std::string compile(const std::string& source) const {
    return compiler_->compile(source, platform::Compiler::Output::Binary).bytes;
  }

  const runtime::Options options_ = runtime::Options::from_environment();
  const codegen::Target target_;
  const std::unique_ptr<platform::Compiler> compiler_;
  std::vector<std::pair<const ir::Function*, std::string>> sources_;
  std::map<std::string, std::string, std::less<>> names_;  ///< By symbol.
};

struct Assembled {
  std::string cubin, remarks;
};

Assembled assemble(const Assembly& request, std::string_view bytecode) try {
  if (!request.libraries.empty()) fail("the library {} cannot be linked", request.libraries[0]);
  Module module(request);
  const std::vector<ir::Function> kernels = bytecode::read(bytecode);
  std::string remarks;
  for (const ir::Function& kernel : kernels)
    for (const codegen::Note& note : module.add(kernel))
      remarks += request.has_yaml() ? yaml_remark(note, kernel.name)
                                    : "remark: " + to_string(note, kernel.name) + '\n';
  return {module.cubin(), request.remarks == "none" ? "" : remarks};
} catch (const Error& error) {
  fail("{}\nThis tileiras is anytile's. `python -m anytile` runs more kernels, on more GPUs.", error.what());
}

void assemble_file(const Assembly& request, std::ostream& errors) {
  platform::refuse_to_overwrite(request.input, request.output);
  if (request.has_yaml()) platform::refuse_to_overwrite(request.input, request.remarks_file);
  const auto [cubin, remarks] = assemble(request, platform::read_file(request.input));
  if (request.has_yaml())
    platform::write_file(request.remarks_file, remarks);
  else
    errors << remarks;
  platform::write_file(request.output, cubin);
}

/// Clients key their caches by this text, so it changes with this program and with NVRTC.
std::string version_text() {
  std::string build = platform::identity_of_file("/proc/self/exe");
  try {
    build += nvrtc_for(codegen::standalone_target("sm_90"), runtime::Options::from_environment(), false)
                 ->identity();
  } catch (const Error& error) {
    build += error.what();  // Compiling will report it.
  }
  return fmt::format(
      "tileiras: anytile {0}, not NVIDIA's\nFor the Tile IR of release 13.{1}, V13.{1}.0\nBuild {2}",
      ANYTILE_VERSION, bytecode::kNewestMinor, runtime::digest(build));
}

/// In MLIR's form, from which cuTile Python takes the line to show.
std::string error_text(const std::string& message) {
  const size_t end = message.find(": "), colon = message.find_last_not_of("0123456789", end - 1);
  const bool has_place = end != std::string::npos && end > 0 && colon < end - 1 && message[colon] == ':';
  return has_place ? fmt::format("loc(\"{}\"{}:0): error: {}", message.substr(0, colon),
                                 message.substr(colon, end - colon), message.substr(end + 2))
                   : "error: " + message;
}

void add_options(CLI::App& app, Assembly& request, std::ostream& out) {
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.set_help_flag("-h,--help,--help-list,--help-hidden", "Print this");
  app.set_version_flag("--version", version_text);
  const auto list_versions = [&out] {
    for (int minor = bytecode::kOldestMinor; minor <= bytecode::kNewestMinor; ++minor)
      out << "13." << minor << '\n';
    throw CLI::Success();
  };
  app.add_flag_callback("--list-versions", list_versions, "Print the versions of bytecode that it reads")
      ->trigger_on_parse();
  app.add_option("input", request.input, "Tile IR bytecode")->required();
  app.add_option("-o,--output-file", request.output, "The cubin to write");
  app.add_option("--gpu-name,--arch", request.gpu, "sm_90 or later")->required();
  app.add_flag("--lineinfo,-g,--device-debug", request.has_lines, "Add source lines");
  app.add_option("--remarks,--remarks-missed", request.remarks,
                 "Unless none, report the fast paths that are skipped");
  app.add_option("--remark-format", request.remark_format)->check(CLI::IsMember({"command-line", "yaml"}));
  app.add_option("--remarks-output-file", request.remarks_file, "For yaml");
  app.add_option("-l", request.libraries, "Refused")->take_all()->allow_extra_args(false);
  for (const char* name : {"-O,--opt-level", "--preview", "--sanitize", "--apply-controls", "--host-arch",
                           "--host-os", "--remarks-passed", "--remarks-failed", "--remarks-analysis"})
    app.add_option(name, "Ignored");
}

}  // namespace

int run_as_tileiras(std::vector<std::string> words, std::ostream& out, std::ostream& errors) {
  CLI::App app("anytile's stand-in for NVIDIA's tileiras. It compiles Tile IR bytecode to a cubin.",
               "tileiras");
  Assembly request;
  add_options(app, request, out);
  // NVIDIA's also takes a long option after one dash.
  for (std::string& word : words)
    if (word.size() > 2 && word[0] == '-' && word[1] != '-' &&
        app.get_option_no_throw('-' + word.substr(0, word.find('='))))
      word.insert(0, "-");
  try {
    std::ranges::reverse(words);  // CLI11 takes them in reverse
    app.parse(words);
    assemble_file(request, errors);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error, out, errors) == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    errors << error_text(error.what()) << '\n';
    return 1;
  }
}

}  // namespace anytile::cli
