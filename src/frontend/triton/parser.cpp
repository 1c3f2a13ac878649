#include <charconv>

#include "frontend/triton/lexer.h"
#include "frontend/triton/syntax.h"
#include "support/interrupts.h"
#include "support/support.h"

namespace anytile::triton {
namespace {

using Kind = Lexer::Kind;

/// Of regions, types and locations together.
constexpr int kDeepestSyntax = 200;
constexpr int64_t kMostResults = 1 << 12;
/// A location is followed through so many others at most.
constexpr size_t kMostPlaces = 256;

std::optional<ir::Scalar> scalar_called(std::string name) {
  // Descriptors say whether their integers have signs.
  if (name.starts_with("si") || name.starts_with("ui")) name.erase(0, 1);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::optional<ir::Scalar> scalar = ir::scalar_named(name);
  return scalar && ir::bit_width(*scalar) != 4 ? scalar : std::nullopt;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Module run() {
    for (in_.skip_newlines(); in_.kind() != Kind::End; in_.skip_newlines()) {
      if (in_.is_word_starting('#'))
        alias();
      else
        add_functions(operation());
    }
    return std::move(module_);
  }

 private:
  struct Nested {
    explicit Nested(Parser& owner) : parser(owner) {
      if (++parser.depth_ > kDeepestSyntax) parser.in_.error("it is nested too deeply");
    }
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --parser.depth_; }

    Parser& parser;
  };

  void add_functions(Operation op) {
    if (op.name == "tt.func") return module_.functions.push_back(std::move(op));
    if (op.name != "module" || op.regions.size() != 1) in_.error("expected a module or a function");
    for (Block& block : op.regions[0])
      for (Operation& inner : block.operations) add_functions(std::move(inner));
  }

  void alias() {
    const std::string name = in_.take();
    in_.expect("=");
    if (!in_.is("loc")) in_.error("it has layouts, as Gluon and TTGIR do; anytile reads plain TTIR");
    const std::string key = location();
    module_.places[name].parts = {key};
  }

  int64_t integer(std::string_view digits) const {
    int64_t number = 0;
    const auto [end, status] = std::from_chars(digits.begin(), digits.end(), number);
    if (status != std::errc() || end != digits.end())
      in_.error(fmt::format("{:?} is not an integer", digits));
    return number;
  }

  std::string location() {
    in_.expect("loc");
    in_.expect("(");
    std::string key = place();
    in_.expect(")");
    return key;
  }

  std::string place() {
    const Nested nested(*this);
    if (in_.is_word_starting('#') || in_.is("unknown")) return in_.take();
    Place found;
    if (in_.accept("callsite")) {
      in_.expect("(");
      found.parts.push_back(place());
      in_.expect("at");
      found.parts.push_back(place());
      in_.expect(")");
    } else if (in_.accept("fused")) {
      if (in_.is("<")) skip_brackets();
      in_.expect("[");
      found.parts.push_back(place());
      while (in_.accept(",")) place();
      in_.expect("]");
    } else if (std::string name = in_.take(Kind::String); in_.accept(":")) {
      found.line = {std::move(name), integer(in_.take())};
      if (in_.accept(":")) found.line->column = integer(in_.take());
    } else if (in_.accept("(")) {
      found.parts.push_back(place());
      in_.expect(")");
    }
    std::string key = std::to_string(module_.places.size());
    module_.places[key] = std::move(found);
    return key;
  }

  /// From an opening bracket to its match. Returns the words and strings between.
  std::vector<std::string> skip_brackets() {
    std::vector<std::string> words;
    int open = 0;
    do {
      open += (in_.is("<") || in_.is("[") || in_.is("{")) - (in_.is(">") || in_.is("]") || in_.is("}"));
      in_.kind() == Kind::Word || in_.kind() == Kind::String ? words.push_back(in_.take()) : void(in_.take());
    } while (open > 0);
    return words;
  }

  /// Such as 4x8xf32, 4x!tt.ptr<f32> or tensor<4xf32>.
  Type type() {
    const Nested nested(*this);
    std::string word = in_.is("<") ? "" : in_.take(Kind::Word);
    ir::Shape shape;
    for (size_t end = 0;
         !word.empty() && std::isdigit(word[0]) && (end = word.find('x')) != std::string::npos;
         word.erase(0, end + 1)) {
      shape.push_back(integer(std::string_view(word).substr(0, end)));
      if (shape.size() > ir::kMaxRank || !is_power_of_two(shape.back()) ||
          shape.back() > ir::kMaxTileElements || ir::size_of(shape) > ir::kMaxTileElements)
        in_.error(fmt::format("a tensor must have at most {} axes and {} elements, in powers of two",
                              ir::kMaxRank, ir::kMaxTileElements));
    }
    Type found = word.empty() && !shape.empty() ? type() : named_type(word);
    if (!shape.empty()) found.tile.shape = std::move(shape);
    return found;
  }

  /// An operation may leave out a name that it implies.
  Type named_type(const std::string& name) {
    if (const std::optional<ir::Scalar> scalar = scalar_called(name))
      return {ir::Type::tile(*scalar), false, name.starts_with("ui")};
    const bool is_pointer = name == "!tt.ptr", is_descriptor = name == "!tt.tensordesc";
    if (!name.empty() && name != "tensor" && !is_pointer && !is_descriptor)
      in_.error(fmt::format("anytile has no type {:?}", name));
    in_.expect("<");
    Type inner = type();
    if (is_pointer && (inner.tile.rank() > 0 || inner.tile.element.is_pointer))
      in_.error("a pointer must point to a number; have Triton rewrite its block pointers first");
    if (in_.accept(",") && !std::isdigit(in_.take()[0]))
      in_.error("it has layouts, as Gluon and TTGIR do; anytile reads plain TTIR");
    in_.expect(">");
    inner.tile.element.is_pointer |= is_pointer;
    inner.is_descriptor |= is_descriptor;
    return inner;
  }

