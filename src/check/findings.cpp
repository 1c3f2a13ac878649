#include "check/findings.h"

#include "support/support.h"

namespace anytile::check {
namespace {

std::string_view name_of(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }

/// Whether a line has the comment `anytile: ignore`, alone or with this kind in its brackets.
bool has_comment_for(std::string_view text, Kind kind) {
  constexpr std::string_view kMark = "anytile: ignore";
  const size_t mark = text.find(kMark);
  if (mark == std::string_view::npos) return false;
  text.remove_prefix(mark + kMark.size());
  return !text.starts_with('[') ||
         text.substr(0, text.find(']')).find(name_of(kind)) != std::string_view::npos;
}

ir::Location places_of(const Fault& fault) {
  ir::Location places = fault.op->location;
  if (fault.other) places.insert(places.end(), fault.other->location.begin(), fault.other->location.end());
  return places;
}

}  // namespace

std::string name_element(const ir::Shape& element) {
  return element.empty() ? "the value" : fmt::format("element [{}] of the tile", fmt::join(element, ", "));
}

std::string to_string(const ir::Grid& block) { return fmt::format("block ({})", fmt::join(block, ", ")); }

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Findings::Findings(const ir::Function& function, const Settings& settings, const SourceText* source,
                   Report& report)
    : function_(function),
      settings_(settings),
      report_(report),
      first_(report.findings.size()),
      notes_(report.unchecked.begin(), report.unchecked.end()) {
  if (source) source_ = *source;
}

const SourceText& Findings::source() {
  if (!source_) source_ = read_source(function_);
  return *source_;
}

bool Findings::is_suppressed(const Fault& fault) {
  const std::vector<std::string>& ignored = settings_.options.ignore;
  return contains(ignored, name_of(fault.kind)) ||
         std::ranges::any_of(places_of(fault), [&](const ir::SourceLine& place) {
           return has_comment_for(text_of(source(), place), fault.kind) ||
                  std::ranges::any_of(ignored,
                                      [&](const std::string& name) { return is_named_by(place, name); });
         });
}

std::string Findings::message_for(const Fault& fault, const std::optional<ir::Grid>& block) {
  std::string out = fmt::format("{}: {} [{}]{}\n  in {}kernel '{}'", ir::to_string(fault.op->location),
                                fault.headline, name_of(fault.kind), excerpt(source(), fault.op->location),
                                block ? to_string(*block) + " of " : "", function_.name);
  if (!fault.detail.empty()) out += "\n  " + fault.detail;
  if (fault.other) {
    const bool is_here = fault.other->location == fault.op->location;
    out += fmt::format("\n  {} {}{}", fault.other_part,
                       is_here ? "the same line" : ir::to_string(fault.other->location),
                       is_here ? "" : excerpt(source(), fault.other->location));
  }
  return fault.help.empty() ? out : out + "\n  help: " + fault.help;
}

void Findings::add(const Fault& fault, const std::optional<ir::Grid>& block) {
  // Findings are merged by source line and not by operation, since the front end unrolls some loops.
  std::string key = fmt::format("{} {}", name_of(fault.kind), fault.argument);
  for (const ir::SourceLine& place : places_of(fault)) key += fmt::format(" {}:{}", place.file, place.line);
  if (fault.op->location.empty()) key += fmt::format("{}", fmt::ptr(fault.op));
  const auto [entry, is_new] = seen_.try_emplace(std::move(key));
  if (!is_new) {
    if (entry->second) ++report_.findings[*entry->second].count;
    return;
  }
  if (is_suppressed(fault)) {
    ++report_.suppressed;
    return;
  }
  entry->second = report_.findings.size();
  const ir::SourceLine place = fault.op->location.empty() ? ir::SourceLine{} : fault.op->location[0];
  report_.findings.push_back({std::string(name_of(fault.kind)), place.file, place.line,
                              block.value_or(ir::Grid{}), fault.element, fault.argument, 1,
                              message_for(fault, block)});
  if (!settings_.lists_all) throw Enough{};
}

void Findings::add_unchecked(std::string_view what) {
  if (std::string note = fmt::format("kernel '{}': {}", function_.name, what); notes_.insert(note).second)
    report_.unchecked.push_back(std::move(note));
}

}  // namespace anytile::check

std::string anytile::Report::text() const {
  using check::counted;
  std::string out = shown;
  for (const Finding& finding : findings)
    out += fmt::format("{}{}\n\n", finding.message,
                       finding.count > 1 ? fmt::format("\n  this happened {} times", finding.count) : "");
  out +=
      fmt::format("{} in {}{}{}", findings.empty() ? "No findings" : counted(std::ssize(findings), "finding"),
                  checked_blocks == blocks ? "" : fmt::format("{} of ", checked_blocks),
                  counted(blocks, "block"), suppressed > 0 ? fmt::format("; {} suppressed", suppressed) : "");
  if (compared > 0) out += fmt::format("; {} compared", counted(compared, "element"));
  for (const std::string& note : unchecked) out += "\nUnchecked in " + note;
  return out;
}
