#pragma once

#include <oarlock.h>

#include <new>
#include <optional>
#include <stdexcept>
#include <string>

namespace oarlock_cuda {

struct Failure : std::runtime_error {
  Failure(int32_t status, const std::string& message)
      : std::runtime_error(message), status(status) {}
  int32_t status;
};

template <class T>
const T& required(const std::optional<T>& value) {
  if (!value) throw Failure(OARLOCK_RUNTIME_ERROR, "the launch code lacks a value that it needs");
  return *value;
}

// Runs `body` at the edge of the C ABI. A failure goes to `report(status, message)`.
template <class Body, class Report>
int32_t reporting(Body body, Report report) {
  try {
    body();
    return OARLOCK_OK;
  } catch (const Failure& failure) {
    return report(failure.status, failure.what());
  } catch (const std::exception& error) {
    return report(OARLOCK_RUNTIME_ERROR, error.what());
  }
}

}  // namespace oarlock_cuda
