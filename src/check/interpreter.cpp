#include "check/interpreter.h"

#include "check/memory.h"
#include "ir/arithmetic.h"
#include "ir/support.h"
#include "passes/message_log.h"
#include "passes/views.h"

namespace anytile::check {
namespace {

using ir::Attr;
using ir::Op;
using ir::Opcode;
using ir::Value;

/// The terminator that ended a block, and what it passed on.
struct Exit {
  Opcode code;
  std::vector<Tile> values;
};

class Interpreter {
 public:
  Interpreter(const ir::Function& function, const ir::Signature& signature, const ir::Grid& grid,
              ir::Arguments arguments)
      : function_(function),
        dataflow_(function),
        memory_(signature, arguments),
        grid_(grid),
        values_(function) {
    for (uint32_t i = 0; i < function.body.arguments.size(); ++i) {
      const Value parameter = function.body.arguments[i];
      const ir::Element element = type(parameter).element;
      values_[parameter] = {
          {arguments[i] & low_bits(element.is_pointer ? 64 : ir::bit_width(element.scalar)), i}};
    }
  }

  void run_tile_block(const ir::Grid& block_id) {
    block_id_ = block_id;
    run(function_.body);
  }

 private:
  const ir::Type& type(Value value) const { return function_.type(value); }
  int64_t integer(Value value) const {
    return sign_extend(values_[value][0].bits, ir::bit_width(type(value).scalar()));
  }
  int64_t integer(passes::Dimension dimension) const {
    return dimension.value ? integer(dimension.value) : dimension.constant;
  }
  void set_integer(Value value, uint64_t n) {
    values_[value] = {{n & low_bits(ir::bit_width(type(value).scalar()))}};
  }

  std::vector<Tile> copies(std::span<const Value> values) const {
    std::vector<Tile> tiles;
    for (const Value value : values) tiles.push_back(values_[value]);
    return tiles;
  }

  void bind(std::span<const Value> values, std::vector<Tile> tiles) {
    for (size_t i = 0; i < values.size(); ++i) values_[values[i]] = std::move(tiles[i]);
  }

  Exit run(const ir::Block& block) {
    for (const Op& op : std::span(block.ops).first(block.ops.size() - 1)) {
      if (op.family() != ir::Family::Control) {
        execute(op);
        continue;
      }
      Exit exit = op.code == Opcode::For    ? run_for(op)
                  : op.code == Opcode::Loop ? run_loop(op)
                                            : run(op.regions[integer(op.operands[0]) ? 0 : 1]);
      if (exit.code != Opcode::Yield) return exit;
      bind(op.results, std::move(exit.values));
    }
    return {block.ops.back().code, copies(block.ops.back().operands)};
  }

  /// A loop that runs to its end yields its results.
  Exit run_for(const Op& op) {
    const auto bound = [&](size_t i) {
      __extension__ using Wide = __int128;
      return op.attrs.flag(Attr::UnsignedCompare) ? Wide{values_[op.operands[i]][0].bits}
                                                  : Wide{integer(op.operands[i])};
    };
    if (bound(2) <= 0)
      report(op, fmt::format("the loop's step is {}, and must be positive", integer(op.operands[2])));
    std::vector<Tile> carried = copies(op.list());
    for (auto counter = bound(0); counter < bound(1); counter += bound(2)) {
      set_integer(op.body().arguments[0], static_cast<uint64_t>(counter));
      bind(op.carried(), std::move(carried));
      Exit exit = run(op.body());
      if (exit.code == Opcode::Return) return exit;
      carried = std::move(exit.values);
    }
    return {Opcode::Yield, std::move(carried)};
  }

  Exit run_loop(const Op& op) {
    Exit exit{Opcode::Continue, copies(op.list())};
    while (exit.code == Opcode::Continue) {
      bind(op.carried(), std::move(exit.values));
      exit = run(op.body());
    }
    if (exit.code == Opcode::Break) exit.code = Opcode::Yield;
    return exit;
  }

