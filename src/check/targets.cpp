#include "check/targets.h"

#include "support/support.h"

namespace anytile::check {
namespace {

using ir::Op;

class Finder {
 public:
  Finder(Context& context, const Block& block, const Op& op, std::vector<Target>& targets)
      : context_(context),
        block_(block),
        op_(op),
        type_(context.function.type(analysis::accessed_tile(op))),
        bits_(ir::bit_width(type_.scalar())),
        bytes_(type_.element.bytes()),
        is_load_(op.family() == ir::Family::Read),
        targets_(targets) {
    targets.clear();
  }

  void through_view() {
    const analysis::View view = analysis::accessed_view(context_.dataflow, op_);
    const Shadow base = block_.values[view.base].shadow(0);
    const Array* array = context_.memory.find(base.origin);
    rely_on(Use::Address, base, std::nullopt, array);
    if (!is_known(view)) return;
    Offsets offsets(view.axes.size());
    for (size_t axis = 0; axis < view.axes.size(); ++axis)
      if (!find_offsets(view.axes[axis], axis, array, offsets[axis])) return;
    add_all(offsets, {block_.values[view.base].at(0), base.is_high_half}, 0, array);
  }

  void through_pointers() {
    const Tile& pointers = block_.values[analysis::accessed_location(op_)];
    const ir::Value mask_value = analysis::access_mask(op_);
    const Tile everywhere{{1}};
    const Tile& mask = mask_value ? block_.values[mask_value] : everywhere;
    const Array* array = nullptr;
    uint32_t origin = 0;
    for (size_t i = 0; i < pointers.size(); ++i) {
      const Shadow address = pointers.shadow(i), choice = mask.shadow(i);
      if (!mask.at(i) && !choice.is_tainted() && choice.error == 0) continue;
      if (address.origin != origin) array = context_.memory.find(origin = address.origin);
      const Pointer pointer{pointers.bits[i], address.is_high_half};
      if (address.is_unknown() || choice.is_unknown()) {
        note_unknown(address.is_unknown() ? Use::Address : Use::Mask,
                     address.is_unknown() ? address : choice);
        continue;
      }
      // A load under a tainted mask is allowed if its address is valid. If the address is tainted too, the
      // mask is taken to be its bounds check.
      const bool is_guarded =
          is_load_ && !is_fit_for(Use::Mask, choice) && !address.overflowed() && !choice.overflowed() &&
          (address.is_tainted() || (array && array->key_of(pointer, bytes_) != Array::kOutside));
      if (!is_guarded) {
        rely_on(Use::Address, address, i, array);
        rely_on(Use::Mask, choice, i, array);
      }
      if (mask.at(i)) add(pointer, i, array);
    }
  }

  Reach reach() const { return {!is_outside_, unknown_}; }

 private:
  /// For each axis, the positions in the tile that are inside the view, each with its offset in elements.
  using Offsets = std::vector<std::vector<std::pair<int64_t, int64_t>>>;

  int64_t integer(analysis::Dimension dimension) const {
    return integer_of(context_.function, block_, dimension);
  }
  ir::Shape coordinates(size_t element) const {
    return ir::coordinates_of(static_cast<int64_t>(element), type_.shape);
  }

  void rely_on(Use use, const Shadow& shadow, std::optional<size_t> element, const Array* array) {
    if (shadow.error > 0 && !is_load_ && array) context_.comparison->give_up_on(array, op_);
    if (!is_fit_for(use, shadow) && !std::exchange(has_taint_, true))
      report_taint(context_, block_, op_, use, shadow, element ? coordinates(*element) : ir::Shape{}, array);
  }

  void note_unknown(Use use, const Shadow& shadow) {
    if (!std::exchange(unknown_, shadow)) report_taint(context_, block_, op_, use, shadow, {});
  }

  bool is_known(const analysis::View& view) {
    std::vector<ir::Value> numbers{view.base};
    for (const analysis::ViewAxis& axis : view.axes)
      numbers.insert(numbers.end(), {axis.index, axis.extent.value, axis.stride.value});
    for (const ir::Value number : numbers)
      for (const Shadow& shadow :
           number ? std::span(block_.values[number].shadows) : std::span<const Shadow>())
        if (shadow.is_unknown()) note_unknown(Use::Address, shadow);
    return !unknown_;
  }

  void report_outside(const Array* array, ir::Shape element, std::string detail, std::string help = "") {
    const std::string_view verb = is_load_ ? "load" : op_.is_atomic() ? "atomic" : "store";
    if (std::exchange(is_outside_, true)) return;
    context_.findings.add(
        {Kind::Outside, &op_,
         array ? fmt::format("{} outside array {}", verb, array->describe())
               : fmt::format("{} through a pointer that belongs to no array argument", verb),
         std::move(detail), std::move(element), array ? array->name : "", std::move(help)},
        block_.id);
  }

