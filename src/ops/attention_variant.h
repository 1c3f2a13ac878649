// What the options of attention do to a kernel: which sequence a tile block has, which keys a query sees, and
// what becomes of the scores. An option that is not given leaves no code.
#pragma once

#include "ops/hash.h"
#include "ops/packed.h"
#include "ops/rows.h"

namespace anytile::ops {

/// The options as kernels take them. Their tensors overlap no output.
struct AttentionSetup {
  Attention options;
  /// The kernels find the largest score before they scale it, so they apply the scale's sign first.
  int sign;
  double magnitude;        ///< Positive, even with a sign of 0.
  bool is_single = false;  ///< The rows of `q` are heads, each with the one query at the last position.
  Tensor packed_tiles = {};
  RangeError error = {};

  bool adds_mask() const { return options.mask && options.mask.type != DType::Bool; }
  /// Whether scores are scaled before the softmax, and not by it.
  bool scales_early() const { return options.soft_cap > 0 || adds_mask(); }
};

/// Which columns of the scores the rows of a tile see: a band about the diagonal. Rows are queries, or else
/// keys.
class Band {
 public:
  /// `diagonal` is the column at the first row's own position. A row sees so many columns `before` and
  /// `after` its own.
  Band(const Int& diagonal, const Int& columns, Tiling tile, std::optional<Int> before,
       std::optional<Int> after, bool rows_advance)
      : tile_(tile),
        row_step_(rows_advance),
        diagonal_(diagonal),
        columns_(columns),
        before_(std::move(before)),
        after_(std::move(after)) {}

  Int first_tile() const { return before_ ? maximum(diagonal_ - *before_, 0) / tile_.columns : Int(0); }
  Int end_tile() const {
    return ceil_div(after_ ? maximum(minimum(diagonal_ + (last_row() + 1) + *after_, columns_), 0) : columns_,
                    tile_.columns);
  }

  Scalar<bool> hides_any(const Int& j) const {
    const Scalar<bool> hides_last =
        (j + 1) * tile_.columns > (after_ ? minimum(diagonal_ + 1 + *after_, columns_) : columns_);
    return before_ ? hides_last || j * tile_.columns < diagonal_ + last_row() - *before_ : hides_last;
  }

  Tile<bool, 2> is_seen(const Int& j) const {
    const auto own = diagonal_ + as_column(arange(tile_.rows)) * row_step_;
    const auto last = after_ ? minimum(own + *after_, columns_ - 1) : full<int>({1, 1}, columns_ - 1);
    const Tile<bool, 2> is_in_reach = arange(tile_.columns) <= last - j * tile_.columns;
    return before_ ? is_in_reach && arange(tile_.columns) >= own - *before_ - j * tile_.columns : is_in_reach;
  }

  /// Only the few tiles that have hidden scores pay for it.
  template <typename T>
  void hide(Tile<T, 2>& scores, const Int& j) const {
    if_(hides_any(j), [&] { scores = where(is_seen(j), scores, kLowest<T>); });
  }

 private:
  int last_row() const { return (tile_.rows - 1) * row_step_; }

  Tiling tile_;
  int row_step_;
  Int diagonal_, columns_;
  std::optional<Int> before_, after_;
};

template <typename T>
struct AttentionVariant {
  struct Form {
    int sign, is_causal, has_window, has_cap, scales_early, is_single;
  } form;
  Optional<int64_t, 1> lengths, query_lengths, seed;
  Optional<int, 2> packed_tiles;
  Optional<T, 4> mask;
  Scalar<T> scale, cap, dropout;
  Int reach;  ///< The window, less one.
  RangeCheck check;

  Scalar<T> softmax_scale() const { return form.scales_early ? Scalar<T>(1) : scale; }
};

template <typename T>
struct Parameter<AttentionVariant<T>> {
  using Given = AttentionSetup;

