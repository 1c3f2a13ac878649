#include "gpu/lower/fragment.h"

namespace anytile::gpu {

Val Fragment::at(const Layout& wanted, Val r) const {
  const Val index = map_bits(layout.registers_for(wanted), r);
  if (!packed) return get(registers, index);
  const int64_t per_word = elements_per_register();
  return from_word(get(registers, index / per_word) >> index % per_word * (32 / per_word), *packed);
}

Elements Fragment::elements() const {
  return [fragment = *this](const Layout& wanted, Val r) { return fragment.at(wanted, r); };
}

bool fills_words(ir::Element element, int64_t count) {
  return element.bytes() < 4 && ir::bit_width(element.scalar) >= 8 && count * element.bytes() >= 4;
}

Fragment declare_fragment(ThreadBuilder& out, std::string name, ir::Element element, const Layout& layout,
                          bool is_packed) {
  if (!is_packed) return {out.registers(std::move(name), element, layout.register_count()), layout};
  return {out.registers(std::move(name), {Scalar::I32}, layout.register_count() * element.bytes() / 4),
          layout, element.scalar};
}

Fragment fill_fragment(ThreadBuilder& out, std::string name, ir::Element element, const Layout& layout,
                       const Elements& elements, bool is_packed) {
  Fragment fragment = declare_fragment(out, std::move(name), element, layout, is_packed);
  out.repeat(count_of(fragment.registers), 1, [&](Val r) {
    set(fragment.registers, r,
        is_packed ? pack_word(element.scalar, layout, elements, r) : elements(layout, r));
  });
  return fragment;
}

Val pack_word(Scalar scalar, const Layout& layout, const Elements& elements, Val word) {
  const int64_t per_word = 4 / ir::byte_size(scalar);
  Val bits = word.builder->i32(0);
  for (int64_t i = 0; i < per_word; ++i)
    bits = bits | to_word(elements(layout, word * per_word + i)) << i * (32 / per_word);
  return bits;
}

}  // namespace anytile::gpu
