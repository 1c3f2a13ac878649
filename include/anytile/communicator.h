// Collectives among the processes that `mpirun` or `srun` started.
#pragma once

#include "anytile/detail/arguments.h"

namespace anytile {
class Stream;

namespace collective {
class Group;
}

enum class Reduction : uint8_t { Sum, Product, Min, Max };

struct CommunicatorOptions {
  /// How many seconds a wait for other ranks may last. It may be infinite.
  double timeout = 600;
  /// Whether the ranks compare each call before they make it, which costs an exchange between their hosts.
  bool checks = true;
};

namespace detail {

enum class Collective : uint8_t {
  Broadcast,
  Scatter,
  Gather,
  AllGather,
  AllToAll,
  Reduce,
  AllReduce,
  ReduceScatter,
  Send,
  Receive,
  SendReceive,
};

/// A collective's arguments, other than its arrays. Each collective uses only some of them.
struct Terms {
  Collective collective;
  Reduction reduction = Reduction::Sum;
  int root = 0, to_rank = 0, from_rank = 0;
};

}  // namespace detail

/// All the ranks of the job, each with one device. A process that no launcher started is the only rank.
///
/// Every rank makes its communicators, and calls their collectives, in the same order. Arrays are views,
/// buffers or contiguous containers in the device's memory, with any strides, and may overlap. A *whole* has
/// one *part* for each rank, stacked on a new first axis or joined along the first. On a GPU a call is queued
/// on its stream; on the host it is done when it returns.
///
/// Copies of a communicator are the same one, and it makes one call at a time.
class ANYTILE_API Communicator {
 public:
  explicit Communicator(Device device, const CommunicatorOptions& options = {});

  /// This process's number among those on its machine, for choosing a GPU.
  static int local_rank();

  int rank() const;
  int size() const;
  Device device() const;

  template <typename Array>
  void broadcast(const Stream& stream, Array&& array, int root = 0) const {
    call(stream, {.collective = Collective::Broadcast, .root = root}, array, array);
  }
  /// Only the root's `whole` is used, here and in `gather`.
  template <typename Whole, typename Part>
  void scatter(const Stream& stream, const Whole& whole, Part&& part, int root = 0) const {
    call(stream, {.collective = Collective::Scatter, .root = root}, whole, part);
  }
  template <typename Part, typename Whole>
  void gather(const Stream& stream, const Part& part, Whole&& whole, int root = 0) const {
    call(stream, {.collective = Collective::Gather, .root = root}, part, whole);
  }
  template <typename Part, typename Whole>
  void all_gather(const Stream& stream, const Part& part, Whole&& whole) const {
    call(stream, {Collective::AllGather}, part, whole);
  }
  /// Part j of rank i's source becomes part i of rank j's target.
  template <typename Source, typename Target>
  void all_to_all(const Stream& stream, const Source& source, Target&& target) const {
    call(stream, {Collective::AllToAll}, source, target);
  }

  /// Only the root's `target` is used.
  template <typename Source, typename Target>
  void reduce(const Stream& stream, const Source& source, Target&& target,
              Reduction reduction = Reduction::Sum, int root = 0) const {
    call(stream, {Collective::Reduce, reduction, root}, source, target);
  }
  template <typename Source, typename Target>
  void all_reduce(const Stream& stream, const Source& source, Target&& target,
                  Reduction reduction = Reduction::Sum) const {
    call(stream, {Collective::AllReduce, reduction}, source, target);
  }
  template <typename Whole, typename Part>
  void reduce_scatter(const Stream& stream, const Whole& whole, Part&& part,
                      Reduction reduction = Reduction::Sum) const {
    call(stream, {Collective::ReduceScatter, reduction}, whole, part);
  }

  /// Waits for the other rank to call `receive`.
  template <typename Source>
  void send(const Stream& stream, const Source& source, int to_rank) const {
    call(stream, {.collective = Collective::Send, .to_rank = to_rank}, source, source);
  }
  template <typename Target>
  void receive(const Stream& stream, Target&& target, int from_rank) const {
    call(stream, {.collective = Collective::Receive, .from_rank = from_rank}, target, target);
  }
  /// Both at once, as a ring or a swap needs.
  template <typename Source, typename Target>
  void send_receive(const Stream& stream, const Source& source, int to_rank, Target&& target,
                    int from_rank) const {
    call(stream, {.collective = Collective::SendReceive, .to_rank = to_rank, .from_rank = from_rank}, source,
         target);
  }

  /// Waits for the calls so far. Unlike a stream's own wait, it times out, and sees a failure of the network.
  void synchronize() const;

 private:
  using Collective = detail::Collective;

  template <typename Source, typename Target>
  void call(const Stream& stream, const detail::Terms& terms, Source& source, Target& target) const {
    static_assert(detail::Host<Source>::kind == detail::Argument::Kind::Array &&
                      detail::Host<Target>::kind == detail::Argument::Kind::Array,
                  "anytile: collectives take views, buffers and contiguous containers");
    call_erased(stream, terms, detail::erase(source), detail::erase(target));
  }
  void call_erased(const Stream& stream, const detail::Terms& terms, const detail::Argument& source,
                   const detail::Argument& target) const;

  detail::Handle<collective::Group> group_;
};

}  // namespace anytile
