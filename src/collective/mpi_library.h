// The MPI that suits the launcher of this process, loaded when first needed.
//
// MPICH and Open MPI have the same functions but not the same ABI: a handle is an int in one and a pointer in
// the other, and constants differ. On a little-endian 64-bit machine a word carries either, as an argument
// or, if it starts as zero, as a result. So one table of functions serves both.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <mutex>

#include "platform/shared_library.h"

namespace anytile::collective::mpi {

using Handle = uintptr_t;
static_assert(std::endian::native == std::endian::little && sizeof(Handle) == 8);

/// MPI_User_function
using Combine = void(void* from, void* into, int* count, void* type);

struct Constants {
  Handle world, errors_return;
  Handle unsigned_types[4];  ///< Of 1, 2, 4 and 8 bytes.
  void *in_place, *ignored_status;
};

#define ANYTILE_MPI(name, ...) int (*name)(__VA_ARGS__) = library.function<int (*)(__VA_ARGS__)>(#name)

/// All are in MPI 3.0.
struct Library {
  platform::SharedLibrary library;
  Constants constants;

  ANYTILE_MPI(MPI_Initialized, int* flag);
  ANYTILE_MPI(MPI_Finalized, int* flag);
  ANYTILE_MPI(MPI_Init_thread, int* argc, char*** argv, int required, int* provided);
  ANYTILE_MPI(MPI_Finalize, void);
  ANYTILE_MPI(MPI_Error_string, int code, char* text, int* length);
  ANYTILE_MPI(MPI_Comm_rank, Handle ranks, int* rank);
  ANYTILE_MPI(MPI_Comm_size, Handle ranks, int* size);
  ANYTILE_MPI(MPI_Comm_idup, Handle ranks, Handle* copy, Handle* request);
  ANYTILE_MPI(MPI_Comm_set_errhandler, Handle ranks, Handle handler);
  ANYTILE_MPI(MPI_Comm_free, Handle* ranks);
  ANYTILE_MPI(MPI_Op_create, Combine* combine, int commutes, Handle* op);
  ANYTILE_MPI(MPI_Test, Handle* request, int* is_done, void* status);
  ANYTILE_MPI(MPI_Isend, const void* data, int count, Handle type, int peer, int tag, Handle ranks,
              Handle* request);
  ANYTILE_MPI(MPI_Irecv, void* data, int count, Handle type, int peer, int tag, Handle ranks,
              Handle* request);
  ANYTILE_MPI(MPI_Ibcast, void* data, int count, Handle type, int root, Handle ranks, Handle* request);
  ANYTILE_MPI(MPI_Iallgather, const void* part, int count, Handle type, void* whole, int count_again,
              Handle type_again, Handle ranks, Handle* request);
  ANYTILE_MPI(MPI_Ireduce, const void* source, void* target, int count, Handle type, Handle op, int root,
              Handle ranks, Handle* request);
  ANYTILE_MPI(MPI_Iallreduce, const void* source, void* target, int count, Handle type, Handle op,
              Handle ranks, Handle* request);
  ANYTILE_MPI(MPI_Ireduce_scatter_block, const void* whole, void* part, int count, Handle type, Handle op,
              Handle ranks, Handle* request);

  /// Set once a request has been left unfinished. Any further call might work on it, and so on memory that
  /// has been freed.
  std::atomic<bool> is_abandoned = false;
  /// Held for each call, so that MPI_THREAD_SERIALIZED is enough.
  std::mutex mutex = {};

  /// Calls one of the functions above, and throws if it fails.
  template <typename... Parameters, typename... Arguments>
  void call(int (*function)(Parameters...), Arguments... arguments) {
    const std::lock_guard lock(mutex);
    require_usable();
    check(function(arguments...));
  }

  void require_usable() const;
  void check(int result) const;
};

#undef ANYTILE_MPI

/// Initialised, by the program if it has done so, and else by this. Null if the program has not, and is the
/// only rank. Throws if the launcher started ranks that MPI cannot join.
Library* library();

}  // namespace anytile::collective::mpi
