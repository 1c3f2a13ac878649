#include "cpu/code.h"

#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

/// A C compiler's time grows with the square of a function's length, which shows past about so many nests.
constexpr int kNestsInOneFunction = 24;

}  // namespace

void Code::open(ScopeKind /*kind*/, std::string header) {
  body_.open(header);
  named_.emplace_back();
}

void Code::otherwise() {
  body_.otherwise();
  named_.back().clear();
}

void Code::close() {
  body_.close();
  named_.pop_back();
}

Expr Code::reserve(std::string_view stem, std::string_view c_type, int64_t bytes) {
  Expr pointer = fresh(stem);
  declarations_.line(
      fmt::format("{0}* const {1} = ({0}*)(workspace + {2});", c_type, pointer, workspace_bytes_));
  note_variable(pointer, fmt::format("{}*", c_type));
  // The spare line keeps buffers of power-of-two sizes out of each other's cache sets.
  workspace_bytes_ += round_up(bytes, kCacheLine) + kCacheLine;
  return pointer;
}

Expr Code::reserve_cleared(std::string_view stem, std::string_view c_type, int64_t bytes) {
  Expr pointer = reserve(stem, c_type, bytes);
  declarations_.line(fmt::format("if (!*workspace) __builtin_memset({}, 0, {});", pointer, bytes));
  return pointer;
}

Expr Code::element_name(ir::Value value, const Coordinates& at, const std::function<Expr()>& compute) {
  const auto key = std::pair(value, at);
  for (const auto& scope : named_)
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  Expr computed = compute();
  return named_.back()[key] = std::move(computed);
}

void Code::nest(const std::function<void()>& loops) {
  if (is_in_nest_) return loops();
  const bool stays = ++nests_ <= kNestsInOneFunction;
  SourceWriter caller = stays ? SourceWriter() : std::exchange(body_, body_.for_new_function());
  is_in_nest_ = true;
  open(ScopeKind::Plain, "");
  loops();
  close();
  is_in_nest_ = false;
  if (stays) return;
  const SourceWriter callee = std::exchange(body_, std::move(caller));
  body_.line(outliner_.call_for(callee.text(), variable_types()));
}

std::string Code::text(std::string_view header) const {
  return fmt::format("{}{} {{\n{}{}}}\n", outliner_.functions(), header, declarations_.text(), body_.text());
}

}  // namespace anytile::codegen::cpu
