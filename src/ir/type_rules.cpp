#include "ir/type_rules.h"

#include <numeric>

#include "support/support.h"

namespace anytile::ir {
namespace {

class TypeRules {
 public:
  TypeRules(const Function& function, const Op& op) : function_(function), op_(op) {}

  void check() const {
    if (op_.attrs.has(Attr::Rounding)) expect(takes(op_.rounding()), "does not round that way");
    if (op_.is_elementwise()) return check_elementwise();
    switch (op_.code) {
      case Opcode::Constant: return check_constant();
      case Opcode::Iota:
        return expect(is_integer(result()) && result().rank() == 1, "must give a row of integers");
      case Opcode::Reshape:
      case Opcode::Broadcast:
      case Opcode::Permute:
      case Opcode::Cat:
      case Opcode::Extract: return check_rearrangement();
      case Opcode::Reduce:
      case Opcode::Scan: return check_reduction();
      case Opcode::MmaF:
      case Opcode::MmaI: return check_mma();
      case Opcode::BlockId:
      case Opcode::GridSize:
        return expect(all_are(op_.results, Type::tile(Scalar::I32)), "must give i32 scalars");
      case Opcode::MakeTensorView: return check_tensor_view();
      case Opcode::MakeStridedView:
      case Opcode::MakeGatherScatterView:
      case Opcode::MakePartitionView: return check_partition_view();
      case Opcode::IndexSpaceShape: return check_shape_query(Type::Kind::PartitionView);
      case Opcode::TensorShape: return check_shape_query(Type::Kind::TensorView);
      case Opcode::AliasFence:
      case Opcode::LaunchDependents:
      case Opcode::WaitForPrerequisites:
      case Opcode::MakeToken:
      case Opcode::JoinTokens:
        expect_results(1);
        return expect(all_are(op_.operands, Type::token()) && result().is_token(), "works on tokens");
      case Opcode::AtomicReduceView:
      case Opcode::LoadView:
      case Opcode::StoreView: return check_view_access();
      case Opcode::LoadPtr:
      case Opcode::StorePtr: return check_pointer_access();
      case Opcode::AtomicRmw:
      case Opcode::AtomicCas: return check_atomic_update();
      case Opcode::Insert: return check_insertion();
      case Opcode::Pack:
      case Opcode::Unpack: return check_packing();
      case Opcode::MmaFScaled: return check_scaled_mma();
      case Opcode::GetGlobal:
      case Opcode::Alloca: return check_allocation();
      case Opcode::Assert:
        return expect(operand(0) == Type::tile(Scalar::I1, operand(0).shape), "needs an i1 condition");
      case Opcode::Print:
        for (const Value value : op_.list())
          expect(type(value).is_tile() && !type(value).element.is_pointer, "prints tiles of numbers");
        return expect(op_.results.size() <= 1 && all_are(op_.results, Type::token()) &&
                          all_are(std::span(op_.operands).first(1), Type::token()),
                      "is ordered by tokens");
      case Opcode::If:
        return expect(operand(0) == Type::tile(Scalar::I1), "needs an i1 scalar as its condition");
      case Opcode::For:
        return expect(are_indices(std::span(op_.operands).first(3)) && operand(0) == operand(1) &&
                          operand(0) == operand(2),
                      "needs bounds and a step of one scalar integer type");
      default: return;  // The verifier checks control flow.
    }
  }

 private:
  const Type& type(Value value) const { return function_.type(value); }
  const Type& operand(size_t i) const { return type(op_.operands[i]); }
  const Type& result(size_t i = 0) const { return type(op_.results[i]); }
  void expect(bool condition, std::string_view complaint) const { require(condition, op_, complaint); }
  void expect_results(size_t count) const {
    expect(op_.results.size() == count, "has the wrong number of results");
  }

  bool takes(Rounding rounding) const {
    const bool is_directed =
        rounding == Rounding::Zero || rounding == Rounding::Down || rounding == Rounding::Up;
    switch (op_.code) {
      case Opcode::DivI: return is_directed;
      case Opcode::FToI: return rounding == Rounding::IntegerToZero;
      case Opcode::FToF:
        return rounding != Rounding::IntegerToZero &&
               (rounding != Rounding::NearestAway || operand(0).scalar() != Scalar::F64 ||
                result().scalar() != Scalar::F32);
      case Opcode::IToF:
      case Opcode::Exp:
      case Opcode::Tanh: return rounding == Rounding::NearestEven;
      default: return is_directed || rounding == Rounding::NearestEven;
    }
  }

