#include "runtime/launch/staging.h"

#include <cstring>

#include "support/support.h"

namespace anytile::runtime {
namespace {

/// Copies the elements along `axes` from `address + shift` to `address`.
void copy_elements(const ir::ArrayLayout& array, std::span<const size_t> axes, uint64_t address,
                   uint64_t shift) {
  const bool is_run = axes.size() == 1 && array.stride(axes[0]) == 1;
  if (axes.empty() || is_run) {
    std::memcpy(reinterpret_cast<void*>(address), reinterpret_cast<const void*>(address + shift),
                (is_run ? array.extent(axes[0]) : 1) * array.element_bytes());
    return;
  }
  for (int64_t i = 0; i < array.extent(axes.back()); ++i)
    copy_elements(array, axes.first(axes.size() - 1),
                  address + i * array.stride(axes.back()) * array.element_bytes(), shift);
}

bool is_dense(const ir::ArrayLayout& array) {
  uint64_t bytes = array.element_bytes();
  for (size_t axis = 0; axis < array.rank(); ++axis) bytes *= array.extent(axis);
  return bytes == array.range().size() && !array.may_overlap_itself();
}

}  // namespace

Staging::Staging(const ir::Signature& signature, ir::Arguments arguments)
    : signature_(signature), arguments_(arguments) {
  std::vector<ir::ByteRange> ranges;
  for (const ir::ArrayParameter& array : signature.arrays)
    if (const ir::ArrayLayout layout(array, arguments); !layout.empty()) ranges.push_back(layout.range());
  std::ranges::sort(ranges, {}, &ir::ByteRange::begin);
  for (const ir::ByteRange& range : ranges) {
    if (regions_.empty() || !regions_.back().range.overlaps(range))
      regions_.push_back({range, bytes_ + range.begin % kAlignment});
    Region& region = regions_.back();
    region.range.end = std::max(region.range.end, range.end);
    bytes_ = round_up(static_cast<int64_t>(region.offset + region.range.size()), kAlignment);
  }
}

uint64_t Staging::offset_of(uint64_t address) const {
  const auto region =
      std::ranges::upper_bound(regions_, address, {}, [](const Region& each) { return each.range.end; });
  if (region == regions_.end() || address < region->range.begin) return 0;  // an empty array
  return region->offset + (address - region->range.begin);
}

std::vector<uint64_t> Staging::arguments_at(uint64_t base) const {
  std::vector<uint64_t> moved(arguments_.begin(), arguments_.end());
  for (const ir::ArrayParameter& array : signature_.arrays)
    moved[array.pointer] = base + offset_of(arguments_[array.pointer]);
  return moved;
}

void Staging::copy_in(const Copy& copy) const {
  for (const Region& region : regions_) copy(region.range.begin, region.offset, region.range.size());
}

void Staging::copy_out(const Copy& copy) const {
  for (const ir::ArrayParameter& array : signature_.arrays)
    if (const ir::ByteRange range = ir::ArrayLayout(array, arguments_).range();
        array.written && range.size() > 0)
      copy(range.begin, offset_of(range.begin), range.size());
}

void Staging::copy_out_elements(const Copy& copy) const {
  for (const ir::ArrayParameter& array : signature_.arrays) {
    const ir::ArrayLayout layout(array, arguments_);
    if (!array.written || layout.empty()) continue;
    const ir::ByteRange range = layout.range();
    std::vector<char> whole(is_dense(layout) ? 0 : range.size());
    const uint64_t landing = whole.empty() ? range.begin : reinterpret_cast<uint64_t>(whole.data());
    copy(landing, offset_of(range.begin), range.size());
    if (!whole.empty())
      copy_elements(layout, layout.axes_by_stride(), layout.address(), landing - range.begin);
  }
}

}  // namespace anytile::runtime
