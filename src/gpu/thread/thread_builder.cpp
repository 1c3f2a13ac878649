#include "gpu/thread/thread_builder.h"

#include "transform/rewriter.h"

namespace anytile::gpu {
namespace {

Val as_index(Val registers, Operand index) {
  return index.val ? index.val : registers.builder->i32(index.integer);
}

template <typename... Blocks>
std::vector<ir::Block> regions_of(Blocks... blocks) {
  std::vector<ir::Block> regions;
  (regions.push_back(std::move(blocks)), ...);
  return regions;
}

}  // namespace

Val ThreadBuilder::registers(std::string name, ir::Element element, int64_t count) {
  return add(Opcode::Registers, {}, {{ir::Type::Kind::Registers, element, {count}}},
             {{Attr::Text, std::move(name)}})[0];
}

Val ThreadBuilder::variable(std::string name, Val initial) {
  const Val made = registers(std::move(name), initial.type().element);
  set(made, 0, initial);
  return made;
}

Val ThreadBuilder::buffer(int64_t bytes, int64_t alignment, Val pipeline, ir::Attributes attrs) {
  attrs.set(Attr::Bytes, bytes);
  attrs.set(Attr::Alignment, alignment);
  return add(Opcode::Buffer, {pipeline}, {{ir::Type::Kind::Buffer}}, std::move(attrs))[0];
}

void ThreadBuilder::repeat(int64_t count, int64_t step, const std::function<void(Val)>& body) {
  const bool is_rolled = are_loops_rolled_ && count > kMaxRegisters / 8;
  repeat(count, step,
         is_rolled                ? Unroll::Never
         : count <= kMaxRegisters ? Unroll::Always
                                  : Unroll::Default,
         body);
}

void ThreadBuilder::repeat(int64_t count, int64_t step, Unroll unroll, const std::function<void(Val)>& body) {
  if (count <= step) return group([&] { body(i32(0)); });
  ir::Block block = region({i32_type()}, [&](std::span<const Val> counter) { body(counter[0]); });
  add(Opcode::Repeat, {}, {}, {{Attr::Count, count}, {Attr::Step, step}, {Attr::Unroll, number(unroll)}},
      regions_of(std::move(block)));
}

void ThreadBuilder::group(const Body& body) {
  add(Opcode::Repeat, {}, {}, {{Attr::Count, 1}, {Attr::Step, 1}},
      regions_of(region({i32_type()}, [&](auto) { body(); })));
}

void ThreadBuilder::when(Val condition, const Body& body, const Body& otherwise) {
  if (const std::optional<uint64_t> known = condition.constant()) return group(*known ? body : otherwise);
  ir::Block taken = region(body);
  add(Opcode::When, {condition}, {}, {}, regions_of(std::move(taken), region(otherwise)));
}

void ThreadBuilder::branch(Val condition, const Body& body) {
  ir::Block taken = region(body);
  add(Opcode::If, {condition}, {}, {}, regions_of(std::move(taken), region([] {})));
}

void ThreadBuilder::with_rolled_loops(bool are_rolled, const Body& body) {
  const bool outer = std::exchange(are_loops_rolled_, are_rolled);
  body();
  are_loops_rolled_ = outer;
}

Val get(Val registers, Operand index) {
  return registers.builder->add(Opcode::Get, {registers, as_index(registers, index)},
                                {ir::Type::tile(registers.type().element)})[0];
}

void set(Val registers, Operand index, Val value) {
  registers.builder->add(Opcode::Set, {registers, as_index(registers, index), value});
}

Val to_word(Val value) {
  return resize(convert(Opcode::Bitcast, value, transform::integer_like(value.type().scalar())), Scalar::I32);
}

Val from_word(Val word, Scalar scalar) {
  return convert(Opcode::Bitcast, resize(word, transform::integer_like(scalar)), scalar);
}

Val cast(Val value, Scalar to, bool is_signed) {
  if (ir::is_float(value.type().scalar())) return convert(Opcode::FToF, value, to);
  return ir::is_float(to) ? convert(Opcode::IToF, value, to, {{Attr::Signed, is_signed}})
                          : resize(value, to, is_signed);
}

}  // namespace anytile::gpu
