#include <map>

#include "ir/allowance.h"
#include "ir/builder.h"
#include "ir/scanner.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "support/plain_text.h"

namespace anytile::ir {
namespace {

/// More than an item of a list or a name takes, because they are slow to read.
constexpr size_t kItemBytes = 64, kNameBytes = 256;

class Parser {
 public:
  Parser(Scanner& in, Allowance& allowance) : in_(in), allowance_(allowance) {}

  Function parse_kernel() {
    in_.expect("kernel");
    function_.name = in_.string();
    function_.attrs = parse_attributes({});
    function_.body = parse_block(0);
    return std::move(function_);
  }

 private:
  /// Calls `item` for each comma-separated entry up to `close`.
  template <typename Item>
  void parse_list(char open, char close, const Item& item) {
    in_.expect(open);
    if (in_.accept(close)) return;
    do {
      allowance_.spend(kItemBytes);
      item();
    } while (in_.accept(','));
    in_.expect(close);
  }

  template <typename Names>
  int64_t parse_enumerator(const Names& names) {
    const std::string_view word = in_.word();
    const auto found = std::ranges::find(names, word);
    if (found == names.end()) in_.error(fmt::format("'{}' is none of {}", word, fmt::join(names, ", ")));
    return found - names.begin();
  }

  Shape parse_shape() {
    Shape shape;
    parse_list('[', ']', [&] { shape.push_back(in_.accept('?') ? kDynamic : in_.integer()); });
    if (shape.size() > kMaxRank) in_.error(fmt::format("a tile or view has more than {} axes", kMaxRank));
    return shape;
  }

  Element parse_element() {
    const bool is_pointer = in_.accept("ptr");
    if (is_pointer) in_.expect('<');
    const std::string_view word = in_.word();
    const std::optional<Scalar> scalar = scalar_named(word);
    if (!scalar) in_.error(fmt::format("unknown type '{}'", word));
    if (is_pointer) in_.expect('>');
    return {*scalar, is_pointer};
  }

  Type parse_view(Type::Kind kind) {
    in_.expect('<');
    Type type{kind, parse_element()};
    type.extents = parse_shape();
    in_.expect("strides");
    type.strides = parse_shape();
    if (kind == Type::Kind::PartitionView) {
      in_.expect("tile");
      type.shape = parse_shape();
      in_.expect("order");
      type.order = parse_shape();
      if (in_.accept("padding")) type.padding = static_cast<Padding>(parse_enumerator(kPaddingNames));
      if (in_.accept("steps")) type.steps = parse_shape();
      if (in_.accept("sparse")) type.sparse_axis = in_.integer();
    }
    in_.expect('>');
    return type;
  }

  Type parse_type() {
    if (in_.accept("token")) return Type::token();
    if (in_.accept("tensor")) return parse_view(Type::Kind::TensorView);
    if (in_.accept("partition")) return parse_view(Type::Kind::PartitionView);
    if (in_.accept("buffer")) return {Type::Kind::Buffer};
    if (in_.accept("pipeline")) return {Type::Kind::Pipeline};
    if (in_.accept("tensor_map")) return {Type::Kind::TensorMap};
    if (in_.accept("registers")) return parse_storage(Type::Kind::Registers);
    if (in_.accept("shared")) return parse_storage(Type::Kind::Shared);
    Type tile = parse_tile();
    if (!in_.accept('<')) return tile;
    tile.layout = {parse_map("registers"), parse_map("lanes"), parse_map("warps")};
    in_.expect('>');
    return tile;
  }

  Type parse_tile() {
    const Element element = parse_element();
    return Type::tile(element, in_.peek() == '[' ? parse_shape() : Shape{});
  }

  Type parse_storage(Type::Kind kind) {
    in_.expect('<');
    Type type = parse_tile();
    type.kind = kind;
    if (type.is_shared()) type.offsets = parse_map("offsets");
    in_.expect('>');
    return type;
  }

  LinearMap parse_map(std::string_view name) {
    in_.expect(name);
    LinearMap map;
    parse_list('[', ']', [&] { map.bases.push_back(in_.integer()); });
    if (map.bits() > exponent_of(kMaxTileElements)) in_.error("a layout has too many bases");
    return map;
  }

  int64_t parse_number(Scalar scalar) {
    const std::string_view word = in_.word();
    uint64_t bits = 0;
    if (word.starts_with("0x"))
      bits = in_.convert<uint64_t>(word.substr(2), 16);
    else if (is_float(scalar))
      bits = encode_float(scalar, in_.convert<double>(word));
    else
      bits = in_.convert<int64_t>(word);
    return static_cast<int64_t>(bits & low_bits(bit_width(scalar)));
  }

