#include "simulator/code.h"

namespace anytile::simulator {
namespace {

using namespace gpu;
using Kind = Step::Kind;

constexpr uint64_t kUnset = 0x7b7b7b7b7b7b7b7b;

class Flattener {
 public:
  explicit Flattener(Code& code) : code_(code), steps_(code.steps) {}

  void add(const ir::Block& block, const Op* owner) {
    for (const Op& op : block.ops) {
      for (const Value result : op.results) code_.definitions[result] = &op;
      if (op.family() == ir::Family::Terminator)
        add_terminator(op, owner);
      else if (op.is_loop() || op.code == Opcode::Repeat)
        add_loop(op);
      else if (op.code == Opcode::TileBlock)
        add_tile_block(op);
      else if (op.family() == ir::Family::Control)
        add_branch(op);
      else
        add_simple(op);
    }
  }

 private:
  struct Loop {
    const Op* op;
    std::vector<size_t> continues = {}, breaks = {};
  };

  size_t push(Kind kind, const Op* op = nullptr) {
    steps_.push_back({kind, op});
    return steps_.size() - 1;
  }
  void land(const std::vector<size_t>& jumps) {
    for (const size_t jump : jumps) steps_[jump].target = steps_.size();
  }
  void assign(std::span<const Value> to, std::span<const Value> from) {
    if (!to.empty())
      steps_.push_back({Kind::Assign, nullptr, 0, {from.begin(), from.end()}, {to.begin(), to.end()}});
  }

  void add_simple(const Op& op) {
    std::vector<uint64_t>& words = code_.initial_words;
    const ir::Integers& values = op.attrs.integers(Attr::Values);
    if (op.code == Opcode::Constant) {
      words[op.result().id] = values[0];
    } else if (op.code == Opcode::Registers) {
      const ir::Type& type = code_.program.type(op.result());
      const size_t start = words[op.result().id] = words.size();
      words.insert(words.end(), values.begin(), values.end());
      words.resize(start + type.size(),
                   kUnset & low_bits(type.element.is_pointer ? 64 : ir::bit_width(type.scalar())));
    } else if (op.code != Opcode::Pin && op.code != Opcode::Buffer && op.code != Opcode::Pipeline) {
      Step& step = steps_[push(op.is_elementwise() ? Kind::Arithmetic : Kind::Operation, &op)];
      if (op.is_elementwise()) step.arithmetic.emplace(code_.program, op);
      step.map.bases.assign(op.attrs.integers(Attr::Bases).begin(), op.attrs.integers(Attr::Bases).end());
    }
  }

  void add_branch(const Op& op) {
    const size_t skip = push(Kind::JumpUnless, &op);
    add(op.regions[0], &op);
    const size_t leave = push(Kind::Jump);
    land({skip});
    add(op.regions[1], &op);
    land({leave});
  }

  void add_loop(const Op& op) {
    const bool counts = op.code != Opcode::Loop;
    if (op.is_loop()) assign(op.carried(), op.list());
    loops_.push_back({&op});
    if (counts) loops_.back().breaks.push_back(push(Kind::StartCount, &op));
    const size_t top = steps_.size();
    add(op.body(), &op);
    land(loops_.back().continues);
    steps_[push(counts ? Kind::Count : Kind::Jump, &op)].target = top;
    land(loops_.back().breaks);
    loops_.pop_back();
    if (op.code == Opcode::For) assign(op.results, op.carried());
  }

  void add_tile_block(const Op& op) {
    is_in_tile_block_ = true;
    add(op.body(), &op);
    land(std::exchange(returns_, {}));
    is_in_tile_block_ = false;
  }

  void add_terminator(const Op& op, const Op* owner) {
    if (op.code == Opcode::Yield) return assign(owner->results, op.operands);
    if (op.code == Opcode::Return)
      return is_in_tile_block_ ? returns_.push_back(push(Kind::Jump)) : static_cast<void>(push(Kind::Exit));
    Loop& loop = loops_.back();
    assign(op.code == Opcode::Break ? loop.op->results : loop.op->carried(), op.operands);
    (op.code == Opcode::Break ? loop.breaks : loop.continues).push_back(push(Kind::Jump));
  }

  Code& code_;
  std::vector<Step>& steps_;
  std::vector<Loop> loops_;
  std::vector<size_t> returns_;
  bool is_in_tile_block_ = false;
};

}  // namespace

Code::Code(const ir::Function& function)
    : program(function), initial_words(function.types.size()), definitions(function) {
  Flattener(*this).add(function.body, nullptr);
}

}  // namespace anytile::simulator