  void execute(const Op& op) {
    if (op.is_access()) return access(op);
    std::vector<const Tile*> operands;
    for (const Value operand : op.operands) operands.push_back(operand ? &values_[operand] : nullptr);
    if (op.is_elementwise()) {
      values_[op.result()] = elementwise(function_, op, operands);
      if (op.code == Opcode::IntToPtr)
        for (Cell& pointer : values_[op.result()]) pointer.origin = memory_.origin_of(pointer);
      return;
    }
    switch (op.code) {
      case Opcode::Constant:
      case Opcode::Iota: return generate(op);
      case Opcode::Reshape:
      case Opcode::Broadcast:
      case Opcode::Permute:
      case Opcode::Cat:
      case Opcode::Extract: values_[op.result()] = rearrange(function_, op, operands); return;
      case Opcode::Insert: values_[op.result()] = insert(function_, op, operands); return;
      case Opcode::Pack:
      case Opcode::Unpack: values_[op.result()] = repack(function_, op, *operands[0]); return;
      case Opcode::Print: return print(op);
      case Opcode::Assert:
        if (const auto failed = std::ranges::find(*operands[0], 0, &Cell::bits); failed != operands[0]->end())
          report(op, passes::describe_failed_assertion(
                         op, ir::coordinates_of(failed - operands[0]->begin(), type(op.operands[0]).shape)));
        return;
      case Opcode::MmaFScaled:
      case Opcode::MmaF:
      case Opcode::MmaI: values_[op.result()] = multiply(function_, op, operands); return;
      case Opcode::Reduce:
      case Opcode::Scan: return fold(op);
      case Opcode::BlockId:
      case Opcode::GridSize:
        for (size_t axis = 0; axis < 3; ++axis)
          set_integer(op.results[axis], (op.code == Opcode::BlockId ? block_id_ : grid_)[axis]);
        return;
      case Opcode::IndexSpaceShape:
      case Opcode::TensorShape: {
        const passes::View view = passes::resolve_view(dataflow_, op.operands[0]);
        for (size_t axis = 0; axis < view.axes.size(); ++axis)
          set_integer(op.results[axis], ceil_div(integer(view.axes[axis].extent), view.axes[axis].step));
        return;
      }
      default: return;  // Views are read off their definitions, and program order satisfies every token.
    }
  }

  void print(const Op& op) const {
    std::vector<uint64_t> elements;
    for (const Value value : op.list())
      for (const Cell& cell : values_[value]) elements.push_back(cell.bits);
    const std::string text = passes::format_print(function_, op, elements);
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
  }

  void generate(const Op& op) {
    const ir::Integers& constants = op.attrs.integers(Attr::Values);
    const uint64_t mask = low_bits(ir::bit_width(type(op.result()).scalar()));
    Tile& tile = values_[op.result()] = Tile(type(op.result()).size());
    for (size_t i = 0; i < tile.size(); ++i)
      tile[i].bits = op.code == Opcode::Iota ? i & mask : constants[i % constants.size()];
  }

  std::vector<Tile> combined(const Op& op, const std::vector<Tile>& first, const std::vector<Tile>& second) {
    for (size_t i = 0; i < first.size(); ++i) {
      values_[op.body().arguments[2 * i]] = first[i];
      values_[op.body().arguments[2 * i + 1]] = second[i];
    }
    return run(op.body()).values;
  }

  /// Folds `count` elements in halves, which keeps rounding errors small, and needs no identity.
  std::vector<Tile> reduced(const Op& op, int64_t first, int64_t count, int64_t stride) {
    if (count > 1)
      return combined(op, reduced(op, first, count / 2, stride),
                      reduced(op, first + count / 2 * stride, count / 2, stride));
    std::vector<Tile> elements;
    for (const Value operand : op.operands) elements.push_back({values_[operand][first]});
    return elements;
  }

  /// A reduction or a scan.
  void fold(const Op& op) {
    const ir::Shape& shape = type(op.operands[0]).shape;
    const auto axis = op.attrs.get<size_t>(Attr::Axis);
    const int64_t length = shape[axis], stride = ir::row_major_strides(shape)[axis];
    const auto record = [&](int64_t index, const std::vector<Tile>& totals) {
      for (size_t i = 0; i < totals.size(); ++i) values_[op.results[i]][index] = totals[i][0];
    };
    for (const Value result : op.results) values_[result].resize(type(result).size());
    for (int64_t line = 0; line < ir::size_of(shape) / length; ++line) {
      const int64_t first = line / stride * length * stride + line % stride;
      if (op.code == Opcode::Reduce) {
        record(line, reduced(op, first, length, stride));
        continue;
      }
      std::vector<Tile> totals;
      for (const int64_t identity : op.attrs.integers(Attr::Identities))
        totals.push_back({{static_cast<uint64_t>(identity)}});
      for (int64_t step = 0; step < length; ++step) {
        const int64_t index = first + stride * (op.attrs.flag(Attr::Reverse) ? length - 1 - step : step);
        record(index, totals = combined(op, totals, reduced(op, index, 1, stride)));
      }
    }
  }

  /// The address of each element of an access; none for those that are masked or outside the view.
  using Pointers = std::vector<std::optional<Cell>>;

