#include "runtime/tuning_store.h"

#include <charconv>
#include <cmath>
#include <set>
#include <vector>

#include "ir/support.h"
#include "platform/files.h"
#include "runtime/digest.h"

namespace anytile::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "anytile tuning ", kHeader = "anytile tuning 1\n";
constexpr uint64_t kMostBytes = uint64_t{256} << 20;

struct Entry {
  std::string key;
  double seconds = 0;
  std::string line = {};
};

std::vector<Entry> parse(std::string_view text) {
  if (!text.starts_with(kMagic)) fail("these are not tuning results; `anytile tuning` exports them");
  if (!text.starts_with(kHeader)) fail("these tuning results are of a newer format; upgrade anytile");
  std::vector<Entry> entries;
  for (text.remove_prefix(kHeader.size()); !text.empty(); text.remove_prefix(entries.back().line.size())) {
    const size_t end = text.find('\n');
    Entry& entry = entries.emplace_back(Entry{std::string(text.substr(0, kDigestLength))});
    const bool has_key = end != std::string_view::npos && text[std::min(kDigestLength, end)] == '\t' &&
                         text.find_first_not_of("0123456789abcdef") == kDigestLength;
    if (!has_key || *std::from_chars(&text[kDigestLength + 1], &text[end], entry.seconds).ptr != '\t' ||
        !std::isfinite(entry.seconds) || entry.seconds <= 0)
      fail("line {} of the tuning results is damaged", entries.size() + 1);
    entry.line = text.substr(0, end + 1);
  }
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
