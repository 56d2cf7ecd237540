// A program of elementwise ops, as the source of one formula that calls those of its stages.
#pragma once

#include "launch/map.h"

namespace oarlock_cuda {

struct MapProgram {
  MapKernel kernel;
  std::vector<double> numbers;  // The stages' float attributes, which follow the operands.
};

// For a call of an op that has a `program`, which the core has checked.
const char* decline_program(const OarlockCall* call);
// Requires a call that is not declined. It lives for ever.
const MapProgram& program_of(const OarlockCall& call);
// Requires each stage to have a formula. `uniform_operands` has a bit for each.
MapProgram example_program(const std::string& program, const std::vector<std::string>& dtypes,
                           u64 uniform_operands = 0);

}  // namespace oarlock_cuda
