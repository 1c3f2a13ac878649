// Builds operations on scalars from C++ expressions, folding constants and reusing what it has built.
#pragma once

#include <functional>
#include <map>

#include "gpu/ir/schedule.h"

namespace anytile::gpu {

class ScalarBuilder;

/// A value, with the builder that its operators add to. Integers count as unsigned.
struct Val {
  ScalarBuilder* builder = nullptr;
  Value value = {};

  explicit operator bool() const { return static_cast<bool>(value); }
  const ir::Type& type() const;
  std::optional<uint64_t> constant() const;
};

/// A Val, or an integer that takes the type of the other operand.
struct Operand {
  Operand(Val given) : val(given) {}          // NOLINT(google-explicit-constructor)
  Operand(int64_t given) : integer(given) {}  // NOLINT(google-explicit-constructor)

  Val val;
  int64_t integer = 0;
};

Val operator+(Val a, Operand b);
Val operator-(Val a, Operand b);
Val operator*(Val a, Operand b);
Val operator/(Val a, Operand b);
Val operator%(Val a, Operand b);
Val operator&(Val a, Operand b);
Val operator|(Val a, Operand b);
Val operator^(Val a, Operand b);
Val operator<<(Val a, Operand b);
Val operator>>(Val a, Operand b);
Val compare(ir::Predicate predicate, Val a, Operand b, bool is_signed = false);
inline Val equal(Val a, Operand b) { return compare(ir::Predicate::Equal, a, b); }
inline Val less(Val a, Operand b, bool is_signed = false) {
  return compare(ir::Predicate::Less, a, b, is_signed);
}
inline Val negated(Val condition) { return condition ^ 1; }
Val minimum(Val a, Operand b, bool is_signed = false);
Val maximum(Val a, Operand b, bool is_signed = false);
Val select(Val condition, Val a, Operand b);
/// To another scalar type by a conversion of the tile IR, if it is not of that type already.
Val convert(Opcode code, Val value, Scalar to, const ir::Attributes& attrs = {});
/// An integer at another width.
Val resize(Val value, Scalar to, bool is_signed = false);
/// So many elements further on. The count is signed.
Val advance(Val pointer, Val count);
Val map_bits(const LinearMap& map, Val input);

class ScalarBuilder {
 public:
  using Body = std::function<void()>;

  explicit ScalarBuilder(ir::Function& function) : function_(function), frames_(1) {}
  ScalarBuilder(const ScalarBuilder&) = delete;
  ScalarBuilder& operator=(const ScalarBuilder&) = delete;

  ir::Function& function() const { return function_; }
  /// What is added from now on takes the location and the `origin` of `op`.
  void stand_for(const Op& op);

  Val wrap(Value value) { return {this, value}; }
  Val constant(Scalar scalar, uint64_t bits);
  Val i32(int64_t n) { return constant(Scalar::I32, n); }
  Val special(Special which);
  std::optional<uint64_t> constant_of(Value value) const;
  /// Whether code that is added now can use `value`.
  bool is_visible(Val value) const;

  /// An operation whose one result depends on its operands alone.
  Val pure(Opcode code, const std::vector<Val>& operands, const ir::Type& type,
           const ir::Attributes& attrs = {});
  std::vector<Val> add(Opcode code, const std::vector<Val>& operands, const std::vector<ir::Type>& types = {},
                       ir::Attributes attrs = {}, std::vector<ir::Block> regions = {});
  void append(Op op) { frames_.back().block.ops.push_back(std::move(op)); }
  void sync(Sync kind, ir::Attributes attrs = {}, Val operand = {});

  /// A block of what `body` adds, with arguments of these types. It ends in `yield`, unless `body` ends it.
  ir::Block region(const std::vector<ir::Type>& types, const std::function<void(std::span<const Val>)>& body);
  ir::Block region(const Body& body) {
    return region({}, [&](auto) { body(); });
  }
  /// Adds to the outermost block, ahead of the regions that are being built.
  void at_entry(const Body& body);
  /// The outermost block's operations.
  std::vector<Op> finish() { return std::move(frames_[0].block.ops); }

 private:
  struct Frame {
    ir::Block block;
    size_t id = 0;
  };
  struct Known {
    ir::Attributes attrs;
    Val result;
  };

  Val define(const ir::Type& type);
  std::optional<Val> fold(Opcode code, const std::vector<Val>& operands, const ir::Type& type,
                          const ir::Attributes& attrs);

  std::optional<Val> shift_before_mask(Opcode code, const std::vector<Val>& operands,
                                       const ir::Attributes& attrs);
  void note_mask(const Op& op);

  /// An i32 that is made of some bits of another.
  struct Masked {
    Val input;
    LinearMap map;
  };

  ir::Function& function_;
  std::map<Value, Masked> masked_;
  std::vector<Frame> frames_;
  size_t frames_opened_ = 0;
  ir::Location location_;
  int64_t origin_ = 0;
  std::map<Value, size_t> frame_of_;
  std::map<std::pair<Scalar, uint64_t>, Value> constants_;
  std::map<Value, uint64_t> bits_;
  std::multimap<std::pair<Opcode, std::vector<Value>>, Known> known_;
};

}  // namespace anytile::gpu
