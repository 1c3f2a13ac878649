#include "transform/rewriter.h"

#include "support/support.h"

namespace anytile::transform {
namespace {

using ir::Attr;
using ir::Opcode;
using ir::Scalar;
using ir::Type;
using ir::Value;

ir::Block rewrite_block(ir::Function& function, const ir::Block& original,
                        const std::function<bool(const ir::Op&, Rewriter&)>& replace) {
  ir::Block block{original.arguments, {}};
  Rewriter rewriter(function, block);
  for (const ir::Op& op : original.ops) {
    rewriter.stand_for(op);
    if (replace(op, rewriter)) continue;
    ir::Op& kept =
        block.ops.emplace_back(ir::Op{op.code, op.operands, op.results, op.attrs, {}, op.location});
    for (const ir::Block& region : op.regions)
      kept.regions.push_back(rewrite_block(function, region, replace));
  }
  return block;
}

}  // namespace

Value Rewriter::constant(Scalar scalar, int64_t bits) {
  return make(Opcode::Constant, {}, Type::tile(scalar),
              {{Attr::Values, ir::Integers{static_cast<int64_t>(bits & low_bits(ir::bit_width(scalar)))}}});
}

Value Rewriter::reshape(Value value, ir::Shape shape) {
  return make(Opcode::Reshape, {value}, Type::tile(type(value).element, std::move(shape)));
}

Value Rewriter::broadcast(Value value, const ir::Shape& shape) {
  if (type(value).size() == 1) value = reshape(value, ir::Shape(shape.size(), 1));
  return make(Opcode::Broadcast, {value}, Type::tile(type(value).element, shape));
}

Value Rewriter::along(Value row, size_t axis, size_t rank) {
  ir::Shape shape(rank, 1);
  shape[axis] = type(row).size();
  return reshape(row, shape);
}

Value Rewriter::convert(Opcode code, Value value, Scalar to, ir::Attributes attrs) {
  return make(code, {value}, Type::tile(to, type(value).shape), std::move(attrs));
}

Value Rewriter::resize(Value value, Scalar to, bool is_signed) {
  const int growth = ir::bit_width(to) - ir::bit_width(type(value).scalar());
  return growth == 0  ? value
         : growth < 0 ? convert(Opcode::TruncI, value, to)
                      : convert(Opcode::ExtI, value, to, {{Attr::Signed, is_signed}});
}

ir::Shape Rewriter::common_shape(std::initializer_list<Value> values) const {
  ir::Shape shape;
  for (const Value value : values) {
    const ir::Shape own = type(value).shape;
    shape.resize(std::max(shape.size(), own.size()), 1);
    for (size_t axis = 0; axis < own.size(); ++axis) shape[axis] = std::max(shape[axis], own[axis]);
  }
  return shape;
}

Value Rewriter::binary(Opcode code, Value a, Value b, ir::Attributes attrs) {
  const ir::Shape shape = common_shape({a, b});
  const ir::Element element = code == Opcode::CmpI ? ir::Element{Scalar::I1} : type(a).element;
  return make(code, {fitted(a, shape), fitted(b, shape)}, Type::tile(element, shape), std::move(attrs));
}

Value Rewriter::compare(ir::Predicate predicate, Value a, Value b) {
  return binary(Opcode::CmpI, a, b, {{Attr::Predicate, static_cast<int64_t>(predicate)}});
}

Value Rewriter::select(Value condition, Value a, Value b) {
  const ir::Shape shape = common_shape({condition, a, b});
  return make(Opcode::Select, {fitted(condition, shape), fitted(a, shape), fitted(b, shape)},
              Type::tile(type(a).element, shape));
}

Value Rewriter::block_number() {
  const std::vector<Type> three(3, Type::tile(Scalar::I32));
  const std::vector<Value> id = add(Opcode::BlockId, {}, three), grid = add(Opcode::GridSize, {}, three);
  Value number = id[2];
  for (const size_t axis : {1, 0})
    number = binary(Opcode::AddI, binary(Opcode::MulI, number, grid[axis]), id[axis]);
  return resize(number, Scalar::I64, false);
}

Value Rewriter::reduce(Opcode code, Value value, int64_t axis, uint64_t identity,
                       const ir::Attributes& attrs) {
  Type result = type(value);
  result.shape.erase(result.shape.begin() + axis);
  ir::Block body;
  Builder combiner(function_, body);
  const Type scalar = Type::tile(result.element);
  combiner.add(
      Opcode::Yield,
      combiner.add(code, {combiner.add_argument(scalar), combiner.add_argument(scalar)}, {scalar}, attrs));
  return add(Opcode::Reduce, {value}, {result},
             {{Attr::Axis, axis}, {Attr::Identities, ir::Integers{static_cast<int64_t>(identity)}}},
             {body})[0];
}

void Rewriter::narrow_view_access(const analysis::Dataflow& dataflow, const ir::Op& access, ir::Op& copy,
                                  const Piece& piece) {
  Value& view = copy.operands[copy.code == Opcode::StoreView];
  ir::Type narrower = type(view);
  narrower.shape[piece.axis] /= piece.count;
  view = make(Opcode::MakePartitionView, dataflow.definition(view)->operands, narrower);

  Value& index = copy.operands[copy.operands.size() - narrower.rank() + piece.axis];
  const analysis::Dimension extent = analysis::accessed_view(dataflow, access).axes[piece.axis].extent;
  const bool is_wide =
      type(index).scalar() == Scalar::I64 ||
      (extent.value ? type(extent.value).scalar() == Scalar::I64 : extent.constant > INT32_MAX);
  const Scalar scalar = is_wide ? Scalar::I64 : Scalar::I32;
  // An index that is far outside the view must not wrap back into it.
  const auto most = static_cast<int64_t>((uint64_t{1} << (ir::bit_width(scalar) - 1)) / piece.count);
  const Value clamped = binary(Opcode::MinI, resize(index, scalar, true), constant(scalar, most));
  const Value first = binary(Opcode::MulI, clamped, constant(scalar, piece.count));
  index = binary(Opcode::AddI, first, resize(piece.number, scalar, false));
}

void Rewriter::replace_with_view_access(const ir::Op& access, Value base,
                                        std::span<const analysis::ViewAxis> axes,
                                        std::optional<ir::Padding> padding) {
  Type tensor{Type::Kind::TensorView, {type(base).scalar()}};
  std::vector<Value> numbers{base};
  const auto number = [&](analysis::Dimension dimension) {
    if (dimension.value) numbers.push_back(dimension.value);
    return dimension.value ? ir::kDynamic : dimension.constant;
  };
  for (const analysis::ViewAxis& axis : axes) tensor.extents.push_back(number(axis.extent));
  for (const analysis::ViewAxis& axis : axes) tensor.strides.push_back(number(axis.stride));
  Type partition = tensor;
  partition.kind = Type::Kind::PartitionView;
  partition.padding = padding;
  for (const analysis::ViewAxis& axis : axes) {
    partition.order.push_back(std::ssize(partition.shape));
    partition.shape.push_back(axis.tile);
  }

  std::vector<Value> operands{
      make(Opcode::MakePartitionView, {make(Opcode::MakeTensorView, numbers, tensor)}, partition),
      access.token()};
  for (const analysis::ViewAxis& axis : axes) operands.push_back(axis.index);
  ir::Attributes attrs = access.attrs;
  attrs.erase(Attr::InBounds);
  const Value tile = analysis::accessed_tile(access);
  if (access.family() == ir::Family::Write) {
    operands.insert(operands.begin(), reshape(tile, partition.shape));
    append({Opcode::StoreView, operands, access.results, attrs, {}, access.location});
    return;
  }
  const Value loaded = function_.new_value(Type::tile(partition.element, partition.shape));
  append({Opcode::LoadView, operands, {loaded, access.results[1]}, attrs, {}, access.location});
  append({Opcode::Reshape, {loaded}, {tile}, {}, {}, access.location});
}

ir::Block Rewriter::region(const std::function<void(Rewriter&)>& body) {
  ir::Block block;
  Rewriter inner(function_, block);
  inner.set_location(location());
  body(inner);
  if (block.ops.empty() || block.ops.back().family() != ir::Family::Terminator) inner.add(Opcode::Yield, {});
  return block;
}

void Rewriter::when(Value condition, const std::function<void(Rewriter&)>& body) {
  add(Opcode::If, {condition}, {}, {}, {region(body), region([](Rewriter&) {})});
}

int nesting_of(const ir::Block& block) {
  int deepest = 0;
  for (const ir::Op& op : block.ops)
    for (const ir::Block& region : op.regions) deepest = std::max(deepest, 1 + nesting_of(region));
  return deepest;
}

void rewrite(ir::Function& function, const ir::Function& original,
             const std::function<bool(const ir::Op&, Rewriter&)>& replace) {
  function.body.ops = rewrite_block(function, original.body, replace).ops;
}

Scalar integer_like(Scalar scalar) {
  for (const Scalar integer : {Scalar::I1, Scalar::I4, Scalar::I8, Scalar::I16, Scalar::I32})
    if (ir::bit_width(integer) == ir::bit_width(scalar)) return integer;
  return Scalar::I64;
}

}  // namespace anytile::transform
