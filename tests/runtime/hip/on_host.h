// What generated HIP source takes from an AMD GPU, for `host_clang`. LANES is the size of a wave.
#pragma once

#include "block.h"

static const RunningBlock* running;
alignas(16) static char shared_memory[64 << 10];

template <typename... P>
void enter(void (*entry)(P...), const RunningBlock* block) {
  running = block;
  if (block->thread == 0) __builtin_memset(shared_memory, 0xcd, sizeof shared_memory);
  void** next = block->parameters;
  struct InOrder {
    InOrder(void (*entry)(P...), P... values) { entry(values...); }
  } call{entry, *static_cast<P*>(*next++)...};
  for (unsigned i = block->shared_bytes; block->thread == 0 && i < sizeof shared_memory; ++i)
    if (shared_memory[i] != '\xcd') __builtin_trap();  // It used more than it was launched with.
}

struct Meeting {
  unsigned arrived, round;

  void wait_for(unsigned count) {
    const unsigned own = round;
    if (++arrived == count) arrived = 0, ++round;
    while (round == own) running->end_turn();
  }
};

/// What each lane of this thread's wave gives.
template <typename T>
struct Wave {
  explicit Wave(T own) {
    static Meeting meetings[1024 / LANES];
    static T given[1024 / LANES][LANES];
    const unsigned wave = running->thread / LANES;
    given[wave][running->thread % LANES] = own;
    meetings[wave].wait_for(LANES);
    __builtin_memcpy(lanes, given[wave], sizeof lanes);
    meetings[wave].wait_for(LANES);
  }

  T lanes[LANES];
};

static Meeting of_block;
#define __builtin_amdgcn_s_barrier() of_block.wait_for(running->threads)
#define __builtin_amdgcn_fence(...)
#define __builtin_amdgcn_s_sleep(...)
#define __builtin_amdgcn_workitem_id_x() running->thread
#define __builtin_amdgcn_workgroup_id_x() running->index[0]
#define __builtin_amdgcn_workgroup_id_y() running->index[1]
#define __builtin_amdgcn_workgroup_id_z() running->index[2]
#define __builtin_amdgcn_grid_size_x() (running->blocks_x * running->threads)
#define __builtin_amdgcn_ds_bpermute(address, x) Wave<unsigned>(x).lanes[(address) / 4 % LANES]

#define OCML(name)                                                                 \
  extern "C" float __ocml_##name##_f32(float x) { return __builtin_##name##f(x); } \
  extern "C" double __ocml_##name##_f64(double x) { return __builtin_##name(x); }
#define OCML2(name)                                                                            \
  extern "C" float __ocml_##name##_f32(float x, float y) { return __builtin_##name##f(x, y); } \
  extern "C" double __ocml_##name##_f64(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
OCML(exp) OCML(exp2) OCML(log) OCML(log2) OCML(sin) OCML(cos) OCML(tan) OCML(sinh) OCML(cosh) OCML(tanh) OCML(erf)
OCML2(pow) OCML2(atan2) OCML2(fmod)
extern "C" float __ocml_rsqrt_f32(float x) { return 1 / __builtin_sqrt(x); }
extern "C" double __ocml_rsqrt_f64(double x) { return 1 / __builtin_sqrt(x); }
// clang-format on

struct Bfloat16 {
  unsigned short bits;
  operator float() const { return __builtin_bit_cast(float, static_cast<unsigned>(bits) << 16); }
};

/// D = A B + D, of `Size` rows and columns. Lane l has a run of row l % Size of A, and of that column of B
/// and D. MFMA shares K out among the groups of `Size` lanes; in WMMA both groups hold all of it.
template <int Size, typename A, typename B = A, typename Factor, typename Sums>
Sums product(Factor a, Factor b, Sums d) {
  constexpr bool kIsWmma = LANES == 32;
  constexpr int kGroups = LANES / Size, kRun = sizeof(Factor) / sizeof(A);
  const Wave<Factor> as(a), bs(b);
  const int lane = running->thread % LANES, column = lane % Size, group = lane / Size;
  for (int r = 0; r < Size / kGroups; ++r) {
    const int row = kIsWmma ? 2 * r + group : r / 4 * 4 * kGroups + 4 * group + r % 4;
    for (int g = kIsWmma ? group : 0; g < (kIsWmma ? group + 1 : kGroups); ++g)
      for (int k = 0; k < kRun; ++k)
        d[r] += static_cast<decltype(+d[0])>(reinterpret_cast<const A*>(&as.lanes[g * Size + row])[k]) *
                reinterpret_cast<const B*>(&bs.lanes[g * Size + column])[k];
  }
  return d;
}

template <typename Factor, typename Sums>
Sums integer_wmma(bool is_a_signed, Factor a, bool is_b_signed, Factor b, Sums d) {
  using S = signed char;
  using U = unsigned char;
  if (is_a_signed) return is_b_signed ? product<16, S, S>(a, b, d) : product<16, S, U>(a, b, d);
  return is_b_signed ? product<16, U, S>(a, b, d) : product<16, U, U>(a, b, d);
}

#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, d, ...) product<16, _Float16>(a, b, d)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, d, ...) product<16, Bfloat16>(a, b, d)
#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, d, ...) product<16, float>(a, b, d)
#define __builtin_amdgcn_mfma_i32_16x16x16i8(a, b, d, ...) product<16, signed char>(a, b, d)
#define __builtin_amdgcn_mfma_i32_16x16x32_i8(a, b, d, ...) product<16, signed char>(a, b, d)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, d) product<16, _Float16>(a, b, d)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, d) product<16, Bfloat16>(a, b, d)
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(is_a_signed, a, is_b_signed, b, d, clamps) \
  integer_wmma(is_a_signed, a, is_b_signed, b, d)
