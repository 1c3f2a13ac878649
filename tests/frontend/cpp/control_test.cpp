#include <random>

#include "api_support.h"

namespace anytile {
namespace {

using Control = OnDevice;
ANYTILE_ON_DEVICES(Control, "check", "cpu", "cuda", "hip");

using I = std::vector<int>;

TEST_P(Control, LoopsCarryWhatTheyAssign) {
  EXPECT_EQ(result_of([] {
              auto a = arange(2), b = a + 1;
              const auto first = a;
              for ([[maybe_unused]] auto i : range(1, 10, 2)) {
                std::swap(a, b);
                b += a;
              }
              return cat(a, first, 0);
            }),
            (I{5, 13, 0, 1}));
}

TEST_P(Control, WhileBreakContinueAndReturn) {
  I out(12, -1);
  run(
      {4},
      [](const Ints& y) {
        Scalar<int> n = block_id(0) + 5, steps = 0, odd = 0;
        while_([&] { return n != 1; },
               [&] {
                 if_(
                     n % 2 == 0, [&] { n /= 2; }, [&] { n = 3 * n + 1; });
                 steps += 1;
               });
        store(y, {block_id(0)}, steps);
        for (auto i : range(100)) {
          if_(i % 2 == 0, [] { continue_(); });
          if_(i > steps, [] { break_(); });
          odd += i;
        }
        store(y, {block_id(0) + num_blocks(0)}, odd);
        for (auto i : range(3)) if_(i == block_id(0), [] { return_(); });
        store(y, {block_id(0) + 8}, 1);
      },
      out);
  EXPECT_EQ(out, (I{5, 8, 16, 3, 9, 16, 64, 4, -1, -1, -1, 1}));
}

TEST_P(Control, ALoopWithABreakCountsToTheEndOfItsType) {
  EXPECT_EQ(result_of([] {
              Scalar<int> iterations = 0;
              for ([[maybe_unused]] auto i : range(INT32_MIN, INT32_MAX, 1 << 30)) {
                iterations += 1;
                if_(iterations > 9, [] { break_(); });
              }
              return iterations;
            }),
            I{4});
}

TEST_P(Control, ALoopCarriesAnArray) {
  I x = counting(8), out(4);
  run(
      {1},
      [](Ints a, const Ints& y) {
        for (auto i : range(4)) {
          store(y, {i}, load_scalar(a, {0}));
          a = a.slice(0, 2, a.shape(0));
        }
      },
      x, out);
  EXPECT_EQ(out, (I{0, 2, 4, 6}));
}

TEST_P(Control, PrintsAndAsserts) {
  testing::internal::CaptureStdout();
  run({1}, [] {
    grid_dependency_wait();
    print("100%d", arange(2), 1.5, Scalar<uint64_t>(UINT64_MAX), Scalar<int8_t>(-3), Scalar<uint8_t>(200));
    print_formatted("%3d|%.1f\n", block_id(0), Scalar<float16>(2));
    grid_dependency_launch();
  });
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            "100%d [0, 1] 1.500000 18446744073709551615 -3 200\n  0|2.0\n");
  const auto failing = [] { assert_(arange(4) < 3, "too \"large\""); };
  EXPECT_TRUE(fails_with(fmt::format(":{}: assertion failed for element [3]: too \"large\"", __LINE__ - 1),
                         [&] { run({1}, failing); }));
}

// One random program, run as plain C++ and as a kernel.

struct Statement {
  enum Kind : uint8_t { kMix, kCopy, kStore, kLoad, kBreak, kContinue, kIf, kFor } kind;
  size_t a, b;
  std::vector<Statement> first = {}, second = {};
};
using Program = std::vector<Statement>;
constexpr size_t kVariables = 4;

Program random_program(std::mt19937& random, int depth, bool is_in_loop) {
  Program program(1 + random() % 4);
  for (Statement& statement : program) {
    statement = {static_cast<Statement::Kind>(random() % (depth < 3 ? 8 : 6)), random() % kVariables,
                 random() % kVariables};
    if (!is_in_loop && (statement.kind == Statement::kBreak || statement.kind == Statement::kContinue))
      statement.kind = Statement::kFor;
    if (statement.kind >= Statement::kIf)
      statement.first = random_program(random, depth + 1, is_in_loop || statement.kind == Statement::kFor);
    if (statement.kind == Statement::kIf) statement.second = random_program(random, depth + 1, is_in_loop);
  }
  return program;
}

/// Returns the jump that ended it, if any.
std::optional<Statement::Kind> evaluate(const Program& program, std::vector<uint32_t>& x,
                                        std::vector<uint32_t>& memory) {
  for (const auto& [kind, a, b, first, second] : program) {
    if (kind == Statement::kMix) x[a] = x[a] * 5 + x[b] + 1;
    if (kind == Statement::kCopy) x[a] = x[b];
    if (kind == Statement::kStore) memory[b] = x[a];
    if (kind == Statement::kLoad) x[a] += memory[b];
    if ((kind == Statement::kBreak || kind == Statement::kContinue) && x[a] % 3 == 0) return kind;
    if (const auto jump =
            kind == Statement::kIf ? evaluate(x[a] % 2 == 0 ? first : second, x, memory) : std::nullopt)
      return jump;
    for (uint32_t i = 0, iterations = x[a] % 4; kind == Statement::kFor && i < iterations; ++i) {
      x[b] += i;
      if (evaluate(first, x, memory) == Statement::kBreak) break;
    }
  }
  return std::nullopt;
}

void record(const Program& program, std::vector<Scalar<uint32_t>>& x, const Array<uint32_t, 1>& memory) {
  for (const Statement& statement : program) {
    const size_t a = statement.a, b = statement.b;
    switch (statement.kind) {
      case Statement::kMix: x[a] = x[a] * 5 + x[b] + 1; break;
      case Statement::kCopy: x[a] = x[b]; break;
      case Statement::kStore: store(memory, {b}, x[a]); break;
      case Statement::kLoad: x[a] += load_scalar(memory, {b}); break;
      case Statement::kBreak: if_(x[a] % 3 == 0, [] { break_(); }); break;
      case Statement::kContinue: if_(x[a] % 3 == 0, [] { continue_(); }); break;
      case Statement::kIf:
        if_(
            x[a] % 2 == 0, [&] { record(statement.first, x, memory); },
            [&] { record(statement.second, x, memory); });
        break;
      case Statement::kFor:
        for (auto i : range(x[a] % 4)) {
          x[b] += i;
          record(statement.first, x, memory);
        }
    }
  }
}

TEST_P(Control, RandomProgramsMeanWhatTheyDoInCpp) {
  std::mt19937 random(0);
  for (int round = 0; round < (device() == Device::check() ? 500 : 10); ++round) {
    const Program program = random_program(random, 0, false);
    std::vector<uint32_t> variables = counting(kVariables, 1U), memory = counting(kVariables, 10U),
                          actual = memory, results(kVariables);
    run(
        {1},
        [&](const Array<uint32_t, 1>& words, const Array<uint32_t, 1>& out) {
          std::vector<Scalar<uint32_t>> x(variables.begin(), variables.end());
          record(program, x, words);
          for (size_t i = 0; i < kVariables; ++i) store(out, {i}, x[i]);
        },
        actual, results);
    evaluate(program, variables, memory);
    ASSERT_EQ(results, variables) << round;
    ASSERT_EQ(actual, memory) << round;
  }
}

}  // namespace
}  // namespace anytile
