#include "gpu/layout/mma_layouts.h"
#include "gpu/transform/kernel_analysis.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/editor.h"
#include "transform/passes.h"

namespace anytile::gpu {
namespace {

/// In elements. Two of these take half of a multiprocessor's registers.
constexpr int64_t kLargestProductBesideASum = 128 * 128;

/// The only user of `value`, if it is beside its definition and rounds in the usual way.
const Op* sole_plain_user(const analysis::Dataflow& dataflow, Value value) {
  const std::vector<const Op*>& users = dataflow.users(value);
  const bool is_plain = users.size() == 1 && dataflow.block_of(*users[0]) == dataflow.block_of(value) &&
                        users[0]->rounding() == ir::Rounding::NearestEven &&
                        !users[0]->attrs.flag(Attr::FlushToZero);
  return is_plain ? users[0] : nullptr;
}

void fuse(const analysis::Dataflow& dataflow, transform::Editor& editor, const Op& mma,
          std::set<const Op*>& replaced) {
  Op fused = mma;
  Value product = mma.result();
  const Op* user = nullptr;
  const auto other_operand = [&] { return user->operands[user->operands[0] == product]; };
  while ((user = sole_plain_user(dataflow, product)) && user->code == Opcode::MulF) {
    fused.operands.push_back(other_operand());
    product = user->result();
  }
  if (user && user->code == Opcode::Fma && user->operands[2] != product) {
    fused.operands.push_back(other_operand());
    fused.operands[2] = user->operands[2];
  } else if (user && user->code == Opcode::AddF && fused.list().empty()) {
    fused.operands[2] = other_operand();
  } else {
    return;
  }
  if (!replaced.insert(user).second) return;
  fused.results = {user->result()};
  fused.attrs.erase(Attr::Overwrites);
  set_flag(fused.attrs, Attr::Promotes);
  editor.before(*user).append(std::move(fused));
  editor.erase(*user);
}

}  // namespace

void fuse_scales(ir::Function& kernel, PassContext& /*context*/) {
  const analysis::Dataflow dataflow(kernel);
  transform::Editor editor(kernel);
  std::set<const Op*> replaced;
  ir::walk(kernel.body, [&](const Op& op) {
    if (is_wgmma(op) && op.attrs.flag(Attr::Overwrites) &&
        kernel.type(op.result()).size() > kLargestProductBesideASum &&
        kernel.type(op.operands[0]).element.is_float() && kernel.type(op.operands[0]).element.bytes() == 1 &&
        mma_shape(kernel, op).k <= kPartialK)
      fuse(dataflow, editor, op, replaced);
  });
  editor.apply();
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