  /// The positions in the array that an access covers along one axis of its view.
  ir::Shape positions(const Op& op, const passes::View& view, size_t axis) const {
    const passes::ViewAxis& along = view.axes[axis];
    const std::optional<size_t> sparse_axis = type(passes::accessed_location(op)).sparse_axis;
    const int64_t index = integer(along.index), extent = integer(along.extent);
    // Only a view with a sparse axis allows a tile wholly outside it.
    if (!sparse_axis && (index < 0 || index >= ceil_div(extent, along.step)))
      report(op, fmt::format("{} outside array {}: tile index {} along axis {} starts at element {} of {}",
                             op.code == Opcode::LoadView ? "load" : "store",
                             memory_.describe(values_[view.base][0].origin), index, axis,
                             static_cast<int64_t>(static_cast<uint64_t>(index) * along.step), extent));
    ir::Shape all;
    for (int64_t i = 0; i < along.tile; ++i)
      all.push_back(axis == sparse_axis
                        ? sign_extend(values_[along.index][i].bits, ir::bit_width(type(along.index).scalar()))
                        : index * along.step + i);
    return all;
  }

  Pointers view_pointers(const Op& op, const passes::View& view) const {
    Pointers pointers{values_[view.base][0]};
    for (size_t axis = 0; axis < view.axes.size(); ++axis) {
      const int64_t extent = integer(view.axes[axis].extent);
      const auto step = static_cast<uint64_t>(integer(view.axes[axis].stride));
      const ir::Shape covered = positions(op, view, axis);
      Pointers wider;
      for (const std::optional<Cell>& start : pointers)
        for (const int64_t at : covered)
          wider.push_back(start && at >= 0 && at < extent
                              ? std::optional(start->advanced(at * step, view.scalar))
                              : std::nullopt);
      pointers = std::move(wider);
    }
    return pointers;
  }

  Pointers masked_pointers(const Op& op) const {
    const Tile& addresses = values_[passes::accessed_location(op)];
    const Value mask = passes::access_mask(op);
    Pointers pointers(addresses.size());
    for (size_t i = 0; i < pointers.size(); ++i)
      if (!mask || values_[mask][i].bits) pointers[i] = addresses[i];
    return pointers;
  }

  Tile padding(const Op& load) const {
    if (const Value fallback = passes::masked_result(load)) return values_[fallback];
    const uint64_t bits = load.code == Opcode::LoadView ? type(load.operands[0]).padding_bits() : 0;
    return Tile(type(load.result()).size(), {bits});
  }

  void access(const Op& op) {
    const Pointers pointers = passes::is_view_access(op)
                                  ? view_pointers(op, passes::accessed_view(dataflow_, op))
                                  : masked_pointers(op);
    const Value tile = passes::accessed_tile(op);
    const ir::Scalar scalar = type(tile).scalar();
    for (int64_t i = 0; i < std::ssize(pointers); ++i)
      if (pointers[i]) memory_.require_inside(op, *pointers[i], type(tile), i);
    const bool gives_old = op.results.size() > 1,
               is_store = op.code == Opcode::StorePtr || op.code == Opcode::StoreView;
    if (gives_old) values_[op.result()] = padding(op);
    for (size_t i = 0; i < pointers.size(); ++i) {
      if (!pointers[i]) continue;
      const uint64_t old = is_store ? 0 : Memory::read(*pointers[i], scalar);
      if (gives_old) values_[op.result()][i] = {old, pointers[i]->origin};
      if (op.family() == ir::Family::Read) continue;
      const uint64_t first = values_[tile][i].bits,
                     second = op.code == Opcode::AtomicCas ? values_[op.operands[2]][i].bits : 0;
      Memory::write(*pointers[i], scalar,
                    is_store ? first : ir::updated_atomically(op, scalar, old, first, second));
    }
  }

  const ir::Function& function_;
  passes::Dataflow dataflow_;
  Memory memory_;
  ir::Grid grid_;
  ir::Grid block_id_{};
  ir::ValueMap<Tile> values_;
};

}  // namespace

void interpret(const ir::Function& function, const ir::Signature& signature, const ir::Grid& grid,
               ir::Arguments arguments) {
  Interpreter interpreter(function, signature, grid, arguments);
  for (int64_t block = 0; block < ir::block_count(grid); ++block) {
    const ir::Grid id = ir::block_numbered(block, grid);
    try {
      interpreter.run_tile_block(id);
    } catch (const CheckError& finding) {
      throw CheckError(fmt::format("{}\n  in block ({}) of kernel '{}'", finding.what(), fmt::join(id, ", "),
                                   function.name));
    }
  }
}

}  // namespace anytile::check