  static bool is_integer(const Type& type) { return type.is_tile() && type.element.is_integer(); }

  bool all_are(std::span<const Value> values, const Type& wanted) const {
    return std::ranges::all_of(values, [&](Value value) { return !value || type(value) == wanted; });
  }

  bool are_indices(std::span<const Value> values) const {
    return std::ranges::all_of(
        values, [&](Value value) { return is_integer(type(value)) && type(value).rank() == 0; });
  }

  size_t checked_axis(const Type& tile) const {
    const auto axis = op_.attrs.get<size_t>(Attr::Axis);
    expect(axis < tile.rank(), "names an axis that its operand lacks");
    return axis;
  }

  bool is_valid_conversion(Element from, Element to) const {
    const int growth = bit_width(to.scalar) - bit_width(from.scalar);
    switch (op_.code) {
      case Opcode::Bitcast: return !from.is_pointer && !to.is_pointer && growth == 0;
      case Opcode::ExtI: return from.is_integer() && to.is_integer() && growth > 0;
      case Opcode::TruncI: return from.is_integer() && to.is_integer() && growth < 0;
      case Opcode::FToF: return from.is_float() && to.is_float();
      case Opcode::FToI: return from.is_float() && to.is_integer();
      case Opcode::IToF: return from.is_integer() && to.is_float();
      case Opcode::IntToPtr: return from == Element{Scalar::I64} && to.is_pointer;
      case Opcode::PtrToInt: return from.is_pointer && to == Element{Scalar::I64};
      default: return from.is_pointer && to.is_pointer;
    }
  }

  bool elementwise_types_fit() const {
    const Element element = result().element;
    switch (op_.family()) {
      case Family::Float: return element.is_float() && all_are(op_.operands, result());
      case Family::Integer: return element.is_integer() && all_are(op_.operands, result());
      case Family::IntegerPower:
        return element.is_float() && operand(0) == result() && is_integer(operand(1));
      case Family::Compare:
        return element == Element{Scalar::I1} && operand(0) == operand(1) &&
               (op_.code == Opcode::CmpF ? operand(0).element.is_float() : is_integer(operand(0)));
      case Family::Convert: return is_valid_conversion(operand(0).element, element);
      case Family::Select:
        return operand(0).element == Element{Scalar::I1} && operand(1) == result() && operand(2) == result();
      case Family::Assembly: {
        const std::string_view text = op_.attrs.text(), outputs = text.substr(0, text.find(':'));
        const auto place = op_.attrs.get<size_t>(Attr::Count);
        return outputs != text &&
               std::ranges::all_of(outputs, [](char letter) { return register_type(letter).has_value(); }) &&
               place < outputs.size() && element == Element{*register_type(outputs[place])} &&
               !op_.operands.empty() && std::ranges::all_of(op_.operands, [&](Value value) {
                 return !type(value).element.is_pointer && register_letter(type(value).scalar());
               });
      }
      case Family::Offset: return element.is_pointer && operand(0) == result() && is_integer(operand(1));
      default:
        return operand(0) == result() &&
               (!op_.attrs.has(Attr::DivisibleBy) || op_.attrs.get(Attr::DivisibleBy) > 0);
    }
  }

  void check_elementwise() const {
    for (const Value value : op_.operands)
      expect(result().is_tile() && type(value).is_tile() && type(value).shape == result().shape,
             "needs tiles of one shape");
    expect(elementwise_types_fit(), "does not take these element types");
  }

  void check_bits(std::span<const int64_t> values, Scalar scalar) const {
    const uint64_t most = low_bits(bit_width(scalar));
    expect(std::ranges::all_of(values, [&](uint64_t bits) { return bits <= most; }),
           "has a value too wide for its type");
  }

  void check_constant() const {
    const Integers& values = op_.attrs.integers(Attr::Values);
    expect(result().is_tile() && !result().element.is_pointer, "must give a tile of numbers");
    expect(values.size() == 1 || std::ssize(values) == result().size(),
           "needs one value, or one for each element");
    check_bits(values, result().scalar());
  }

  bool rearranged_shape_fits(const Shape& from, const Shape& to) const {
    if (op_.code == Opcode::Reshape) return size_of(from) == size_of(to);
    if (from.size() != to.size()) return false;
    if (op_.code == Opcode::Broadcast)
      return std::ranges::equal(from, to, [](int64_t a, int64_t b) { return a == b || a == 1; });
    if (op_.code == Opcode::Extract)
      return std::ranges::equal(from, to, std::greater_equal<>()) && op_.list().size() == to.size() &&
             are_indices(op_.list());
    if (op_.code == Opcode::Cat) {
      Shape joined = from;
      joined[checked_axis(operand(0))] *= 2;
      return operand(0) == operand(1) && joined == to;
    }
    const Integers& order = op_.attrs.integers(Attr::Permutation);
    return is_permutation(order, from.size()) &&
           std::ranges::equal(order, to, [&](int64_t axis, int64_t extent) { return from[axis] == extent; });
  }

