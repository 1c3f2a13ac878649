#include "runtime/tune/tuning_store.h"

#include <charconv>
#include <cmath>
#include <set>
#include <sstream>
#include <vector>

#include "platform/files.h"
#include "runtime/cache/digest.h"
#include "support/plain_text.h"
#include "support/support.h"

namespace anytile::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeader = "anytile tuning 1\n";
constexpr uint64_t kMostBytes = uint64_t{256} << 20;

struct Entry {
  std::string key;
  double seconds = 0;
  std::string line = {};
};

/// A line needs its description, which shows that the seconds before it were not cut short.
std::vector<Entry> parse(std::string_view text) {
  std::vector<Entry> entries;
  bool has_header = false;
  std::istringstream lines(ir::plain_text(text));
  std::string line;
  for (size_t number = 1; std::getline(lines, line); ++number) {
    std::string first, second, rest;
    std::istringstream fields(line);
    if (!(fields >> first)) continue;
    std::getline(fields >> second >> std::ws, rest);
    rest.erase(rest.find_last_not_of(" \t") + 1);
    if (first == "anytile" && second == "tuning") {  // Exports that were joined have several of these.
      if (rest != "1") fail("these tuning results are of a newer format; upgrade anytile");
      has_header = true;
      continue;
    }
    if (!has_header) break;
    double seconds = 0;
    if (first.size() != kDigestLength || first.find_first_not_of("0123456789abcdef") != std::string::npos ||
        *std::from_chars(second.data(), second.data() + second.size(), seconds).ptr != '\0' ||
        !std::isfinite(seconds) || seconds <= 0 || rest.empty())
      fail("line {} of the tuning results is damaged", number);
    entries.push_back({first, seconds, fmt::format("{}\t{}\t{}\n", first, second, rest)});
  }
  if (!has_header) fail("these are not tuning results in UTF-8; `anytile tuning` exports them");
  return entries;
}

std::optional<Entry> read_entry(const fs::path& path) try {
  std::vector<Entry> entries = parse(platform::read_file(path));
  if (entries.size() != 1 || entries[0].key != path.filename()) return std::nullopt;
  return std::move(entries[0]);
} catch (const std::runtime_error&) {
  return std::nullopt;
}

}  // namespace

TuningStore::TuningStore(const fs::path& cache_directory)
    : folder_{cache_directory.empty() ? cache_directory : cache_directory / "tuning", kMostBytes} {}

std::optional<double> TuningStore::find(const std::string& key) const {
  const std::optional<Entry> entry = folder_.path.empty() ? std::nullopt : read_entry(folder_.path / key);
  if (!entry) return std::nullopt;
  folder_.mark_used(key);
  return entry->seconds;
}

void TuningStore::keep(const std::string& key, double seconds, const std::string& description) const {
  if (!folder_.path.empty())
    folder_.keep(key, fmt::format("{}{}\t{}\t{}\n", kHeader, key, seconds, description));
}

std::string TuningStore::export_all() const {
  std::set<std::string> lines;
  std::error_code absent;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_.path, absent))
    if (const std::optional<Entry> entry = read_entry(file)) lines.insert(entry->line);
  return fmt::format("{}{}", kHeader, fmt::join(lines, ""));
}

size_t TuningStore::import_all(std::string_view text) const {
  const std::vector<Entry> entries = parse(text);
  if (folder_.path.empty()) fail("there is no cache to keep tuning results in; set ANYTILE_CACHE_DIR");
  for (const Entry& entry : entries)
    platform::publish_file(folder_.path / entry.key, fmt::format("{}{}", kHeader, entry.line));
  return entries.size();
}

}  // namespace anytile::runtime
