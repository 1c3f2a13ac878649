// fuzz_ttir [libFuzzer's arguments]
//
// The reader of TTIR throws `Error`, or gives kernels that stay valid when their accesses are ordered.
#include "frontend/triton/reader.h"
#include "ir/verifier.h"
#include "support/support.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  using namespace anytile;
  std::vector<ir::Function> kernels;
  try {
    kernels = triton::read({bytes, size});
  } catch (const Error&) {
    // Refused cleanly.
  }
  for (ir::Function& kernel : kernels) {
    triton::order_all_accesses(kernel);
    ir::verify(kernel);
  }
  return 0;
}
