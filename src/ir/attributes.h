// The compile-time parameters of operations. Enumerators have the values that bytecode gives them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace anytile::ir {

enum class Predicate : uint8_t { Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual };
enum class Semantics : uint8_t { Weak, Relaxed, Acquire, Release, AcquireRelease };

enum class AtomicMode : uint8_t { And, Or, Xor, Add, AddF, Max, Min, UnsignedMax, UnsignedMin, Exchange };
enum class MemoryScope : uint8_t { Block, Device, System };

enum class Attr : uint8_t {
  Alignment,
  Along,
  AtomicMode,
  Axis,
  Count,
  DivisibleBy,
  Every,
  FastAccumulation,
  FlushToZero,
  Global,
  HasFewBlocks,  ///< Of a kernel: each of a GPU's multiprocessors gets at most about one.
  Hints,
  Identities,  ///< One bit pattern for each result.
  InBounds,
  InSmallArray,  ///< Assumed of a pointer: its array spans fewer than 2^31 elements.
  LaunchFacts,   ///< Of a kernel: see transform/launch_facts.h. Bytecode has neither it nor what it leads to.
  Lower,
  OnDevice,  ///< A `print` or an `assert` that `print_on_device` has made, and that needs no log.
  Ordered,
  Overflow,
  Permutation,
  Predicate,
  PropagateNaN,
  Reverse,
  Rounding,
  Saturating,
  Scope,
  Semantics,
  Signed,
  SignedRhs,
  Spins,  ///< An atomic that `print_on_device` has made. It is tried again until it finds a zero.
  Text,
  UnsignedCompare,
  Upper,
  Values,  ///< Bit patterns in row-major order, or one for the whole tile.

  // Only a GPU's IRs have the rest. gpu/ir/schedule.h has their enumerators.
  AInRegisters,  ///< An MMA that takes A from registers.
  AMatrix,       ///< For wgmma: the swizzle's bytes, the stride of its panels, and whether it is K-major.
  AType,
  BMatrix,
  BlocksPerCta,  ///< The most tile blocks that one CTA runs, each on a warp of its own.
  BType,
  Bases,       ///< Of a linear map. For a shared access, from a lane to its share of the offset.
  Box,         ///< Of a tensor map.
  Branchless,  ///< Of a division.
  Bytes,
  Chain,    ///< Accesses are ordered only with those of the same number.
  Cluster,  ///< The CTAs that share their loads by multicast.
  CopiesA,  ///< See place_mma_operands.
  Copy,
  Ctas,       ///< The CTAs that share out the tiles of one tile block.
  Dedicated,  ///< A buffer with its own synchronisation, whose memory is never reused.
  ForReader,  ///< A shared tile whose offsets suit the MMA that reads it, not a copy.
  Displaced,  ///< The parameter that a displaced tensor map starts at: see gpu/lower/tensor_maps.cpp.
  Fence,      ///< Between ordinary accesses to shared memory and those of TMA or wgmma.
  Follows,    ///< An access that must follow the tile block's earlier ones.
  HidesWork,  ///< A wait that must stay behind the work before it.
  InPlace,    ///< An MMA that updates the registers of its accumulator.
  InWorkspace,
  Innermost,  ///< A pipeline that feeds an innermost loop.
  Lanes,
  Mbarrier,
  MinStages,
  Multicast,
  NonCoherent,  ///< A load that may go through a cache that writes do not reach.
  Occupancy,    ///< The CTAs that a multiprocessor must have registers for.
  Offset,
  Order,       ///< The tile axis of each axis of a tensor map.
  Origin,      ///< The value of the tile IR that an operation serves, for `explain`.
  Overwrites,  ///< An MMA that starts from zero.
  Ownership,   ///< Accesses of the same number reach each address from the same thread.
  PassesTurn,
  Pending,
  Persistent,
  Pieces,    ///< The CTAs that each compute a piece of a tile block's accumulators.
  Precedes,  ///< An access that a later one must follow.
  Promotes,  ///< An MMA whose partial sums are added in f32.
  ReadOnly,  ///< A load of memory that the kernel never writes.
  SharedBytes,
  Slots,  ///< The workspaces that a standalone kernel keeps in its module.
  Special,
  Stages,        ///< Of a pipeline: the most, until memory is allocated.
  StagesForTwo,  ///< Two CTAs with this many each beat one with a whole multiprocessor.
  Step,
  Swizzle,
  Sync,
  TakesTurn,
  Threads,
  Transposed,
  Uneven,  ///< A persistent kernel whose tile blocks differ in how much they do.
  Unit,
  Unroll,
  Unrounded,  ///< A shared tile of tf32 that holds the f32 it comes from.
  Warps,
  WholeRows,  ///< An MMA whose warps each have whole rows.
  Width,
  WorkspaceBytes,
};

constexpr bool is_gpu_attribute(Attr attr) { return attr > Attr::Values; }

/// Advice for one architecture, such as {"sm_90", "allow_tma", 0}. It never changes a result.
struct Hint {
  std::string target;
  std::string name;
  int64_t value;
  bool operator==(const Hint&) const = default;
};

using Integers = std::vector<int64_t>;
using Hints = std::vector<Hint>;
using AttrValue = std::variant<int64_t, Integers, std::string, Hints>;

struct AttrInfo {
  enum class Kind : uint8_t { Integer, Integers, Text, Hints };  // in AttrValue's order
  Attr attr;
  std::string_view name;
  Kind kind = Kind::Integer;
  std::vector<std::string_view> enumerators = {};
};

const AttrInfo& info(Attr attr);
std::optional<Attr> attr_named(std::string_view name);

/// An absent attribute reads as zero or empty.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<std::pair<const Attr, AttrValue>> values) : values_(values) {}

  bool has(Attr attr) const { return values_.contains(attr); }
  template <typename T = int64_t>
  T get(Attr attr) const {
    return static_cast<T>(read<int64_t>(attr));
  }
  bool flag(Attr attr) const { return get(attr) != 0; }
  const Integers& integers(Attr attr) const { return read<Integers>(attr); }
  const std::string& text(Attr attr = Attr::Text) const { return read<std::string>(attr); }
  /// The hint for `target`, else the one for every target.
  std::optional<int64_t> hint(std::string_view target, std::string_view name) const;

  void set(Attr attr, AttrValue value) { values_[attr] = std::move(value); }
  void erase(Attr attr) { values_.erase(attr); }

  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }
  bool empty() const { return values_.empty(); }
  bool operator==(const Attributes&) const = default;

 private:
  template <typename T>
  const T& read(Attr attr) const {
    static const T absent{};
    const auto found = values_.find(attr);
    return found == values_.end() ? absent : std::get<T>(found->second);
  }

  std::map<Attr, AttrValue> values_;
};

}  // namespace anytile::ir
