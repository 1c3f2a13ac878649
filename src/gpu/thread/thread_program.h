// What one thread does: the form between tiles and source text.
//
// All that involves other threads or units is a statement of its own kind, so passes can allocate
// shared memory and place barriers, and a dialect has only to spell it. Arithmetic within a thread is
// already text that every dialect accepts. `thread` is the thread's index among those that compute.
#pragma once

#include <map>
#include <variant>

#include "codegen/emit/lowering.h"
#include "codegen/generated_kernel.h"
#include "gpu/layout/matrix_instructions.h"
#include "gpu/transform/block_schedule.h"

namespace anytile::codegen::gpu {

struct Code {
  std::string text;
  bool is_atomic = false;   ///< It updates global memory,
  bool is_ordered = false;  ///< after the earlier global accesses of the whole block.
};

/// An array private to each thread. As a statement, its declaration.
struct Registers {
  std::string name;
  ir::Element element;
  int64_t count = 1;

  Expr at(const Expr& index) const { return fmt::format("{}[{}]", name, index); }
};

struct Statement;
using Statements = std::vector<Statement>;

/// Barriers go only between the statements of a Branch or a Loop, where all threads are together.
struct Scope {
  ScopeKind kind;
  std::string header;
  Statements body;
  Statements otherwise;
  int64_t trips = 1;  ///< Of a loop within one operation.
};

struct Jump {
  JumpKind kind;
};

/// Moves `width` neighbouring registers, from `first` on, in one instruction.
struct Access {
  bool is_store = false;
  Registers registers;
  Expr first = "0";
  int64_t width = 1;
  std::optional<size_t> buffer = {};  ///< None for global memory.
  Expr address = {};                  ///< In a buffer, an offset in bytes.
  Expr guard = {};                    ///< If it is false, nothing changes. Empty for always.
  Expr block = {};                    ///< Of the cluster, if a store is not to this one's own buffer.
  bool is_stable = false;             ///< Nothing writes there while the kernel runs.
  bool is_ordered = false;            ///< It must follow the earlier global accesses of the whole block.
  /// In a buffer: from a lane to its share of the offset, in bytes. It tells which banks meet.
  LinearMap lane_offsets = {};
};

/// For each `r`: to[r] = from[source_register] of lane source_lane.
struct Shuffle {
  Registers to, from;
  Expr source_register, source_lane;
  bool is_rolled = false;
};

struct Sync {
  enum class Kind : uint8_t {
    Block,  ///< A barrier for the threads that compute.
    Warp,
    PublishToAsync,  ///< Orders this thread's shared accesses before those of wgmma and TMA.
    CommitStores,    ///< Closes a group of TMA stores.
    WaitForStores,   ///< Until at most `pending` such groups still read shared memory.
    BeginProducts,
    CommitProducts,   ///< Closes a group of wgmma.
    WaitForProducts,  ///< Until at most `pending` such groups are running.
    KeepOrder,        ///< Keeps the compiler from waiting for products before the work that they should hide.
    AwaitCluster,     ///< Until all its blocks have started, and so have shared memory.
    TakeTurn,         ///< Until the warpgroup before this one has passed it on.
    PassTurn,
  };
  Kind kind;
  int64_t pending = 0;
};

/// Keeps the compiler from moving accesses to an accumulator across this point.
struct Pin {
  Registers registers;
};

/// A producer acquires a stage, fills it and commits it. A consumer waits for it, reads it and releases it.
struct ChannelStep {
  enum class Kind : uint8_t { Acquire, Commit, Wait, Release };
  Kind kind;
  size_t channel;
  std::string stage = {};  ///< Acquire and Wait define this variable as the number of the stage.
};

struct TensorCopy {
  size_t map;
  std::vector<Expr> coordinates;
  size_t buffer;
  Expr offset;
  std::optional<size_t> channel;  ///< A load counts toward the acquired stage of this; a store has none.
  bool is_for_both = false;       ///< It also goes to the other block of the cluster.
};

/// A warp writes four 8x8 matrices of 16-bit elements to an asynchronous buffer.
struct MatrixStore {
  size_t buffer;
  Expr offset;                  ///< Of the row with this lane's number.
  Expr words;                   ///< Points to the thread's word of each.
  LinearMap lane_offsets = {};  ///< As in Access.
};

/// Two factors of 8 bits may differ in their sign or format.
struct FactorType {
  ir::Scalar scalar;
  bool is_signed;
};

inline std::array<FactorType, 2> factor_types(const ir::Function& function, const ir::Op& product) {
  return {{{function.type(product.operands[0]).scalar(), product.attrs.flag(ir::Attr::Signed)},
           {function.type(product.operands[1]).scalar(), product.attrs.flag(ir::Attr::SignedRhs)}}};
}

/// Starts sums[first...] += a * b, 64 rows by `columns` by 32 bytes deep, in each warpgroup.
struct Wgmma {
  struct Factor {
    size_t buffer;
    Expr offset;
    SwizzledMatrix matrix;
    bool is_depth_major;
  };
  Registers sums;
  int64_t first;
  int64_t columns;
  Factor a, b;
  Expr a_words = {};        ///< If not empty, points to the four words of registers that stand for `a`.
  bool overwrites = false;  ///< The sums start from zero.
  std::array<FactorType, 2> types = {};
};

/// A warp reads one, two or four 8x8 matrices of 16-bit elements: a word of each into each thread.
struct MatrixLoad {
  size_t buffer;
  Expr offset;  ///< Of the row with this lane's number.
  Registers words;
  Expr first;
  int count;
  bool is_transposed;
  LinearMap lane_offsets = {};  ///< As in Access.
};

/// sums += factors[0] * factors[1], in each warp.
struct MatrixProduct {
  struct Operand {
    Registers registers;
    Expr first;

