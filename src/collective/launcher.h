// The program that started this process as one rank of a job, as its environment variables tell.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace anytile::collective {

/// How a launcher lets an MPI library find the other ranks.
enum class Rendezvous : uint8_t { None, OpenMpi, Pmi, Pmix };

struct Launcher {
  std::string_view name;
  Rendezvous rendezvous = Rendezvous::None;
  std::optional<int> size = {}, rank = {};  ///< Not every launcher says them.
  std::string_view cure;                    ///< For when the ranks cannot be joined.
};

/// The innermost, if one launcher runs another. Nothing for a process that was started alone.
std::optional<Launcher> find_launcher();

/// This process's number among the ranks on its machine.
int local_rank();

}  // namespace anytile::collective
