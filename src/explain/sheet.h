// All that is said about one kernel on one target. Text and HTML are two ways to print it.
#pragma once

#include "check/source.h"
#include "codegen/note.h"
#include "gpu/layout/layout.h"

namespace anytile::explain {

/// One kind of instruction that an operation became.
struct Step {
  std::string operation;  ///< Such as "load f32[1024]".
  std::string instruction;
  int64_t count = 0;  ///< For each thread, each time that the line runs. Zero if it is not counted.
  std::string width = {}, banks = {}, masked = {};
  ir::Value access = {};  ///< The first result of the load or store whose mask it obeys.
};

struct Line {
  std::vector<Step> steps;
  std::string assembly;  ///< Its commonest instructions.
};

/// By file and number.
using Lines = std::map<std::pair<std::string, int64_t>, Line>;

/// A layout, with the operations that work in it.
struct Ownership {
  ir::Shape shape;
  ir::Layout layout;
  std::vector<std::string> users;

  bool has_several_warps() const { return layout.lanes.bits() > 0 && layout.warps.reach() != 0; }
};

struct Roofline {
  std::string device;
  double seconds = 0;
  std::string arithmetic;  ///< The kind of the operations, as `inventory::Arithmetic` names it.
  double operations = 0, peak_operations = 0;
  double bytes = 0, peak_bytes = 0;
  std::vector<std::string> caveats;

  double intensity() const { return operations / bytes; }
  bool is_bound_by_memory() const { return bytes / peak_bytes >= operations / peak_operations; }
  /// The share of the roofline's limit that the launch reached.
  double share() const { return std::max(bytes / peak_bytes, operations / peak_operations) / seconds; }
};

using Facts = std::vector<std::pair<std::string, std::string>>;

struct Advice : codegen::Note {
  explicit Advice(codegen::Note note, double cost = 0) : codegen::Note(std::move(note)), seconds(cost) {}

  double seconds;  ///< That the estimate would fall by without its cause.
};

struct Sheet {
  std::string kernel, target;
  check::SourceText source;
  Facts facts;
  Lines lines;
  std::vector<Advice> notes;
  std::optional<double> estimated_seconds;
  std::vector<Ownership> ownerships;
  std::optional<Roofline> roofline;

  void add_note(codegen::Note note) { notes.emplace_back(std::move(note)); }

  Line& line_at(const ir::Location& location) {
    return location.empty() ? lines[{}] : lines[{location[0].file, location[0].line}];
  }
};

Facts facts_of(const Roofline& roofline);
/// "It costs about 12 us, 40% of the time." Empty if that is unknown or little.
std::string cost_in_words(const Sheet& sheet, const Advice& advice);

/// What is said in place of notes.
std::string_view verdict_without_notes(const Sheet& sheet);

/// "file.py:12", without folders. Empty for no location.
std::string short_place(const ir::Location& location);
/// The text of a source line, without its indentation.
std::string_view source_of(const Sheet& sheet, const Lines::key_type& place);

std::string as_text(const Sheet& sheet);
/// A self-contained HTML page.
std::string as_html(std::span<const Sheet> sheets);

}  // namespace anytile::explain
