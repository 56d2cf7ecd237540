#pragma once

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
  Buffer
};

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
