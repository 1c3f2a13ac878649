#include "explain/picture.h"
#include "inventory/units.h"

namespace anytile::explain {
namespace {

using fmt::format;
using inventory::in_units;

std::string table_in_text(const Facts& facts) {
  std::string text;
  for (const auto& [label, value] : facts) text += format("  {:15}{}\n", label, value);
  return text;
}

std::string sentence_of(const Step& step) {
  std::string text = step.operation.empty() ? "" : step.operation + ": ";
  if (step.count > 0) text += format("{} x ", step.count);
  text += step.instruction;
  for (const std::string& detail : {step.width, step.banks, step.masked})
    if (!detail.empty()) text += ", " + detail;
  return text;
}

std::string lines_in_text(const Sheet& sheet) {
  std::string text;
  const std::string* file = nullptr;
  for (const auto& [place, line] : sheet.lines) {
    if (line.steps.empty() && line.assembly.empty()) continue;
    if (!file || *file != place.first)
      text += format("\n{}\n", place.first.empty() ? "With no source line" : place.first);
    file = &place.first;
    if (!place.first.empty()) text += format("{:>6} | {}\n", place.second, source_of(sheet, place));
    for (const Step& step : line.steps) text += format("{:11}{}\n", "", sentence_of(step));
    if (!line.assembly.empty()) text += format("{:11}assembly: {}\n", "", line.assembly);
  }
  return text;
}

std::string drawing_of(const Picture& picture) {
  const bool is_column = picture.owners.size() > 1 && picture.owners[0].size() == 1;
  std::string text = format("    {}{}", picture.caption, is_column ? ", from the top down:" : "");
  for (const std::vector<uint32_t>& row : picture.owners)
    text += is_column ? format(" {}", row[0]) : format("\n    {:4}", fmt::join(row, " "));
  return text + '\n';
}

}  // namespace

std::string cost_in_words(const Sheet& sheet, const Advice& advice) {
  const double percent = sheet.estimated_seconds ? 100 * advice.seconds / *sheet.estimated_seconds : 0;
  return percent < 1
             ? ""
             : format("It costs about {}, {:.0f}% of the time.", in_units(advice.seconds, "s"), percent);
}

std::string_view verdict_without_notes(const Sheet& sheet) {
  if (sheet.roofline && sheet.roofline->share() < 0.5)
    return "The run is far below the roofline, and no cause was found.";
  return sheet.estimated_seconds ? "No fast path was skipped, and no hint ignored."
                                 : "Nothing to change was found, but the time was not estimated.";
}

std::string short_place(const ir::Location& location) {
  if (location.empty()) return "";
  return format("{}:{}", location[0].file.substr(location[0].file.rfind('/') + 1), location[0].line);
}

std::string_view source_of(const Sheet& sheet, const Lines::key_type& place) {
  const std::string_view text = check::text_of(sheet.source, {place.first, place.second});
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

Facts facts_of(const Roofline& roofline) {
  const auto against = [&](double amount, double peak, std::string_view unit) {
    return format("{}, {:.0f}% of the {} measured", in_units(amount / roofline.seconds, unit),
                  100 * amount / roofline.seconds / peak, in_units(peak, unit));
  };
  Facts facts{
      {"Device", roofline.device},
      {"Time", in_units(roofline.seconds, "s")},
      {"Bandwidth", against(roofline.bytes, roofline.peak_bytes, "B/s")},
      {"Arithmetic", format("{} for {}", against(roofline.operations, roofline.peak_operations, "OP/s"),
                            roofline.arithmetic)},
      {"Intensity", format("{:.3g} operations a byte; the roofs meet at {:.3g}", roofline.intensity(),
                           roofline.peak_operations / roofline.peak_bytes)},
      {"Place", format("{:.0f}% of the roof of {}", 100 * roofline.share(),
                       roofline.is_bound_by_memory() ? "memory" : "arithmetic")}};
  for (const std::string& caveat : roofline.caveats) facts.emplace_back("Note", caveat);
  return facts;
}

std::string as_text(const Sheet& sheet) {
  std::string text =
      format("{} for {}\n{}{}", sheet.kernel, sheet.target, table_in_text(sheet.facts), lines_in_text(sheet));
  text += format("\n{}\n", sheet.notes.empty() ? verdict_without_notes(sheet) : "What to change");
  for (const Advice& note : sheet.notes) {
    text +=
        format("  {}: {}, because {}\n", note.location.empty() ? sheet.kernel : short_place(note.location),
               note.what, note.why.reason);
    if (!note.why.cure.empty()) text += format("    To change that, {}.\n", note.why.cure);
    if (const std::string cost = cost_in_words(sheet, note); !cost.empty()) text += format("    {}\n", cost);
  }
  if (!sheet.ownerships.empty()) text += "\nWhich thread holds which element\n";
  for (const Ownership& ownership : sheet.ownerships) {
    text += format("  {}, for {}\n", summary_of(ownership), fmt::join(ownership.users, "; "));
    if (ownership.has_several_warps()) text += drawing_of({ownership, Picture::Of::Warps, 8, 16});
    text += drawing_of({ownership, Picture::Of::Threads, 8, 16});
  }
  if (sheet.roofline) text += "\nRoofline\n" + table_in_text(facts_of(*sheet.roofline));
  // Names and source lines must not send control characters to a terminal.
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' && c != '\n'; }, ' ');
  return text;
}

}  // namespace anytile::explain
