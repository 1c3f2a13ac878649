#include "frontend/cpp/recorder.h"

#include <atomic>

#include "ir/verifier.h"
#include "transform/front_end.h"
#include "transform/passes.h"

namespace anytile::language {
namespace {

using ir::Opcode;
using ir::Type;
using Kind = detail::Parameter::Kind;

thread_local Recorder* active_recorder = nullptr;
std::atomic<uint32_t> recordings_begun = 0;

}  // namespace

Recorder::Recorder(const std::string& name, std::span<const detail::Parameter> parameters)
    : parameters_(parameters), number_(++recordings_begun), outer_(std::exchange(active_recorder, this)) {
  recording_.function.name = name;
  ir::Block& body = open(Scope::Kind::Kernel).block;
  for (const detail::Parameter& parameter : parameters) {
    Values& values = parameter_values_.emplace_back();
    const auto add_parameter = [&](DType type, bool is_pointer = false) {
      values.push_back(new_value(Type::tile(ir::Element{scalar_of(type), is_pointer}), type));
      body.arguments.push_back(use(values.back()));
    };
    if (parameter.kind == Kind::Scalar) add_parameter(parameter.type);
    if (parameter.kind == Kind::List) {
      add_parameter(DType::Int64, true);
      add_parameter(DType::Int32);
    }
    if (parameter.kind == Kind::Array) {
      add_parameter(parameter.type, true);
      for (size_t i = 0; i < 2 * parameter.rank; ++i) add_parameter(parameter.index);
      note_array(parameter_values_.size() - 1, values);
    }
  }
}

Recorder::~Recorder() { active_recorder = outer_; }

Recorder* Recorder::active() { return active_recorder; }

void Recorder::note_array(size_t parameter, const Values& words) {
  // The parameters are the first values, so a parameter's id is also its index.
  recording_.arrays.push_back({parameter_values_[parameter][0].id, use(words)});
}

Recording Recorder::finish() {
  throw_deferred();
  ir::Function& function = recording_.function;
  function.body = close(Opcode::Return).block;
  transform::construct_ssa(function);
  ir::verify(function);
  transform::require_supported(function);
  transform::remove_dead_code(function);  // so that dead uses do not keep a multiply from fusing
  transform::fuse_multiply_add(function);
  return std::move(recording_);
}

void Recorder::defer_error(std::string message) {
  if (deferred_error_.empty()) deferred_error_ = std::move(message);
}

void Recorder::throw_deferred() const {
  if (!deferred_error_.empty()) throw Error(deferred_error_);
}

bool Recorder::is_visible(Value value) const {
  return value.recording == number_ &&
         std::ranges::find(scopes_, scope_of_[value.id], &Scope::number) != scopes_.end();
}

ir::Value Recorder::use(Value value) const {
  if (value.recording != number_) refuse("this tile or array belongs to another kernel");
  if (!is_visible(value))
    refuse(
        "this tile was made inside a loop or branch that has ended; declare it before, and assign to it "
        "there");
  return {value.id};
}

std::vector<ir::Value> Recorder::use(const Values& values) const {
  std::vector<ir::Value> used;
  for (const Value value : values) used.push_back(use(value));
  return used;
}

bool Recorder::is_outer(Value value) const {
  return is_visible(value) && scope_of_[value.id] != scopes_.back().number;
}

Value Recorder::new_value(const Type& type, DType dtype) {
  scope_of_.push_back(scopes_.back().number);
  return {recording_.function.new_value(type).id, number_, dtype};
}

void Recorder::add(ir::Op op) {
  if (here_.line > 0) op.location = {{here_.file, here_.line}};
  std::vector<ir::Op>& ops = scopes_.back().block.ops;
  if (ops.empty() || ops.back().family() != ir::Family::Terminator) ops.push_back(std::move(op));
}

Scope& Recorder::open(Scope::Kind kind) {
  if (!scopes_.empty() && scopes_.back().kind == Scope::Kind::Combiner)
    refuse("the function of a reduction or scan cannot loop, branch or reduce; use where");
  if (scopes_.size() > ir::kMaxNesting) refuse("loops and branches nest more than {} deep", ir::kMaxNesting);
  return scopes_.emplace_back(Scope{kind, scopes_opened_++});
}

Scope Recorder::close(Opcode terminator, const Values& operands) {
  add({terminator, use(operands)});
  Scope closed = std::move(scopes_.back());
  scopes_.pop_back();
  return closed;
}

Recorder& recorder() {
  if (!active_recorder) fail("tiles exist only inside the function that is given to anytile::kernel");
  active_recorder->throw_deferred();
  return *active_recorder;
}

Recording record(const std::string& name, std::span<const detail::Parameter> parameters,
                 const std::function<void()>& body) {
  Recorder recorder(name, parameters);
  body();
  return recorder.finish();
}

void add_hints(ir::Hints& entry, const Hints& hints) {
  const std::string target = hints.target.empty() ? "default" : hints.target;
  const auto add = [&](std::string_view field, const std::string& name, int value, int most, bool is_power) {
    if (value == 0) return;
    if (value < 0 || value > most || (is_power && !is_power_of_two(value)))
      fail("the hint {} is {}; give {} from 1 to {}", field, value, is_power ? "a power of two" : "a number",
           most);
    std::erase_if(entry, [&](const ir::Hint& old) { return old.target == target && old.name == name; });
    entry.push_back({target, name, value});
  };
  add("occupancy", "occupancy", hints.occupancy, 32, false);
  add("num_ctas", "num_cta_in_cga", hints.num_ctas, 16, true);
  add("num_worker_warps", "num_worker_warps_per_cta", hints.num_worker_warps, 32, true);
}

Value make(Opcode code, const Values& operands, const Type& type, DType dtype, ir::Attributes attrs) {
  Recorder& out = recorder();
  const Value result = out.new_value(type, dtype);
  out.add({code, out.use(operands), {out.use(result)}, std::move(attrs)});
  return result;
}

Value make(Opcode code, const Values& operands, DType dtype, const Extents& shape, ir::Attributes attrs) {
  return make(code, operands, Type::tile(scalar_of(dtype), shape), dtype, std::move(attrs));
}

}  // namespace anytile::language

