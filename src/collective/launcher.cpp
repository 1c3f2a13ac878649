#include "collective/launcher.h"

#include <charconv>

#include "platform/environment.h"
#include "support/support.h"

namespace anytile::collective {
namespace {

bool is_set(const char* variable) { return platform::environment_variable(variable).has_value(); }

/// From the first of the variables that is set.
std::optional<int> number_in(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const std::optional<std::string> text = platform::environment_variable(variable);
    if (!text) continue;
    int number = 0;
    const auto [end, status] = std::from_chars(text->data(), text->data() + text->size(), number);
    if (status != std::errc() || *end != '\0')
      fail("{} is '{}', where a launcher would have set a whole number", variable, *text);
    return number;
  }
  return std::nullopt;
}

/// A batch script also has SLURM_NTASKS, and a SLURM_PROCID of 0, but it is one process outside any step.
std::optional<int> slurm_step_size() {
  if (is_set("SLURM_STEP_NUM_TASKS")) return number_in({"SLURM_STEP_NUM_TASKS"});
  const bool is_task = is_set("SLURM_STEP_ID") || is_set("PMIX_RANK") || number_in({"SLURM_PROCID"}) > 0;
  return is_task ? number_in({"SLURM_NTASKS"}) : std::nullopt;
}

/// An mpirun comes before Slurm, since it may start its own helpers with srun.
std::optional<Launcher> find_cluster_launcher() {
  constexpr std::string_view kUseOwnMpirun = "use the library's own mpirun";
  if (const std::optional<int> size = number_in({"OMPI_COMM_WORLD_SIZE"}))
    return Launcher{"the mpirun of Open MPI", Rendezvous::OpenMpi, size, number_in({"OMPI_COMM_WORLD_RANK"}),
                    kUseOwnMpirun};
  const std::optional<int> pmi_size = number_in({"PMI_SIZE", "MV2_COMM_WORLD_SIZE"}),
                           pmi_rank = number_in({"PMI_RANK", "MV2_COMM_WORLD_RANK", "PMI_ID"});
  if (is_set("MPI_LOCALRANKID"))
    return Launcher{"the mpirun of MPICH", Rendezvous::Pmi, pmi_size, pmi_rank, kUseOwnMpirun};

  const Rendezvous offered = pmi_size || pmi_rank  ? Rendezvous::Pmi
                             : is_set("PMIX_RANK") ? Rendezvous::Pmix
                                                   : Rendezvous::None;
  if (const std::optional<int> size = slurm_step_size())
    return Launcher{"srun", offered, pmi_size ? pmi_size : size,
                    pmi_rank ? pmi_rank : number_in({"SLURM_PROCID"}),
                    "use mpirun, or `srun --mpi=pmix` with Open MPI, or `srun --mpi=pmi2` with MPICH"};
  const std::optional<int> rank = pmi_rank ? pmi_rank : number_in({"PMIX_RANK", "PALS_RANKID"});
  if (!rank && !pmi_size) return std::nullopt;
  return Launcher{offered == Rendezvous::Pmi ? "a launcher for MPICH" : "a launcher", offered, pmi_size, rank,
                  "use the mpirun of Open MPI or MPICH"};
}

/// torchrun, or a launcher that sets the same variables. Scripts also copy those from mpirun's or srun's, so
/// they stand for a launcher of their own only where they say something else.
std::optional<Launcher> find_torch_launcher() {
  const std::optional<int> size = number_in({"WORLD_SIZE"});
  if (!size) return std::nullopt;
  const std::optional<Launcher> outer = find_cluster_launcher();
  const bool is_torchrun = is_set("TORCHELASTIC_RUN_ID");
  if (!is_torchrun && outer && (*size == 1 || outer->size.value_or(*size) == *size)) return std::nullopt;
  return Launcher{is_torchrun ? "torchrun" : "torchrun, or whatever else set WORLD_SIZE,", Rendezvous::None,
                  size, number_in({"RANK"}),
                  "start the program with `mpirun -n RANKS` or `srun --mpi=pmix` instead"};
}

}  // namespace

std::optional<Launcher> find_launcher() {
  const std::optional<Launcher> torch = find_torch_launcher();
  return torch ? torch : find_cluster_launcher();
}

int local_rank() {
  const std::optional<int> torch = find_torch_launcher() ? number_in({"LOCAL_RANK"}) : std::nullopt;
  if (torch) return std::max(*torch, 0);  // Some trainers write -1 for a process that is alone.
  return number_in({"OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                    "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID"})
      .value_or(0);
}

}  // namespace anytile::collective
