// One thread's share of a tile, in its registers.
#pragma once

#include "gpu/thread/thread_builder.h"

namespace anytile::gpu {

/// Gives the element in register `r` of a layout.
using Elements = std::function<Val(const Layout& layout, Val r)>;

struct Fragment {
  Val registers;
  Layout layout;
  /// If set, the registers are i32 words that each hold several such elements. They cannot be set one by one.
  std::optional<Scalar> packed = {};

  ir::Element element() const { return packed ? ir::Element{*packed} : registers.type().element; }
  int64_t elements_per_register() const { return layout.register_count() / count_of(registers); }
  /// The element that register `r` of `wanted` has. The two layouts have the same threads.
  Val at(const Layout& wanted, Val r) const;
  Elements elements() const;
};

/// Whether `count` such elements are better kept packed. The platform's compiler would give each a register.
bool fills_words(ir::Element element, int64_t count);

Fragment declare_fragment(ThreadBuilder& out, std::string name, ir::Element element, const Layout& layout,
                          bool is_packed = false);
Fragment fill_fragment(ThreadBuilder& out, std::string name, ir::Element element, const Layout& layout,
                       const Elements& elements, bool is_packed = false);
/// The elements of one word of a packed fragment, side by side.
Val pack_word(Scalar scalar, const Layout& layout, const Elements& elements, Val word);

}  // namespace anytile::gpu
