// What one rank asks for, and the rules that it can check without the others.
#pragma once

#include <string>

#include "anytile/communicator.h"

namespace anytile::collective {

using detail::Argument;
using detail::Collective;
using detail::DType;

/// Which rank this is, of how many.
struct Seat {
  int rank = 0, size = 1;
};

struct Call : detail::Terms {
  /// A broadcast has one array as both. An array that this rank does not use may be absent.
  std::optional<Argument> source = {}, target = {};
  void* stream = nullptr;
  /// What the caller has already found wrong, for the other ranks to hear of.
  std::string fault = {};
};

std::string_view name_of(Collective collective);
/// "sum", "product", "min" or "max". Throws for any other.
Reduction reduction_named(std::string_view name);

constexpr bool reduces(Collective collective) {
  return collective >= Collective::Reduce && collective <= Collective::ReduceScatter;
}
constexpr bool is_point_to_point(Collective collective) { return collective >= Collective::Send; }

bool reads_source(const detail::Terms& terms, int rank);
bool writes_target(const detail::Terms& terms, int rank);

/// Throws unless a send or receive names ranks that can answer it.
void check_peers(const detail::Terms& terms, Seat seat);
/// Throws unless the root exists, and the arrays suit the collective, the device and one another.
void check(const Call& call, Seat seat, Device device);

/// Such as "f32 [2, 3]".
std::string describe(const Argument& array);
/// Describes a valid collective, in the same words on ranks whose calls match.
std::string describe(const Call& call);

size_t bytes_of(const Argument& array);
/// What goes to or comes from one rank, in a valid collective.
size_t part_bytes(const Call& call, int size);

}  // namespace anytile::collective
