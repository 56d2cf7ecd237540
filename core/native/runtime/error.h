#pragma once

#include <oarlock.h>

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace oarlock {

enum class ErrorKind : uint8_t {
  Runtime,
  Type,
  Value,
  Index,
  Axis,
  Overflow,
  ZeroDivision,
  Memory,
  Buffer,
  LinAlg
};

// For a failure that comes through the C ABI.
inline ErrorKind kind_of_status(int32_t status) {
  switch (status) {
    case OARLOCK_VALUE_ERROR: return ErrorKind::Value;
    case OARLOCK_INDEX_ERROR: return ErrorKind::Index;
    case OARLOCK_ZERO_DIVISION_ERROR: return ErrorKind::ZeroDivision;
    case OARLOCK_MEMORY_ERROR: return ErrorKind::Memory;
    case OARLOCK_LINALG_ERROR: return ErrorKind::LinAlg;
    default: return ErrorKind::Runtime;
  }
}

// The message leaves out the op: the boundary with Python puts its name in front.
struct Error : std::runtime_error {
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
  ErrorKind kind;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(kind, message.str());
}

}  // namespace oarlock
