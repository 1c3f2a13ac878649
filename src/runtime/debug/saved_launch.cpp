#include "runtime/debug/saved_launch.h"

#include <fstream>

#include "frontend/bytecode/cursor.h"
#include "frontend/bytecode/encoder.h"
#include "frontend/bytecode/reader.h"
#include "frontend/bytecode/writer.h"
#include "platform/files.h"
#include "runtime/cache/binary_cache.h"
#include "runtime/launch/copier.h"
#include "runtime/launch/erased_arguments.h"
#include "runtime/launch/staging.h"

namespace anytile::runtime {
namespace {

using bytecode::Cursor;

constexpr std::string_view kMagic = "\x7flaunch\n";
constexpr int kVersionBytes = 4;

void require(bool holds) {
  if (!holds) fail("it is damaged: its arguments do not fit its kernel or its arrays");
}

/// Zero stands for nothing.
uint64_t optional_code(std::optional<size_t> index) { return index ? *index + 1 : 0; }
std::optional<size_t> read_optional(Cursor& in) {
  const uint64_t code = in.varint();
  return code == 0 ? std::nullopt : std::optional(code - 1);
}

std::string read_text(Cursor& in) { return std::string(in.take(in.varint())); }

ir::Signature read_signature(Cursor& in) {
  ir::Signature signature;
  for (size_t n = in.count(); n > 0; --n) {
    const std::optional<ir::Scalar> scalar = ir::scalar_with_tag(in.varint());
    require(scalar.has_value());
    signature.arrays.push_back(
        {read_text(in), in.varint(), in.varint(), *scalar, false, read_optional(in), read_optional(in)});
  }
  for (size_t n = in.count(); n > 0; --n) signature.lists.push_back({in.varint(), in.varint(), in.varint()});
  return signature;
}

/// Points the words at the arrays, and makes sure that a launch with them stays inside those.
void attach(SavedLaunch& saved) {
  std::vector<uint64_t>& words = saved.words;
  const std::vector<ir::Value>& parameters = saved.function.body.arguments;
  const auto is_pointer = [&](size_t i) {
    return i < parameters.size() && saved.function.type(parameters[i]).element.is_pointer;
  };
  const auto are_trailing = [&](size_t first, size_t count) {
    return first >= parameters.size() && first <= words.size() && count <= words.size() - first;
  };
  require(words.size() >= parameters.size());
  for (const ir::ListParameter& list : saved.signature.lists)
    require(is_pointer(list.pointer) && are_trailing(list.first_word, list.word_count));
  for (const ir::ArrayParameter& array : saved.signature.arrays) {
    require(array.rank <= ir::kMaxRank && is_pointer(array.origin()));
    require(!array.list || are_trailing(array.pointer, 1 + 2 * array.rank));
    require(!array.shape || are_trailing(*array.shape, 2 * array.rank));
    for (size_t i = array.pointer + 1; !array.list && !array.shape && i <= array.pointer + 2 * array.rank;
         ++i)
      require(i < parameters.size() && !is_pointer(i));
    words[array.pointer] += saved.arrays.base();
  }
  const uint64_t begin = saved.arrays.base(), size = saved.arrays.bytes().size();
  for (const ir::ArrayParameter& array : saved.signature.arrays) {
    const ir::ArrayLayout layout(array, words);
    if (layout.empty()) continue;
    // Each axis alone first, so that the range cannot overflow.
    for (size_t axis = 0; axis < layout.rank(); ++axis)
      require(layout.extent(axis) > 0 &&
              std::fabs(static_cast<double>(layout.extent(axis) - 1) *
                        static_cast<double>(layout.stride(axis))) <= static_cast<double>(size));
    require(layout.address() - begin < size && layout.range().begin - begin < size &&
            layout.range().end - begin <= size);
  }
}

SavedLaunch decode(std::string_view file) {
  if (!file.starts_with(kMagic)) fail("it is not a saved launch");
  if (file.size() < kMagic.size() + kDigestLength + kVersionBytes)
    fail("it is damaged: it ends inside its header");
  Cursor in(file.substr(kMagic.size()));
  if (in.take(kDigestLength) != digest(file.substr(kMagic.size() + kDigestLength)))
    fail("it is damaged: its checksum does not match");
  if (const uint64_t version = in.fixed(kVersionBytes); version > kLaunchVersion)
    fail("it is of version {}, which is newer than the {} that anytile {} reads; upgrade anytile", version,
         kLaunchVersion, ANYTILE_VERSION);
  std::vector<ir::Function> kernels = bytecode::read(in.take(in.varint()));
  require(kernels.size() == 1);
  check::SourceText source;
  for (size_t files = in.count(); files > 0; --files) {
    auto& lines = source[read_text(in)];
    for (size_t n = in.count(); n > 0; --n) lines.insert({in.signed_varint(), read_text(in)});
  }
  const ir::Grid grid = checked_grid({in.signed_varint(), in.signed_varint(), in.signed_varint()});
  ir::Signature signature = read_signature(in);
  std::vector<uint64_t> words(in.count());
  for (uint64_t& word : words) word = in.varint();
  SavedLaunch saved{std::move(kernels[0]), std::move(source), grid,
                    std::move(signature),  std::move(words),  HostArrays(in.remaining())};
  std::ranges::copy(in.take(in.remaining()), saved.arrays.bytes().begin());
  attach(saved);
  return saved;
}

}  // namespace

HostArrays::HostArrays(uint64_t bytes)
    : size_(bytes), storage_(std::make_unique<char[]>(bytes + Staging::kAlignment)) {}

HostArrays::HostArrays(const Launch& launch)
    : HostArrays(Staging(launch.signature, launch.arguments).bytes()) {
  const Copier copier(launch);
  Staging(launch.signature, launch.arguments).copy_in([&](uint64_t address, uint64_t offset, uint64_t bytes) {
    copier.copy(base() + offset, address, bytes);
  });
}

uint64_t HostArrays::base() const {
  return round_up(reinterpret_cast<int64_t>(storage_.get()), Staging::kAlignment);
}

void write_launch(const std::filesystem::path& file, const ir::Function& function, const Launch& launch) {
  bytecode::Encoder out;
  out.raw(kMagic)
      .raw(std::string(kDigestLength, '0'))
      .fixed(kLaunchVersion, kVersionBytes)
      .sized(bytecode::write({&function, 1}));
  const check::SourceText source = check::read_source(function);
  out.varint(source.size());
  for (const auto& [name, lines] : source) {
    out.sized(name).varint(lines.size());
    for (const auto& [number, text] : lines) out.signed_varint(number).sized(text);
  }
  for (const int64_t extent : launch.grid) out.signed_varint(extent);
  out.varint(launch.signature.arrays.size());
  for (const ir::ArrayParameter& array : launch.signature.arrays) {
    out.varint(ir::tag_of(array.scalar)).sized(array.name).varint(array.pointer).varint(array.rank);
    out.varint(optional_code(array.list)).varint(optional_code(array.shape));
  }
  out.varint(launch.signature.lists.size());
  for (const ir::ListParameter& list : launch.signature.lists)
    out.varint(list.pointer).varint(list.first_word).varint(list.word_count);
  out.varint(launch.arguments.size());
  for (const uint64_t word : Staging(launch.signature, launch.arguments).arguments_at(0)) out.varint(word);

  std::string bytes = out.bytes();
  const HostArrays arrays(launch);
  bytes.append(arrays.bytes().data(), arrays.bytes().size());
  bytes.replace(kMagic.size(), kDigestLength,
                digest(std::string_view(bytes).substr(kMagic.size() + kDigestLength)));
  platform::make_private_directories(file.parent_path());
  platform::write_file(file, bytes, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
}

bool is_saved_launch(const std::filesystem::path& file) {
  std::string start(kMagic.size(), '\0');
  if (std::error_code absent; is_regular_file(file, absent))
    std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kMagic;
}

SavedLaunch read_launch(const std::filesystem::path& file) try {
  // It is as large as its arrays, so it has none of the limits of other files.
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(file, error);
  if (error) fail("{}", error.message());
  std::string bytes(size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(bytes.data(), std::ssize(bytes)))
    fail("{}", std::strerror(errno));
  return decode(bytes);
} catch (const Error& error) {
  fail("cannot replay {}: {}", file.string(), error.what());
}

}  // namespace anytile::runtime
