#include "gpu/thread/thread_lowering.h"

namespace anytile::codegen::gpu {

using fmt::format;
using ir::Op;
using ir::Opcode;
using ir::Value;

namespace {

/// Longer loops stay loops. Their arrays could not be in registers anyway.
constexpr int64_t kMaxUnrolled = 256;

}  // namespace

Expr Fragment::at(const Layout& wanted, const Expr& r) const {
  const Expr index = layout.registers_for(wanted).spell(r);
  if (!packed) return registers.at(index);
  const int bits = ir::bit_width(*packed);
  return format("(({})({} >> {} % {} * {}))", c_type({*packed}),
                registers.at(format("{} / {}", index, 32 / bits)), index, 32 / bits, bits);
}

ThreadLowering::ThreadLowering(const KernelAnalysis& kernel, const Target& target, const Schedule& schedule,
                               const LayoutAssignment& layouts, Role role, ThreadProgram& program)
    : Lowering(kernel.dataflow, target.dialect),
      kernel_(kernel),
      schedule_(schedule),
      layouts_(layouts),
      role_(role),
      program_(program),
      fragments_(kernel.function),
      varies_(role == Role::Producer && schedule.blocks.cluster > 1
                  ? analysis::block_dependence(kernel.function)
                  : ir::ValueMap<uint8_t>(kernel.function)) {}

void ThreadLowering::run() {
  declare_pipeline();
  open(ScopeKind::Plain, "");
  lower_block(function().body);
  program_.helpers.insert(program_.helpers.end(), helpers().begin(), helpers().end());
  (role_ == Role::Compute ? program_.compute : program_.producer) =
      std::move(std::get<Scope>(scopes_.back().statement.what).body);
}

void ThreadLowering::add(decltype(Statement::what) what) {
  if (auto* shuffle = std::get_if<Shuffle>(&what)) shuffle->is_rolled = stays_rolled(shuffle->to.count);
  auto& scope = std::get<Scope>(scopes_.back().statement.what);
  (scopes_.back().in_otherwise ? scope.otherwise : scope.body)
      .push_back({std::move(what), location_, origin_});
}

bool ThreadLowering::is_in_loop() const {
  return std::ranges::any_of(scopes_, [](const OpenScope& scope) {
    return std::get<Scope>(scope.statement.what).kind == ScopeKind::Loop;
  });
}

void ThreadLowering::set_location(const ir::Location& location) {
  if (!location.empty()) location_ = location;
}

void ThreadLowering::open(ScopeKind kind, std::string header) {
  scopes_.push_back({{Scope{kind, std::move(header), {}, {}}, location_}});
}

void ThreadLowering::otherwise() { scopes_.back() = {std::move(scopes_.back().statement), true}; }

void ThreadLowering::close() {
  Statement finished = std::move(scopes_.back().statement);
  scopes_.pop_back();
  location_ = finished.location;
  add(std::move(finished.what));
}

/// The steps of reducing or scanning a tile that is in memory would take minutes to compile if unrolled.
bool ThreadLowering::stays_rolled(int64_t count) const {
  return combines_in_memory_ && count > kMaxUnrolled / 8;
}

void ThreadLowering::repeat(int64_t count, int64_t step, const std::function<void(const Expr&)>& body) {
  const Expr counter = count > step ? fresh("r") : "0";
  if (count > step)
    open(stays_rolled(count)     ? ScopeKind::Rolled
         : count <= kMaxUnrolled ? ScopeKind::Unrolled
                                 : ScopeKind::Plain,
         format("for (u32 {0} = 0; {0} < {1}; {0} += {2})", counter, count, step));
  else
    open(ScopeKind::Plain, "");
  set_trips(ceil_div(count, step));
  body(counter);
  close();
}

bool ThreadLowering::fills_words(ir::Element element, int64_t count) {
  return element.is_float() && element.bytes() < 4 && ir::bit_width(element.scalar) >= 8 &&
         count * element.bytes() >= 4;
}

Fragment ThreadLowering::declare_fragment(std::string name, ir::Element element, const Layout& layout,
                                          bool is_packed) {
  Fragment fragment{{std::move(name), element, layout.register_count()}, layout};
  if (is_packed) {
    fragment.packed = std::exchange(fragment.registers.element, {ir::Scalar::I32}).scalar;
    fragment.registers.count = layout.register_count() * element.bytes() / 4;
  }
  add(fragment.registers);
  return fragment;
}

Fragment ThreadLowering::fill_fragment(std::string name, ir::Element element, const Layout& layout,
                                       const Elements& elements) {
  Fragment fragment = declare_fragment(std::move(name), element, layout);
  repeat(layout.register_count(), 1,
         [&](const Expr& r) { emit("{} = {};", fragment.registers.at(r), elements(layout, r)); });
  return fragment;
}

Fragment ThreadLowering::fill_packed(std::string name, ir::Scalar scalar, const Layout& layout,
                                     const Elements& elements) {
  const int bytes = ir::byte_size(scalar), per_word = 4 / bytes;
  Fragment fragment = declare_fragment(std::move(name), {scalar}, layout, true);
  const Registers& words = fragment.registers;
  repeat(words.count, 1, [&](const Expr& word) {
    std::vector<Expr> parts;
    parts.reserve(per_word);
    for (int i = 0; i < per_word; ++i)
      parts.push_back(format(
          "(u32){} << {}",
          bitcast(scalar, ir::Scalar::I32, elements(layout, format("({} * {} + {})", word, per_word, i))),
          8 * bytes * i));
    emit("{} = {};", words.at(word), fmt::join(parts, " | "));
  });
  return fragment;
}

const Fragment* ThreadLowering::find_fragment(Value value, const Layout& layout) const {
  if (fragments_[value]->layout.same_threads(layout)) return &*fragments_[value];
  for (const OpenScope& scope : scopes_)
    for (auto [entry, end] = scope.converted.equal_range(value); entry != end; ++entry)
      if (entry->second.layout.same_threads(layout)) return &entry->second;
  return nullptr;
}

void ThreadLowering::prepare(Value value, const Layout& layout) {
  if (!value || kernel_.sources.is_free(value)) return;
  const TileSources::Source& source = kernel_.sources[value];
  const Layout wanted = layout.then(source.positions).compact();
  if (find_fragment(source.held, wanted)) return;
  Fragment converted = convert(*fragments_[source.held], wanted);
  scopes_.back().converted.emplace(source.held, std::move(converted));
}

ThreadLowering::Elements ThreadLowering::prepared_elements(Value value, const Layout& layout) {
  prepare(value, layout);
  return [this, value](const Layout& in, const Expr& r) { return element(value, in, r); };
}

Expr ThreadLowering::position(const Layout& layout, const Expr& r) {
  return format("({} + {})", layout.threads().spell("thread"), layout.registers.spell(r));
}

Expr ThreadLowering::element(Value value, const Layout& layout, const Expr& r) {
  if (is_scalar(value)) return scalar(value);
  if (kernel_.sources.is_held(value)) return find_fragment(value, layout)->at(layout, r);
  const Op& op = *dataflow().definition(value);
  if (op.operands.empty()) return generated_element(op, position(layout, r));
  if (!op.is_elementwise()) return element(op.operands[0], layout.then(source_positions(function(), op)), r);
  const auto key = std::tuple(value, layout, r);
  for (const OpenScope& scope : scopes_)
    if (const auto found = scope.named.find(key); found != scope.named.end()) return found->second;
  Expr computed = let(c_type(type(value).element), "t", compute_element(op, layout, r));
  return scopes_.back().named[key] = std::move(computed);
}

Layout ThreadLowering::natural_layout(Value value) const {
  const TileSources::Source& source = kernel_.sources[value];
  if (source.held && source.positions.is_permutation())
    return fragments_[source.held]->layout.then(source.positions.inverse());
  return default_layout(type(value).size(), schedule_.threads);
}

void ThreadLowering::bind(Value value, const Fragment& fragment) {
  if (is_scalar(value)) return define_scalar(value, fragment.registers.at("0"));
  fragments_[value] = convert(fragment, layouts_.tiles.at(value));
}

void ThreadLowering::declare_tile(Value value) {
  const ir::Element element = type(value).element;
  const Layout& layout = layouts_.tiles.at(value);
  fragments_[value] =
      declare_fragment(name(value), element, layout, fills_words(element, layout.register_count()));
}

void ThreadLowering::assign_tiles(std::span<const analysis::Flow> flows) {
  std::vector<std::pair<Value, Fragment>> pending;
  for (const analysis::Flow& flow : flows) {
    const Fragment& variable = *fragments_[flow.to];
    if (fragments_[flow.from] && fragments_[flow.from]->registers.name == variable.registers.name) continue;
    const Elements elements = prepared_elements(flow.from, variable.layout);
    pending.emplace_back(flow.to,
                         variable.packed
                             ? fill_packed(fresh("next"), *variable.packed, variable.layout, elements)
                             : fill_fragment(fresh("next"), variable.element(), variable.layout, elements));
  }
  for (const auto& entry : pending)
    repeat(entry.second.registers.count, 1, [&](const Expr& r) {
      emit("{} = {};", fragments_[entry.first]->registers.at(r), entry.second.registers.at(r));
    });
}

void ThreadLowering::lower_op(const Op& op) {
  const Value outer = std::exchange(origin_, op.results.empty() ? Value{} : op.result());
  await_products_for(op);
  if (op.code == Opcode::Continue && is_in_overlapped_loop(op))
    finish_overlapped_iteration(*dataflow().owner(dataflow().block_of(op)));
  if (schedule_.pipeline.overlapped_loops.contains(&op))
    lower_overlapped_loop(op);
  else if (schedule_.pipeline.copy_rings.contains(&op))
    lower_copying_loop(op);
  else
    Lowering::lower_op(op);
  if (role_ == Role::Compute)
    release_after(op);
  else if (schedule_.blocks.cluster > 1)
    define_for_neighbour(op);
  origin_ = outer;
}

void ThreadLowering::lower_tile_op(const Op& op) {
  if (op.code == Opcode::LoadView && staged_.contains(op.result())) return lower_staged_load(op);
  if (op.family() == ir::Family::Read && copied_.contains(op.result())) {
    const Value tile = op.result();
    if (!is_read_in_place(tile))
      bind(tile, read_shared(copied_.at(tile), type(tile).element, layouts_.tiles.at(tile)));
    return;
  }
  if (const auto store = schedule_.stores.find(&op); store != schedule_.stores.end())
    return lower_tensor_store(op, store->second);
  if (op.is_access()) return op.is_atomic() ? lower_atomic(op) : lower_access(op);
  if (op.code == Opcode::Reduce || op.code == Opcode::Scan) {
    combines_in_memory_ = type(op.operands[0]).size() > kMaxUnrolled * schedule_.threads.threads();
    op.code == Opcode::Reduce ? lower_reduce(op) : lower_scan(op);
    combines_in_memory_ = false;
    return;
  }
  if (op.code == Opcode::Cat || op.code == Opcode::Extract) return lower_cat_or_extract(op);
  if (is_product(op) && schedule_.warp_products.contains(op.result())) return lower_warp_product(op);
  if (is_product(op))
    return schedule_.wgmma.contains(op.result()) ? lower_wgmma(op) : lower_scalar_product(op);
  if (kernel_.sources.is_held(op.result())) lower_elementwise(op);
}

}  // namespace anytile::codegen::gpu
