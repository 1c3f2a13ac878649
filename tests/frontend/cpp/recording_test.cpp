#include "analysis/memory_effects.h"
#include "api_support.h"
#include "frontend/bytecode/reader.h"

namespace anytile {
namespace {

/// Recording `body` must fail with this message, at the line that this is called from.
void refuses(const std::string& message, const std::function<void(Floats)>& body,
             int line = __builtin_LINE()) {
  EXPECT_TRUE(fails_with(fmt::format("{}:{}: {}", __FILE__, line, message), [&] { kernel(body); }));
}

// clang-format off
TEST(Recording, NamesTheLineOfABadShape) {
  refuses("the extents of a tile must be powers of two, and these are [100]", [](const Floats& a) { load(a, {0}, {100}); });
  refuses("a tile of shape [8192, 8192] has more than", [](const Floats&) { expand_dims(arange(8192), 1) + arange(8192); });
  refuses("the shapes [4] and [8] do not broadcast together", [](const Floats&) { arange(4) + arange(8); });
  refuses("a tile of shape [4] cannot be reshaped to [8, -1]", [](const Floats&) { reshape(arange(4), {8, -1}); });
  refuses("there is no axis 1 among 1", [](const Floats&) { sum(arange(4), 1); });
  refuses("the order [0, 0] does not name each axis once", [](const Floats&) { permute(ones<int>({2, 2}), {0, 0}); });
  refuses("cat needs tiles of one shape", [](const Floats&) { cat(arange(2), arange(4), 0); });
  refuses("a tile of shape [2] has no slice of shape [4]", [](const Floats&) { extract(arange(2), {0}, {4}); });
  refuses("operands of shapes [2, 4] and [2, 4] do not", [](const Floats&) { matmul(ones<float>({2, 4}), ones<float>({2, 4})); });
  refuses("a tile of shape [8] does not broadcast to [4]", [](const Floats& a) { scatter(a, arange(4), arange(8)); });
  refuses("exactly one index must be a row", [](const Floats& a) { gather_slices(a, 0, {4}); });
}

TEST(Recording, NamesTheLineOfABadNumberOrOption) {
  refuses("300 does not fit in uint8_t", [](const Floats&) { arange<uint8_t>(4) + 300; });
  refuses("-1 does not fit in uint32_t", [](const Floats&) { full<uint32_t>({1}, -1); });
  refuses("int8_t cannot count to 255", [](const Floats&) { arange<int8_t>(256); });
  refuses("the grid has axes 0, 1 and 2", [](const Floats&) { block_id(3); });
  refuses("the step of a range is -1", [](const Floats&) { range(4, 0, -1); });
  refuses("sin on float does not take this rounding", [](const Floats&) { sin(arange(2), {Rounding::Up}); });
  refuses("a load can acquire", [](const Floats& a) { load(a, {0}, {1}, {.memory_order = MemoryOrder::Release}); });
  refuses("a mask must be bools", [](const Floats& a) { gather(a, 0, {.mask = arange(1)}); });
  refuses("print has 2 conversions for 1 values", [](const Floats&) { print_formatted("%d %d", block_id(0)); });
}

TEST(Recording, NamesTheLineOfMisusedControlFlow) {
  refuses("C++'s break or return left this loop", [](const Floats&) { for (auto i : range(4)) { print(i); break; } });
  refuses("break_ and continue_ need a loop", [](const Floats&) { break_(); });
  refuses("a loop or branch cannot change the shape", [](const Floats&) { auto x = arange(2); for (auto i : range(4)) x = cat(x, x + i, 0); });
  refuses("this tile was made inside a loop", [](const Floats&) { std::vector<Scalar<int>> all; for (auto i : range(4)) all.push_back(i); print(all[0]); });
  refuses("a loop or branch destroys a tile", [](const Floats&) { std::optional x = block_id(0); for (auto i : range(4)) x.emplace(*x + i); });
  refuses("the function of a reduction or scan cannot access", [](const Floats& a) { reduce(arange<float>(2), 0, [&](auto&&, auto&&) { return gather(a, 0); }, 0); });
  refuses("this tile or array belongs to another kernel", [](const Floats& a) { kernel([&] { load(a, {0}, {1}); }); });
  EXPECT_TRUE(fails_with(fmt::format("{}: tiles exist only inside", __LINE__), [] { block_id(0); }));
}
// clang-format on

TEST(Recording, HappensOnceForEachSetOfConstants) {
  enum class Sign : int8_t { Minus = -1, Plus = 1 };
  int recordings = 0;
  const auto fill = kernel([&](const Ints& y, int tile, Sign sign) {
    ++recordings;
    store(y, {0}, arange(tile) * static_cast<int>(sign));
  });
  const Stream stream(Device::check());
  for (const int size : {4, 3}) {
    std::vector<int> out(size);
    stream.launch(fill, {1}, out, 4, Sign::Minus);
    stream.launch(fill.with_hints({.occupancy = 2}), {1}, out, 2, Sign::Plus);
    EXPECT_EQ(std::tuple(out[1], out[2]), std::tuple(1, -2));
  }
  EXPECT_EQ(recordings, 2);
}

TEST(Recording, HintsReachTheEntry) {
  const auto hinted = kernel([] {})
                          .with_hints({.occupancy = 2, .num_ctas = 4})
                          .with_hints({.occupancy = 3, .target = "sm_90"});
  const ir::Attributes attrs = bytecode::read(hinted.specialise().bytecode()).at(0).attrs;
  EXPECT_EQ(attrs.hint("sm_80", "occupancy"), 2);
  EXPECT_EQ(attrs.hint("sm_90", "occupancy"), 3);
  EXPECT_EQ(attrs.hint("sm_90", "num_cta_in_cga"), 4);
  EXPECT_TRUE(fails_with("the hint num_ctas is 3", [&] { return hinted.with_hints({.num_ctas = 3}); }));
}

/// The kernel's accesses, each as whether it waits for an earlier one that it conflicts with.
template <typename Body, typename... X>
std::vector<bool> waits_in(const Body& body, X&&... arguments) {
  const ir::Function function = bytecode::read(kernel(body).specialise(arguments...).bytecode()).at(0);
  const analysis::MemoryEffects effects(function);
  std::vector<bool> waits;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.is_access()) waits.push_back(effects.has_earlier_conflict(op));
  });
  return waits;
}

TEST(Recording, OrdersOnlyTheAccessesThatMayConflict) {
  using Waits = std::vector<bool>;
  std::vector<int> x(8), y(8);
  const auto copy = [](const Ints& a, const Ints& b) {
    for (auto i : range(2)) store(b, {i}, load(a, {i}, {4}));
  };
  EXPECT_EQ(waits_in(copy, x, y), (Waits{false, false}));
  EXPECT_EQ(waits_in(copy, x, x), (Waits{true, true}));
  EXPECT_EQ(waits_in(copy, x, View<int, 1>(y.data(), {8}, {0})), (Waits{false, true}));
  const auto publish = [](const Ints& data, const Ints& flag, MemoryOrder order) {
    store(data, {0}, 1);
    store(flag, {0}, 1, {.memory_order = order});
  };
  EXPECT_EQ(waits_in(publish, x, y, MemoryOrder::Relaxed), (Waits{false, false}));
  EXPECT_EQ(waits_in(publish, x, y, MemoryOrder::Release), (Waits{false, true}));
}

}  // namespace
}  // namespace anytile
