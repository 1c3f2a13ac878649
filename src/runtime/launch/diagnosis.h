// Why a vendor's library finds no GPU, from what the system shows of cards, modules and device files.
#pragma once

#include <filesystem>

#include "platform/gpu/gpu.h"

namespace anytile::runtime {

/// `error` with the cause and its cure in place of the general advice, if one is found. /proc, /sys and /dev
/// are looked for under `root`.
std::string diagnosed(platform::Vendor vendor, const std::string& error, const std::filesystem::path& root);

}  // namespace anytile::runtime
