#include "frontend/bytecode/reader.h"

#include "frontend/bytecode/tables.h"
#include "ir/builder.h"
#include "ir/verifier.h"

namespace anytile::bytecode {
namespace {

using ir::Attr;
using ir::Field;
using ir::Value;

class FunctionReader {
 public:
  FunctionReader(const Tables& tables, Cursor& section, ir::Allowance& allowance)
      : tables_(tables), in_(section), allowance_(allowance) {}

  /// Reads one function and moves `section` past it.
  ir::Function read(Cursor& section) {
    function_.name = tables_.string(in_.varint());
    ir::Builder builder(function_, function_.body);
    for (ir::Type& type : tables_.parameter_types(in_.varint()))
      values_.push_back(builder.add_argument(std::move(type)));
    const uint8_t flags = in_.byte();
    if (!(flags & kIsKernel)) fail("'{}' is a device function; only kernels are supported", function_.name);
    debug_function_ = in_.varint();
    if (flags & kHasHints || tables_.minor_version() >= 5) {
      expect_tag(kHints);
      if (ir::Hints hints = read_hints(); !hints.empty()) function_.attrs.set(Attr::Hints, std::move(hints));
    }
    if (tables_.minor_version() >= 5) {
      expect_tag(kArray);
      if (in_.varint() != 0)
        fail("'{}' has parameter attributes, which are not supported yet", function_.name);
    }
    const std::string_view body = in_.take(in_.varint());
    section = std::exchange(in_, Cursor(body));
    while (in_.remaining() > 0) read_op(builder, 0);
    return std::move(function_);
  }

 private:
  /// The parts of an operation that have been read so far.
  struct Parts {
    std::vector<ir::Type> results;
    std::vector<Value> singles, lists;
    ir::Attributes attrs;
    std::vector<ir::Block> regions;
    uint64_t flags = 0;
    size_t operand_count = 0;

    bool next_flag() { return (std::exchange(flags, flags >> 1) & 1) != 0; }
  };

  void expect_tag(uint8_t tag) {
    if (in_.byte() != tag) malformed("an attribute is of the wrong kind");
  }

  /// An integer, float or boolean attribute, as a bit pattern.
  int64_t read_number() {
    const uint8_t tag = in_.byte();
    if (tag == kBool) return in_.byte() != 0;
    if (tag != kInteger && tag != kFloat) malformed("an attribute is not a number");
    const ir::Scalar scalar = tables_.type(in_.varint()).scalar();
    if (tag == kInteger) return stored_bits(scalar, in_.varint());
    return stored_bits(scalar, ir::bit_width(scalar) <= 8 ? in_.byte() : in_.signed_varint());
  }

  ir::Hints read_hints() {
    ir::Hints hints;
    for (size_t targets = in_.count(); targets > 0; --targets) {
      const std::string target = tables_.string(in_.varint());
      expect_tag(kDictionary);
      for (size_t n = in_.count(); n > 0; --n) {
        allowance_.spend(sizeof(ir::Hint) + target.size());
        hints.push_back({target, tables_.string(in_.varint()), read_number()});
      }
    }
    return hints;
  }

  void read_assumption(ir::Attributes& attrs) {
    const uint8_t tag = in_.byte();
    if (tag == kSameElements) {
      in_.integers(8);  // It is always safe to drop an assumption.
      return;
    }
    if (tag != kDivisibleBy && tag != kBounded) malformed("an assumption is unknown");
    if (tag == kDivisibleBy) attrs.set(Attr::DivisibleBy, static_cast<int64_t>(in_.varint()));
    const uint8_t present = in_.byte();
    if (present & 1) attrs.set(tag == kBounded ? Attr::Lower : Attr::Every, in_.signed_varint());
    if (present & 2) attrs.set(tag == kBounded ? Attr::Upper : Attr::Along, in_.signed_varint());
  }

  Value read_operand() {
    const Value value = entry(values_, in_.varint(), "value");
    allowance_.spend_on(function_.type(value));
    return value;
  }

  void read_operands(size_t count, std::vector<Value>& into) {
    for (; count > 0; --count) into.push_back(read_operand());
  }

  ir::Block read_region(int depth) {
    if (depth > ir::kMaxNesting) fail("regions nest more than {} deep", ir::kMaxNesting);
    if (in_.varint() != 1) malformed("a region does not have exactly one block");
    allowance_.spend(ir::Allowance::kBlockBytes);
    const size_t outer_values = values_.size();
    ir::Block block;
    ir::Builder builder(function_, block);
    for (size_t n = in_.count(); n > 0; --n)
      values_.push_back(builder.add_argument(tables_.type(in_.varint())));
    for (size_t n = in_.count(); n > 0; --n) read_op(builder, depth);
    values_.resize(outer_values);
    return block;
  }