  static typename AttentionVariant<T>::Form form_of(const Given& setup) {
    const Attention& options = setup.options;
    return {setup.sign,           options.causal,       options.window > 0,
            options.soft_cap > 0, setup.scales_early(), setup.is_single};
  }
  static void pass(Arguments& arguments, const Given& setup) {
    const Attention& options = setup.options;
    arguments.add_constant(form_of(setup));
    for (const Tensor* array :
         {&options.lengths, &options.query_lengths, &options.seed, &setup.packed_tiles, &options.mask})
      arguments.add_array(*array);
    for (const double number : {setup.magnitude, options.soft_cap, options.dropout})
      Parameter<Scalar<T>>::pass(arguments, number);
    Parameter<Int>::pass(arguments, options.window - 1);
    Parameter<RangeCheck>::pass(arguments, setup.error);
  }
  static AttentionVariant<T> receive(size_t& next, const Given& setup) {
    using Integers = Parameter<Optional<int64_t, 1>>;
    const Attention& options = setup.options;
    const auto number = [&] { return Parameter<Scalar<T>>::receive(next, 0); };
    return {form_of(setup),
            Integers::receive(next, options.lengths),
            Integers::receive(next, options.query_lengths),
            Integers::receive(next, options.seed),
            Parameter<Optional<int, 2>>::receive(next, setup.packed_tiles),
            Parameter<Optional<T, 4>>::receive(next, options.mask),
            number(),
            number(),
            number(),
            Parameter<Int>::receive(next, 0),
            Parameter<RangeCheck>::receive(next, setup.error)};
  }
};

/// A tile block's part of one sequence. It owns one tile of queries, and loops over the keys; or the reverse.
/// The scores have a row for each position that it owns.
template <typename T>
class Sequence {
 public:
  using Matrix = Tile<T, 2>;
  enum class Owns : uint8_t { Queries, Keys };

  /// `queries` and `keys` are the extents of the arrays.
  Sequence(const AttentionVariant<T>& variant, Owns owns, const Int& block, const Int& queries,
           const Int& keys, Tiling scores)
      : variant_(variant),
        owns_keys_(owns == Owns::Keys),
        scores_(scores),
        tile_(block),
        own_{0, owns_keys_ ? keys : queries},
        other_{0, owns_keys_ ? queries : keys} {
    if (variant.packed_tiles) {
      const PackedTile planned(*variant.packed_tiles, block);
      tile_ = planned[PackedTile::kTile];
      own_ = {planned[PackedTile::kStart], planned[PackedTile::kCount]};
      other_ = {planned[PackedTile::kOtherStart], planned[PackedTile::kOtherCount]};
      is_needed_ = planned[PackedTile::kIsNeeded] != 0;
    }
    if (own_lengths()) shorten(own_, *own_lengths());
    if (other_lengths()) shorten(other_, *other_lengths());
    if (own_lengths()) other_.count = where(tile_ * scores.rows < own_.count, other_.count, 0);
  }

  const Int& tile() const { return tile_; }
  /// Whether its lengths are in range.
  const Scalar<bool>& fits() const { return fits_; }
  const Int& other_count() const { return other_.count; }

  /// The part of an array with the positions that tile blocks own. Those past a length remain, and
  /// `if_counted` drops them.
  template <typename A>
  A own(const A& x, int axis = 2) const {
    return variant_.packed_tiles ? x.part(axis, own_.start, own_.count) : x;
  }
  /// The part that the loop reads. Past a length there may be NaN, which even a weight of zero would pass on.
  template <typename A>
  A other(const A& x, int axis = 2) const {
    return variant_.packed_tiles || other_lengths() ? x.part(axis, other_.start, other_.count) : x;
  }
  Matrix if_counted(const Matrix& rows, T otherwise = 0) const {
    return own_lengths() ? where(as_column(positions(tile_, scores_.rows)) < own_.count, rows, otherwise)
                         : rows;
  }
  void if_needed(const std::function<void()>& stores) const {
    variant_.packed_tiles ? if_(is_needed_, stores) : stores();
  }

