// What the package's Python half does for this one, once for each kernel or library.
#pragma once

#include <string>

#include "runtime/failure.h"

namespace oarlock_cuda {

// Fills `reply` through `oarlock_cuda_reply`, with the answer if it returns 1 or else an error.
using Service = int (*)(const char* request, int number, void* reply);

struct Services {
  Service compile;       // From a source and an architecture to a cubin.
  Service find_library;  // From a library's short name to its path.
};

inline Services services;

// It takes the GIL, so hold no lock.
inline std::string ask(Service service, const std::string& request, int number = 0) {
  std::string reply = "it was interrupted";
  if (service(request.c_str(), number, &reply) != 1) throw Failure(OARLOCK_RUNTIME_ERROR, reply);
  return reply;
}

}  // namespace oarlock_cuda
