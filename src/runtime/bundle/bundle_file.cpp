#include <map>

#include "frontend/bytecode/cursor.h"
#include "frontend/bytecode/encoder.h"
#include "frontend/bytecode/reader.h"
#include "frontend/bytecode/writer.h"
#include "platform/files.h"
#include "runtime/bundle/bundle_fields.h"
#include "runtime/cache/digest.h"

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
  void put(ir::Function function) {
    forget_source_folders(function);
    sized(bytecode::write({&function, 1}));
  }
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
    std::vector<ir::Function> kernels = bytecode::read(take(varint()), allowance);
    if (kernels.size() != 1) bytecode::malformed("a bundle's entry is not one kernel");
    function = std::move(kernels[0]);
  }
  template <typename T>
  void get(std::optional<T>& value) {
    if (signed_varint() != 0) get(value.emplace());
  }
  template <typename T>
  void get(std::vector<T>& items) {
    const size_t size = count();
    allowance.spend(size * sizeof(T));
    items.resize(size);
    for (T& item : items) get(item);
  }
  template <Record T>
  void get(T& record) {
    size_t left = count();
    std::apply([&](auto&... field) { ((left > 0 ? (--left, get(field)) : void()), ...); }, fields_of(record));
    if (left > 0)
      fail("this bundle has fields that anytile {} does not know; upgrade anytile", ANYTILE_VERSION);
  }

  ir::Allowance allowance;
};

bool is_sound(const codegen::TensorMapPlan& map, size_t parameters) {
  const auto is_for_each_axis = [&](const std::vector<codegen::HostValue>& values) {
    return values.size() == map.box.size() &&
           std::ranges::all_of(values, [&](const codegen::HostValue& value) {
             return !value.parameter || *value.parameter < parameters;
           });
  };
  return map.base_parameter < parameters && contains(std::array{1, 2, 4, 8}, map.element_bytes) &&
         contains(std::array{0, 32, 64, 128}, map.swizzle_bytes) && !map.box.empty() && map.box.size() <= 5 &&
         is_for_each_axis(map.extents) && is_for_each_axis(map.strides);
}

/// The host indexes and divides by these numbers.
bool is_sound(const codegen::LaunchPlan& plan) {
  return plan.fastest_axis < 3 && plan.workspace_bytes >= 0 && plan.cluster > 0 &&
         plan.ctas_per_tile_block > 0 && plan.blocks_per_cta > 0 &&
         std::ranges::all_of(plan.tensor_maps, [&](const codegen::TensorMapPlan& map) {
           return is_sound(map, plan.parameter_bytes.size());
         });
}

}  // namespace

void forget_source_folders(ir::Function& function) {
  ir::walk(function.body, [](ir::Op& op) {
    for (ir::SourceLine& place : op.location) place.file.erase(0, place.file.rfind('/') + 1);
  });
}

bool is_bundle(std::string_view file) { return file.starts_with(kMagic); }

std::string write_bundle(const Bundle& bundle) {
  Writer body;
  body.fixed(kBundleVersion, kVersionBytes);
  body.put(bundle.variants);
  const std::string& bytes = body.bytes();
  std::string file = Writer()
                         .raw(kMagic)
                         .fixed(kHeaderBytes - kVersionBytes + bytes.size(), kLengthBytes)
                         .raw(digest(bytes))
                         .raw(bytes)
                         .bytes();
  read_bundle(file);  // A bundle past the limits is refused now, and not when it is needed.
  return file;
}

std::string write_bytecode(const Bundle& bundle) {
  std::vector<ir::Function> kernels;
  std::map<std::string, size_t> modules;  // by the name of a global
  for (const Variant& variant : bundle.variants) {
    ir::walk(variant.function.body, [&](const ir::Op& op) {
      if (op.code == ir::Opcode::GetGlobal &&
          modules.emplace(op.attrs.text(), variant.module).first->second != variant.module)
        fail("two joined bundles each have a global named '{}', and a bytecode file has only one",
             op.attrs.text());
    });
    kernels.push_back(variant.function);
  }
  std::ranges::for_each(kernels, bytecode::require_standard);
  return bytecode::write(kernels);
}

Bundle read_bundle(std::string_view file) {
  Bundle bundle;
  if (bytecode::is_bytecode(file)) {
    for (ir::Function& function : bytecode::read(file)) bundle.variants.push_back({std::move(function)});
    return bundle;
  }
  if (!is_bundle(file)) fail("this is neither a bundle nor Tile IR bytecode, or its first bytes are damaged");
  ir::require_at_most(platform::kMaxFileBytes, file, "a bundle");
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
  for (const Variant& variant : bundle.variants)
    if (variant.function.body.ops.empty() ||
        !std::ranges::all_of(variant.code, [](const TargetCode& code) { return is_sound(code.plan); }))
      fail("this bundle is damaged: a kernel is missing, or its launch plan is impossible");
  return bundle;
}

}  // namespace anytile::runtime
