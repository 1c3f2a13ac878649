#include "runtime/tuning_store.h"

#include <charconv>
#include <cmath>
#include <set>

#include "ir/support.h"
#include "platform/files.h"
#include "runtime/binary_cache.h"

namespace anytile::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "anytile tuning ", kHeader = "anytile tuning 1\n";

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
    : directory_(cache_directory.empty() ? cache_directory : cache_directory / "tuning") {}

std::optional<double> TuningStore::find(const std::string& key) const {
  const std::optional<Entry> entry = directory_.empty() ? std::nullopt : read_entry(directory_ / key);
  return entry ? std::optional(entry->seconds) : std::nullopt;
}

void TuningStore::keep(const std::string& key, double seconds, const std::string& description) const try {
  if (!directory_.empty())
    platform::publish_file(directory_ / key,
                           fmt::format("{}{}\t{}\t{}\n", kHeader, key, seconds, description));
} catch (const std::runtime_error&) {
  // The result that the caller gets does not depend on it.
}

std::string TuningStore::export_all() const {
  std::set<std::string> lines;
  std::error_code absent;
  for (const fs::directory_entry& file : fs::directory_iterator(directory_, absent))
    if (const std::optional<Entry> entry = read_entry(file)) lines.insert(entry->line);
  return fmt::format("{}{}", kHeader, fmt::join(lines, ""));
}

size_t TuningStore::import_all(std::string_view text) const {
  const std::vector<Entry> entries = parse(text);
  if (directory_.empty()) fail("there is no cache to keep tuning results in; set ANYTILE_CACHE_DIR");
  for (const Entry& entry : entries)
    platform::publish_file(directory_ / entry.key, fmt::format("{}{}", kHeader, entry.line));
  return entries.size();
}

}  // namespace anytile::runtime