  Band band() const {
    const auto& form = variant_.form;
    const std::optional<Int> earlier = form.has_window ? std::optional(variant_.reach) : std::nullopt,
                             later = form.is_single   ? std::nullopt
                                     : form.is_causal ? std::optional(Int(0))
                                                      : earlier;
    const Int diagonal =
        form.is_single ? other_.count - 1 : tile_ * scores_.rows + (other_.count - own_.count);
    return {diagonal,       other_.count, scores_, owns_keys_ ? later : earlier, owns_keys_ ? earlier : later,
            !form.is_single};
  }

  struct Scores {
    Matrix values;                 ///< For the softmax, which scales them by `softmax_scale`.
    std::optional<Matrix> slopes;  ///< Of the soft cap.
  };
  /// Of the rows of `x` with those of `y`, which is tile `j` of the loop. Every kernel gets the same bits for
  /// them.
  Scores scores(const Stored& x, const Stored& y, const Int& head, const Int& j) const {
    const auto& form = variant_.form;
    Scores scores{mma(x, y.transposed(), filled<T>(scores_, 0)), std::nullopt};
    if (form.sign != 1) scores.values *= form.sign;
    if (form.has_cap) {
      const Matrix share = tanh(scores.values * (variant_.scale / variant_.cap));
      scores = {share * variant_.cap, 1 - share * share};
    }
    if (!variant_.mask) return scores;
    const Matrix mask =
        owns_keys_
            ? transpose(other(*variant_.mask).load({batch_, head, j, tile_}, {scores_.columns, scores_.rows}))
            : variant_.mask->load({batch_, head, tile_, j}, scores_);
    if (variant_.mask->type() == DType::Bool)
      scores.values = where(mask != 0, scores.values, kLowest<T>);
    else
      scores.values = form.has_cap ? scores.values + mask : fma(scores.values, variant_.scale, mask);
    return scores;
  }

  /// `x`, with zeros where dropout falls. `dropout_gain` makes up for them.
  Matrix dropped(const Matrix& x, const Int& head, const Int& j) const {
    if (!variant_.seed) return x;
    const Tile<int, 2> own = as_column(own_.start + positions(tile_, scores_.rows)),
                       other = as_row(other_.start + positions(j, scores_.columns));
    const auto words = RandomMatrix(*variant_.seed)
                           .at(batch_)
                           .at(head)
                           .words(owns_keys_ ? other : own, owns_keys_ ? own : other);
    return where(words >> 8 >= astype<uint32_t>(variant_.dropout * 0x1p24), x, 0);
  }
  Matrix with_dropout_gain(const Matrix& x) const {
    return variant_.seed ? x * (1 / (1 - variant_.dropout)) : x;
  }

 private:
  struct Span {
    Int start, count;
  };

  static Tile<int, 1> positions(const Int& tile, int length) { return tile * length + arange(length); }
  const Optional<int64_t, 1>& own_lengths() const {
    return owns_keys_ ? variant_.lengths : variant_.query_lengths;
  }
  const Optional<int64_t, 1>& other_lengths() const {
    return owns_keys_ ? variant_.query_lengths : variant_.lengths;
  }

  void shorten(Span& span, const ArrayAs<int64_t, 1>& lengths) {
    const Scalar<int64_t> given = item(lengths.load_vector({batch_}, 1));
    const Scalar<bool> fits = given >= 0 && given <= span.count;
    variant_.check.require(fits);
    span.count = where(fits, astype<int>(given), 0);
    fits_ = fits_ && fits;
  }

  const AttentionVariant<T>& variant_;
  bool owns_keys_;
  Tiling scores_;
  Int batch_ = block_id(2), tile_;
  Span own_, other_;
  Scalar<bool> fits_ = true, is_needed_ = true;
};

}  // namespace anytile::ops
