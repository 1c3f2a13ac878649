#include "analysis/dataflow.h"
#include "analysis/memory_effects.h"
#include "gpu/transform/scheduling_passes.h"
#include "transform/passes.h"

namespace anytile::gpu {

namespace {

/// The sets of tokens that lead to each other. A fresh token orders nothing, so it joins none.
class TokenChains {
 public:
  explicit TokenChains(const ir::Function& kernel) : dataflow_(kernel), leaders_(kernel) {
    for (const analysis::Flow& flow : analysis::control_flows(kernel)) join(flow.from, flow.to);
    ir::walk(kernel.body, [&](const Op& op) {
      for (const Value operand :
           op.regions.empty() && !op.results.empty() ? op.operands : std::vector<Value>())
        join(operand, op.results.back());
    });
  }

  Value leader_of(Value token) {
    for (; leaders_[token]; token = leaders_[token])
      if (const Value further = leaders_[leaders_[token]]) leaders_[token] = further;
    return token;
  }

 private:
  void join(Value from, Value to) {
    if (!from || !dataflow_.function().type(from).is_token()) return;
    const Op* source = dataflow_.definition(from);
    if (!(source && source->code == Opcode::MakeToken) && leader_of(from) != leader_of(to))
      leaders_[leader_of(to)] = leader_of(from);
  }

  const analysis::Dataflow dataflow_;
  ir::ValueMap<Value> leaders_;
};

}  // namespace

void resolve_tokens(ir::Function& kernel, PassContext& /*context*/) {
  const analysis::MemoryEffects effects(kernel);
  TokenChains chains(kernel);
  ir::walk(kernel.body, [&](Op& op) {
    if (!op.is_access()) return;
    set_flag(op.attrs, Attr::ReadOnly, is_load(op) && effects.is_read_only(op));
    set_flag(op.attrs, Attr::Follows, effects.has_earlier_conflict(op));
    set_flag(op.attrs, Attr::Precedes, effects.has_later_conflict(op));
    if (op.attrs.flag(Attr::Follows) || op.attrs.flag(Attr::Precedes))
      op.attrs.set(Attr::Chain, chains.leader_of(op.results.back()).id + 1);
    op.operands[ir::info(op.code).single_operands() - 1] = {};
  });
  transform::remove_dead_code(kernel);
}

}  // namespace anytile::gpu
