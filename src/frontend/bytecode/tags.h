// The numbers that bytecode gives to the parts of a file.
#pragma once

#include <cstdint>

namespace anytile::bytecode {

enum Section : uint8_t { kEnd, kStrings, kFunctions, kDebug, kConstants, kTypes, kGlobals };
constexpr uint8_t kAlignedSection = 0x80;

enum TypeTag : uint8_t {
  kPointer = 12,
  kTile,
  kTensorView,
  kPartitionView,
  kFunction,
  kToken,
  kGatherView = 20,
  kStridedView
};
enum DebugTag : uint8_t { kCompileUnit = 1, kFile, kLine = 4, kSubprogram, kCallSite };

enum AttributeTag : uint8_t {
  kInteger = 1,
  kFloat,
  kBool,
  kArray = 6,
  kDivisibleBy = 8,
  kSameElements,
  kDictionary,
  kHints,
  kBounded
};
enum FunctionFlag : uint8_t { kIsKernel = 2, kHasHints = 4 };

}  // namespace anytile::bytecode
