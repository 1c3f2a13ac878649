#include "collective/mpi_library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <optional>
#include <vector>

#include "collective/launcher.h"
#include "support/support.h"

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
  const char* file;
  Constants (*constants)(const SharedLibrary&);
};

constexpr std::array<Implementation, 3> kImplementations{{
    {"libmpi.so.40", open_mpi_constants},
    {"libmpi.so.12", mpich_constants},
    {"libmpich.so.12", mpich_constants},
}};

/// Open MPI always speaks PMIx, and MPICH only if it was built to.
std::span<const Implementation> implementations_for(Rendezvous rendezvous) {
  const std::span all(kImplementations);
  return rendezvous == Rendezvous::OpenMpi ? all.first(1)
         : rendezvous == Rendezvous::Pmi   ? all.last(2)
                                           : std::span<const Implementation>(all);
}

/// Unless a script came between, the parent process is a part of `mpirun`, whose library is beside it.
std::string folder_of_launchers_libraries() {
  std::string program(PATH_MAX, '\0');
  const ssize_t length = readlink(fmt::format("/proc/{}/exe", getppid()).c_str(), program.data(), PATH_MAX);
  return length > 0 ? program.substr(0, program.rfind('/')) + "/../lib/" : "";
}

/// It is never unloaded, because MPI leaves threads and exit handlers behind.
Library* load(const std::vector<std::string>& candidates, std::string_view problem) {
  const SharedLibrary library(candidates, problem,
                              "Install Open MPI or MPICH, or add the library's folder to LD_LIBRARY_PATH");
  const std::string& opened = *std::ranges::find_if(candidates, SharedLibrary::is_loaded);
  const auto* implementation = std::ranges::find_if(
      kImplementations, [&](const Implementation& each) { return opened.ends_with(each.file); });
  return new Library{library, implementation->constants(library)};
}

Library* initialised_by_program() {
  for (const Implementation& implementation : kImplementations) {
    if (!SharedLibrary::is_loaded(implementation.file)) continue;
    std::unique_ptr<Library> mpi(load({implementation.file}, "the program's MPI library cannot be opened"));
    int is_initialised = 0;
    mpi->check(mpi->MPI_Initialized(&is_initialised));
    if (is_initialised) return mpi.release();
  }
  return nullptr;
}

std::string describe(const Launcher& launcher) {
  return launcher.size
             ? fmt::format("{} started {} ranks", launcher.name, *launcher.size)
             : fmt::format("{} started this process as rank {}", launcher.name, launcher.rank.value_or(0));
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

Library* initialise(const Launcher& launcher) {
  if (launcher.rendezvous == Rendezvous::None)
    fail("{}, but gave MPI no way to join them; {}", describe(launcher), launcher.cure);
  std::vector<std::string> candidates;
  for (const std::string& folder : {folder_of_launchers_libraries(), std::string()})
    for (const Implementation& implementation : implementations_for(launcher.rendezvous))
      candidates.push_back(folder + implementation.file);
  std::stable_partition(candidates.begin(), candidates.end(), SharedLibrary::is_loaded);
  Library* mpi = load(candidates, describe(launcher) + ", but no MPI library for it was found");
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
  static bool was_initialised_here = false;
  const std::lock_guard lock(mutex);
  const std::optional<Launcher> launcher = find_launcher();
  if (!mpi) mpi = initialised_by_program();
  if (!launcher || launcher->size == 1) return mpi;
  if (!mpi) {
    mpi = initialise(*launcher);
    was_initialised_here = true;
  }
  // A library that does not understand its launcher takes each process for a job of its own. Open MPI sets a
  // launcher's variables itself when a program that is alone initialises it.
  int size = 0;
  mpi->call(mpi->MPI_Comm_size, mpi->constants.world, &size);
  if (launcher->size ? size != *launcher->size : size == 1 && (was_initialised_here || launcher->rank > 0))
    fail("{}, but the MPI library sees {}; {}", describe(*launcher), size, launcher->cure);
  return mpi;
}

}  // namespace anytile::collective::mpi
