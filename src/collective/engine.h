// What moves dense arrays between ranks. Its callers have checked them.
#pragma once

#include <vector>

#include "collective/call.h"

namespace anytile::collective {

/// A broadcast, all-gather, reduce, all-reduce or reduce-scatter, which both NCCL and MPI have. The other
/// collectives are exchanges.
struct Transfer : detail::Terms {
  /// They are the same for a broadcast, may be for a reduce or all-reduce, and otherwise do not overlap.
  char *source, *target;
  size_t part_bytes;  ///< Not zero.
  DType type = DType::UInt8;
  size_t element_bytes = 1;
};

struct Message {
  int peer;
  char* data;
  size_t bytes;  ///< Not zero.
  int tag = 0;   ///< In MPI, keeps other messages from being taken for arrays.
};

/// Messages that all travel at once.
struct Exchange {
  std::vector<Message> sends, receives;
};

/// Each call throws if it fails or times out, after which the engine is only aborted and destroyed.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual void run(const Transfer& transfer, void* stream) = 0;
  virtual void run(const Exchange& exchange, void* stream) = 0;

  // The rest are for an engine whose work goes on after `run` returns.

  /// Has `synchronize` wait for what is on the stream now.
  virtual void mark(void* /*stream*/) {}
  virtual void synchronize() {}
  virtual void abort() {}
};

}  // namespace anytile::collective
