#include "codegen/emit/atomics.h"

#include "codegen/emit/scalar.h"
#include "support/support.h"

namespace anytile::codegen {
namespace {

using fmt::format;
using ir::AtomicMode;
using ir::Attr;
using ir::Opcode;
using ir::Scalar;
using ir::Semantics;

constexpr int kHipGpuScope = 4, kHipSystemScope = 5;

class Atomic {
 public:
  Atomic(Dialect dialect, const ir::Op& op, Scalar scalar)
      : dialect_(dialect),
        op_(op),
        scalar_(scalar),
        type_(c_type({scalar})),
        bits_(std::array{Scalar::I8, Scalar::I16, Scalar::I32,
                         Scalar::I64}[exponent_of(ir::byte_size(scalar))]),
        mode_(op.code == Opcode::StorePtr ? AtomicMode::Exchange
                                          : op.attrs.get<AtomicMode>(Attr::AtomicMode)),
        is_system_wide_(op.attrs.get<ir::MemoryScope>(Attr::Scope) == ir::MemoryScope::System) {}

  Helper helper() const {
    const auto semantics = op_.attrs.get<Semantics>(Attr::Semantics);
    const auto fence_if = [&](Semantics side) {
      return (semantics == side || semantics == Semantics::AcquireRelease) && !orders_itself()
                 ? format("  {}\n", fence(dialect_, op_.attrs.get<ir::MemoryScope>(Attr::Scope)))
                 : "";
    };
    return {
        format("{0} at_{1}_{2}_{3}_{4}{5:d}(GLOBAL u8* place, {0} first, {0} second) {{\n  {0} old;\n{6}  "
               "{7}\n{8}  return old{9};\n}}",
               type_, op_.name(), ir::name_of(scalar_), static_cast<int>(mode_), static_cast<int>(semantics),
               is_system_wide_, fence_if(Semantics::Release), body(), fence_if(Semantics::Acquire),
               scalar_ == Scalar::I1 ? " != 0" : "")};
  }

 private:
  std::string_view suffix() const { return is_system_wide_ ? "_system" : ""; }

  Expr updated() const {
    if (op_.code == Opcode::AtomicCas)
      return format("{} == {} ? second : old", bitcast(scalar_, bits_, "old"),
                    bitcast(scalar_, bits_, "first"));
    const auto pick = [&](bool is_signed, char relation) {
      return format("{} {} {} ? old : first", is_signed ? as_signed(scalar_, "old") : "old", relation,
                    is_signed ? as_signed(scalar_, "first") : "first");
    };
    switch (mode_) {
      case AtomicMode::And: return "old & first";
      case AtomicMode::Or: return "old | first";
      case AtomicMode::Xor: return "old ^ first";
      case AtomicMode::Add:
      case AtomicMode::AddF:
        return narrow(scalar_, format("{} + {}", widen(scalar_, "old"), widen(scalar_, "first")));
      case AtomicMode::Max: return pick(true, '>');
      case AtomicMode::Min: return pick(true, '<');
      case AtomicMode::UnsignedMax: return pick(false, '>');
      case AtomicMode::UnsignedMin: return pick(false, '<');
      default: return "first";
    }
  }

  /// An instruction that acquires needs no fence after it, which would wait for all of the thread's accesses.
  bool orders_itself() const {
    return op_.family() == ir::Family::Write && op_.code != Opcode::StorePtr && scalar_ != Scalar::BF16 &&
           cuda_instruction();
  }

  std::optional<std::string> cuda_instruction() const {
    const bool swaps = op_.code == Opcode::AtomicCas;
    if (dialect_ != Dialect::Cuda) return std::nullopt;
    constexpr std::array<std::string_view, 5> kOrders{"relaxed", "relaxed", "acquire", "release", "acq_rel"};
    const int width = ir::bit_width(scalar_);
    const bool adds_halves = mode_ == AtomicMode::AddF && width == 16;
    if (width < 32 && !adds_halves) return std::nullopt;
    constexpr std::array<std::string_view, 10> kInstructions{"and.b", "or.b",  "xor.b", "add.u", "add.f",
                                                             "max.s", "min.s", "max.u", "min.u", "exch.b"};
    const std::string instruction =
        adds_halves ? format("add.noftz.{}", ir::name_of(scalar_))
                    : format("{}{}", swaps ? "cas.b" : kInstructions[static_cast<size_t>(mode_)], width);
    const char constraint = type_ == "f32"   ? 'f'
                            : type_ == "f64" ? 'd'
                            : width == 16    ? 'h'
                            : width == 32    ? 'r'
                                             : 'l';
    return format(
        R"(asm volatile("atom.{3}.{0}.{1} %0, [%1], %2{4};" : "={2}"(old) : "l"(place), "{2}"(first), "{2}"(second) : "memory");)",
        is_system_wide_ ? "sys" : "gpu", instruction, constraint, kOrders[op_.attrs.get(Attr::Semantics)],
        swaps ? ", %3" : "");
  }

