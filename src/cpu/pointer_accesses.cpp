// Gathers, scatters and atomics.
#include <algorithm>

#include "analysis/affine_access.h"
#include "cpu/loops.h"
#include "cpu/operations.h"
#include "cpu/transposes.h"
#include "support/support.h"

namespace anytile::codegen::cpu {
namespace {

using fmt::format;
using ir::Op;
using ir::Value;

/// Segments are sought only where the index facts prove less than this.
constexpr int64_t kLongEnough = 64;

/// Moves runs of neighbours together. Within one, the mask holds for a range, which is found from its ends.
class PointerAccess {
 public:
  PointerAccess(Context& context, const Op& op)
      : context_(context),
        out_(context.out),
        op_(op),
        tile_(analysis::accessed_tile(op)),
        type_(context.type(tile_)),
        pointers_(op.operands[0]),
        mask_(analysis::access_mask(op)) {
    for (size_t axis = 0; axis < type_.rank(); ++axis)
      if (run_along(context.facts, axis) >= length_)
        std::tie(axis_, length_) = std::pair(axis, run_along(context.facts, axis));
    const size_t last = last_axis(type_.shape);
    has_segments_ = type_.size() > 1 && length_ < kLongEnough &&
                    run_along(context.segments.facts(), last) > std::max(length_, kShortestRun) &&
                    can_test(last);
    if (has_segments_) std::tie(axis_, length_) = std::pair(last, run_along(context.segments.facts(), last));
  }

  void lower() {
    const bool is_load = op_.code == ir::Opcode::LoadPtr, has_runs = length_ >= kShortestRun;
    const bool in_place = is_load && (length_ == type_.size() ? has_runs : may_be_box()) &&
                          context_.effects.is_read_only(op_) && type_.scalar() != ir::Scalar::I1;
    if (context_.inspector)
      context_.inspector->on_cpu_access(op_, has_runs || in_place ? length_ : 1, in_place);
    if (!is_load) return out_.nest([&] { has_runs ? store_runs() : access_each({}); });
    Buffer loaded = context_.tiles.allocate(
        type_.element, type_.shape,
        has_runs && length_ == type_.shape[axis_] ? std::optional(axis_) : std::nullopt);
    if (in_place)
      loaded = length_ == type_.size() ? load_in_place(loaded) : load_box(loaded);
    else
      out_.nest([&] { has_runs ? load_runs(loaded) : access_each(loaded); });
    context_.tiles.bind(tile_, std::move(loaded));
    settle_order(context_, tile_);
  }

 private:
  /// In a run, `length` neighbours start at `first`, and the mask holds from `begin` up to `end`. `start`
  /// points to `begin`.
  struct Segment {
    Expr first, length, begin, end, start;
  };

  std::vector<Value> addressing() const {
    return mask_ ? std::vector{pointers_, mask_} : std::vector{pointers_};
  }
  int64_t run_along(const analysis::IndexFacts& facts, size_t axis) const {
    return std::min(facts[pointers_].axes[axis].contiguity,
                    mask_ ? facts[mask_].axes[axis].convexity : INT64_MAX);
  }
  bool can_test(size_t axis) const {
    return std::ranges::all_of(
        addressing(), [&](Value value) { return context_.segments.can_test(context_.tiles, value, axis); });
  }
  Expr element(Value value, const Coordinates& at) { return context_.tiles.element(value, at); }
  Expr pointer_at(const Coordinates& at) {
    return format("(({}*){})", c_type(type_.element), element(pointers_, at));
  }
  Expr is_enabled(const Coordinates& at) { return mask_ ? element(mask_, at) : "1"; }
  Expr padding_at(const Coordinates& at) { return op_.operands[2] ? element(op_.operands[2], at) : "0"; }

  void load_one(const Buffer& loaded, const Coordinates& at) {
    const Expr place = "*" + pointer_at(at), enabled = is_enabled(at);
    out_.emit("{} = {} ? {} : {};", loaded.at(at), enabled, normalised(type_.scalar(), place),
              padding_at(at));
  }

  void access_each(const Buffer& loaded) {
    for_each(context_, {type_.shape}, [&](const Coordinates& at) {
      if (op_.code == ir::Opcode::LoadPtr) return load_one(loaded, at);
      const Expr place = pointer_at(at), enabled = is_enabled(at);
      out_.emit("if ({}) *{} = {};", enabled, place, element(tile_, at));
    });
  }

