// Callbacks into the Python package, called once for each kernel or library.
#pragma once

#include <csignal>
#include <string>

#include "runtime/failure.h"

namespace oarlock_cuda {

enum Outcome : uint8_t { kFailed, kAnswered, kInterrupted };

// Fills `reply` through `oarlock_cuda_reply`, with the answer or an error. Returns an Outcome.
using Service = int (*)(const char* request, int number, void* reply);

struct Services {
  Service compile;       // From a source and an architecture to a cubin.
  Service find_library;  // From a short name to one for `dlopen`, or nothing if it is missing.
  int cuda_version;      // The major one, of the compiler and the libraries.
};

inline Services services;

inline thread_local bool is_capturing = false;

// It takes the GIL, so hold no lock.
inline std::string ask(Service service, const std::string& request, int number = 0) {
  if (is_capturing) throw Failure(OARLOCK_RUNTIME_ERROR, "a capture needs what is not loaded");
  std::string reply = "it was interrupted";
  const int outcome = service(request.c_str(), number, &reply);
  // No exception can pass through a kernel, so Python gets the signal again once this one is over.
  if (outcome == kInterrupted) std::raise(SIGINT);
  if (outcome != kAnswered) throw Failure(OARLOCK_RUNTIME_ERROR, reply);
  return reply;
}

}  // namespace oarlock_cuda
