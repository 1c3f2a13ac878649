#include <array>

#include "ir/text.h"
#include "ir/verifier.h"
#include "support/interrupts.h"
#include "support/support.h"
#include "transform/launch_facts.h"
#include "transform/message_log.h"
#include "transform/passes.h"
#include "transform/static_memory.h"

namespace anytile::transform {

std::span<const Pass> pipeline() {
  static constexpr std::array kPasses{
      // First, because the facts are of the kernel as it was given.
      Pass{"use-launch-facts", use_launch_facts},
      // Early, so that what they add is simplified too.
      Pass{"place-static-memory", [](ir::Function& function) { place_static_memory(function); }},
      Pass{"log-messages", log_messages},
      Pass{"expand", expand},
      // After `expand`, which leaves no access to a view of 4-bit elements.
      Pass{"address-nibbles", address_nibbles},
      Pass{"rewrite-inductions", rewrite_inductions},
      Pass{"simplify", simplify},
      // After `simplify`, which gives a load and a store the same positions.
      Pass{"mask-clamped-loads", mask_clamped_loads},
      // After `simplify`, which folds the paddings and strides that are constants.
      Pass{"raise-affine-accesses", raise_affine_accesses},
      // After raising, which makes views that it can merge.
      Pass{"merge-short-axes", merge_short_axes},
      // After raising, which knows more about an offset that is a constant.
      Pass{"reroll-loops", reroll_loops},
      // Last, because backends decide what to fuse and what to update in place by counting uses.
      Pass{"remove-dead-code", remove_dead_code},
  };
  return kPasses;
}

void finish_pass(std::string_view name, const ir::Function& function, const Dump& dump) {
  try {
    ir::verify(function);
  } catch (const Error& error) {
    throw std::logic_error(fmt::format("after the pass {}, {}", name, error.what()));
  }
  if (dump) dump(name, ir::print(function));
}

void optimise(ir::Function& function, const Dump& dump) {
  if (dump) dump("input", ir::print(function));
  for (const Pass& pass : pipeline()) {
    check_for_interrupts();
    pass.run(function);
    finish_pass(pass.name, function, dump);
  }
  require_short_chains(function);
}

void forget_lower_bounds(ir::Function& function) {
  ir::walk(function.body, [](ir::Op& op) { op.attrs.erase(ir::Attr::Lower); });
}

}  // namespace anytile::transform