    Expr pointer() const { return fmt::format("{} + {}", registers.name, first); }
  };
  MatrixInstruction instruction;
  Operand sums = {};
  std::array<Operand, 2> factors = {};  ///< In words.
  std::array<FactorType, 2> types = {};
  bool adds_apart = false;  ///< The instruction starts from zero, and ordinary additions follow.
};

/// Starts copying 4, 8 or 16 bytes from global memory, or else zeros, into a stage of a channel.
struct AsyncCopy {
  size_t buffer;
  Expr offset, address, guard;
  int64_t bytes;
  LinearMap lane_offsets = {};  ///< As in Access.
};

/// Stands for the copies to a buffer, which their channel orders, where its life starts and ends.
struct Hold {
  size_t buffer;
  bool is_write;
};

struct Statement {
  std::variant<Code, Registers, Scope, Jump, Access, Shuffle, Sync, Pin, ChannelStep, TensorCopy, MatrixStore,
               Wgmma, MatrixLoad, MatrixProduct, AsyncCopy, Hold>
      what;
  ir::Location location;
  ir::Value origin = {};  ///< The first result of the operation that it is part of, if there is one.
};

struct SharedBuffer {
  int64_t bytes = 0;  ///< Of one stage, if it is in a channel.
  int64_t alignment = 16;
  std::optional<size_t> channel = {};
  bool is_asynchronous = false;  ///< Then it has its own synchronisation, and its memory is never reused.
  bool stays_on_chip = false;    ///< Its instructions cannot reach the workspace.

  int64_t offset = 0;
  bool in_workspace = false;  ///< It did not fit, and is in global memory.
};

/// A ring of stages that carries tiles from a producer to the threads that compute.
struct Channel {
  enum class Transport : uint8_t {
    Threads,  ///< The consumers fill the only stage themselves, and barriers order that.
    Copies,   ///< They fill later stages with AsyncCopy. Commit closes a group, and Wait awaits the oldest.
    Tma,      ///< A producer warp fills them, and each has a `full` and an `empty` mbarrier.
    Cluster,  ///< All blocks fill each one's only stage, once, and its `full` mbarrier counts the bytes.
  };
  Transport transport = Transport::Threads;
  bool is_busy = false;  ///< It feeds an innermost loop, so it gets the most stages.
  bool feeds_wgmma = false;

  int64_t bytes_per_stage = 0;  ///< That its `full` mbarrier waits for.

  int64_t stages = 1;
  int64_t barriers_offset = 0;
};

struct ThreadProgram {
  ThreadShape threads;
  BlockSchedule blocks;
  bool takes_turns = false;   ///< Otherwise TakeTurn and PassTurn do nothing.
  bool starts_early = false;  ///< See LaunchPlan.
  Statements compute;         ///< For one block of the grid.
  Statements producer;        ///< The same for one more thread, if there are TMA channels.
  std::vector<SharedBuffer> buffers;
  std::vector<Channel> channels;
  std::vector<TensorMapPlan> tensor_maps;
  std::vector<Helper> helpers;

  /// Where blocks are drawn, the producer passes their numbers on through this buffer, which has its own
  /// channel.
  std::optional<size_t> drawn_numbers;

  int64_t shared_bytes = 0;
  int64_t workspace_bytes = 0;
  std::map<std::string, int64_t> spilled;  ///< Where in the workspace the largest register arrays are.

  int64_t bytes_of(const SharedBuffer& buffer) const {
    return buffer.bytes * (buffer.channel ? channels[*buffer.channel].stages : 1);
  }
  bool has_copy_ring() const {
    return std::ranges::count(channels, Channel::Transport::Copies, &Channel::transport) > 0;
  }
  bool has_producer() const { return !producer.empty(); }
  /// With a producer, the next block's loads overlap this one's stores. A workspace is per resident block.
  bool is_resident() const { return has_producer() || workspace_bytes > 0; }
};

/// Visits each statement, and those inside it, in order.
template <typename Visitor>
void walk(const Statement& statement, const Visitor& visit) {
  visit(statement);
  if (const auto* scope = std::get_if<Scope>(&statement.what))
    for (const Statements* list : {&scope->body, &scope->otherwise})
      for (const Statement& inner : *list) walk(inner, visit);
}

/// Calls `visit(buffer, is_write)` for each shared buffer that a simple statement touches.
template <typename Visitor>
void for_each_buffer(const Statement& statement, const Visitor& visit) {
  if (const auto* access = std::get_if<Access>(&statement.what); access && access->buffer)
    visit(*access->buffer, access->is_store);
  if (const auto* load = std::get_if<MatrixLoad>(&statement.what)) visit(load->buffer, false);
  if (const auto* hold = std::get_if<Hold>(&statement.what)) visit(hold->buffer, hold->is_write);
  if (const auto* product = std::get_if<Wgmma>(&statement.what)) {
    if (product->a_words.empty()) visit(product->a.buffer, false);
    visit(product->b.buffer, false);
  }
}

}  // namespace anytile::codegen::gpu
