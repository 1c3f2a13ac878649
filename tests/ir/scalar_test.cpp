#include <cmath>

#include "test_support.h"

namespace anytile::ir {
namespace {

TEST(Scalar, EveryHalfRoundTripsAndTiesGoToEven) {
  for (const Scalar scalar : {Scalar::F16, Scalar::BF16})
    for (uint64_t bits = 0; bits < 0x10000; ++bits) {
      const double value = decode_float(scalar, bits), next = decode_float(scalar, bits + 1);
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode_float(scalar, value), bits);
      if (!std::isfinite(next)) continue;
      const double tie = (value + next) / 2;
      ASSERT_EQ(encode_float(scalar, tie), bits + bits % 2);
      ASSERT_EQ(encode_float(scalar, std::nextafter(tie, value)), bits);
    }
}

TEST(Scalar, KnownEncodings) {
  EXPECT_EQ(encode_float(Scalar::F16, 1), 0x3c00U);
  EXPECT_EQ(encode_float(Scalar::F16, 65520), 0x7c00U);
  EXPECT_EQ(encode_float(Scalar::BF16, -2), 0xc000U);
  EXPECT_EQ(encode_float(Scalar::TF32, 1 + 0x1p-10 + 0x1p-13), 0x3f802000U);
}

TEST(Tables, AreIndexedByTheirEnumerators) {
  for (int i = 0; i <= static_cast<int>(Attr::Values); ++i)
    EXPECT_EQ(attr_named(info(static_cast<Attr>(i)).name), static_cast<Attr>(i));
  for (int i = 0; i <= static_cast<int>(Opcode::Print); ++i) {
    const OpInfo& entry = info(static_cast<Opcode>(i));
    EXPECT_EQ(operation_named(entry.name), &entry);
    EXPECT_EQ(operation_with_bytecode(entry.bytecode), &entry);
  }
}

}  // namespace
}  // namespace anytile::ir
