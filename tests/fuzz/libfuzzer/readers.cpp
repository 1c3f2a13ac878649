// fuzz_readers --bytecode|--text|--bundle [libFuzzer's arguments]
//
// A reader throws `Error`, or gives kernels that the writers can store and the readers take back.
#include "frontend/bytecode/encoder.h"
#include "frontend/bytecode/reader.h"
#include "ir/text.h"
#include "runtime/bundle/bundle.h"
#include "runtime/cache/digest.h"

namespace anytile::fuzz {
namespace {

std::string_view reader;

/// With the length and checksum that it should have, since no mutation would find them.
std::string sealed(std::string_view file) {
  constexpr size_t kMagicBytes = 8, kLengthBytes = 8;
  constexpr size_t kBodyStart = kMagicBytes + kLengthBytes + runtime::kDigestLength;
  if (file.size() < kBodyStart || file.size() % 64 == 0) return std::string(file);  // Some stay damaged.
  return bytecode::Encoder()
      .raw(file.substr(0, kMagicBytes))
      .fixed(file.size(), kLengthBytes)
      .raw(runtime::digest(file.substr(kBodyStart)))
      .raw(file.substr(kBodyStart))
      .bytes();
}

runtime::Bundle read(std::string_view file) {
  if (reader == "--bundle") return runtime::read_bundle(sealed(file));
  runtime::Bundle bundle;
  for (ir::Function& kernel : reader == "--text" ? ir::parse(file) : bytecode::read(file))
    bundle.variants.push_back({std::move(kernel)});
  return bundle;
}

void try_file(std::string_view file) {
  runtime::Bundle bundle;
  std::string written;
  try {
    bundle = read(file);
    written = runtime::write_bytecode(bundle);
  } catch (const Error&) {
    // Refused cleanly.
  }
  if (!written.empty()) bytecode::read(written);
  for (const runtime::Variant& variant : bundle.variants)
    if (const std::string text = ir::print(variant.function); ir::print(ir::parse(text).at(0)) != text)
      fail("this prints differently once it is parsed:\n{}", text);
}

}  // namespace
}  // namespace anytile::fuzz

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  anytile::fuzz::reader = *count > 1 ? (*words)[1] : "";
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  anytile::fuzz::try_file({bytes, size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
