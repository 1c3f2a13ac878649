#include "api_support.h"
#include "platform/files.h"

namespace anytile {
namespace {

using Tuners = OnDevice;
ANYTILE_ON_DEVICES(Tuners, "cpu", "cuda", "hip");

TEST_P(Tuners, TimeEachTileOnceAndLeaveOneLaunchsResult) {
  const platform::TemporaryDirectory cache;
  const char* const before = std::getenv("ANYTILE_CACHE_DIR");
  const std::optional<std::string> kept = before ? std::optional<std::string>(before) : std::nullopt;
  setenv("ANYTILE_CACHE_DIR", (cache / "cache").c_str(), 1);

  const auto increment =
      kernel([](const Ints& x, int tile) { store(x, {block_id(0)}, load(x, {block_id(0)}, {tile}) + 1); });
  const Stream stream(device());
  const Buffer<int, 1> x(device(), {1000});
  Tuner tuner(stream);
  const TuningOptions options{.choices = {{.warps = 2}}, .show_progress = false};
  for (const int tile : {128, 512}) tuner.add(increment, {ceil_div(1000, tile)}, x, tile);
  EXPECT_EQ(tuner.run(options).size(), 2);
  EXPECT_EQ(stream.read(x), std::vector(1000, 1));

  tuner.add(increment, {4}, x, 256);
  const std::vector<Trial> trials = tuner.run(options);
  for (const Trial& trial : trials) EXPECT_EQ(trial.was_stored, trial.configuration < 2);
  stream.launch(trials[0].choices, increment, {4}, x, 256);
  EXPECT_EQ(stream.read(x), std::vector(1000, 3));
  EXPECT_TRUE(fails_with("`warps` is 3", [&] { stream.launch({.warps = 3}, increment, {4}, x, 256); }));

  kept ? setenv("ANYTILE_CACHE_DIR", kept->c_str(), 1) : unsetenv("ANYTILE_CACHE_DIR");
}

}  // namespace
}  // namespace anytile
