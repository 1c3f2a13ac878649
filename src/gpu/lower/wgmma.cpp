// MMAs on Hopper's tensor cores. Starting one and waiting for it are separate operations.
#include "gpu/layout/mma_layouts.h"
#include "gpu/lower/operations.h"

namespace anytile::gpu {
namespace {

/// Of one partial sum that is promoted. It leaves registers for the accumulator.
constexpr int64_t kPartialN = 128;

void pin(ThreadBuilder& out, Val registers) { out.add(Opcode::Pin, {registers}); }

class Wgmma {
 public:
  Wgmma(Context& context, const Op& op)
      : context_(context),
        out_(context.out),
        op_(op),
        shape_(mma_shape(context.kernel.function, op)),
        layout_(context.layout_of(op.result())),
        group_(out_.special(Special::Warp) / kWarpsInGroup) {
    const int64_t own_columns = ((layout_.registers.reach() | layout_.lanes.reach()) & (shape_.n - 1)) + 1;
    // ptxas wants each instruction to fit in the registers that a thread starts with, which two CTAs halve.
    const bool is_narrow =
        op.attrs.flag(Attr::Promotes) || context.kernel.function.attrs.get(Attr::Occupancy) > 1;
    n_ = std::min(own_columns, is_narrow ? kPartialN : kWgmmaMaxN);
  }

  void lower() {
    if (op_.attrs.flag(Attr::AInRegisters)) a_ = registers_of_a();
    const ir::Element element = context_.type(op_.result()).element;
    const std::optional<Fragment>& given = context_.fragments[op_.operands[2]];
    const Fragment accumulators =
        given && op_.attrs.flag(Attr::InPlace) ? *given
        : op_.attrs.flag(Attr::Overwrites)
            ? declare_fragment(out_, "accumulator", element, layout_)
            : fill_fragment(out_, "accumulator", element, layout_, context_.elements(op_.operands[2]));
    for (size_t i = a_ ? 1 : 0; i < 2; ++i) locate(i);
    op_.attrs.flag(Attr::Promotes)
        ? add_partial_sums(accumulators.registers)
        : issue(accumulators.registers, 0, 0, shape_.k, op_.attrs.flag(Attr::Overwrites));
    context_.bind(op_.result(), accumulators);
  }

 private:
  struct Operand {
    WgmmaOperand seen = {};
    Val buffer = {}, offset = {};  ///< Of this warpgroup's part.
  };

  Fragment registers_of_a() {
    const ir::Element element = context_.type(op_.operands[0]).element;
    const Layout wanted = wgmma_operand_layout(shape_, element.bytes(), context_.threads);
    const Fragment a = declare_fragment(out_, "a", element, wanted, true);
    out_.repeat(count_of(a.registers), 1, [&](Val r) {
      const Val word = context_.word(op_.operands[0], wanted, r);
      set(a.registers, r,
          op_.attrs.flag(Attr::CopiesA) ? out_.add(Opcode::Shuffle, {word, context_.lane()}, {i32_type()})[0]
                                        : word);
    });
    pin(out_, a.registers);
    return a;
  }

  void locate(size_t i) {
    const SharedTile& tile = context_.shared_tiles.at(op_.operands[i]);
    const std::optional<WgmmaOperand> seen = as_wgmma_operand(context_.type(op_.operands[i]), i);
    if (!seen) throw std::logic_error("wgmma cannot read its operand");
    operands_[i] = {*seen, tile.buffer};
    LinearMap by_group{{layout_.warps.bases.begin() + exponent_of(kWarpsInGroup), layout_.warps.bases.end()}};
    for (uint32_t& base : by_group.bases) base = start(i, base, 0);
    operands_[i].offset = tile.base + map_bits(by_group, group_);
  }

  /// In bytes, for a position in the accumulator. It is linear in the position's bits, so parts add.
  int64_t start(size_t operand, uint32_t position, int64_t k) const {
    const int64_t across = operand == 0 ? position / shape_.n : position % shape_.n;
    const WgmmaOperand& seen = operands_[operand].seen;
    return seen.is_k_major ? seen.matrix.start_of(k, across) : seen.matrix.start_of(across, k);
  }

  Val first_word(const Fragment& a, uint32_t position, int64_t k) const {
    uint32_t element = 0;
    for (uint32_t rest = position / shape_.n * shape_.k + k; rest != 0; rest &= rest - 1)
      element |= a.layout.registers.source_of(rest & -rest);
    return out_.i32(element / a.elements_per_register());
  }