  void check_rearrangement() const {
    expect_results(1);
    expect(operand(0).is_tile() && result().is_tile() && operand(0).element == result().element,
           "must keep the element type of a tile");
    expect(rearranged_shape_fits(operand(0).shape, result().shape), "cannot give this shape");
  }

  void check_reduction() const {
    const size_t count = op_.operands.size();
    expect_results(count);
    expect(count > 0 && op_.attrs.integers(Attr::Identities).size() == count,
           "needs an identity for each operand");
    Shape shape = operand(0).shape;
    const auto axis = static_cast<int64_t>(checked_axis(operand(0)));
    if (op_.code == Opcode::Reduce) shape.erase(shape.begin() + axis);
    for (size_t i = 0; i < count; ++i) {
      expect(operand(i) == Type::tile(operand(i).scalar(), operand(0).shape),
             "needs tiles of numbers, of one shape");
      expect(result(i) == Type::tile(operand(i).element, shape), "cannot give this type");
      check_bits({&op_.attrs.integers(Attr::Identities)[i], 1}, result(i).scalar());
    }
  }

  void check_mma() const {
    const Type &a = operand(0), &b = operand(1), &c = operand(2);
    for (const Type* tile : {&a, &b, &c})
      expect(tile->is_tile() && tile->rank() == c.rank() && (c.rank() == 2 || c.rank() == 3) &&
                 (op_.code != Opcode::MmaI ? tile->element.is_float() : tile->element.is_integer()),
             "needs matrices, or batches of them, of its kind of number");
    const size_t row = c.rank() - 2, column = c.rank() - 1;
    // Beyond Tile IR, E4M3 goes with E5M2, as in training.
    const auto is_fp8 = [](const Type& x) {
      return x.scalar() == Scalar::F8E4M3FN || x.scalar() == Scalar::F8E5M2;
    };
    expect((a.element == b.element || (is_fp8(a) && is_fp8(b))) && c == result(),
           "needs operands of one type, and gives its accumulator's");
    expect(a.shape[row] == c.shape[row] && b.shape[column] == c.shape[column] &&
               a.shape[column] == b.shape[row] &&
               (row == 0 || (a.shape[0] == c.shape[0] && b.shape[0] == c.shape[0])),
           "has shapes that do not multiply");
  }

  void check_tensor_view() const {
    expect_results(1);
    const Type& view = result();
    expect(view.kind == Type::Kind::TensorView && operand(0) == Type::tile(Element{view.scalar(), true}),
           "needs a pointer to the view's element type");
    const auto dynamic =
        std::ranges::count(view.extents, kDynamic) + std::ranges::count(view.strides, kDynamic);
    expect(std::ssize(op_.list()) == dynamic && are_indices(op_.list()),
           "needs an integer for each '?' of its type");
  }

  void check_partition_view() const {
    const Type &tensor = operand(0), &view = result();
    expect(tensor.kind == Type::Kind::TensorView && view.kind == Type::Kind::PartitionView &&
               tensor.element == view.element && tensor.extents == view.extents &&
               tensor.strides == view.strides,
           "must partition the tensor view that it is given");
  }

  void check_shape_query(Type::Kind kind) const {
    expect(operand(0).kind == kind, "does not take this kind of operand");
    expect(op_.results.size() == operand(0).extents.size() && are_indices(op_.results),
           "gives an integer for each axis");
  }

  /// Checks the tokens and returns the type of the tile that is loaded or stored.
  const Type& check_access(size_t stored_operand) const {
    const bool is_load = op_.family() == Family::Read;
    expect_results(is_load ? 2 : 1);
    expect(type(op_.results.back()).is_token() && (!op_.token() || type(op_.token()).is_token()),
           "is ordered by tokens");
    return is_load ? result() : operand(stored_operand);
  }

