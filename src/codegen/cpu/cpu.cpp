#include "codegen/cpu/cpu.h"

#include "codegen/cpu/loop_lowering.h"
#include "codegen/emit/prelude.h"

namespace anytile::codegen::cpu {
namespace {

const std::vector<Helper>& helpers() {
  static const std::vector<Helper> all{
      {R"(f32 at_multiply_add(f32 a, f32 b, f32 c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
})"},
      // Inline, so that it vectorises.
      {R"(f32 at_exp_f32(f32 x) {  // 2^n * e^r with |r| <= ln(2) / 2
  const f32 y = x < -104.0f ? 0.0f : x > 89.0f ? 89.0f : x;
  const f32 shifted = at_multiply_add(y, 1.44269504f, 12582912.0f), n = shifted - 12582912.0f;
  const f32 r = at_multiply_add(n, -1.42860677e-6f, at_multiply_add(n, -0.693145752f, y));
  f32 p = at_multiply_add(r, 1.0f / 5040, 1.0f / 720);
  p = at_multiply_add(p, r, 1.0f / 120);
  p = at_multiply_add(p, r, 1.0f / 24);
  p = at_multiply_add(p, r, 1.0f / 6);
  p = at_multiply_add(p, r, 0.5f);
  p = at_multiply_add(p, r, 1.0f);
  p = at_multiply_add(p, r, 1.0f);
  const i32 whole = (i32)(at_bits32(shifted) - 0x4b400000u), part = whole >> 1;  // 2^n itself may not be normal
  const f32 result = p * at_float32((u32)(part + 127) << 23) * at_float32((u32)(whole - part + 127) << 23);
  return x < -104.0f ? 0.0f : result;
})"},
  };
  return all;
}

}  // namespace

GeneratedKernel generate(const ir::Function& function, const Target& target) {
  const passes::Dataflow dataflow(function);
  LoopLowering lowering(dataflow, target);
  GeneratedKernel kernel;
  kernel.plan.entry = entry_symbol(function.name);
  const std::string code = lowering.lower_kernel(kernel.plan.entry);
  kernel.plan.workspace_bytes = lowering.workspace_bytes();
  std::vector<Helper> all = helpers();
  all.insert(all.end(), lowering.helpers().begin(), lowering.helpers().end());
  kernel.source = prelude(Dialect::C, code, all) + code;
  return kernel;
}

}  // namespace anytile::codegen::cpu
