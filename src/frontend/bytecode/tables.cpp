#include "frontend/bytecode/tables.h"

#include "frontend/bytecode/reader.h"

namespace anytile::bytecode {
namespace {

using ir::Type;

constexpr int kMaxCallChain = 256;

}  // namespace

Tables::Tables(std::string_view file, ir::Allowance& allowance) : allowance_(allowance) {
  ir::require_at_most(ir::kMaxKernelFileBytes, file, "Tile IR bytecode");
  if (!is_bytecode(file)) malformed("the magic number is missing");
  Cursor in(file);
  in.take(kMagic.size());
  const int major = in.byte();
  minor_version_ = in.byte();
  in.take(2);
  if (major != 13 || minor_version_ < kOldestMinor || minor_version_ > kNewestMinor)
    fail("Tile IR bytecode {}.{} is not supported; export it as 13.{} to 13.{}", major, minor_version_,
         kOldestMinor, kNewestMinor);
  Cursor globals;
  for (uint8_t id = in.byte(); id != kEnd; id = in.byte()) {
    const uint64_t length = in.varint();
    if (id & kAlignedSection) in.align(in.varint());
    Cursor section(in.take(length));
    switch (id & ~kAlignedSection) {
      case kStrings: strings_ = read_table(section, 4); break;
      case kFunctions: functions_ = section; break;
      case kDebug: read_debug_section(section); break;
      case kConstants: constants_ = read_table(section, 8); break;
      case kTypes: types_ = read_table(section, 4); break;
      case kGlobals: globals = section; break;
      default: break;
    }
  }
  if (globals.remaining() > 0) read_globals(globals);
}

std::vector<uint64_t> Tables::read_numbers(Cursor& in, int bytes) const {
  const size_t count = in.count(bytes);
  allowance_.spend(count * sizeof(uint64_t));
  in.align(bytes);
  std::vector<uint64_t> numbers(count);
  for (uint64_t& number : numbers) number = in.fixed(bytes);
  return numbers;
}

/// A table is a count, the offsets of the entries, and their bytes up to the end of the range.
std::vector<std::string_view> Tables::read_table(Cursor in, int offset_bytes) const {
  if (in.remaining() == 0 || Cursor(in).varint() == 0) return {};
  const std::vector<uint64_t> offsets = read_numbers(in, offset_bytes);
  const std::string_view data = in.take(in.remaining());
  if (!std::ranges::is_sorted(offsets) || offsets.back() > data.size())
    malformed("a table's offsets are out of order");
  allowance_.spend(offsets.size() * sizeof(std::string_view));
  std::vector<std::string_view> entries(offsets.size());
  for (size_t i = 0; i < offsets.size(); ++i)
    entries[i] = data.substr(offsets[i], i + 1 < offsets.size() ? offsets[i + 1] - offsets[i] : data.size());
  return entries;
}

void Tables::read_debug_section(Cursor in) {
  first_debug_index_ = read_numbers(in, 4);
  debug_indices_ = read_numbers(in, 8);
  debug_attributes_ = read_table(in, 4);
}

void Tables::read_globals(Cursor in) {
  for (size_t n = in.count(); n > 0; --n) {
    allowance_.spend(sizeof *globals_.begin());
    globals_.insert({string(in.varint()), {in.varint(), in.varint(), in.varint()}});
    if (minor_version_ >= 3) in.take(2);  // its visibility, and whether it is constant
  }
}

std::string Tables::string(uint64_t index) const {
  const std::string_view text = entry(strings_, index, "string");
  allowance_.spend(sizeof(std::string) + text.size());
  return std::string(text);
}

Type Tables::type(uint64_t index) const {
  Type type = read_type(index, 0);
  allowance_.spend_on(type);
  return type;
}

Type Tables::read_type(uint64_t index, int depth) const {
  if (depth > 3) malformed("a type contains itself");
  Cursor in(entry(types_, index, "type"));
  const uint64_t tag = in.varint();
  if (const auto scalar = ir::scalar_with_tag(tag)) return Type::tile(*scalar);
  const auto read_element = [&] {
    const Type inner = read_type(in.varint(), depth + 1);
    if (!inner.is_tile() || inner.rank() != 0) malformed("an element type is not a number or a pointer");
    return inner.element;
  };
  // From 13.4 these may end in a pointer attribute, which only multicast memory needs.
  if ((tag == kPointer || tag == kTensorView) && minor_version_ >= 4) in.varint();
  switch (tag) {
    case kToken: return Type::token();
    case kPointer: return Type::tile(ir::Element{read_element().scalar, true});
    case kTile: return {Type::Kind::Tile, read_element(), in.integers(8)};
    case kTensorView: return {Type::Kind::TensorView, read_element(), {}, in.integers(8), in.integers(8)};
    case kPartitionView:
    case kGatherView:
    case kStridedView: return read_partition_view(in, tag, depth);
    default: malformed(fmt::format("type tag {} is unknown", tag));
  }
}

Type Tables::read_partition_view(Cursor in, uint64_t tag, int depth) const {
  bool has_padding = minor_version_ >= 3 && (in.varint() & 1) != 0;
  ir::Shape shape = in.integers(4), steps = tag == kStridedView ? in.integers(4) : ir::Shape{};
  Type type = read_type(in.varint(), depth + 1);
  if (type.kind != Type::Kind::TensorView) malformed("a partition view is not of a tensor view");
  type.kind = Type::Kind::PartitionView;
  type.shape = std::move(shape);
  type.steps = std::move(steps);
  if (tag == kGatherView) {
    type.sparse_axis = in.varint();
    type.steps.assign(type.rank(), 1);
    for (size_t axis = 0; axis < type.rank(); ++axis) type.order.push_back(static_cast<int64_t>(axis));
  } else {
    type.order = in.integers(4);
  }
  if (minor_version_ < 3) has_padding = in.varint() != 0;
  if (has_padding) {
    const uint8_t padding = in.byte();
    if (padding >= ir::kPaddingNames.size()) malformed("a padding value is unknown");
    type.padding = static_cast<ir::Padding>(padding);
  }
  return type;
}

std::vector<Type> Tables::parameter_types(uint64_t function_type) const {
  Cursor in(entry(types_, function_type, "type"));
  if (in.varint() != kFunction) malformed("a function's type is not a function type");
  std::vector<Type> parameters;
  for (size_t n = in.count(); n > 0; --n) parameters.push_back(type(in.varint()));
  return parameters;
}

ir::Integers Tables::constant(uint64_t index, const Type& tile) const {
  Cursor outer(entry(constants_, index, "constant"));
  Cursor in(outer.take(outer.varint()));
  const ir::Scalar scalar = tile.scalar();
  const int bytes = scalar == ir::Scalar::TF32 ? 3 : ir::byte_size(scalar);
  const size_t most = scalar == ir::Scalar::I1 ? 8 * in.remaining() : in.remaining() / bytes;
  allowance_.spend(most * sizeof(int64_t));
  ir::Integers values;
  values.reserve(most);
  // Eight to a byte. A lone byte stands for the whole tile if its bits are equal, or are too few for it.
  if (scalar == ir::Scalar::I1) {
    const std::string_view packed = in.take(in.remaining());
    const bool is_splat = packed.size() == 1 && (packed[0] == '\0' || packed[0] == '\xff' || tile.size() > 8);
    const size_t count = std::min<size_t>(most, tile.size());
    for (size_t i = 0; i < (is_splat ? 1 : count); ++i) values.push_back(packed[i / 8] >> i % 8 & 1);
  }
  while (in.remaining() > 0) values.push_back(stored_bits(scalar, in.fixed(bytes)));
  return values;
}

ir::Attributes Tables::global(const std::string& name) const {
  const auto found = globals_.find(name);
  if (found == globals_.end()) malformed("a global is not defined");
  const Type tile = type(found->second.type);
  ir::Attributes attrs{{ir::Attr::Text, name},
                       {ir::Attr::Count, tile.size()},
                       {ir::Attr::Alignment, static_cast<int64_t>(found->second.alignment)}};
  attrs.set(ir::Attr::Values, constant(found->second.values, tile));
  return attrs;
}

ir::Location Tables::location(uint64_t function, size_t position) const {
  ir::Location location;
  if (function == 0 || first_debug_index_.empty()) return location;
  const uint64_t first = entry(first_debug_index_, function - 1, "debug function");
  int budget = 2 * kMaxCallChain;
  append_location(entry(debug_indices_, first + position, "debug index"), location, budget);
  return location;
}

void Tables::append_location(uint64_t attribute, ir::Location& location, int& budget) const {
  if (attribute == 0 || --budget < 0) return;
  allowance_.spend(sizeof(ir::SourceLine));
  Cursor in(entry(debug_attributes_, attribute - 1, "debug attribute"));
  const uint8_t tag = in.byte();
  if (tag == kLine) {
    in.varint();  // the scope
    location.push_back(
        {string(in.varint()), static_cast<int64_t>(in.varint()), static_cast<int64_t>(in.varint())});
  } else if (tag == kCallSite) {
    append_location(in.varint(), location, budget);
    append_location(in.varint(), location, budget);
  }
}

}  // namespace anytile::bytecode
