// Pinned choices travel among a kernel's hints.
#pragma once

#include "anytile/choices.h"
#include "codegen/target.h"
#include "ir/function.h"

namespace anytile::codegen {

constexpr int kMaxStages = 8, kMaxCluster = 16;
/// The architecture that those hints name.
constexpr const char* kPinnedTarget = "anytile";

/// Both throw for a number that is out of range.
void pin(ir::Function& function, const Choices& choices);
Choices pinned_choices(const ir::Function& function);

constexpr int64_t pinned_or(int choice, int64_t otherwise) { return choice != 0 ? choice : otherwise; }

}  // namespace anytile::codegen
