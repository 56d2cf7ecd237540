#pragma once

#include <cstring>

#include "support/simd.h"

namespace oarlock_cpu {
namespace detail {

// For fewer than `2 * Width` bytes: the two ends, which may overlap.
template <int64_t Width>
inline void copy_few_bytes(uint8_t* target, const uint8_t* source, int64_t bytes) {
  if (bytes >= Width) {
    std::memcpy(target, source, Width);
    std::memcpy(target + bytes - Width, source + bytes - Width, Width);
  } else if constexpr (Width > 1) {
    copy_few_bytes<Width / 2>(target, source, bytes);
  }
}

}  // namespace detail

// As memcpy, whose call costs more than a short copy, and whose string instructions are slow on AMD
// where the two addresses are aligned differently.
inline void copy_bytes(void* target, const void* source, int64_t bytes) {
  constexpr int64_t kStep = kLanes<uint8_t>;
  auto* const to = static_cast<uint8_t*>(target);
  const auto* const from = static_cast<const uint8_t*>(source);
  if (bytes < 2 * kStep) return detail::copy_few_bytes<kStep>(to, from, bytes);
  // Through a register, or the compiler would make a memcpy of the loop.
  const auto copy_at = [=](int64_t at) { store(to + at, in_register(load(from + at))); };
  // The first and last vectors overlap their neighbours, whose stores are aligned.
  copy_at(0);
  int64_t at = kStep - int64_t(bit_cast<uintptr_t>(to) % kStep);
  for (; at + 2 * kStep <= bytes; at += 2 * kStep) {
    copy_at(at);
    copy_at(at + kStep);
  }
  if (at + kStep < bytes) copy_at(at);
  copy_at(bytes - kStep);
}

}  // namespace oarlock_cpu
