// These hold for any number of ranks. Run as they are they have one; test_collectives.py gives them more.
#include "anytile/communicator.h"

#include <cstring>

#include "anytile/stream.h"
#include "test_support.h"

namespace anytile {
namespace {

using Numbers = std::vector<int>;

template <typename Element>
Numbers numbers(int count, const Element& element) {
  Numbers all;
  for (int i = 0; i < count; ++i) all.push_back(element(i));
  return all;
}

/// Element i of what a rank starts with.
int given(int rank, int i) { return 100 * rank + i; }

class Collectives : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const std::string backend = GetParam();
    try {
      stream.emplace(Device::named(
          backend == "cpu" ? backend : fmt::format("{}:{}", backend, Communicator::local_rank())));
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    try {
      world.emplace(stream->device(), CommunicatorOptions{.timeout = 60});
    } catch (const Error& error) {
      if (!std::strstr(error.what(), "CCL was not found")) throw;
      GTEST_SKIP() << error.what();
    }
    rank = world->rank();
    size = world->size();
  }

  /// It lives as long as the test. With `is_strided`, its rows are not contiguous.
  View<int, 2> matrix(int rows, bool is_strided) {
    const View<int, 2> all = buffers.emplace_back(stream->device(), Shape<2>{rows, is_strided ? 4 : 2});
    const View<int, 2> view = is_strided ? all.slice(1, 1, 4, 2) : all;
    stream->copy(numbers(2 * rows, [&](int i) { return given(rank, i); }), view);
    stream->synchronize();
    return view;
  }

  template <typename Element>
  void expect(const View<int, 2>& view, const Element& element) {
    world->synchronize();
    EXPECT_EQ(stream->read(view), numbers(view.size(), element));
  }

  int sum(int i) const { return 100 * size * (size - 1) / 2 + size * i; }

  std::optional<Stream> stream;
  std::optional<Communicator> world;
  std::vector<Buffer<int, 2>> buffers;
  int rank = 0, size = 0;
};

INSTANTIATE_TEST_SUITE_P(, Collectives, testing::Values("cpu", "cuda", "hip"),
                         [](const auto& test) { return test.param; });

TEST_P(Collectives, MoveParts) {
  const int root = size - 1;
  for (const bool is_strided : {false, true}) {
    const auto part = [&] { return matrix(3, is_strided); };
    const auto whole = [&] { return matrix(3 * size, is_strided); };
    const auto joined = [](int i) { return given(i / 6, i % 6); };
    View<int, 2> target = part();
    world->broadcast(*stream, target, root);
    expect(target, [&](int i) { return given(root, i); });
    world->scatter(*stream, whole(), target = part(), root);
    expect(target, [&](int i) { return given(root, 6 * rank + i); });
    world->gather(*stream, part(), target = whole(), root);
    expect(target, [&](int i) { return rank == root ? joined(i) : given(rank, i); });
    world->all_gather(*stream, part(), target = whole());
    expect(target, joined);
    target = whole();
    world->all_to_all(*stream, target, target);
    expect(target, [&](int i) { return given(i / 6, 6 * rank + i % 6); });
  }
}

TEST_P(Collectives, Reduce) {
  const int root = size / 2;
  for (const bool is_strided : {false, true}) {
    View<int, 2> target = matrix(3, is_strided);
    world->reduce(*stream, target, target, Reduction::Max, root);
    expect(target, [&](int i) { return given(rank == root ? size - 1 : rank, i); });
    world->all_reduce(*stream, matrix(3, !is_strided), target, Reduction::Min);
    expect(target, [](int i) { return given(0, i); });
    world->reduce_scatter(*stream, matrix(3 * size, is_strided), target);
    expect(target, [&](int i) { return sum(6 * rank + i); });
    stream->copy(Numbers(6, 2), target);
    world->all_reduce(*stream, target, target, Reduction::Product);
    expect(target, [&](int) { return 1 << size; });
  }
}

TEST_P(Collectives, SendAndReceive) {
  const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  const View<int, 2> ring = matrix(3, false), chain = matrix(3, true);
  world->send_receive(*stream, ring, next, ring, previous);
  expect(ring, [&](int i) { return given(previous, i); });
  if (rank > 0) world->receive(*stream, chain, previous);
  if (next > 0) world->send(*stream, chain, next);
  expect(chain, [](int i) { return given(0, i); });
}

TEST_P(Collectives, EveryRankHearsOfAMistake) {
  const bool is_last = rank == size - 1;
  const View<int, 2> source = matrix(3, false);
  EXPECT_TRUE(
      fails_with("the source is i32 [3, 2] and the target is i32 [4, 2], but they must have one shape",
                 [&] { world->all_reduce(*stream, source, matrix(is_last ? 4 : 3, false)); }));
  EXPECT_TRUE(fails_with("the target is read-only",
                         [&] { world->all_reduce(*stream, source, View<const int, 2>(source)); }));
  if (stream->device() != Device::cpu()) {
    EXPECT_TRUE(fails_with("the source is on the host", [&] { world->broadcast(*stream, Numbers(1)); }));
    EXPECT_TRUE(fails_with("the stream is on cpu", [&] { world->broadcast(Stream(Device::cpu()), source); }));
  }
  world->all_reduce(*stream, source, source);
  expect(source, [&](int i) { return sum(i); });
}

TEST(HostCollectives, MoveContainersOfAnyType) {
  struct Point {
    short x, y, z;
  };
  const Communicator world(Device::cpu());
  const Stream stream(Device::cpu());
  std::vector<Point> all(world.size());
  world.all_gather(stream, std::array{Point{1, 2, static_cast<short>(world.rank())}}, all);
  EXPECT_EQ(all.back().z, world.size() - 1);
  EXPECT_TRUE(fails_with("the source is 6-byte elements", [&] { world.all_reduce(stream, all, all); }));
}

}  // namespace
}  // namespace anytile
