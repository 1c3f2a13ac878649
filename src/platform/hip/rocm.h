// Where ROCm's parts are.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "platform/shared_library.h"

namespace anytile::platform::hip {

inline std::string rocm_folder() {
  const char* folder = std::getenv("ROCM_PATH");
  return folder && *folder ? folder : "/opt/rocm";
}

/// The files to try for a library such as "libhiprtc". One that the process has loaded comes first: PyTorch
/// brings its own ROCm, whose streams and memory mean nothing to another.
inline std::vector<std::string> candidates_for(const std::string& library) {
  std::vector<std::string> files;
  for (const std::string& folder : {std::string(), rocm_folder() + "/lib/"})
    for (const char* suffix : {".so.7", ".so.6", ".so"}) files.push_back((folder + library).append(suffix));
  std::stable_partition(files.begin(), files.end(), SharedLibrary::is_loaded);
  return files;
}

}  // namespace anytile::platform::hip