  ir::Attributes attributes() const {
    ir::Attributes attrs = operand_types(context_, op_);
    attrs.set(Attr::Count, n_);
    for (size_t i = a_ ? 1 : 0; i < 2; ++i) {
      const WgmmaOperand& seen = operands_[i].seen;
      attrs.set(i == 0 ? Attr::AMatrix : Attr::BMatrix,
                ir::Integers{seen.matrix.swizzle_bytes(), seen.matrix.outer * seen.matrix.swizzle_bytes(),
                             seen.is_k_major});
    }
    return attrs;
  }

  /// Starts adding a run of K to `into`, which stands for the accumulator's registers from `first` on.
  void issue(Val into, int64_t first, int64_t first_k, int64_t length, bool overwrites,
             bool is_reused = false) {
    const int64_t step = kWgmmaKBytes / context_.type(op_.operands[0]).element.bytes();
    ir::Attributes attrs = attributes();
    out_.group([&] {
      if (!overwrites) pin(out_, into);
      if (op_.attrs.flag(Attr::TakesTurn)) out_.sync(Sync::TakeTurn, {}, group_ + kFirstTurnBarrier);
      out_.sync(Sync::BeginMmas);
      for (int64_t k = first_k; k < first_k + length; k += step)
        for (int64_t r = 0; r < count_of(into); r += n_ / 2) {
          const uint32_t position = layout_.registers(first + r);
          set_flag(attrs, Attr::Overwrites, overwrites && k == first_k);
          set_flag(attrs, Attr::InPlace, is_reused && k == first_k);
          out_.add(Opcode::Wgmma,
                   {into, out_.i32(r), a_ ? a_->registers : operands_[0].buffer,
                    a_ ? first_word(*a_, position, k) : operands_[0].offset + start(0, position, k),
                    operands_[1].buffer, operands_[1].offset + start(1, position, k)},
                   {}, attrs);
        }
      out_.sync(Sync::CommitMmas);
      if (op_.attrs.flag(Attr::PassesTurn))
        out_.sync(Sync::PassTurn, {},
                  (group_ + 1) % (context_.threads.warps / kWarpsInGroup) + kFirstTurnBarrier);
    });
  }

  /// The last scale is fused with the addition.
  Val added(Val sum, Val part, Val r) {
    for (const Value& scale : op_.list()) {
      const Val factor = context_.element(scale, layout_, r);
      if (&scale == &op_.list().back()) return out_.pure(Opcode::Fma, {part, factor, sum}, sum.type());
      part = out_.pure(Opcode::MulF, {part, factor}, sum.type());
    }
    return out_.pure(Opcode::AddF, {sum, part}, sum.type());
  }

  void add_partial_sums(Val accumulators) {
    const Val part = out_.registers("partial", {Scalar::F32}, n_ / 2);
    for (int64_t k = 0; k < shape_.k; k += kPartialK)
      for (int64_t first = 0; first < count_of(accumulators); first += n_ / 2) {
        // Within a basic block, ptxas misses that a wgmma changes the first of these registers. If two parts
        // were added to the same number, such as zero, it would use the earlier sum for both.
        if (k + first > 0) out_.sync(Sync::EndBasicBlock);
        issue(part, first, k, std::min(shape_.k, kPartialK), true, k + first > 0);
        out_.sync(Sync::WaitMmas);
        pin(out_, part);
        out_.repeat(n_ / 2, 1, [&](Val r) {
          set(accumulators, r + first, added(get(accumulators, r + first), get(part, r), r + first));
        });
        pin(out_, accumulators);  // Or else the next part would start first, in yet more registers.
      }
  }

  Context& context_;
  ThreadBuilder& out_;
  const Op& op_;
  MmaShape shape_;
  Layout layout_;  ///< Of the accumulator.
  Val group_;
  int64_t n_;  ///< Of one instruction.
  std::array<Operand, 2> operands_;
  std::optional<Fragment> a_;  ///< In place of the first of those.
};

}  // namespace

void lower_wgmma(Context& context, const Op& op) { Wgmma(context, op).lower(); }

void lower_mma_wait(Context& context, const Op& op) {
  if (op.attrs.flag(Attr::HidesWork)) context.out.sync(Sync::EndBasicBlock);
  context.out.sync(Sync::WaitMmas, {{Attr::Pending, op.attrs.get(Attr::Pending)}});
  for (const Value accumulator : op.operands)
    if (const std::optional<Fragment>& accumulators = context.fragments[accumulator])
      pin(context.out, accumulators->registers);
}

}  // namespace anytile::gpu