  Expr segment_length(const Run& run, const Expr& first) {
    const Expr rest = first == "0" ? std::to_string(run.length) : format("({} - {})", run.length, first);
    return has_segments_
               ? context_.segments.length_from(out_, context_.tiles, addressing(), run.at(first), axis_, rest)
               : rest;
  }

  /// Narrows the range to where the mask holds: its first element by a scan, and then its last by bisection.
  void apply_mask(const Run& run, Segment& segment) {
    const Expr begin = out_.fresh("begin"), end = out_.fresh("end"), past = out_.fresh("past"),
               middle = out_.fresh("middle");
    out_.emit("i64 {} = {}, {} = {};", begin, segment.begin, end, segment.end);
    out_.open(ScopeKind::Plain, format("if (!{})", is_enabled(run.at(segment.first))));
    const Expr least = out_.fresh("least");
    out_.emit("i32 {} = {};", least, end);
    repeat(out_, segment.length, false, [&](const Expr& i) {
      const Expr at = format("({} + {})", segment.first, i),
                 found = out_.let("i32", "found", format("{} ? {} : {}", is_enabled(run.at(at)), at, end));
      out_.emit("{0} = {1} < {0} ? {1} : {0};", least, found);
    });
    out_.emit("{} = {};", begin, least);
    out_.close();
    out_.open(ScopeKind::Plain,
              format("if ({} < {} && !{})", begin, end, is_enabled(run.at(format("({} - 1)", segment.end)))));
    out_.emit("i64 {} = {} - 1;", past, end);
    out_.open(ScopeKind::Plain, format("for ({0} = {1} + 1; {0} < {2};)", end, begin, past));
    out_.emit("const i64 {} = ({} + {}) / 2;", middle, end, past);
    out_.emit("if ({}) {} = {} + 1; else {} = {};", is_enabled(run.at(middle)), end, middle, past, middle);
    out_.close();
    out_.close();
    std::tie(segment.begin, segment.end) = std::pair(begin, end);
  }

  void for_each_segment(const Run& run, const std::function<void(const Segment&)>& body) {
    Segment segment{has_segments_ ? out_.fresh("first") : "0", "", "", "", ""};
    out_.open(ScopeKind::Plain,
              has_segments_ ? format("for (i64 {0} = 0; {0} < {1};)", segment.first, run.length) : "");
    segment.length = segment_length(run, segment.first);
    segment.begin = segment.first;
    segment.end = has_segments_ ? format("({} + {})", segment.first, segment.length) : segment.length;
    if (mask_) apply_mask(run, segment);
    // An empty range may begin past the tile.
    segment.start = pointer_at(
        run.at(mask_ ? format("({0} < {1} ? {0} : 0)", segment.begin, segment.end) : segment.begin));
    body(segment);
    if (has_segments_) out_.emit("{} += {};", segment.first, segment.length);
    out_.close();
  }

  void for_each_run_of(int64_t length, const std::function<void(const Run&)>& body) {
    ir::Shape runs = type_.shape;
    runs[axis_] /= length;
    for_each(context_, {.shape = runs, .independent = false}, [&](Coordinates which) {
      if (which[axis_] != "0") which[axis_] = format("({} * {})", which[axis_], length);
      body({which, axis_, length});
    });
  }

  void load_runs(const Buffer& loaded) {
    for_each_run_of(length_, [&](const Run& run) {
      for_each_segment(run, [&](const Segment& segment) {
        const auto write = [&](const Expr& from, const Expr& count,
                               const std::function<Expr(const Expr&, const Coordinates&)>& value) {
          repeat(out_, count, true, [&](const Expr& i) {
            const Coordinates at = run.at(from == "0" ? i : format("({} + {})", from, i));
            out_.emit("{} = {};", loaded.at(at), value(i, at));
          });
        };
        const auto in_memory = [&](const Expr& i, const Coordinates&) {
          return normalised(type_.scalar(), format("{}[{}]", segment.start, i));
        };
        const auto padding = [&](const Expr&, const Coordinates& at) { return padding_at(at); };
        const Expr count = format("{} - {}", segment.end, segment.begin);
        // A short run is mostly whole, and then needs no loop.
        const bool is_short = run.length < kLongEnough || !(mask_ || has_segments_);
        if (is_short) out_.open(ScopeKind::Plain, format("if ({} == {})", count, run.length));
        if (is_short) write("0", std::to_string(run.length), in_memory);
        if (is_short) out_.otherwise();
        if (mask_) write(segment.first, format("{} - {}", segment.begin, segment.first), padding);
        if (mask_ || has_segments_) write(segment.begin, count, in_memory);
        if (mask_)
          write(segment.end, format("{} + {} - {}", segment.first, segment.length, segment.end), padding);
        if (is_short) out_.close();
      });
    });
  }