  /// False if no element is inside.
  bool find_offsets(const analysis::ViewAxis& along, size_t axis, const Array* array,
                    Offsets::value_type& offsets) {
    const bool is_sparse = context_.function.type(analysis::accessed_location(op_)).sparse_axis == axis;
    const Tile& indices = block_.values[along.index];
    const int width = ir::bit_width(context_.function.type(along.index).scalar());
    for (const ir::Value value : {along.extent.value, along.stride.value})
      if (value) rely_on(Use::Address, block_.values[value].shadow(0), std::nullopt, array);
    for (size_t i = 0; i < indices.size(); ++i)
      if (const Shadow shadow = indices.shadow(i); !is_sparse || !is_load_ || shadow.overflowed())
        rely_on(Use::Address, shadow, std::nullopt, array);

    const int64_t index = integer({along.index}), extent = integer(along.extent),
                  tiles = ceil_div(extent, along.step);
    const auto start = static_cast<int64_t>(static_cast<uint64_t>(index) * along.step);
    // Only a view with a sparse axis allows a tile wholly outside it.
    if (!context_.function.type(analysis::accessed_location(op_)).sparse_axis &&
        (index < 0 || index >= tiles)) {
      report_outside(
          array, ir::Shape(type_.rank()),
          fmt::format("tile index {} along axis {} starts at element {} of {}, so the whole tile is outside",
                      index, axis, start, extent),
          fmt::format(
              "that axis has {} of {}; an index counts tiles, not elements, and the grid may be too large",
              counted(tiles, "tile"), counted(along.tile, "element")));
      return false;
    }
    const ir::Integers& promised = op_.attrs.integers(ir::Attr::InBounds);
    const auto stride = static_cast<uint64_t>(integer(along.stride));
    for (int64_t i = 0; i < along.tile; ++i) {
      const int64_t at = is_sparse ? sign_extend(indices.at(i), width)
                                   : static_cast<int64_t>(static_cast<uint64_t>(start) + i);
      if (at >= 0 && at < extent) {
        offsets.emplace_back(i, at * stride);
      } else if (axis < promised.size() && promised[axis] && !is_outside_) {
        ir::Shape element(type_.rank());
        element[axis] = i;
        report_outside(
            array, element,
            fmt::format("{} is at position {} of {} along axis {}", name_element(element), at, extent, axis),
            "a tile that may hang over the edge needs check_bounds");
      }
    }
    return true;
  }

  void add_all(std::span<const Offsets::value_type> offsets, Pointer start, size_t element,
               const Array* array) {
    if (offsets.empty()) return add(start, element, array);
    element *= type_.shape[type_.rank() - offsets.size()];
    for (const auto& [position, offset] : offsets[0]) {
      if (offsets.size() == 1)
        add(start.advanced(offset, bits_), element + position, array);
      else
        add_all(offsets.subspan(1), start.advanced(offset, bits_), element + position, array);
    }
  }

  void add(Pointer pointer, size_t element, const Array* array) {
    if (const int64_t key = array ? array->key_of(pointer, bytes_) : Array::kOutside; key != Array::kOutside)
      targets_.push_back({pointer, array, key, element});
    else if (!is_outside_)
      report_outside(
          array, coordinates(element),
          fmt::format("{} is {}", name_element(coordinates(element)),
                      array ? array->describe_outside(pointer) : fmt::format("at {:#x}", pointer.address)));
  }

  Context& context_;
  const Block& block_;
  const Op& op_;
  const ir::Type& type_;
  const int bits_, bytes_;
  const bool is_load_;
  std::vector<Target>& targets_;
  std::optional<Shadow> unknown_;
  bool has_taint_ = false, is_outside_ = false;  ///< Each is reported once for an access.
};

}  // namespace

int64_t integer_of(const ir::Function& function, const Block& block, analysis::Dimension dimension) {
  if (!dimension.value) return dimension.constant;
  return sign_extend(block.values[dimension.value].at(0),
                     ir::bit_width(function.type(dimension.value).scalar()));
}

Reach find_targets(Context& context, const Block& block, const Op& access, std::vector<Target>& targets) {
  Finder finder(context, block, access, targets);
  analysis::is_view_access(access) ? finder.through_view() : finder.through_pointers();
  return finder.reach();
}

void inherit_from_indices(const Context& context, const Block& block, const Op& load, Tile& result) {
  const ir::Type& type = context.function.type(load.result());
  const auto inherit = [&](ir::Value value, int64_t repeats) {
    if (!value || block.values[value].shadows.empty()) return;
    for (size_t i = 0; i < result.size(); ++i) {
      const Shadow index = block.values[value].shadow(i / repeats);
      // An overflow has been reported at the load itself.
      if (index.is_tainted() && !index.overflowed()) result.own_shadow(i).take_taint(index);
      if (index.error > 0) result.own_shadow(i).error = INFINITY;
    }
  };
  if (analysis::is_view_access(load)) {
    for (size_t axis = 0; axis < type.rank(); ++axis)
      inherit(load.list()[axis], ir::row_major_strides(type.shape)[axis]);
    return;
  }
  inherit(analysis::access_mask(load), 1);
  const Tile& pointers = block.values[analysis::accessed_location(load)];
  for (size_t i = 0; context.comparison && i < result.size(); ++i)
    if (pointers.shadow(i).error > 0) result.own_shadow(i).error = INFINITY;
}

}  // namespace anytile::check
