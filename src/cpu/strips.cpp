#include "cpu/strips.h"

#include "cpu/buffer.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

/// The elements of one strip. Two or three strips fit in L1.
constexpr int64_t kPiece = 2048;
constexpr int64_t kTileWorthCutting = 4 * kPiece;

class Finder {
 public:
  explicit Finder(const analysis::Dataflow& dataflow) : dataflow_(dataflow) {}

  std::vector<Strip> run() && {
    search(dataflow_.function().body);
    ir::walk(dataflow_.function().body, [&](const Op& op) {
      for (const ir::Block& region : op.regions) search(region);
    });
    return std::move(found_);
  }

 private:
  const ir::Type& type(Value value) const { return dataflow_.function().type(value); }
  /// Zero for a scalar.
  int64_t rows_of(Value value) const {
    return type(value).is_tile() && type(value).size() > 1 ? type(value).shape[0] : 0;
  }

  /// Whether each row of what `op` makes or stores needs only that row of its operands.
  bool goes_by_rows(const Op& op) const {
    if (op.is_elementwise()) return true;
    if (op.code == Opcode::Reduce || op.code == Opcode::Scan) return op.attrs.get<size_t>(ir::Attr::Axis) > 0;
    if (op.code == Opcode::Reshape || op.code == Opcode::Broadcast)
      return rows_of(op.result()) == rows_of(op.operands[0]);
    if (op.code != Opcode::StoreView || op.is_atomic()) return false;
    return analysis::accessed_view(dataflow_, op).axes[last_axis(type(op.operands[0]).shape)].stride.is(1);
  }

  bool can_start(const Op& op) const {
    if (!op.is_elementwise() && op.code != Opcode::Reduce) return false;
    const ir::Type& tile = type(op.operands.back());
    return tile.is_tile() && tile.element.is_float() && tile.size() >= kTileWorthCutting &&
           rows_of(op.operands.back()) > 1 && last_axis(tile.shape) > 0 && goes_by_rows(op);
  }

  void search(const ir::Block& block) {
    for (const Op& op : block.ops) {
      const bool continues =
          std::ranges::any_of(op.operands, [&](Value value) { return made_.contains(value); });
      const bool has_effect = op.family() > ir::Family::Read || op.is_atomic();
      if (continues && goes_by_rows(op)) {
        add(op);
      } else if (continues || has_effect) {
        finish();
      }
      if (has_effect) finish();
      if (open_.empty() && can_start(op)) add(op);
    }
  }

  void add(const Op& op) {
    open_.push_back(&op);
    made_.insert(op.results.begin(), op.results.end());
  }

  void finish() {
    const std::vector<const Op*> ops = std::exchange(open_, {});
    made_.clear();
    if (std::ranges::none_of(ops, [](const Op* op) { return op->code == Opcode::Reduce; })) return;
    const Value first = ops[0]->operands.back();
    const int64_t rows = rows_of(first);
    Strip strip{rows, std::max<int64_t>(kPiece * rows / type(first).size(), 1), ops};
    for (auto op = ops.rbegin(); op != ops.rend(); ++op)
      for (const Value result : (*op)->results) {
        // A user that is rematerialised reads its operands wherever it is used itself.
        const auto reads_inside = [&](const Op* user) {
          const bool is_rule = user->is_elementwise() || user->family() == ir::Family::Rearrange;
          return contains(ops, user) && (!is_rule || strip.private_results.contains(user->result()));
        };
        if (std::ranges::all_of(dataflow_.users(result), reads_inside)) strip.private_results.insert(result);
      }
    found_.push_back(std::move(strip));
  }

  const analysis::Dataflow& dataflow_;
  std::vector<const Op*> open_;
  std::set<Value> made_;
  std::vector<Strip> found_;
};

}  // namespace

std::vector<Strip> find_strips(const analysis::Dataflow& dataflow) { return Finder(dataflow).run(); }

}  // namespace anytile::codegen::cpu
