#pragma once

#include "analysis/dataflow.h"
#include "estimate/work.h"
#include "ir/signature.h"

namespace anytile::estimate {

/// In bytes.
struct Traffic {
  double requested = 0;  ///< By the accesses.
  double least = 0;      ///< If each byte of an array were read once and written once at most.
  struct Reach {
    double span = 0;      ///< Of the array.
    double unwanted = 0;  ///< The rest of that, which comes along where it shares a sector.
  };
  std::map<ir::Value, Reach> reaches;  ///< By access.
};

Traffic traffic_of(const analysis::Dataflow& dataflow, const Work& work, const ir::Signature& signature,
                   ir::Arguments arguments);

}  // namespace anytile::estimate
