#include "frontend/bytecode/writer.h"

#include <set>

#include "frontend/bytecode/table_writer.h"
#include "support/support.h"

namespace anytile::bytecode {
namespace {

using ir::Attr;
using ir::Field;
using ir::Op;
using ir::Opcode;
using ir::Value;
using Kind = Field::Kind;

constexpr int kOldestWritten = 3;

/// Opcodes are assigned in order, so each version of the bytecode adds a range of them.
int first_version_with(const Op& op) {
  return ir::info(op.code).bytecode >= ir::info(Opcode::Insert).bytecode ? 4 : 1;
}

int version_for(const ir::Function& function) {
  int minor = kOldestWritten;
  const auto needs = [&](int version) { minor = std::max(minor, version); };
  ir::walk(function.body, [&](const Op& op) {
    needs(first_version_with(op));
    for (const Field& field : ir::info(op.code).fields)
      if ((field.kind == Kind::Flag || field.kind == Kind::Bools) && op.attrs.has(field.attr))
        needs(field.since);
    if (op.attrs.flag(Attr::Saturating) ||
        (op.code == Opcode::FToF && op.rounding() != ir::Rounding::NearestEven))
      needs(4);
    if (op.code == Opcode::Loop)
      ir::walk(op.body(), [&](const Op& inner) { needs(inner.code == Opcode::Return ? 4 : 1); });
    for (const Value result : op.results)
      needs(function.type(result).scalar() == ir::Scalar::F8E5M3FNU ? 4 : 1);
  });
  return minor;
}

/// An `assume` of both divisibility and bounds is two operations in bytecode.
bool assumes_two_things(const Op& op) {
  return op.attrs.has(Attr::DivisibleBy) && (op.attrs.has(Attr::Lower) || op.attrs.has(Attr::Upper));
}

class FunctionWriter {
 public:
  FunctionWriter(TableWriter& tables, const ir::Function& function)
      : tables_(tables), function_(function), numbers_(function) {}

  void write(Encoder& section) {
    const bool has_hints = function_.attrs.has(Attr::Hints), always_has_hints = tables_.minor_version() >= 5;
    out_.varint(tables_.string(function_.name));
    out_.varint(tables_.function_type(function_));
    out_.byte(kIsKernel | (has_hints && !always_has_hints ? kHasHints : 0));
    out_.varint(tables_.begin_debug_function(function_));
    if (has_hints || always_has_hints) {
      out_.byte(kHints);
      write_hints(function_.attrs);
    }
    if (always_has_hints) out_.byte(kArray).varint(0);  // no parameter attributes
    section.raw(std::exchange(out_, {}).bytes());
    define(function_.body.arguments);
    for (const Op& op : function_.body.ops) write_op(op);
    section.sized(out_.bytes());
  }

 private:
  void define(std::span<const Value> values) {
    for (const Value value : values) numbers_[value] = next_number_++;
  }

  void write_types(std::span<const Value> values) {
    out_.varint(values.size());
    for (const Value value : values) out_.varint(tables_.type(function_.type(value)));
  }

  void write_operands(std::span<const Value> values) {
    for (const Value value : values) out_.varint(numbers_[value]);
  }

  void write_number(ir::Scalar scalar, uint64_t bits) {
    out_.byte(ir::is_float(scalar) ? kFloat : kInteger).varint(tables_.scalar(scalar));
    if (!ir::is_float(scalar))
      out_.varint(bits & low_bits(ir::bit_width(scalar)));
    else if (ir::bit_width(scalar) <= 8)
      out_.byte(bits);
    else
      out_.signed_varint(static_cast<int64_t>(written_bits(scalar, bits)));
  }

  void write_hints(const ir::Attributes& attrs) {
    std::map<std::string, std::vector<ir::Hint>> by_target;
    for (const auto& [attr, value] : attrs)
      if (attr == Attr::Hints)
        for (const ir::Hint& hint : std::get<ir::Hints>(value)) by_target[hint.target].push_back(hint);
    out_.varint(by_target.size());
    for (const auto& [target, hints] : by_target) {
      out_.varint(tables_.string(target)).byte(kDictionary).varint(hints.size());
      for (const ir::Hint& hint : hints) {
        out_.varint(tables_.string(hint.name));
        if (hint.name == "allow_tma")
          out_.byte(kBool).byte(hint.value != 0);
        else
          write_number(ir::Scalar::I32, hint.value);
      }
    }
  }

  void write_assumption(const ir::Attributes& attrs) {
    const bool divides = attrs.has(Attr::DivisibleBy);
    out_.byte(divides ? kDivisibleBy : kBounded);
    if (divides) out_.varint(attrs.get(Attr::DivisibleBy));
    const Attr first = divides ? Attr::Every : Attr::Lower, second = divides ? Attr::Along : Attr::Upper;
    out_.byte((attrs.has(first) ? 1 : 0) | (attrs.has(second) ? 2 : 0));
    for (const Attr attr : {first, second})
      if (attrs.has(attr)) out_.signed_varint(attrs.get(attr));
  }

  void write_region(const ir::Block& block) {
    const uint64_t outer_values = next_number_;
    out_.varint(1);
    write_types(block.arguments);
    define(block.arguments);
    out_.varint(block.ops.size() + std::ranges::count_if(block.ops, assumes_two_things));
    for (const Op& op : block.ops) write_op(op);
    next_number_ = outer_values;
  }

  /// What remains to be written of an operation.
  struct Parts {
    std::span<const Value> results, singles, lists;

    static std::span<const Value> take(std::span<const Value>& from, size_t count) {
      return std::exchange(from, from.subspan(count)).first(count);
    }
  };

