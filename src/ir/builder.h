#pragma once

#include "ir/function.h"

namespace anytile::ir {

/// Appends operations to a block. Regions are built first, by builders of their own, and moved in.
class Builder {
 public:
  Builder(Function& function, Block& block) : function_(function), block_(block) {}

  /// Where in the user's source the operations added from now on come from.
  void set_location(Location location) { location_ = std::move(location); }
  const Location& location() const { return location_; }
  /// They serve `op`, so they take its location and its `origin`.
  void stand_for(const Op& op) {
    location_ = op.location;
    origin_ = op.attrs.get(Attr::Origin);
  }

  Value add_argument(Type type) {
    return block_.arguments.emplace_back(function_.new_value(std::move(type)));
  }

  /// Returns the results.
  std::vector<Value> add(Opcode code, std::vector<Value> operands, const std::vector<Type>& result_types = {},
                         Attributes attrs = {}, std::vector<Block> regions = {}) {
    std::vector<Value> results;
    results.reserve(result_types.size());
    for (const Type& type : result_types) results.push_back(function_.new_value(type));
    if (origin_ != 0) attrs.set(Attr::Origin, origin_);
    block_.ops.push_back(
        {code, std::move(operands), results, std::move(attrs), std::move(regions), location_});
    return results;
  }

 private:
  Function& function_;
  Block& block_;
  Location location_;
  int64_t origin_ = 0;
};

}  // namespace anytile::ir
