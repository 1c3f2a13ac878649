// fuzz_compiler [libFuzzer's arguments]
//
// Whatever passes the verifier gives source for each kind of target, or throws `Error`.
#include "fuzz/mutation.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(char* bytes, size_t size, size_t capacity, unsigned seed) {
  return anytile::fuzz::valid_mutation({bytes, size}, seed).copy(bytes, capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  anytile::fuzz::compile_or_refuse({bytes, size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