  AttrValue parse_attribute(const AttrInfo& attr, const std::vector<Type>& results) {
    if (attr.kind == AttrInfo::Kind::Integer)
      return attr.enumerators.empty() ? in_.integer() : parse_enumerator(attr.enumerators);
    if (attr.kind == AttrInfo::Kind::Text) return in_.string();
    if (attr.kind == AttrInfo::Kind::Hints) {
      Hints hints;
      parse_list('[', ']', [&] {
        allowance_.spend(sizeof(Hint));
        hints.push_back({in_.string(), in_.string(), in_.integer()});
      });
      return hints;
    }
    Integers items;
    parse_list('[', ']', [&] {
      const size_t result = attr.attr == Attr::Identities ? items.size() : 0;
      const bool typed =
          (attr.attr == Attr::Values || attr.attr == Attr::Identities) && result < results.size();
      items.push_back(parse_number(typed ? results[result].scalar() : Scalar::I64));
    });
    return items;
  }

  Attributes parse_attributes(const std::vector<Type>& results) {
    Attributes attrs;
    if (in_.peek() != '<') return attrs;
    parse_list('<', '>', [&] {
      const std::string_view word = in_.word();
      const std::optional<Attr> attr = attr_named(word);
      if (!attr) in_.error(fmt::format("unknown attribute '{}'", word));
      in_.expect('=');
      attrs.set(*attr, parse_attribute(info(*attr), results));
    });
    return attrs;
  }

  std::pair<std::string_view, Type> parse_definition() {
    in_.expect('%');
    const std::string_view name = in_.word();
    in_.expect(':');
    Type type = parse_type();
    allowance_.spend_on(type);
    allowance_.spend(kNameBytes);
    return {name, std::move(type)};
  }

  void bind(std::string_view name, Value value) {
    if (!values_.emplace(name, value).second) in_.error(fmt::format("%{} is defined twice", name));
  }

  Value parse_operand() {
    allowance_.spend(kItemBytes);
    if (in_.accept("_")) return {};
    in_.expect('%');
    const std::string_view name = in_.word();
    const auto found = values_.find(name);
    if (found == values_.end()) in_.error(fmt::format("%{} is not defined", name));
    allowance_.spend_on(function_.type(found->second));
    return found->second;
  }

  Location parse_location() {
    Location location;
    while (in_.accept(location.empty() ? "at" : "from")) {
      allowance_.spend(2 * sizeof(SourceLine));
      SourceLine& place = location.emplace_back(SourceLine{in_.string()});
      in_.expect(':');
      place.line = in_.integer();
      in_.expect(':');
      place.column = in_.integer();
    }
    return location;
  }

  void parse_op(Builder& builder, int depth) {
    allowance_.spend(Allowance::kOpBytes);
    std::vector<std::string_view> names;
    std::vector<Type> types;
    if (in_.peek() == '%') {
      do std::tie(names.emplace_back(), types.emplace_back()) = parse_definition();
      while (in_.accept(','));
      in_.expect('=');
    }
    const std::string_view word = in_.word();
    const OpInfo* operation = operation_named(word);
    if (!operation) in_.error(fmt::format("unknown operation '{}'", word));
    Attributes attrs = parse_attributes(types);
    std::vector<Value> operands;
    if (in_.peek() == '%' || in_.peek() == '_') {
      do operands.push_back(parse_operand());
      while (in_.accept(','));
    }
    builder.set_location(parse_location());
    std::vector<Block> regions;
    while (in_.peek() == '(') regions.push_back(parse_block(depth + 1));
    const std::vector<Value> results =
        builder.add(operation->code, std::move(operands), types, std::move(attrs), std::move(regions));
    for (size_t i = 0; i < names.size(); ++i) bind(names[i], results[i]);
  }

  Block parse_block(int depth) {
    if (depth > kMaxNesting) in_.error(fmt::format("regions nest more than {} deep", kMaxNesting));
    allowance_.spend(Allowance::kBlockBytes);
    Block block;
    Builder builder(function_, block);
    parse_list('(', ')', [&] {
      auto [name, type] = parse_definition();
      bind(name, builder.add_argument(std::move(type)));
    });
    in_.expect('{');
    for (in_.skip_blank_lines(); !in_.accept('}'); in_.skip_blank_lines()) parse_op(builder, depth);
    return block;
  }

  Scanner& in_;
  Allowance& allowance_;
  Function function_;
  std::map<std::string_view, Value> values_;
};

}  // namespace

std::vector<Function> parse_unverified(std::string_view text) {
  require_at_most(kMaxKernelFileBytes, text, "IR text");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    fail("this text is UTF-16; save it as UTF-8");
  Allowance allowance;
  const std::string plain = plain_text(text);
  Scanner in(plain);
  std::vector<Function> kernels;
  for (in.skip_blank_lines(); !in.at_end(); in.skip_blank_lines())
    kernels.push_back(Parser(in, allowance).parse_kernel());
  return kernels;
}

std::vector<Function> parse(std::string_view text) {
  std::vector<Function> kernels = parse_unverified(text);
  for (const Function& kernel : kernels) verify(kernel);
  return kernels;
}

}  // namespace anytile::ir