  Attribute attribute() {
    if (in_.is("[") || in_.is("{")) return {"", skip_brackets()};
    if (in_.kind() != Kind::Word && in_.kind() != Kind::String) in_.error("expected a value");
    Attribute found{in_.take()};
    if (found.text == "@" && in_.kind() == Kind::String) found.text += in_.take();
    if (!in_.is("<")) return found;
    found.items = skip_brackets();
    if (found.text == "array" && !found.items.empty()) found.items.erase(found.items.begin());  // Its type.
    return found;
  }

  void dictionary(Attributes& attributes) {
    in_.expect("{");
    for (; !in_.accept("}"); in_.accept(",")) {
      Attribute& value = attributes[in_.take()];
      value = in_.accept("=") ? attribute() : Attribute{"true"};
      if (in_.accept(":")) type();
    }
  }

  /// What follows an argument's name.
  Argument argument(std::string name) {
    in_.expect(":");
    Argument found{std::move(name), type()};
    if (in_.is("{")) dictionary(found.attributes);
    if (in_.is("loc")) location();
    return found;
  }

  Region region() {
    const Nested nested(*this);
    in_.expect("{");
    Region blocks;
    for (in_.skip_newlines(); !in_.accept("}"); in_.skip_newlines()) {
      if (!in_.is_word_starting('^')) {
        (blocks.empty() ? blocks.emplace_back() : blocks.back()).operations.push_back(operation());
        continue;
      }
      Block& block = blocks.emplace_back(Block{in_.take(), {}, {}});
      for (bool is_open = in_.accept("("); is_open && !in_.accept(")"); in_.accept(","))
        block.arguments.push_back(argument(in_.take(Kind::Word)));
      in_.expect(":");
    }
    return blocks;
  }

  void results(Operation& op) {
    for (; in_.is_word_starting('%'); in_.accept(",")) {
      const std::string name = in_.take();
      const int64_t count = in_.accept(":") ? integer(in_.take()) : 1;
      if (count > kMostResults - std::ssize(op.results)) in_.error("the operation has too many results");
      for (int64_t i = 0; i < count; ++i)
        op.results.push_back(count == 1 ? name : fmt::format("{}#{}", name, i));
    }
    if (!op.results.empty()) in_.expect("=");
  }

  Operation operation() {
    check_for_interrupts();
    Operation op;
    op.line = in_.line();
    results(op);
    op.name = in_.take(in_.kind() == Kind::String ? Kind::String : Kind::Word);
    for (bool expects_types = false; in_.kind() != Kind::Newline && in_.kind() != Kind::End && !in_.is("}");)
      part(op, expects_types);
    return op;
  }

  /// Types come after a colon or an arrow.
  void part(Operation& op, bool& expects_types) {
    if (in_.is("{")) {
      in_.is_last_of_line() ? op.regions.push_back(region()) : dictionary(op.attributes);
    } else if (in_.is("loc")) {
      op.location = location();
    } else if (in_.is_word_starting('%')) {
      value(op);
    } else if (in_.is_word_starting('^')) {
      op.successors.emplace_back(in_.take(), op.operands.size());
    } else if (in_.accept("scale")) {
      op.scales_after = op.scales_after.value_or(op.operands.size());
    } else if (in_.accept("to") || in_.accept("do") || in_.accept("else") || in_.accept("attributes")) {
    } else if (expects_types && (in_.kind() == Kind::Word || in_.is("<"))) {
      op.types.push_back(type());
    } else if (in_.kind() == Kind::Symbol) {
      expects_types |= in_.is(":") || in_.is("->");
      in_.take();
    } else if (Attribute word = attribute(); in_.accept("=")) {
      op.attributes[word.text] = attribute();
    } else {
      op.words.push_back(std::move(word));
    }
  }

  void value(Operation& op) {
    std::string name = in_.take();
    if (op.name == "tt.func")
      op.arguments.push_back(argument(std::move(name)));
    else if (in_.accept("="))
      op.arguments.push_back({std::move(name)});
    else
      op.operands.push_back(std::move(name));
  }

  Lexer in_;
  Module module_;
  int depth_ = 0;
};

}  // namespace

ir::Location Module::location_of(const Operation& operation) const {
  ir::Location all, own;
  std::vector<const std::string*> work{&operation.location};
  for (size_t visited = 0; !work.empty() && visited < kMostPlaces; ++visited) {
    const auto found = places.find(*work.back());
    work.pop_back();
    if (found == places.end()) continue;
    const Place& place = found->second;
    if (place.line) all.push_back(*place.line);
    if (place.line && place.line->file.find("/triton/language/") == std::string::npos)
      own.push_back(*place.line);
    for (auto part = place.parts.rbegin(); part != place.parts.rend(); ++part) work.push_back(&*part);
  }
  return own.empty() ? all : own;
}

Module parse(std::string_view text) { return Parser(text).run(); }

}  // namespace anytile::triton
