#include "frontend/cpp/recorder.h"
#include "transform/front_end.h"

namespace anytile::detail {
namespace {

using ir::Attr;
using ir::Opcode;
using language::Recorder;
using language::recorder;
using language::refuse;
using language::Scope;

/// Adds an operation that takes a token. `order_accesses` supplies the token later.
void add_ordered(Opcode code, const Values& operands = {}, ir::Attributes attrs = {}) {
  Recorder& out = recorder();
  std::vector<ir::Value> used = out.use(operands);
  used.emplace(used.begin());
  out.add({code, std::move(used), {out.use(out.new_value(ir::Type::token()))}, std::move(attrs)});
}

/// Tile IR's `for` cannot be left early, so such a loop becomes a `loop` with an explicit counter.
void add_as_open_loop(Scope loop) {
  Recorder& out = recorder();
  const Value stop = loop.bounds[1], step = loop.bounds[2];
  Value next = declare(loop.bounds[0]);
  ir::Block& body = out.open(Scope::Kind::Loop).block;
  branch(apply(Function::Less, {next, stop}), {}, [] { jump(Jump::Break); });
  out.add(transform::assignment(loop.block.arguments[0], out.use(next)));
  // The counter never advances past the stop, so it cannot wrap. The distance to the stop fits the unsigned
  // type.
  const DType distance = language::unsigned_like(stop.type);
  const Value has_room = apply(
      Function::Less, {convert(step, distance), convert(apply(Function::Subtract, {stop, next}), distance)});
  assign(next, select(has_room, apply(Function::Add, {next, step}), stop));
  std::ranges::move(loop.block.ops, std::back_inserter(body.ops));
  out.add({Opcode::Loop, {}, {}, {}, {out.close(Opcode::Continue).block}});
}

/// A value that printf can take, and its conversion.
std::pair<Value, std::string_view> printable(Value x) {
  if (is_float(x.type)) return {x.type == DType::Float64 ? x : convert(x, DType::Float32), "%f"};
  if (x.type == DType::Int64 || x.type == DType::UInt64) return {x, is_signed(x.type) ? "%lld" : "%llu"};
  return x.type == DType::UInt32 ? std::pair(x, "%u") : std::pair(convert(x, DType::Int32), "%d");
}

}  // namespace

Value grid_value(int axis, bool is_count) {
  if (axis < 0 || axis > 2) refuse("the grid has axes 0, 1 and 2, and no axis {}", axis);
  Recorder& out = recorder();
  Values results(3);
  for (Value& result : results) result = out.new_value(ir::Type::tile(ir::Scalar::I32), DType::Int32);
  out.add({is_count ? Opcode::GridSize : Opcode::BlockId, {}, out.use(results)});
  return results[axis];
}

void branch(Value condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  Recorder& out = recorder();
  const Here here = out.location();
  ir::Op op{Opcode::If, {out.use(condition)}};
  for (const std::function<void()>* side : {&then, &otherwise}) {
    out.open(Scope::Kind::Branch);
    if (*side) (*side)();
    at(here);
    op.regions.push_back(out.close(Opcode::Yield).block);
  }
  out.add(std::move(op));
}

void check_step(int64_t step) {
  if (step < 1) refuse("the step of a range is {}; it must be positive", step);
}

Value begin_loop(Value start, Value stop, Value step) {
  Recorder& out = recorder();
  Scope& loop = out.open(Scope::Kind::Loop);
  loop.bounds = {start, stop, step};
  const Value counter = out.new_value(out.type(start), start.type);
  loop.block.arguments.push_back(out.use(counter));
  return counter;
}

void begin_loop() { recorder().open(Scope::Kind::Loop); }

void end_loop() {
  Recorder& out = recorder();
  Scope loop = out.close(Opcode::Continue);
  if (loop.bounds.empty()) return out.add({Opcode::Loop, {}, {}, {}, {std::move(loop.block)}});
  if (loop.is_left) return add_as_open_loop(std::move(loop));
  ir::Attributes attrs;
  if (!is_signed(loop.bounds[0].type)) attrs.set(Attr::UnsignedCompare, 1);
  out.add({Opcode::For, out.use(loop.bounds), {}, std::move(attrs), {std::move(loop.block)}});
}

void abandon_loop(Here loop) noexcept {
  if (Recorder* out = Recorder::active())
    out->defer_error(
        fmt::format("{}:{}: C++'s break or return left this loop of the kernel; use break_() or return_()",
                    loop.file, loop.line));
}

void jump(Jump kind) {
  Recorder& out = recorder();
  if (out.scopes().back().kind == Scope::Kind::Combiner)
    refuse("the function of a reduction or scan cannot jump");
  bool is_in_loop = false;
  for (auto scope = out.scopes().rbegin(); scope != out.scopes().rend(); ++scope) {
    if (scope->kind != Scope::Kind::Loop) continue;
    scope->is_left |= kind == Jump::Return || (kind == Jump::Break && !is_in_loop);
    is_in_loop = true;
  }
  if (!is_in_loop && kind != Jump::Return)
    refuse("break_ and continue_ need a loop of the kernel: for over a range, or while_");
  out.add({kind == Jump::Break ? Opcode::Break : kind == Jump::Continue ? Opcode::Continue : Opcode::Return});
}

void wait_for_prerequisites() { add_ordered(Opcode::WaitForPrerequisites); }
void launch_dependents() { add_ordered(Opcode::LaunchDependents); }

void print(const std::vector<Printed>& items) {
  std::string format;
  Values tiles;
  for (const Printed& item : items) {
    for (const char c : item.text) format.append(c == '%' ? 2 : 1, c);
    if (item.tile) {
      const auto [tile, conversion] = printable(*item.tile);
      tiles.push_back(tile);
      format += conversion;
    }
    format += &item == &items.back() ? '\n' : ' ';
  }
  add_ordered(Opcode::Print, tiles, {{Attr::Text, format}});
}

void print(const std::string& format, const Values& tiles) {
  Values promoted;
  for (const Value tile : tiles) promoted.push_back(printable(tile).first);
  add_ordered(Opcode::Print, promoted, {{Attr::Text, format}});
}

void require(Value condition, const std::string& message) {
  recorder().add({Opcode::Assert, {recorder().use(condition)}, {}, {{Attr::Text, message}}});
}

}  // namespace anytile::detail
