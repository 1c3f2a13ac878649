#include "codegen/choices.h"

#include "support/support.h"

namespace anytile::codegen {
namespace {

constexpr int kMaxWarps = 32;

}  // namespace

void pin(ir::Function& function, const Choices& choices) {
  if (choices == Choices{}) return;
  ir::Hints hints{{kPinnedTarget, "warps", choices.warps},
                  {kPinnedTarget, "stages", choices.stages},
                  {kPinnedTarget, "cluster", choices.cluster}};
  for (const auto& [attr, value] : function.attrs)
    if (const auto* others = std::get_if<ir::Hints>(&value))
      hints.insert(hints.end(), others->begin(), others->end());
  function.attrs.set(ir::Attr::Hints, std::move(hints));
  pinned_choices(function);
}

Choices pinned_choices(const ir::Function& function) {
  const auto power_of_two = [&](std::string_view name, int most) {
    const int64_t number = function.attrs.hint(kPinnedTarget, name).value_or(0);
    if (number != 0 && (!is_power_of_two(number) || number > most))
      fail("`{}` is {}; it must be a power of two up to {}", name, number, most);
    return static_cast<int>(number);
  };
  const int64_t stages = function.attrs.hint(kPinnedTarget, "stages").value_or(0);
  if (stages != 0 && (stages < 2 || stages > kMaxStages))
    fail("`stages` is {}; it must be from 2 to {}", stages, kMaxStages);
  return {power_of_two("warps", kMaxWarps), static_cast<int>(stages), power_of_two("cluster", kMaxCluster)};
}

}  // namespace anytile::codegen
