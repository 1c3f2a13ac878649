#include "ir/attributes.h"

#include "ir/scalar.h"

namespace anytile::ir {
namespace {

std::vector<std::string_view> scalar_names() {
  std::vector<std::string_view> names;
  for (int scalar = 0; scalar <= static_cast<int>(Scalar::F8E5M3FNU); ++scalar)
    names.push_back(name_of(static_cast<Scalar>(scalar)));
  return names;
}

const std::vector<AttrInfo>& table() {
  using Kind = AttrInfo::Kind;
  static const std::vector<AttrInfo> entries{
      {Attr::Alignment, "alignment"},
      {Attr::Along, "along"},
      {Attr::AtomicMode,
       "mode",
       Kind::Integer,
       {"and", "or", "xor", "add", "addf", "max", "min", "umax", "umin", "xchg"}},
      {Attr::Axis, "axis"},
      {Attr::Count, "count"},
      {Attr::DivisibleBy, "divisible_by"},
      {Attr::Every, "every"},
      {Attr::FastAccumulation, "fast_accumulation"},
      {Attr::FlushToZero, "flush_to_zero"},
      {Attr::Global, "global"},
      {Attr::HasFewBlocks, "has_few_blocks"},
      {Attr::Hints, "hints", Kind::Hints},
      {Attr::Identities, "identities", Kind::Integers},
      {Attr::InBounds, "in_bounds", Kind::Integers},
      {Attr::InSmallArray, "in_small_array"},
      {Attr::LaunchFacts, "launch_facts", Kind::Text},
      {Attr::Lower, "lower"},
      {Attr::OnDevice, "on_device"},
      {Attr::Ordered, "nan", Kind::Integer, {"unordered", "ordered"}},
      {Attr::Overflow, "overflow", Kind::Integer, {"wraps", "no_signed_wrap", "no_unsigned_wrap", "no_wrap"}},
      {Attr::Permutation, "permutation", Kind::Integers},
      {Attr::Predicate, "predicate", Kind::Integer, {"eq", "ne", "lt", "le", "gt", "ge"}},
      {Attr::PropagateNaN, "propagate_nan"},
      {Attr::Reverse, "reverse"},
      {Attr::Rounding,
       "rounding",
       Kind::Integer,
       {"nearest_even", "zero", "negative_inf", "positive_inf", "approx", "full", "nearest_int_to_zero",
        "nearest_away"}},
      {Attr::Saturating, "saturating"},
      {Attr::Scope, "scope", Kind::Integer, {"block", "device", "system"}},
      {Attr::Semantics, "semantics", Kind::Integer, {"weak", "relaxed", "acquire", "release", "acq_rel"}},
      {Attr::Signed, "sign", Kind::Integer, {"unsigned", "signed"}},
      {Attr::SignedRhs, "rhs_sign", Kind::Integer, {"unsigned", "signed"}},
      {Attr::Spins, "spins"},
      {Attr::Text, "text", Kind::Text},
      {Attr::UnsignedCompare, "unsigned_compare"},
      {Attr::Upper, "upper"},
      {Attr::Values, "values", Kind::Integers},

      {Attr::AInRegisters, "a_in_registers"},
      {Attr::AMatrix, "a_matrix", Kind::Integers},
      {Attr::AType, "a_type", Kind::Integer, scalar_names()},
      {Attr::BMatrix, "b_matrix", Kind::Integers},
      {Attr::BlocksPerCta, "blocks_per_cta"},
      {Attr::BType, "b_type", Kind::Integer, scalar_names()},
      {Attr::Bases, "bases", Kind::Integers},
      {Attr::Box, "box", Kind::Integers},
      {Attr::Branchless, "branchless"},
      {Attr::Bytes, "bytes"},
      {Attr::Chain, "chain"},
      {Attr::Cluster, "cluster"},
      {Attr::CopiesA, "copies_a"},
      {Attr::Copy, "copy", Kind::Integer, {"none", "tma", "producer", "async", "registers", "forward"}},
      {Attr::Ctas, "ctas"},
      {Attr::Dedicated, "dedicated"},
      {Attr::ForReader, "for_reader"},
      {Attr::Displaced, "displaced"},
      {Attr::Fence, "fence"},
      {Attr::Follows, "follows"},
      {Attr::HidesWork, "hides_work"},
      {Attr::InPlace, "in_place"},
      {Attr::InWorkspace, "in_workspace"},
      {Attr::Innermost, "innermost"},
      {Attr::Lanes, "lanes"},
      {Attr::Mbarrier,
       "step",
       Kind::Integer,
       {"init", "wait", "expect", "arrive", "arrive_in_cta", "arrive_after_copies"}},
      {Attr::MinStages, "min_stages"},
      {Attr::Multicast, "multicast"},
      {Attr::NonCoherent, "non_coherent"},
      {Attr::Occupancy, "occupancy"},
      {Attr::Offset, "offset"},
      {Attr::Order, "order", Kind::Integers},
      {Attr::Origin, "origin"},
      {Attr::Overwrites, "overwrites"},
      {Attr::Ownership, "ownership"},
      {Attr::PassesTurn, "passes_turn"},
      {Attr::Pending, "pending"},
      {Attr::Persistent, "persistent"},
      {Attr::Pieces, "pieces"},
      {Attr::Precedes, "precedes"},
      {Attr::Promotes, "promotes"},
      {Attr::ReadOnly, "read_only"},
      {Attr::SharedBytes, "shared_bytes"},
      {Attr::Slots, "slots"},
      {Attr::Special,
       "which",
       Kind::Integer,
       {"thread", "warp", "elected", "cta_x", "cta_y", "cta_z", "ctas", "first_y", "first_z", "cluster_size",
        "block_in_cta", "blocks_in_cta", "multiprocessors", "first_round", "end_round"}},
      {Attr::Stages, "stages"},
      {Attr::StagesForTwo, "stages_for_two"},
      {Attr::Step, "by"},
      {Attr::Swizzle, "swizzle"},
      {Attr::Sync,
       "kind",
       Kind::Integer,
       {"barrier",
        "warp",
        "cluster",
        "cluster_relaxed",
        "cluster_arrive",
        "cluster_started",
        "fence",
        "proxy_fence",
        "mbarrier_fence",
        "commit_copies",
        "wait_copies",
        "commit_stores",
        "wait_stores",
        "finish_stores",
        "begin_mmas",
        "commit_mmas",
        "wait_mmas",
        "end_basic_block",
        "take_turn",
        "pass_turn",
        "launch_dependents",
        "wait_for_prerequisites",
        "release_registers",
        "claim_registers"}},
      {Attr::TakesTurn, "takes_turn"},
      {Attr::Threads, "threads", Kind::Integers},
      {Attr::Transposed, "transposed"},
      {Attr::Uneven, "uneven"},
      {Attr::Unit, "unit", Kind::Integer, {"fma", "warp", "wgmma"}},
      {Attr::Unroll, "unroll", Kind::Integer, {"default", "always", "never"}},
      {Attr::Unrounded, "unrounded"},
      {Attr::Warps, "warps"},
      {Attr::WholeRows, "whole_rows"},
      {Attr::Width, "width"},
      {Attr::WorkspaceBytes, "workspace_bytes"},
  };
  return entries;
}

}  // namespace

const AttrInfo& info(Attr attr) { return table()[static_cast<size_t>(attr)]; }

std::optional<Attr> attr_named(std::string_view name) {
  for (const AttrInfo& entry : table())
    if (entry.name == name) return entry.attr;
  return std::nullopt;
}

std::optional<int64_t> Attributes::hint(std::string_view target, std::string_view name) const {
  std::optional<int64_t> general;
  for (const Hint& entry : read<Hints>(Attr::Hints)) {
    if (entry.name != name) continue;
    if (entry.target == target) return entry.value;
    if (entry.target == "default") general = entry.value;
  }
  return general;
}

}  // namespace anytile::ir