  std::optional<std::string> hip_instruction() const {
    if (op_.code == Opcode::AtomicCas || ir::bit_width(scalar_) < 32) return std::nullopt;
    constexpr std::array<std::string_view, 10> kNames{"fetch_and", "fetch_or",  "fetch_xor", "fetch_add",
                                                      "fetch_add", "fetch_max", "fetch_min", "fetch_max",
                                                      "fetch_min", "exchange"};
    const bool is_signed = mode_ == AtomicMode::Max || mode_ == AtomicMode::Min;
    return format("old = __hip_atomic_{}(({}*)place, first, __ATOMIC_RELAXED, {});",
                  kNames[static_cast<size_t>(mode_)], is_signed ? ir::name_of(scalar_) : type_,
                  is_system_wide_ ? kHipSystemScope : kHipGpuScope);
  }

  std::string body() const {
    if (op_.code == Opcode::LoadPtr) return format("old = *(volatile GLOBAL {}*)place;", type_);
    if (op_.code == Opcode::StorePtr) return format("*(volatile GLOBAL {}*)place = old = first;", type_);
    const std::optional<std::string> instruction =
        dialect_ == Dialect::Hip ? hip_instruction() : cuda_instruction();
    if (instruction && scalar_ == Scalar::BF16)
      return format("\n#if __CUDA_ARCH__ >= 900\n  {}\n#else\n  {}\n#endif", *instruction, swapping_loop());
    return instruction ? *instruction : swapping_loop();
  }

  std::string swapping_loop() const {
    // A GPU swaps at least four bytes, so the neighbours of a smaller element are written back as they were.
    const Scalar word = dialect_ == Dialect::C ? bits_ : working_type(bits_);
    const std::string swap =
        dialect_ == Dialect::C || dialect_ == Dialect::Hip ? "__sync_val_compare_and_swap(word"
        : dialect_ == Dialect::OpenCl
            ? (word == Scalar::I64 ? "atom_cmpxchg(word" : "atomic_cmpxchg(word")
            : format("atomicCAS{}((unsigned{}*)word", suffix(), word == Scalar::I64 ? " long long" : "");
    return format(R"(const u32 skipped = (u64)place % sizeof({0});
  volatile GLOBAL {0}* word = (volatile GLOBAL {0}*)(place - skipped);
  for ({0} seen = 0, expected = 1; seen != expected;) {{
    expected = seen;
    const {1} bits = ({1})(seen >> 8 * skipped);
    old = {2};
    const {3} next = {4};
    seen = {5}, expected, ({0})(expected ^ ({0})({1})(bits ^ {6}) << 8 * skipped));
  }})",
                  c_type({word}), c_type({bits_}), bitcast(bits_, scalar_, "bits"), type_, updated(), swap,
                  bitcast(scalar_, bits_, "next"));
  }

  Dialect dialect_;
  const ir::Op& op_;
  Scalar scalar_;
  std::string_view type_;
  Scalar bits_;  ///< The integer of the same size.
  AtomicMode mode_;
  bool is_system_wide_;
};

}  // namespace

std::string fence(Dialect dialect, ir::MemoryScope scope) {
  const bool is_system_wide = scope == ir::MemoryScope::System;
  if (dialect == Dialect::C) return "__atomic_thread_fence(__ATOMIC_SEQ_CST);";
  if (dialect == Dialect::Hip)
    return format("__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, \"{}\");", is_system_wide ? "" : "agent");
  return dialect == Dialect::OpenCl
             ? format("{}();", kDeviceFence)
             : format(R"(asm volatile("fence.acq_rel.{};" ::: "memory");)", is_system_wide ? "sys" : "gpu");
}

Helper atomic_helper(Dialect dialect, const ir::Op& op, Scalar scalar) {
  return Atomic(dialect, op, scalar).helper();
}

}  // namespace anytile::codegen