  /// Its buffer is the array if the tile is one whole segment, and else `copy`.
  Buffer load_in_place(const Buffer& copy) {
    const Run run{Coordinates(type_.rank(), "0"), axis_, length_};
    Buffer either{Lowering::name(tile_), copy.strides, false, distance_in_stream(context_, op_)};
    out_.emit("const {}* {} = {};", c_type(type_.element), either.pointer, pointer_at(run.first));
    out_.note_variable(either.pointer, format("const {}*", c_type(type_.element)));
    if (!mask_ && !has_segments_) return either;
    const Expr first = is_enabled(run.first), last = is_enabled(run.at(std::to_string(length_ - 1)));
    out_.open(ScopeKind::Plain,
              format("if (!({} && {} && {} == {}))", first, last, segment_length(run, "0"), length_));
    out_.nest([&] { load_runs(copy); });
    out_.emit("{} = {};", either.pointer, copy.pointer);
    out_.close();
    return either;
  }

  /// Whether the tile is a box of memory wherever its offsets do not wrap or go below zero, as a stencil's
  /// are, away from the edges.
  bool may_be_box() const {
    if (length_ == 1 || axis_ != last_axis(type_.shape) || length_ != type_.shape[axis_]) return false;
    for (size_t axis = 0; axis < type_.rank(); ++axis)
      if (type_.shape[axis] > 1 && !can_test(axis)) return false;
    return analysis::match_affine_access(context_.dataflow, context_.segments.facts(), op_).has_value();
  }

  /// Rows shorter than a vector are read in place only if they follow each other, so that one loop covers
  /// several.
  bool has_short_rows() const { return length_ * type_.element.bytes() < 16 && type_.shape[axis_ - 1] > 1; }

  Expr stride_at(const Coordinates& first, size_t axis) {
    const Expr next = element(pointers_, Run{first, axis, 2}.at("1"));
    return format("(i64)({} - {}) / {}", next, element(pointers_, first), type_.element.bytes());
  }

  /// Whether the part with these `extents` is a box that the mask leaves whole.
  Expr is_whole_box(const Coordinates& first, const ir::Shape& extents) {
    std::vector<Expr> tests;
    Coordinates last = first;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (extents[axis] == 1) continue;
      const Expr extent = std::to_string(extents[axis]);
      tests.push_back(format(
          "{} == {}", context_.segments.length_from(out_, context_.tiles, addressing(), first, axis, extent),
          extent));
      last[axis] = format("({} + {})", first[axis], extents[axis] - 1);
    }
    tests.push_back(is_enabled(last));
    if (has_short_rows()) tests.push_back(format("{} == {}", stride_at(first, axis_ - 1), length_));
    return out_.let("i32", "is_whole", format("{}", fmt::join(tests, " && ")));
  }

  /// Copies a cache line's worth of short rows at once, where they are a whole box.
  void load_short_rows(const Buffer& loaded) {
    const size_t outer = axis_ - 1;
    ir::Shape part(type_.rank(), 1), parts = type_.shape;
    part[axis_] = std::exchange(parts[axis_], 1);
    parts[outer] /= part[outer] = std::min(parts[outer], kCacheLine / length_ / type_.element.bytes());
    for_each(context_, {.shape = parts, .independent = false}, [&](Coordinates first) {
      first[outer] = format("({} * {})", first[outer], part[outer]);
      out_.open(ScopeKind::Plain, format("if ({})", is_whole_box(first, part)));
      out_.emit("__builtin_memcpy({}, {}, {});", loaded.address(first), pointer_at(first),
                ir::size_of(part) * type_.element.bytes());
      out_.otherwise();
      for_each(context_, {part}, [&](Coordinates at) {
        for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = format("({} + {})", first[axis], at[axis]);
        load_one(loaded, at);
      });
      out_.close();
    });
  }

