#include "check/show.h"

#include "analysis/views.h"
#include "support/support.h"

namespace anytile::check {
namespace {

using ir::Family;
using ir::Op;

/// Appends nested lists with a row on each line, consuming elements from the front of `texts`.
void append_rows(std::string& out, std::span<const int64_t> shape, std::span<const std::string>& texts,
                 size_t width, size_t indent) {
  if (shape.empty()) {
    out += fmt::format("{:>{}}", texts.front(), width);
    texts = texts.subspan(1);
    return;
  }
  for (int64_t i = 0; i < shape[0]; ++i) {
    out += i == 0 ? "[" : shape.size() == 1 ? ", " : fmt::format(",\n{:{}}", "", indent + 1);
    append_rows(out, shape.subspan(1), texts, width, indent + 1);
  }
  out += ']';
}

}  // namespace

Show::Show(Context& context, std::string& out) : context_(context), out_(out) {
  for (const std::string& name : context.settings.options.show)
    if (silent_.insert(name).second) choose(name);
}

/// Chooses which of a source line's many values to show: those that it stores, and those that other lines
/// use.
void Show::choose(std::string_view name) {
  const auto from_line = [&](const Op& op) {
    ir::Location rest(std::ranges::find_if(
                          op.location, [&](const ir::SourceLine& place) { return is_named_by(place, name); }),
                      op.location.end());
    if (!rest.empty()) rest[0].column = 0;
    return rest;
  };
  std::multimap<const Op*, Shown> computed, constant;
  ir::walk(context_.function.body, [&](const Op& op) {
    const ir::Location location = from_line(op);
    const Op* owner = context_.dataflow.owner(context_.dataflow.block_of(op));
    if (location.empty() || (owner && owner->family() != Family::Control) || op.family() == Family::Control)
      return;
    if (op.family() == Family::Write && op.results.size() == 1)
      computed.insert({&op, {name, location, analysis::accessed_tile(op)}});
    for (const ir::Value value : op.results) {
      const bool leaves = std::ranges::any_of(context_.dataflow.users(value), [&](const Op* user) {
        return user->family() == Family::Control || user->family() == Family::Terminator ||
               from_line(*user) != location;
      });
      // The front end puts its own constants and assumptions on the user's lines.
      if (leaves && context_.function.type(value).is_tile())
        (op.code == ir::Opcode::Constant || op.code == ir::Opcode::Assume ? constant : computed)
            .insert({&op, {name, location, value}});
    }
  });
  shown_.merge(computed.empty() ? constant : computed);
}

void Show::after(const Op& op, const Block& block) {
  for (auto [entry, end] = shown_.equal_range(&op); entry != end; ++entry) {
    const auto& [name, location, value] = entry->second;
    const ir::Type& type = context_.function.type(value);
    const Tile& tile = block.values[value];
    std::vector<std::string> texts;
    size_t width = 0;
    for (size_t i = 0; i < tile.size(); ++i) {
      texts.push_back(tile.shadow(i).taint >= Taint::Padding ? "?" : to_string(type.element, tile.bits[i]));
      width = std::max(width, texts.back().size());
    }
    std::string iterations;
    for (const Block::Frame& frame : block.frames)
      if (frame.owner && frame.owner->is_loop())
        iterations += fmt::format(", iteration {}", frame.iterations);
    out_ += fmt::format("{}: {} in {}{}{}\n  ", ir::to_string(location), ir::to_string(type),
                        to_string(block.id), iterations, excerpt(context_.findings.source(), location));
    std::span<const std::string> left = texts;
    append_rows(out_, type.shape, left, width, 2);
    for (const Op* user : context_.dataflow.users(value))
      if (user->code == ir::Opcode::Fma && user->operands[2] != value && op.family() != Family::Write &&
          contains(text_of(context_.findings.source(), location[0]), '*'))
        out_ += fmt::format("\n  this may be a factor of the line's product, fused into the sum at {}",
                            ir::to_string(user->location));
    out_ += "\n\n";
    silent_.erase(name);
  }
}

void Show::finish() {
  for (const std::string_view name : silent_)
    context_.findings.add_unchecked(
        fmt::format("{}, which made no tile to show: it did not run, or was merged into another line", name));
}

}  // namespace anytile::check