  void check_view_access() const {
    const Type& tile = check_access(op_.code == Opcode::StoreView ? 0 : 1);
    const Type& view = operand(op_.code == Opcode::StoreView ? 1 : 0);
    expect(view.kind == Type::Kind::PartitionView && tile == Type::tile(view.element, view.shape),
           "must move one tile of a partition view");
    expect(op_.list().size() == view.rank(), "needs an index for each axis");
    for (size_t axis = 0; axis < view.rank(); ++axis) {
      const Type& index = type(op_.list()[axis]);
      expect(
          is_integer(index) && index.shape == (axis == view.sparse_axis ? Shape{view.shape[axis]} : Shape{}),
          "needs integer indices");
    }
    if (op_.code == Opcode::AtomicReduceView) check_atomic_mode(tile);
  }

  void check_atomic_mode(const Type& tile) const {
    const auto mode = op_.attrs.get<AtomicMode>(Attr::AtomicMode);
    expect(mode == AtomicMode::Exchange || (mode == AtomicMode::AddF) == tile.element.is_float(),
           "has no such mode for this type");
  }

  void check_atomic_update() const {
    const Type& tile = result();
    const std::span operands(op_.operands);
    expect(tile == Type::tile(tile.scalar(), tile.shape) &&
               operand(0) == Type::tile(Element{tile.scalar(), true}, tile.shape) &&
               all_are(operands.subspan(1, operands.size() - 3), tile),
           "needs a pointer and a value for each element");
    expect(all_are(operands.last(2).first(1), Type::tile(Scalar::I1, tile.shape)),
           "needs an i1 mask of its shape");
    expect(result(1).is_token() && all_are(operands.last(1), Type::token()), "is ordered by tokens");
    if (op_.code == Opcode::AtomicRmw) check_atomic_mode(tile);
  }

  void check_allocation() const {
    const int64_t count = op_.attrs.get(Attr::Count), values = std::ssize(op_.attrs.integers(Attr::Values));
    expect(result() == Type::tile(Element{result().scalar(), true}) && count > 0,
           "must give a pointer to at least one element");
    expect(op_.code == Opcode::Alloca || values == 1 || values == count,
           "needs one value, or one for each element");
    check_bits(op_.attrs.integers(Attr::Values), result().scalar());
  }

  void check_insertion() const {
    expect_results(1);
    expect(operand(0).is_tile() && result().is_tile() && operand(1) == result() &&
               operand(0).element == result().element &&
               std::ranges::equal(operand(0).shape, result().shape, std::less_equal<>()),
           "needs a slice of its second operand");
    expect(op_.list().size() == result().rank() && are_indices(op_.list()),
           "needs an integer index for each axis");
  }

  void check_packing() const {
    const Type &bytes = op_.code == Opcode::Pack ? result() : operand(0),
               &numbers = op_.code == Opcode::Pack ? operand(0) : result();
    expect(numbers == Type::tile(numbers.scalar(), {numbers.size()}) && bit_width(numbers.scalar()) >= 4 &&
               bytes == Type::tile(Scalar::I8, {numbers.size() * bit_width(numbers.scalar()) / 8}),
           "needs a row of numbers and a row of as many bytes");
  }

  void check_scaled_mma() const {
    check_mma();
    for (const size_t i : {0, 1}) {
      const Type& scale = operand(3 + i);
      Shape shape = operand(i).shape;
      const size_t depth = shape.size() - 1 - i;
      expect(scale.is_tile() && scale.element.is_float() && scale.rank() == shape.size(),
             "needs a float scale for each operand");
      shape[depth] = std::min(shape[depth], scale.shape[depth]);
      expect(scale.shape == shape, "needs a scale for each block of K");
    }
  }

  void check_pointer_access() const {
    const Type& tile = check_access(1);
    const bool is_load = op_.code == Opcode::LoadPtr;
    expect(tile == Type::tile(tile.scalar(), tile.shape) &&
               operand(0) == Type::tile(Element{tile.scalar(), true}, tile.shape),
           "needs a pointer for each element");
    expect(all_are({&op_.operands[is_load ? 1 : 2], 1}, Type::tile(Scalar::I1, tile.shape)),
           "needs an i1 mask of its shape");
    expect(!is_load || all_are({&op_.operands[2], 1}, tile), "needs padding of its result's type");
  }

  const Function& function_;
  const Op& op_;
};

}  // namespace

void require(bool condition, const Op& op, std::string_view complaint) {
  if (!condition) fail("{}: invalid IR: {} {}", to_string(op.location), op.name(), complaint);
}

bool is_permutation(const Shape& order, size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return order.size() == rank && std::is_permutation(axes.begin(), axes.end(), order.begin());
}

void check_types(const Function& function, const Op& op) { TypeRules(function, op).check(); }

}  // namespace anytile::ir
