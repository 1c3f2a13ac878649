#include "check/settings.h"

#include <iomanip>
#include <map>
#include <sstream>

#include "support/support.h"

namespace anytile::check {
namespace {

bool is_number(std::string_view text) {
  return !text.empty() && text.size() <= 10 && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool names_line(std::string_view name) {
  const size_t colon = name.rfind(':');
  return colon != std::string_view::npos && is_number(name.substr(colon + 1));
}

/// Nothing for "first", "last" and "edges".
std::optional<ir::Grid> block_named(const std::string& name) {
  if (name == "first" || name == "last" || name == "edges") return std::nullopt;
  ir::Grid block{};
  std::istringstream in(name + ',');
  std::string part;
  for (size_t axis = 0; std::getline(in, part, ','); ++axis) {
    if (axis == block.size() || !is_number(part))
      fail("'{}' names no block; give first, last, edges, or up to three numbers such as 3,1", name);
    block[axis] = std::stoll(part);
  }
  return block;
}

/// Adds the tile blocks that are first or last along a grid axis that has more than one.
void add_edges(const ir::Grid& grid, std::vector<int64_t>& numbers) {
  const auto is_edge = [&](int64_t index, size_t axis) {
    return grid[axis] > 1 && (index == 0 || index == grid[axis] - 1);
  };
  for (int64_t row = 0; row < grid[1] * grid[2]; ++row) {
    const bool is_whole = is_edge(row % grid[1], 1) || is_edge(row / grid[1], 2);
    if (!is_whole && grid[0] == 1 && row > 0) continue;
    for (int64_t x = 0; x < grid[0]; x += is_whole ? 1 : std::max<int64_t>(grid[0] - 1, 1))
      numbers.push_back(row * grid[0] + x);
  }
}

}  // namespace

Settings Settings::parse(std::span<const std::string> words) {
  Settings settings;
  CheckOptions& options = settings.options;
  const std::map<std::string, bool*> flags{{"all", &settings.lists_all},
                                           {"compare", &settings.compares},
                                           {"nan", &options.nan},
                                           {"unwritten", &options.unwritten}};
  const std::map<std::string, std::vector<std::string>*> lists{
      {"blocks=", &options.blocks}, {"show=", &options.show}, {"ignore=", &options.ignore}};
  for (const std::string& word : words) {
    const std::string name = word.substr(0, word.find('=') + 1);
    if (flags.contains(word))
      *flags.at(word) = true;
    else if (lists.contains(name))
      lists.at(name)->push_back(word.substr(name.size()));
    else
      fail(
          "'{}' is not an option of check; choose from all, compare, nan, unwritten, blocks=BLOCK, "
          "show=FILE:LINE and ignore=KIND_OR_FILE:LINE",
          word);
  }
  require_valid(options);
  return settings;
}

Settings Settings::parse(const std::string& text) {
  std::istringstream in(text);
  std::vector<std::string> words;
  for (std::string word; in >> std::quoted(word);) words.push_back(word);
  return parse(words);
}

void require_valid(const CheckOptions& options) {
  for (const std::string& name : options.blocks) block_named(name);
  for (const std::string& name : options.show)
    if (!names_line(name)) fail("cannot show '{}'; give a line, such as kernels.py:12", name);
  for (const std::string& name : options.ignore)
    if (!names_line(name) && !contains(kKindNames, name))
      fail("cannot ignore '{}'; give a line, such as kernels.py:12, or one of {}", name,
           fmt::join(kKindNames, ", "));
}

ChosenBlocks::ChosenBlocks(const ir::Grid& grid, std::span<const std::string> names) : grid_(grid) {
  if (names.empty()) return;
  std::vector<int64_t>& numbers = numbers_.emplace();
  for (const std::string& name : names) {
    const std::optional<ir::Grid> block = block_named(name);
    if (name == "edges") add_edges(grid, numbers);
    if (name == "first" || name == "last") numbers.push_back(name == "first" ? 0 : ir::block_count(grid) - 1);
    // One setting serves all the launches of a program, so naming a tile block outside this grid is no error.
    if (block && std::ranges::equal(*block, grid, std::less()))
      numbers.push_back((*block)[0] + grid[0] * ((*block)[1] + grid[1] * (*block)[2]));
  }
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
}

}  // namespace anytile::check
