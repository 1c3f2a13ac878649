#include "collective/mpi_library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <optional>
#include <vector>

#include "ir/support.h"

namespace anytile::collective::mpi {
namespace {

using platform::SharedLibrary;

Constants mpich_constants(const SharedLibrary& /*library*/) {
  return {.world = 0x44000000,
          .errors_return = 0x54000001,
          .unsigned_types = {0x4c00013b, 0x4c00023c, 0x4c00043d, 0x4c00083e},
          .in_place = reinterpret_cast<void*>(-1),
          .ignored_status = reinterpret_cast<void*>(1)};
}

Constants open_mpi_constants(const SharedLibrary& library) {
  // A program that is linked to Open MPI may hold the live copies of its objects itself.
  const auto object = [&](const char* name) {
    void* in_program = dlsym(RTLD_DEFAULT, name);
    return reinterpret_cast<Handle>(in_program ? in_program : library.function<void*>(name));
  };
  return {.world = object("ompi_mpi_comm_world"),
          .errors_return = object("ompi_mpi_errors_return"),
          .unsigned_types = {object("ompi_mpi_uint8_t"), object("ompi_mpi_uint16_t"),
                             object("ompi_mpi_uint32_t"), object("ompi_mpi_uint64_t")},
          .in_place = reinterpret_cast<void*>(1),
          .ignored_status = nullptr};
}

struct Implementation {
  const char* name;
  std::array<const char*, 2> files;
  const char *size_variable, *local_rank_variable;  ///< What its `mpirun` sets.
  Constants (*constants)(const SharedLibrary&);
};

constexpr std::array<Implementation, 2> kImplementations{{
    {"Open MPI", {"libmpi.so.40"}, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", open_mpi_constants},
    {"MPICH", {"libmpi.so.12", "libmpich.so.12"}, "PMI_SIZE", "MPI_LOCALRANKID", mpich_constants},
}};

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text ? std::optional<int>(std::strtol(text, nullptr, 10)) : std::nullopt;
}

const Implementation* launcher() {
  for (const Implementation& implementation : kImplementations)
    if (number_in(implementation.size_variable)) return &implementation;
  return nullptr;
}

/// Unless a script came between, the parent process is a part of `mpirun`, whose library is beside it.
std::string folder_of_launchers_libraries() {
  std::string program(PATH_MAX, '\0');
  const ssize_t length = readlink(fmt::format("/proc/{}/exe", getppid()).c_str(), program.data(), PATH_MAX);
  return length > 0 ? program.substr(0, program.rfind('/')) + "/../lib/" : "";
}

/// It is never unloaded, because MPI leaves threads and exit handlers behind.
Library* load(const Implementation& implementation, const std::vector<std::string>& candidates) {
  const SharedLibrary library(
      candidates,
      fmt::format("the mpirun of {} started this, but its library was not found", implementation.name),
      "Add the library's folder to LD_LIBRARY_PATH");
  return new Library{library, implementation.constants(library)};
}

Library* initialised_by_program() {
  for (const Implementation& implementation : kImplementations)
    for (const char* file : implementation.files) {
      if (!file || !SharedLibrary::is_loaded(file)) continue;
      std::unique_ptr<Library> mpi(load(implementation, {file}));
      int is_initialised = 0;
      mpi->check(mpi->MPI_Initialized(&is_initialised));
      if (is_initialised) return mpi.release();
    }
  return nullptr;
}

/// MPI_Finalize waits for every rank. One that has failed leaves without it, so that `mpirun` ends the job.
void finalise_on_success(Library* mpi) {
  static const pid_t owner = getpid();
  on_exit(
      [](int status, void* argument) {
        auto* const loaded = static_cast<Library*>(argument);
        int is_finalised = 0;
        if (status != 0 || loaded->is_abandoned || getpid() != owner) return;
        const std::lock_guard lock(loaded->mutex);
        if (loaded->MPI_Finalized(&is_finalised) == 0 && !is_finalised) loaded->MPI_Finalize();
      },
      mpi);
}

Library* initialise(const Implementation& implementation) {
  std::vector<std::string> candidates;
  for (const std::string& folder : {folder_of_launchers_libraries(), std::string()})
    for (const char* file : implementation.files)
      if (file) candidates.push_back(folder + file);
  std::stable_partition(candidates.begin(), candidates.end(), SharedLibrary::is_loaded);
  Library* mpi = load(implementation, candidates);
  constexpr int kThreadMultiple = 3;  // what mpi4py expects, if it is imported later
  int provided = 0;
  mpi->call(mpi->MPI_Init_thread, nullptr, nullptr, kThreadMultiple, &provided);
  finalise_on_success(mpi);
  return mpi;
}

}  // namespace

void Library::require_usable() const {
  if (is_abandoned)
    fail("MPI is unusable since a call failed, timed out or was interrupted; end the process");
  int is_finalised = 0;
  check(MPI_Finalized(&is_finalised));
  if (is_finalised) fail("the program has finalised MPI");
}

void Library::check(int result) const {
  if (result == 0) return;
  std::array<char, 1024> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  fail("MPI failed: {}", text.data());
}

Library* library() {
  static std::mutex mutex;
  static Library* mpi = nullptr;
  const std::lock_guard lock(mutex);
  const Implementation* const started_by = launcher();
  if (!mpi) mpi = initialised_by_program();
  if (!started_by) return mpi;
  if (!mpi) mpi = initialise(*started_by);
  // A library that does not understand its launcher takes each process for a job of its own.
  int size = 0;
  mpi->call(mpi->MPI_Comm_size, mpi->constants.world, &size);
  if (const int started = *number_in(started_by->size_variable); size != started)
    fail("the mpirun of {} started {} ranks, but the MPI library sees {}; use the library's own mpirun",
         started_by->name, started, size);
  return mpi;
}

int local_rank() {
  const Implementation* const started_by = launcher();
  return started_by ? number_in(started_by->local_rank_variable).value_or(0) : 0;
}

}  // namespace anytile::collective::mpi