  void read_field(const Field& field, Parts& parts, int depth) {
    using Kind = Field::Kind;
    switch (field.kind) {
      case Kind::Result:
      case Kind::Results:
        for (size_t n = field.kind == Kind::Result ? 1 : in_.count(); n > 0; --n)
          parts.results.push_back(tables_.type(in_.varint()));
        break;
      case Kind::Flags: parts.flags = in_.varint(); break;
      case Kind::Flag:
        if (parts.next_flag()) parts.attrs.set(field.attr, 1);
        break;
      case Kind::Byte: parts.attrs.set(field.attr, in_.byte()); break;
      case Kind::Integer: parts.attrs.set(field.attr, static_cast<int64_t>(in_.varint())); break;
      case Kind::Int32s: parts.attrs.set(field.attr, in_.integers(4)); break;
      case Kind::Bools:
        if (ir::Integers bools = in_.integers(1); contains(bools, 1))
          parts.attrs.set(field.attr, std::move(bools));
        break;
      case Kind::Text: parts.attrs.set(field.attr, tables_.string(in_.varint())); break;
      case Kind::Values: parts.attrs.set(field.attr, tables_.constant(in_.varint(), parts.results[0])); break;
      case Kind::Identities: {
        if (in_.count() != parts.results.size()) malformed("a reduction lacks an identity for each result");
        ir::Integers identities(parts.results.size());
        for (int64_t& identity : identities) identity = read_number();
        parts.attrs.set(field.attr, std::move(identities));
        break;
      }
      case Kind::Assumption: read_assumption(parts.attrs); break;
      case Kind::Global: parts.attrs = tables_.global(parts.attrs.text()); break;
      case Kind::Hints: parts.attrs.set(field.attr, read_hints()); break;
      case Kind::Operand:
      case Kind::Token: parts.singles.push_back(read_operand()); break;
      case Kind::OperandCount: parts.operand_count = in_.count(); break;
      case Kind::Rest:
        if (parts.operand_count < parts.singles.size()) malformed("an operation has too few operands");
        read_operands(parts.operand_count - parts.singles.size(), parts.lists);
        break;
      case Kind::List: read_operands(in_.count(), parts.lists); break;
      case Kind::Regions:
        for (size_t n = in_.count(); n > 0; --n) parts.regions.push_back(read_region(depth + 1));
        break;
    }
  }

  void read_op(ir::Builder& builder, int depth) {
    allowance_.spend(ir::Allowance::kOpBytes);
    const ir::Location location = tables_.location(debug_function_, ++ops_read_);
    const uint64_t opcode = in_.varint();
    const ir::OpInfo* operation = ir::operation_with_bytecode(opcode);
    if (opcode >= 123 && opcode <= 125)
      fail(
          "{}: multicast arrays are not supported, because writing to every GPU through NVLink cannot be "
          "emulated; "
          "store to each peer's array instead",
          to_string(location));
    if (!operation)
      fail("{}: the Tile IR operation with opcode {} is not supported yet", to_string(location), opcode);
    Parts parts;
    for (const Field& field : operation->fields) {
      if (field.since > tables_.minor_version()) continue;
      if (!field.optional || parts.next_flag())
        read_field(field, parts, depth);
      else if (field.kind == Field::Kind::Operand || field.kind == Field::Kind::Token)
        parts.singles.emplace_back();
    }
    // Our IR has assumptions about tiles only, and it is safe to drop one about a view.
    if (operation->code == ir::Opcode::Assume && parts.results[0].kind == ir::Type::Kind::TensorView &&
        function_.type(parts.singles[0]) == parts.results[0]) {
      values_.push_back(parts.singles[0]);
      return;
    }
    parts.singles.insert(parts.singles.end(), parts.lists.begin(), parts.lists.end());
    builder.set_location(location);
    for (const Value result : builder.add(operation->code, std::move(parts.singles), parts.results,
                                          std::move(parts.attrs), std::move(parts.regions)))
      values_.push_back(result);
  }

  const Tables& tables_;
  Cursor in_;
  ir::Allowance& allowance_;
  ir::Function function_;
  std::vector<Value> values_;  ///< By their number in the file, which rewinds after each region.
  uint64_t debug_function_ = 0;
  size_t ops_read_ = 0;
};

}  // namespace

std::vector<ir::Function> read(std::string_view file) {
  ir::Allowance allowance;
  return read(file, allowance);
}

std::vector<ir::Function> read(std::string_view file, ir::Allowance& allowance) {
  const Tables tables(file, allowance);
  Cursor section = tables.functions();
  std::vector<ir::Function> kernels;
  for (size_t n = section.count(); n > 0; --n)
    ir::verify(kernels.emplace_back(FunctionReader(tables, section, allowance).read(section)));
  return kernels;
}

}  // namespace anytile::bytecode
