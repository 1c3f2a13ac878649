// All of anytile: the kernel language, the runtime and the library.
#pragma once

#include "anytile/check.h"
#include "anytile/communicator.h"
#include "anytile/control.h"
#include "anytile/explain.h"
#include "anytile/maths.h"
#include "anytile/ops.h"
#include "anytile/reductions.h"
#include "anytile/stream.h"
#include "anytile/tuning.h"
