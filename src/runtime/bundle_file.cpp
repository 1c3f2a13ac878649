#include "bytecode/cursor.h"
#include "bytecode/encoder.h"
#include "bytecode/reader.h"
#include "bytecode/writer.h"
#include "runtime/binary_cache.h"
#include "runtime/bundle_fields.h"

namespace anytile::runtime {
namespace {

// Every version starts with these, so that any anytile can tell a damaged file from a newer one.
constexpr std::string_view kMagic{
    "\x7f"
    "anytile",
    8};
constexpr int kLengthBytes = 8, kVersionBytes = 4;
constexpr size_t kHeaderBytes = kMagic.size() + kLengthBytes + kDigestLength + kVersionBytes;

template <typename T>
concept Record = requires(T& value) {
  fields_of(value);
};

struct Writer : bytecode::Encoder {
  void put(const std::integral auto& number) { signed_varint(static_cast<int64_t>(number)); }
  void put(const std::string& text) { sized(text); }
  void put(const ir::Function& function) { sized(bytecode::write({&function, 1})); }
  template <typename T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    varint(items.size());
    for (const T& item : items) put(item);
  }
  template <Record T>
  void put(const T& record) {
    std::apply([&](const auto&... field) { (varint(sizeof...(field)), ..., put(field)); },
               fields_of(const_cast<T&>(record)));
  }
};

struct Reader : bytecode::Cursor {
  using Cursor::Cursor;

  template <std::integral T>
  void get(T& number) {
    number = static_cast<T>(signed_varint());
  }
  void get(std::string& text) { text = take(varint()); }
  void get(ir::Function& function) {
    std::vector<ir::Function> kernels = bytecode::read(take(varint()));
    if (kernels.size() != 1) bytecode::malformed("a bundle's entry is not one kernel");
    function = std::move(kernels[0]);
  }
  template <typename T>
  void get(std::optional<T>& value) {
    if (signed_varint() != 0) get(value.emplace());
  }
  template <typename T>
  void get(std::vector<T>& items) {
    for (size_t n = count(); n > 0; --n) get(items.emplace_back());
  }
  template <Record T>
  void get(T& record) {
    size_t left = count();
    std::apply([&](auto&... field) { ((left > 0 ? (--left, get(field)) : void()), ...); }, fields_of(record));
    if (left > 0)
      fail("this bundle has fields that anytile {} does not know; upgrade anytile", ANYTILE_VERSION);
  }
};

}  // namespace

bool is_bundle(std::string_view file) { return file.starts_with(kMagic); }

std::string write_bundle(const Bundle& bundle) {
  Writer body;
  body.fixed(kBundleVersion, kVersionBytes);
  body.put(bundle.variants);
  const std::string& bytes = body.bytes();
  return Writer()
      .raw(kMagic)
      .fixed(kHeaderBytes - kVersionBytes + bytes.size(), kLengthBytes)
      .raw(digest(bytes))
      .raw(bytes)
      .bytes();
}

std::string write_bytecode(const Bundle& bundle) {
  std::vector<ir::Function> kernels;
  for (const Variant& variant : bundle.variants) kernels.push_back(variant.function);
  return bytecode::write(kernels);
}

Bundle read_bundle(std::string_view file) {
  Bundle bundle;
  if (bytecode::is_bytecode(file)) {
    for (ir::Function& function : bytecode::read(file)) bundle.variants.push_back({std::move(function)});
    return bundle;
  }
  if (!is_bundle(file)) fail("this is neither a bundle nor Tile IR bytecode, or its first bytes are damaged");
  if (file.size() < kHeaderBytes) fail("this bundle is damaged: it ends inside its header");
  Reader in(file.substr(kMagic.size()));
  if (const uint64_t length = in.fixed(kLengthBytes); length != file.size())
    fail("this bundle is damaged: it has {} bytes, and its header says {}", file.size(), length);
  if (in.take(kDigestLength) != digest(file.substr(kHeaderBytes - kVersionBytes)))
    fail("this bundle is damaged: its checksum does not match");
  if (const uint64_t version = in.fixed(kVersionBytes); version > kBundleVersion)
    fail("this bundle is of version {}, which is newer than the {} that anytile {} reads; upgrade anytile",
         version, kBundleVersion, ANYTILE_VERSION);
  in.get(bundle.variants);
  return bundle;
}

}  // namespace anytile::runtime
