#include "api_support.h"
#include "platform/files.h"
#include "runtime/cache/binary_cache.h"

namespace anytile {
namespace {

constexpr int kStoreLine = __LINE__ + 4;
auto row_sums(Padding padding) {
  return kernel("row_sums", [=](Array<float, 2> x, Floats sums) {
    const auto row = load(x, {block_id(0), 0}, {1, 4}, {padding});
    store(sums, {block_id(0)}, sum(row, 1));
  });
}

class Checking : public testing::Test {
 protected:
  std::function<void()> launch_of(Padding padding, Device device = Device::check()) {
    return [=, this] {
      Stream(device).launch(row_sums(padding), {2}, View<float, 2>(x.data(), {2, 3}), sums);
    };
  }

  std::vector<float> x = counting<float>(6), sums = std::vector<float>(2);
  platform::TemporaryDirectory folder;
};

TEST_F(Checking, QuotesTheSourceOfAFinding) {
  launch_of(Padding::Zero)();
  EXPECT_TRUE(fails_with("| store(sums, {block_id(0)}, sum(row, 1));", launch_of(Padding::Unspecified)));
  const Report report = check_launches(launch_of(Padding::Unspecified));
  ASSERT_EQ(report.findings.size(), 1);
  const Finding& finding = report.findings[0];
  EXPECT_EQ(std::tie(finding.kind, finding.line, finding.argument, finding.count),
            std::tuple("padding", kStoreLine, "#2", 2));
}

TEST_F(Checking, ShowsALineAndComparesADevice) {
  const Report report =
      check_launches(launch_of(Padding::Zero, Device::cpu()),
                     {.blocks = {"last"}, .show = {fmt::format("check_test.cpp:{}", kStoreLine - 1)}});
  EXPECT_TRUE(report.findings.empty()) << report.text();
  EXPECT_NE(report.shown.find("[[3, 4, 5, 0]]"), std::string::npos) << report.shown;
  EXPECT_EQ(report.compared, 1);
  EXPECT_EQ(sums, (std::vector<float>{3, 12}));
}

TEST_F(Checking, ALaunchFromTheFirstVersionStillReplays) {
  const Report report = replay(ANYTILE_TESTS_DIR "/formats/version_1_outside.launch");
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_EQ(report.findings[0].kind, "outside");
}

/// Each byte in turn is changed, and the checksum mended, as a file from a faulty writer might be.
TEST_F(Checking, NoSavedLaunchLeadsOutsideItsArrays) {
  const std::filesystem::path file = folder / "sums.launch";
  save_launch(launch_of(Padding::Unspecified), file);
  EXPECT_EQ(replay(file).text(), check_launches(launch_of(Padding::Unspecified)).text());
  const std::string whole = platform::read_file(file);
  constexpr size_t kMagicBytes = 8, kVersion = kMagicBytes + runtime::kDigestLength;
  const auto replay_with = [&](size_t place, int change) {
    std::string bytes = whole;
    bytes[place] = static_cast<char>(bytes[place] + change);
    bytes.replace(kMagicBytes, runtime::kDigestLength, runtime::digest(bytes.substr(kVersion)));
    platform::write_file(file, bytes);
    return replay(file, {.blocks = {"first", "last"}});
  };
  EXPECT_TRUE(fails_with("of version 2, which is newer", [&] { replay_with(kVersion, 1); }));
  int refused = 0;
  for (size_t place = whole.find("#1") - 8; place < whole.find("#2") + 32; ++place)
    for (const int change : {1, -1, 100}) try {
        replay_with(place, change);
      } catch (const Error&) {
        ++refused;
      }
  EXPECT_GT(refused, 40);
}

}  // namespace
}  // namespace anytile
