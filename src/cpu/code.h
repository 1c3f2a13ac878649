// The text of a kernel's C function, and its workspace.
#pragma once

#include <map>

#include "codegen/emit/lowering.h"
#include "codegen/emit/source_writer.h"
#include "cpu/buffer.h"
#include "cpu/outliner.h"

namespace anytile::codegen::cpu {

class Code : public Lowering {
 public:
  explicit Code(const analysis::Dataflow& dataflow) : Lowering(dataflow, Dialect::C) {}

  void statement(std::string text) override { body_.line(text); }
  void open(ScopeKind kind, std::string header) override;
  void otherwise() override;
  void close() override;
  void set_location(const ir::Location& location) override { body_.set_location(location); }
  void directive(std::string_view text) { body_.directive(text); }
  /// A statement at the top of the function.
  void declare_at_entry(std::string_view text) { declarations_.line(text); }

  /// Reserves space in the workspace. The pointer is in scope in the whole function.
  Expr reserve(std::string_view stem, std::string_view c_type, int64_t bytes);
  /// Each launch starts it as zeros. The workspace's first byte tells whether that has happened.
  Expr reserve_cleared(std::string_view stem, std::string_view c_type, int64_t bytes);
  int64_t workspace_bytes() const { return workspace_bytes_; }

  /// The name that an open scope has for this element, or else the one that `compute` gives it.
  Expr element_name(ir::Value value, const Coordinates& at, const std::function<Expr()>& compute);

  /// Emits loops that change memory, but no variable from outside. In a long kernel they become a function of
  /// their own.
  void nest(const std::function<void()>& loops);

  /// The functions that the nests became, and then this one.
  std::string text(std::string_view header) const;

 private:
  SourceWriter body_{1}, declarations_{1};
  int64_t workspace_bytes_ = kCacheLine;                                  ///< See LaunchPlan.
  std::vector<std::map<std::pair<ir::Value, Coordinates>, Expr>> named_;  ///< For each open scope.
  Outliner outliner_;
  int nests_ = 0;
  bool is_in_nest_ = false;
};

}  // namespace anytile::codegen::cpu
