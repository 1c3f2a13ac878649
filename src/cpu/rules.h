// Decides which element-wise results stay rules, and which are stored. See tiles.h.
#pragma once

#include "cpu/context.h"

namespace anytile::codegen::cpu {

class Rules {
 public:
  explicit Rules(Context& context) : context_(context), costs_(context.out.function()) {}

  void lower(const ir::Op& op);

 private:
  int cost_of(const ir::Op& op) const;
  bool is_reused(ir::Value value) const;
  bool widens_for_plain_loops(const ir::Op& op) const;

  Context& context_;
  ir::ValueMap<int> costs_;  ///< Of computing one element by its rule.
};

void lower_cat(Context& context, const ir::Op& op);

}  // namespace anytile::codegen::cpu
