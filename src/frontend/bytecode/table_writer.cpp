#include "frontend/bytecode/table_writer.h"

#include "frontend/bytecode/reader.h"
#include "support/support.h"

namespace anytile::bytecode {

using ir::Type;

uint64_t TableWriter::element(ir::Element element) {
  if (!element.is_pointer) return scalar(element.scalar);
  Encoder entry;
  entry.varint(kPointer);
  if (minor_version_ >= 4) entry.varint(0);  // no pointer attribute
  return type(entry.varint(scalar(element.scalar)));
}

uint64_t TableWriter::tensor_view(const Type& view) {
  Encoder entry;
  entry.varint(kTensorView);
  if (minor_version_ >= 4) entry.varint(0);
  return type(entry.varint(scalar(view.scalar())).integers(view.extents, 8).integers(view.strides, 8));
}

uint64_t TableWriter::partition_view(const Type& view) {
  const TypeTag tag = view.sparse_axis ? kGatherView : view.steps.empty() ? kPartitionView : kStridedView;
  Encoder entry;
  entry.varint(tag).varint(view.padding.has_value()).integers(view.shape, 4);
  if (tag == kStridedView) entry.integers(view.steps, 4);
  entry.varint(tensor_view(view));
  if (view.sparse_axis)
    entry.varint(*view.sparse_axis);
  else
    entry.integers(view.order, 4);
  if (view.padding) entry.byte(static_cast<uint8_t>(*view.padding));
  return type(entry);
}

uint64_t TableWriter::type(const Type& type) {
  if (type.kind == Type::Kind::TensorView) return tensor_view(type);
  if (type.kind == Type::Kind::PartitionView) return partition_view(type);
  if (type.is_token()) return this->type(Encoder().varint(kToken));
  return this->type(Encoder().varint(kTile).varint(element(type.element)).integers(type.shape, 8));
}

uint64_t TableWriter::function_type(const ir::Function& function) {
  Encoder entry;
  entry.varint(kFunction).varint(function.body.arguments.size());
  for (const ir::Value parameter : function.body.arguments) entry.varint(type(function.type(parameter)));
  return type(entry.varint(0));
}

uint64_t TableWriter::constant(ir::Scalar scalar, const ir::Integers& values) {
  Encoder data;
  if (scalar != ir::Scalar::I1) {
    for (const int64_t bits : values)
      data.fixed(written_bits(scalar, bits), scalar == ir::Scalar::TF32 ? 3 : ir::byte_size(scalar));
  } else if (values.size() == 1) {
    data.byte(values[0] ? 0xff : 0);
  } else {
    std::string packed(ceil_div(std::ssize(values), 8), '\0');
    for (size_t i = 0; i < values.size(); ++i)
      packed[i / 8] = static_cast<char>(packed[i / 8] | values[i] << i % 8);
    data.raw(packed);
  }
  return constants_.index_of(Encoder().sized(data.bytes()).bytes());
}

void TableWriter::define_global(ir::Scalar scalar, const ir::Attributes& attrs) {
  Encoder entry;
  entry.varint(string(attrs.text()))
      .varint(type(Type::tile(scalar, {attrs.get(ir::Attr::Count)})))
      .varint(constant(scalar, attrs.integers(ir::Attr::Values)))
      .varint(attrs.get(ir::Attr::Alignment))
      .fixed(0, 2);  // public, and not constant
  if (globals_.emplace(attrs.text(), entry.bytes()).first->second != entry.bytes())
    fail("two different globals are named '{}'", attrs.text());
}

uint64_t TableWriter::begin_debug_function(const ir::Function& function) {
  ir::SourceLine start;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (start.file.empty() && !op.location.empty()) start = op.location.back();
  });
  const uint64_t name = string(function.name), path = string(start.file),
                 file = debug_attribute(Encoder().byte(kFile).varint(path).varint(string(""))),
                 unit = debug_attribute(Encoder().byte(kCompileUnit).varint(file));
  Encoder entry;
  entry.byte(kSubprogram)
      .varint(file)
      .varint(start.line)
      .varint(name)
      .varint(name)
      .varint(unit)
      .varint(start.line);
  if (minor_version_ >= 5) entry.varint(0);  // no flags
  subprogram_ = debug_attribute(entry);
  first_debug_index_.push_back(debug_indices_.size());
  add_location({start});
  return first_debug_index_.size();
}

void TableWriter::add_location(const ir::Location& location) {
  uint64_t caller = 0;
  for (auto place = location.rbegin(); place != location.rend(); ++place) {
    const uint64_t line = debug_attribute(Encoder()
                                              .byte(kLine)
                                              .varint(subprogram_)
                                              .varint(string(place->file))
                                              .varint(place->line)
                                              .varint(place->column));
    caller = caller ? debug_attribute(Encoder().byte(kCallSite).varint(line).varint(caller)) : line;
  }
  debug_indices_.push_back(caller);
}

std::string TableWriter::file(const Encoder& functions) const {
  Encoder out;
  out.raw(kMagic).byte(13).byte(minor_version_).fixed(0, 2);
  const auto add_section = [&](Section id, int alignment, const Encoder& section) {
    out.byte(id | kAlignedSection).varint(section.bytes().size()).varint(alignment).align(alignment);
    out.raw(section.bytes());
  };
  const auto add_table = [&](Section id, const Table& table, int offset_bytes) {
    Encoder section;
    table.write(section, offset_bytes);
    add_section(id, offset_bytes, section);
  };
  add_section(kFunctions, 8, functions);
  if (!globals_.empty()) {
    Encoder globals;
    globals.varint(globals_.size());
    for (const auto& [name, entry] : globals_) globals.raw(entry);
    out.byte(kGlobals).sized(globals.bytes());
  }
  add_table(kConstants, constants_, 8);

  Encoder debug;
  debug.varint(first_debug_index_.size()).align(4);
  for (const uint64_t first : first_debug_index_) debug.fixed(first, 4);
  debug.varint(debug_indices_.size()).align(8);
  for (const uint64_t index : debug_indices_) debug.fixed(index, 8);
  debug_attributes_.write(debug, 4);
  add_section(kDebug, 8, debug);

  add_table(kTypes, types_, 4);
  add_table(kStrings, strings_, 4);
  return out.byte(kEnd).bytes();
}

}  // namespace anytile::bytecode
