// The copy of OpenBLAS that lies beside this library.
#pragma once

#include <oarlock.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace oarlock_cpu {

// Thrown by the code for one matrix, and caught before the kernel returns.
struct Failure : std::runtime_error {
  Failure(int32_t status, const std::string& message) : runtime_error(message), status(status) {}
  int32_t status;
};

// Loads OpenBLAS if need be, privately and with no threads of its own. Throws Failure.
void* openblas_function(const std::string& name);

}  // namespace oarlock_cpu