  static bool is_operand(const Field& field) {
    return field.kind == Kind::Operand || field.kind == Kind::Token;
  }

  uint64_t flags_of(const Op& op) const {
    uint64_t flags = 0, bit = 0;
    size_t operand = 0;
    for (const Field& field : ir::info(op.code).fields) {
      const bool is_set = is_operand(field)          ? static_cast<bool>(op.operands[operand++])
                          : field.kind == Kind::Flag ? op.attrs.flag(field.attr)
                                                     : op.attrs.has(field.attr);
      if (field.optional || field.kind == Kind::Flag) flags |= uint64_t{is_set} << bit++;
    }
    return flags;
  }

  void write_field(const Op& op, const Field& field, Parts& parts) {
    switch (field.kind) {
      case Kind::Result: out_.varint(tables_.type(function_.type(Parts::take(parts.results, 1)[0]))); break;
      case Kind::Results: write_types(op.results); break;
      case Kind::Flags: out_.varint(flags_of(op)); break;
      case Kind::Flag: break;
      case Kind::Byte: out_.byte(byte_of(op, field.attr)); break;
      case Kind::Integer: out_.varint(op.attrs.get(field.attr)); break;
      case Kind::Int32s: out_.integers(op.attrs.integers(field.attr), 4); break;
      case Kind::Bools:
        out_.integers(
            op.attrs.has(field.attr) ? op.attrs.integers(field.attr) : ir::Integers(op.list().size()), 1);
        break;
      case Kind::Text: out_.varint(tables_.string(op.attrs.text())); break;
      case Kind::Values:
        out_.varint(tables_.constant(function_.type(op.result()).scalar(), op.attrs.integers(field.attr)));
        break;
      case Kind::Identities:
        out_.varint(op.results.size());
        for (size_t i = 0; i < op.results.size(); ++i)
          write_number(function_.type(op.results[i]).scalar(), op.attrs.integers(field.attr)[i]);
        break;
      case Kind::Assumption: write_assumption(op.attrs); break;
      case Kind::Global: tables_.define_global(function_.type(op.result()).scalar(), op.attrs); break;
      case Kind::Hints: write_hints(op.attrs); break;
      case Kind::Operand:
      case Kind::Token:
        if (const Value operand = Parts::take(parts.singles, 1)[0]) out_.varint(numbers_[operand]);
        break;
      case Kind::OperandCount: out_.varint(op.operands.size()); break;
      case Kind::Rest: write_operands(parts.lists); break;
      case Kind::List: {
        // Only make_tensor_view has two lists: its dynamic extents, and then its dynamic strides.
        const bool is_extents =
            op.code == Opcode::MakeTensorView && &field != &ir::info(op.code).fields.back();
        const size_t count = is_extents
                                 ? std::ranges::count(function_.type(op.result()).extents, ir::kDynamic)
                                 : parts.lists.size();
        out_.varint(count);
        write_operands(Parts::take(parts.lists, count));
        break;
      }
      case Kind::Regions:
        out_.varint(op.regions.size());
        for (const ir::Block& region : op.regions) write_region(region);
        break;
    }
  }

  /// An operation's rounding mode when the IR names none. Older bytecode names none for exp and tanh.
  static ir::Rounding implied_rounding(Opcode code) {
    switch (code) {
      case Opcode::Exp:
      case Opcode::Tanh: return ir::Rounding::Full;
      case Opcode::DivI: return ir::Rounding::Zero;
      case Opcode::FToI: return ir::Rounding::IntegerToZero;
      default: return ir::Rounding::NearestEven;
    }
  }

  static uint64_t byte_of(const Op& op, Attr attr) {
    const bool is_implied = attr == Attr::Rounding && !op.attrs.has(attr);
    return is_implied ? static_cast<uint64_t>(implied_rounding(op.code)) : op.attrs.get(attr);
  }

  void write_op(const Op& op) {
    const ir::OpInfo& operation = ir::info(op.code);
    tables_.add_location(op.location);
    out_.varint(operation.bytecode);
    Parts parts{op.results, std::span(op.operands).first(operation.single_operands()), op.list()};
    for (const Field& field : operation.fields) {
      const bool is_absent = field.optional && !is_operand(field) && !op.attrs.has(field.attr);
      if (field.since <= tables_.minor_version() && !is_absent) write_field(op, field, parts);
    }
    define(op.results);
    if (!assumes_two_things(op)) return;
    Op bounds{op.code, op.results, op.results, op.attrs, {}, op.location};
    bounds.attrs.erase(Attr::DivisibleBy);
    write_op(bounds);
  }

  TableWriter& tables_;
  const ir::Function& function_;
  ir::ValueMap<uint64_t> numbers_;
  uint64_t next_number_ = 0;
  Encoder out_;
};

}  // namespace

void require_standard(const ir::Function& kernel) {
  ir::walk(kernel.body, [](const Op& op) {
    if (ir::info(op.code).bytecode > ir::info(Opcode::AliasFence).bytecode)
      fail("{}: {} is in no bytecode up to 13.5, the newest that anytile writes; a bundle can hold it",
           to_string(op.location), op.name());
  });
}

std::string write(std::span<const ir::Function> kernels) {
  int minor = kOldestWritten;
  std::set<std::string> names;
  for (const ir::Function& kernel : kernels) {
    minor = std::max(minor, version_for(kernel));
    if (!names.insert(kernel.name).second)
      fail("two kernels are named '{}', and a bytecode file needs a name for each", kernel.name);
  }
  TableWriter tables(minor);
  Encoder section;
  section.varint(kernels.size());
  for (const ir::Function& kernel : kernels) FunctionWriter(tables, kernel).write(section);
  return tables.file(section);
}

}  // namespace anytile::bytecode