namespace anytile::detail {

using language::Recorder;
using language::recorder;

void at(Here here) {
  if (!Recorder::active())
    fail("{}:{}: tiles exist only inside the function that is given to anytile::kernel", here.file,
         here.line);
  recorder().set_location(here);
}

Here last_place() { return recorder().location(); }

Values parameter(size_t number) { return recorder().parameter_values(number); }

Value declare(Value initial) {
  // A copy constructor has no source location, so an invalid copy is reported at its first use.
  if (!Recorder::active() || !Recorder::active()->is_visible(initial)) return initial;
  Recorder& out = recorder();
  const Value variable = out.new_value(out.type(initial), initial.type);
  out.add(transform::assignment(out.use(variable), out.use(initial)));
  return variable;
}

void assign(Value& variable, Value value) {
  Recorder& out = recorder();
  if (!out.is_outer(variable)) {  // No loop or branch has to carry it, so its shape may change.
    variable = declare(value);
    return;
  }
  if (out.scopes().back().kind == language::Scope::Kind::Combiner)
    language::refuse("the function of a reduction or scan cannot assign to a tile from outside it");
  if (shape_of(value) != shape_of(variable))
    language::refuse("a loop or branch cannot change the shape of a tile from outside it, here from {} to {}",
                     language::to_string(shape_of(variable)), language::to_string(shape_of(value)));
  out.add(transform::assignment(out.use(variable), out.use(value)));
}

void release(Value variable) noexcept {
  if (Recorder* out = Recorder::active(); out && out->is_outer(variable))
    out->defer_error(out->place() +
                     ": a loop or branch destroys a tile from outside it, as by resizing a container; assign "
                     "to the tile instead");
}

}  // namespace anytile::detail
