// The time of each kernel of a whole program.
//
// While profiling is on, each new executable is put inside one that times it. So a program that is not
// profiled runs none of this at a launch.
#pragma once

#include <functional>

#include "runtime/launch/executable.h"

namespace anytile::runtime {

/// Of one compiled specialisation.
struct ProfileRecord {
  std::string kernel;
  std::string place;  ///< Of its first line, which tells kernels of one name apart.
  std::string device;
  std::string reason;  ///< Why it was compiled, if the front end said.
  double compile_seconds = 0;
  int64_t launches = 0;
  int64_t untimed = 0;  ///< Of those, the ones that a graph captured or a fault cut short.
  double seconds = 0;
};

/// For the kernels that are compiled from now on.
void start_profiling();
/// Tells why this thread is about to compile a kernel, and how long its front end took.
void note_front_end(std::string reason, double seconds);
/// In the order of compiling. It waits for the launches that are still running.
std::vector<ProfileRecord> profile_records();

/// What `make` gives, timed if profiling is on.
std::unique_ptr<Executable> profiled(const ir::Function& function, Backend backend, int gpu,
                                     const std::function<std::unique_ptr<Executable>()>& make);

}  // namespace anytile::runtime
