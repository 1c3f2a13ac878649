// fuzz_corpus FOLDER [IR_FILE...]
//
// Writes the files' kernels, and some random ones, in the form that each fuzzer starts from.
#include "compiler/generate.h"
#include "fuzz/random_kernel.h"
#include "ir/text.h"
#include "platform/files.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/digest.h"
#include "support/support.h"

int main(int count, char** words) try {
  using namespace anytile;
  if (count < 2) fail("usage: fuzz_corpus FOLDER [IR_FILE...]");
  std::vector<ir::Function> kernels;
  for (const char* file : std::span(words, count).subspan(2))
    kernels.push_back(ir::parse(platform::read_file(file)).at(0));
  for (uint64_t seed = 0; seed < 40; ++seed)
    kernels.push_back(
        fuzz::random_kernel({seed}, 2, seed % 4 ? fuzz::Focus::Language : fuzz::Focus::Pipelines).function);

  const auto add = [&](const char* subject, const std::string& file) {
    platform::publish_file(std::filesystem::path(words[1]) / subject / runtime::digest(file), file);
  };
  for (const ir::Function& kernel : kernels) {
    // Real code would be most of the file, and no reader looks into it.
    const runtime::TargetCode code{"sm_90a", 13000,
                                   codegen::generate(kernel, codegen::target_named("sm_90a")).plan, "code"};
    const runtime::Bundle bundle{{{kernel, {{0, 2, {}}}, {code}}}};
    add("text", ir::print(kernel));
    add("compiler", ir::print(kernel));
    add("bytecode", runtime::write_bytecode(bundle));
    add("bundle", runtime::write_bundle(bundle));
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
