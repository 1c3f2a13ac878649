#include <cmath>

#include "explain/picture.h"
#include "inventory/units.h"

namespace anytile::explain {
namespace {

using fmt::format;

/// Every rule is under one class, so that a notebook's own page is left as it is.
constexpr std::string_view kStyle = R"(
.anytile { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 76rem; margin: auto; padding: 0 1.5rem 2rem }
.anytile h1 { font-size: 1.6rem; overflow-wrap: anywhere }
.anytile h2 { font-size: 1.15rem; margin: 2rem 0 .6rem; border-bottom: 1px solid #d5dae3 }
.anytile h3 { font-size: 1rem; margin: 1.2rem 0 .2rem }
.anytile table { border-collapse: collapse }
.anytile th, .anytile td { text-align: left; vertical-align: top; padding: .15rem 1.2rem .15rem 0 }
.anytile .lines { width: 100%; font-size: 14px }
.anytile .source td { background: #eef1f6; padding: .25rem .5rem; border-top: .4rem solid #fff; overflow-wrap: anywhere }
.anytile .source td:first-child { width: 2.5rem; text-align: right; color: #5a6475 }
.anytile code { font: 13px ui-monospace, monospace }
.anytile .quiet, .anytile figcaption { color: #5a6475; font-size: 13px; margin: 0; overflow-wrap: anywhere }
.anytile li { margin-bottom: .5rem }
.anytile .row { display: flex; flex-wrap: wrap; gap: .5rem 2rem; align-items: flex-start }
.anytile figure { margin: .4rem 0; max-width: 100% }
.anytile svg { max-width: 100%; height: auto; font: 10px system-ui, sans-serif; text-anchor: middle }
)";

std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text)
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos)
      out += format("&#{};", int{c});
    else
      out += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  return out;
}

std::string table_of(const Facts& facts) {
  std::string html = "<table>\n";
  for (const auto& [label, value] : facts)
    html += format("<tr><th>{}</th><td>{}</td></tr>\n", escaped(label), escaped(value));
  return html + "</table>\n";
}

/// What stands between backticks becomes code.
std::string prose(std::string_view text) {
  std::string html;
  bool is_code = false;
  for (const char c : escaped(text))
    html += c != '`' ? std::string(1, c) : (is_code = !is_code) ? "<code>" : "</code>";
  return is_code ? html + "</code>" : html;
}

std::string notes_of(const Sheet& sheet) {
  if (sheet.notes.empty()) return format("<p>{}</p>\n", verdict_without_notes(sheet));
  std::string html = "<ul>\n";
  for (const Advice& note : sheet.notes) {
    const std::string place =
        note.location.empty() ? "" : format("<code>{}</code>: ", escaped(short_place(note.location)));
    const std::string cure =
        note.why.cure.empty() ? "" : format("<br>To change that, {}.", prose(note.why.cure));
    html += format("<li>{}<b>{}</b>, because {}.{} {}</li>\n", place, prose(note.what),
                   prose(note.why.reason), cure, cost_in_words(sheet, note));
  }
  return html + "</ul>\n";
}

std::string lines_of(const Sheet& sheet) {
  std::string html =
      "<table "
      "class=\"lines\">\n<tr><th></th><th>Operation</th><th>Instruction</th><th>Width</th><th>Banks</"
      "th><th>Lanes</th></tr>\n";
  const std::string* file = nullptr;
  for (const auto& [place, line] : sheet.lines) {
    if (line.steps.empty() && line.assembly.empty()) continue;
    if (!file || *file != place.first)
      html += format("<tr><td colspan=\"6\" class=\"quiet\">{}</td></tr>\n",
                     place.first.empty() ? "With no source line" : escaped(place.first));
    file = &place.first;
    if (!place.first.empty())
      html += format("<tr class=\"source\"><td>{}</td><td colspan=\"5\"><code>{}</code></td></tr>\n",
                     place.second, escaped(source_of(sheet, place)));
    for (const Step& step : line.steps)
      html +=
          format("<tr><td></td><td>{}</td><td>{}<code>{}</code></td><td>{}</td><td>{}</td><td>{}</td></tr>\n",
                 escaped(step.operation), step.count > 0 ? format("{} &times; ", step.count) : "",
                 escaped(step.instruction), escaped(step.width), escaped(step.banks), escaped(step.masked));
    if (!line.assembly.empty())
      html += format("<tr><td></td><td colspan=\"5\" class=\"quiet\">Assembly: {}</td></tr>\n",
                     escaped(line.assembly));
  }
  return html + "</table>\n";
}

/// A warp has the same hue in both pictures, and its lanes alternate between two shades of it.
std::string figure_of(const Ownership& ownership, Picture::Of of) {
  constexpr int64_t kWidth = 26, kHeight = 17, kMargin = 34;
  const Picture picture(ownership, of, 16, 16);
  const int lane_bits = ownership.layout.lanes.bits();
  std::string cells;
  for (int64_t column = 0; column < std::ssize(picture.owners[0]); column += 2)
    cells += format("<text x=\"{}\" y=\"12\" fill=\"#5a6475\">{}</text>",
                    kMargin + column * kWidth + kWidth / 2, column * picture.cell_width);
  for (int64_t row = 0; row < std::ssize(picture.owners); ++row) {
    const int64_t y = (row + 1) * kHeight;
    cells += format("\n<text x=\"{}\" y=\"{}\" fill=\"#5a6475\">{}</text>", kMargin / 2, y + 12,
                    row * picture.cell_height);
    for (int64_t column = 0; column < std::ssize(picture.owners[row]); ++column) {
      const uint32_t owner = picture.owners[row][column];
      const bool is_thread = of == Picture::Of::Threads;
      const uint32_t warp = is_thread ? owner >> (lane_bits > 0 ? lane_bits : 5) : owner;
      const int64_t x = kMargin + column * kWidth;
      cells += format(
          R"x(<rect x="{}" y="{}" width="{}" height="{}" fill="hsl({} 70% {}%)"/><text x="{}" y="{}">{}</text>)x",
          x, y, kWidth - 1, kHeight - 1, (210 + warp * 137) % 360, is_thread && owner % 2 ? 88 : 78,
          x + kWidth / 2, y + 12, owner);
    }
  }
  return format(
      "<figure><figcaption>{0}</figcaption><svg role=\"img\" aria-label=\"{0}\" width=\"{1}\" height=\"{2}\" "
      "viewBox=\"0 0 {1} {2}\">{3}</svg></figure>\n",
      escaped(picture.caption), kMargin + std::ssize(picture.owners[0]) * kWidth,
      (std::ssize(picture.owners) + 1) * kHeight, cells);
}

/// Both axes are logarithmic. A kernel with no arithmetic has no place on them.
std::string chart_of(const Roofline& roofline) {
  if (roofline.operations == 0) return "";
  constexpr double kLeft = 70, kRight = 500, kTop = 15, kBottom = 255;
  const double ridge = std::log10(roofline.peak_operations / roofline.peak_bytes),
               roof = std::log10(roofline.peak_operations), intensity = std::log10(roofline.intensity()),
               rate = std::log10(roofline.operations / roofline.seconds);
  const double least_x = std::floor(std::min(ridge - 1, intensity - 0.3)),
               most_x = std::ceil(std::max(ridge, intensity) + 0.5),
               least_y = std::floor(std::min(roof - ridge + least_x, rate - 0.1)),
               most_y = std::ceil(std::max(roof, rate) + 0.2);
  const auto x = [&](double at) {
    return std::round(std::lerp(kLeft, kRight, (at - least_x) / (most_x - least_x)));
  };
  const auto y = [&](double at) {
    return std::round(std::lerp(kBottom, kTop, (at - least_y) / (most_y - least_y)));
  };
  std::string svg;
  for (auto power = static_cast<int>(least_x); power <= most_x; ++power)
    svg += format(R"(<path d="M{0} {1}V{2}" stroke="#d5dae3"/><text x="{0}" y="{3}">{4:g}</text>)", x(power),
                  kTop, kBottom, kBottom + 14, std::pow(10, power));
  for (auto power = static_cast<int>(least_y); power <= most_y; ++power)
    svg += format(
        R"(<path d="M{1} {0}H{2}" stroke="#d5dae3"/><text x="{3}" y="{0}" dy="3" text-anchor="end">{4}</text>)",
        y(power), kLeft, kRight, kLeft - 5, inventory::in_units(std::pow(10, power), "OP/s"));
  svg += format(R"(<path d="M{} {}L{} {}H{}" fill="none" stroke="#2458b3" stroke-width="2"/>)", kLeft,
                y(roof - ridge + least_x), x(ridge), y(roof), kRight);
  svg += format(
      R"(<circle cx="{0}" cy="{1}" r="5" fill="#c2410c"/><text x="{0}" y="{1}" dy="17" fill="#c2410c">this launch</text>)",
      x(intensity), y(rate));
  svg += format(R"(<text x="{}" y="{}">Operations for each byte</text>)", (kLeft + kRight) / 2, kBottom + 30);
  return format(
      R"(<figure><svg role="img" aria-label="Roofline" width="525" height="295" viewBox="0 0 525 295">{}</svg></figure>)",
      svg);
}

std::string article_of(const Sheet& sheet) {
  std::string html =
      format("<h1>{} for {}</h1>\n{}", escaped(sheet.kernel), escaped(sheet.target), table_of(sheet.facts));
  html += "<h2>What to change</h2>\n" + notes_of(sheet);
  if (sheet.roofline)
    html += format("<h2>Roofline</h2>\n<div class=\"row\">{}{}</div>\n", chart_of(*sheet.roofline),
                   table_of(facts_of(*sheet.roofline)));
  html += "<h2>Line by line</h2>\n" + lines_of(sheet);
  if (!sheet.ownerships.empty()) html += "<h2>Which thread holds which element</h2>\n";
  for (const Ownership& ownership : sheet.ownerships)
    html += format("<h3>{}</h3>\n<p class=\"quiet\">{}</p>\n<div class=\"row\">{}{}</div>\n",
                   escaped(summary_of(ownership)), escaped(format("{}", fmt::join(ownership.users, "; "))),
                   ownership.has_several_warps() ? figure_of(ownership, Picture::Of::Warps) : "",
                   figure_of(ownership, Picture::Of::Threads));
  return format("<article class=\"anytile\">\n{}</article>\n", html);
}

}  // namespace

std::string as_html(std::span<const Sheet> sheets) {
  std::string html = format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" "
      "content=\"width=device-width\">\n<title>{}</title>\n<style>{}</style>\n</head>\n<body>\n",
      escaped(sheets.front().kernel), kStyle);
  for (const Sheet& sheet : sheets) html += article_of(sheet);
  return html + "</body>\n</html>\n";
}

}  // namespace anytile::explain