  /// Its buffer is the array if the tile is a whole box, and else `copy`.
  Buffer load_box(const Buffer& copy) {
    const Coordinates first(type_.rank(), "0");
    Buffer either{Lowering::name(tile_), copy.strides, false};
    out_.emit("const {}* {} = {};", c_type(type_.element), either.pointer, copy.pointer);
    out_.note_variable(either.pointer, format("const {}*", c_type(type_.element)));
    std::vector<size_t> strided;
    for (size_t axis = 0; axis + has_short_rows() < axis_; ++axis) {
      if (type_.shape[axis] == 1) continue;
      out_.note_variable(either.strides[strided.emplace_back(axis)] = out_.fresh("stride"), "i64");
      out_.emit("i64 {} = {};", either.strides[axis], copy.strides[axis]);
    }
    out_.open(ScopeKind::Plain, "");
    out_.open(ScopeKind::Plain, format("if ({})", is_whole_box(first, type_.shape)));
    out_.emit("{} = {};", either.pointer, pointer_at(first));
    for (const size_t axis : strided) out_.emit("{} = {};", either.strides[axis], stride_at(first, axis));
    out_.otherwise();
    out_.nest([&] {
      has_short_rows()          ? load_short_rows(copy)
      : length_ >= kShortestRun ? load_runs(copy)
                                : access_each(copy);
    });
    out_.close();
    out_.close();
    return either;
  }

  void store_runs() {
    along(context_, axis_, tile_, [&] {
      for_each_run_of(std::min(length_, kLongestRun), [&](const Run& run) {
        for_each_segment(run, [&](const Segment& segment) {
          // The first segment computes the run, unless it is the only one and empty. A prefix goes straight
          // to its place.
          const Expr is_alone = format("{} == {}", segment.length, run.length),
                     direct =
                         out_.let("i64", "count",
                                  format("{} && {} == 0 ? {} : 0", is_alone, segment.begin, segment.end));
          out_.open(ScopeKind::Plain, format("if ({} == 0 && !({} && {} == {}))", segment.first, is_alone,
                                             segment.begin, segment.end));
          const Expr computed = store_run(context_, op_, run, segment.start, direct);
          out_.close();
          if (!mask_ && !has_segments_) return;
          out_.open(ScopeKind::Plain, format("if ({} == 0 && {} < {})", direct, segment.begin, segment.end));
          store_part(context_, op_, segment.start, format("{} + {}", computed, segment.begin),
                     format("{} - {}", segment.end, segment.begin));
          out_.close();
        });
      });
    });
  }

  Context& context_;
  Code& out_;
  const Op& op_;
  const Value tile_;
  const ir::Type& type_;
  const Value pointers_, mask_;
  size_t axis_ = 0;
  int64_t length_ = 1;         ///< Of the runs along `axis_`.
  bool has_segments_ = false;  ///< A run is contiguous only in parts.
};

}  // namespace

void lower_pointer_access(Context& context, const Op& op) { PointerAccess(context, op).lower(); }

void lower_atomic(Context& context, Polls& polls, const Op& op) {
  const ir::Type& tile = context.type(analysis::accessed_tile(op));
  const Value mask = analysis::access_mask(op), padding = analysis::masked_result(op);
  Buffer old = context.tiles.allocate(tile.element, tile.shape);
  for_each(context, {.shape = tile.shape, .independent = false}, [&](const Coordinates& at) {
    const auto element_of = [&](Value value) { return context.tiles.element(value, at); };
    context.out.emit("{} = {} ? {} : {};", old.at(at), mask ? element_of(mask) : "1",
                     context.out.atomic_call(op, element_of), padding ? element_of(padding) : "0");
    polls.note_atomic(element_of(op.operands[0]), old.at(at));
  });
  if (op.code != ir::Opcode::StorePtr) context.tiles.bind(op.result(), std::move(old));
}

}  // namespace anytile::codegen::cpu
