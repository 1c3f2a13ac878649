#include "api_support.h"

namespace anytile {
namespace {

using Arrays = OnDevice;
ANYTILE_ON_DEVICES(Arrays, "check", "cpu", "cuda", "hip");

using I = std::vector<int>;
using Matrix = Array<int, 2>;

TEST_P(Arrays, LoadsPadTransposeAndOverlap) {
  I x = counting(6, 1), out(16);
  run(
      {1},
      [](const Array<const int, 2>& a, const Ints& y) {
        store(y, {0}, reshape(load(a, {0, 1}, {2, 2}, {Padding::Zero}), {4}));
        store(y, {1},
              reshape(load(a, {0, 0}, {2, 2}, {.order = {1, 0}, .latency = 3, .allow_tma = false}), {4}));
        store(y, {2}, reshape(load(a, {0, 1}, {2, 2}, {.steps = {1, 1}}), {4}));
        store(y, {12}, load_scalar(a, {1, 2}, {.check_bounds = false}));
        store(y, {13}, num_tiles(a, 1, {2, 2}));
        store(y, {14}, a.shape(-1));
        store(y, {15}, a.stride(1));
      },
      View<const int, 2>(x.data(), {2, 3}), out);
  EXPECT_EQ(out, (I{3, 0, 6, 0, 1, 4, 2, 5, 2, 3, 5, 6, 6, 2, 3, 1}));
}

TEST_P(Arrays, TakeAnyStridesRankAndIndexType) {
  I x = counting(12), out(8, -1), one{7};
  const auto body = [](const Array<int, 2, int64_t>& a, const Array<int, 0>& scale, const Matrix& y) {
    store(y, {0, 0}, load(a, {0, 0}, {2, 4}, {Padding::Zero}) * load(scale, {}, {}));
  };
  run({1}, body, View<int, 2>(&x[11], {2, 3}, {0, -4}), View<int, 0>(one.data(), {}),
      View<int, 2>(out.data(), {3, 2}).transpose());
  EXPECT_EQ(out, (I{77, 77, 49, 49, 21, 21, -1, -1}));
}

TEST_P(Arrays, GatherAndScatterMaskWhatIsOutside) {
  I x = counting(6, 1), out(12);
  run(
      {1},
      [](const Matrix& a, const Ints& y) {
        const auto i = arange(4);
        scatter(y, i, gather(a, std::tuple{1, i - 1}, {.padding = -1}));
        scatter(y, i + 4,
                gather(a, std::tuple{i / 2, 0}, {.mask = i != 1, .padding = 10 * i, .check_bounds = false}));
        scatter(y, 2 * i + 8, gather(a.memory(), i + 5), {.mask = i != 1});
        scatter(y, 11, 9);
      },
      View<int, 2>(x.data(), {2, 3}), out);
  EXPECT_EQ(out, (I{-1, 4, 5, 6, 1, 10, 4, 4, 6, 0, 0, 9}));
}

TEST_P(Arrays, Slices) {
  I x = counting(16), out(16);
  run(
      {1},
      [](const Matrix& a, const Matrix& y, const Scalar<int>& start) {
        store(y.slice(0, 3, 4), {0, 0},
              load(a.slice(1, start, assume_divisible_by(start + 2, 3)), {1, 0}, {1, 4}, {Padding::Zero}));
        scatter_slices(y, std::tuple{astile<int>({1, 0}), 0},
                       gather_slices(a, std::tuple{astile<int>({3, 0}), 2}, {2, 2}));
      },
      View<int, 2>(x.data(), {4, 4}), View<int, 2>(out.data(), {4, 4}), 1);
  EXPECT_EQ(out, (I{2, 3, 0, 0, 14, 15, 0, 0, 0, 0, 0, 0, 5, 6, 0, 0}));
}

TEST_P(Arrays, Lists) {
  const auto total = kernel([](const List<Ints>& list, const Ints& y) {
    auto sums = zeros<int>({4});
    for (auto i : range(list.size())) sums += load(list[i], {0}, {4}, {Padding::Zero});
    store(y, {0}, sums);
  });
  I out(4, -1);
  Stream(device()).launch(total, {1}, std::vector<I>{}, out);
  EXPECT_EQ(out, I(4));
  Stream(device()).launch(total, {1}, std::vector<I>{{1, 2, 3, 4}, {10, 20}, {100}}, out);
  EXPECT_EQ(out, (I{111, 22, 3, 4}));
}

TEST_P(Arrays, Atomics) {
  I out{0, 0, 99, -1, 0, 0, 5, 5};
  std::vector<uint32_t> highest{1, 0};
  std::vector<float> sums(2);
  run(
      {8},
      [](const Ints& y, const Array<uint32_t, 1>& z, const Floats& f) {
        const auto block = block_id(0);
        atomic_add(y, 0, block);
        atomic_max(y, 1, -block + 3);
        atomic_min(y, 2, block - 1, {.memory_order = MemoryOrder::Relaxed});
        atomic_and(y, 3, ~(1 << block));
        atomic_or(y, 4, 1 << block);
        atomic_xor(y, 5, block + 1);
        atomic_add(f, 0, astype<float>(atomic_cas(y, 6, 5, 6) == 5) + astype<float>(atomic_xchg(y, 7, 0)));
        atomic_store_add(f, {1}, 0.5);
        atomic_store_max(z, {0}, astype<uint32_t>(-block) + zeros<uint32_t>({2}));
      },
      out, highest, sums);
  EXPECT_EQ(out, (I{28, 3, -1, -256, 255, 8, 6, 0}));
  EXPECT_EQ(highest, std::vector(2, ~0U));
  EXPECT_EQ(sums, (std::vector<float>{6, 4}));
}

TEST_P(Arrays, ALockOrdersOtherArrays) {
  I lock{0}, counts(256);
  run(
      {32},
      [](const Ints& mutex, const Ints& y) {
        while_([&] { return atomic_cas(mutex, 0, 0, 1, {.memory_order = MemoryOrder::Acquire}) != 0; });
        store(y, {0}, load(y, {0}, {256}) + 1);
        atomic_xchg(mutex, 0, 0, {.memory_order = MemoryOrder::Release});
      },
      lock, counts);
  EXPECT_EQ(counts, I(256, 32));
}

TEST_P(Arrays, ArraysThatOverlapKeepProgramOrder) {
  constexpr int kTile = 512;
  const auto shift = kernel([](const Ints& from, const Ints& to) {
    for (auto i : range(3)) store(to, {i}, gather(from, i * kTile + (kTile - 1 - arange(kTile))) + 1);
  });
  for (const int gap : {3 * kTile, kTile}) {
    I x = counting(6 * kTile), expected = x;
    for (int i = 0; i < 3 * kTile; ++i) expected[gap + i] = expected[i ^ (kTile - 1)] + 1;
    Stream(device()).launch(shift, {1}, std::span(x).first(3 * kTile), std::span(x).subspan(gap, 3 * kTile));
    EXPECT_EQ(x, expected);
  }
}

TEST(Check, NamesTheUsersLine) {
  const int line = __LINE__ + 1;
  const auto beyond = kernel([](const Ints& a) { store(a, {0}, load(a, {2}, {4})); });
  EXPECT_TRUE(fails_with(fmt::format("{}:{}: load outside array '#1'", __FILE__, line),
                         [&] { Stream(Device::check()).launch(beyond, {1}, I(8)); }));
  EXPECT_THROW(Stream(Device::check()).launch(beyond, {1}, I(8)), CheckError);
}

}  // namespace
}  // namespace anytile
