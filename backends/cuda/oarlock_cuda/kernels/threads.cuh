// Thread indexing, shuffles and block-wide reductions.
#pragma once

#include "elements.cuh"

namespace oarlock_cuda {

// Widened first: the product of two 32-bit numbers would wrap.
inline i64 thread_number() { return i64(blockIdx.x) * kThreads + threadIdx.x; }

struct Division {
  i64 quotient, remainder;
};

inline Division divide(i64 number, const Divisor& divisor) {
  const i64 quotient = (__umul64hi(number, divisor.multiplier) + number) >> i32(divisor.shift);
  return {quotient, number - quotient * divisor.value};
}

inline void raise(const Alarm& alarm, Fault::Kind kind, i64 index = 0, i64 length = 0) {
  Fault* fault = alarm.fault;
  if (*static_cast<volatile u32*>(&fault->kind) != Fault::kNone) return;
  if (atomicCAS(&fault->kind, Fault::kNone, kind) != Fault::kNone) return;
  fault->op = u32(alarm.op);
  fault->index = index;
  fault->length = length;
}

// Wraps a negative index. One that is out of range gives -1, and records a fault.
inline i64 checked_position(i64 index, i64 length, const Alarm& alarm) {
  if (index >= -length && index < length) return index < 0 ? index + length : index;
  raise(alarm, Fault::kBadIndex, index, length);
  return -1;
}

// Swaps a value with the thread whose number differs in one bit. The whole block must call it.
template <class T>
T exchange(const T& value, int bit) {
  constexpr int kWords = (sizeof(T) + 3) / 4;
  u32 words[kWords] = {};
  memcpy(words, &value, sizeof value);
  if (bit < 5) {
#pragma unroll
    for (u32& word : words) word = __shfl_xor_sync(~0U, word, 1 << bit);
  } else {
    __shared__ u32 board[kWords][kThreads];
#pragma unroll
    for (int i = 0; i < kWords; ++i) board[i][threadIdx.x] = words[i];
    __syncthreads();  // All have posted.
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = board[i][threadIdx.x ^ 1 << bit];
    __syncthreads();  // All have read.
  }
  return bit_cast<T>(words);
}

// Combines a value over the lanes of a line. Each gets the result, if `combine` is commutative.
template <class T, class Combine>
T over_lanes(const Lines& lines, T value, Combine combine) {
#pragma unroll 1
  for (int bit = lines.lane_shift; bit < lines.lane_shift + lines.lane_bits; ++bit) {
    value = combine(value, exchange(value, bit));
  }
  return value;
}

// This thread's share of some Lines. One that has no line repeats the last, so that it meets every
// barrier, and must store nothing.
struct Lane {
  explicit Lane(const Lines& lines) : lanes(1 << lines.lane_bits) {
    const int line_bits = kThreadBits - lines.lane_bits;
    const int in_block = lines.lane_shift == 0 ? threadIdx.x >> lines.lane_bits
                                               : threadIdx.x & ((1 << line_bits) - 1);
    number = (threadIdx.x >> lines.lane_shift) & (lanes - 1);
    chunk = lines.chunks > 1 ? blockIdx.x / lines.blocks_per_chunk : 0;
    const i64 line = (i64(blockIdx.x - chunk * lines.blocks_per_chunk) << line_bits) + in_block;
    has_line = line < lines.count;
    const auto [outer, inner] = divide(has_line ? line : lines.count - 1, lines.inner);
    offset = outer * lines.outer_stride + inner * lines.inner_stride;
    first_state = outer * lines.chunks * lines.inner.value + inner;
    begin = chunk * lines.chunk_length;
    end = lesser(begin + lines.chunk_length, lines.length);
  }

  int lanes;
  int number;
  u32 chunk;
  bool has_line;
  i64 offset;       // Of the line's first element.
  i64 first_state;  // That of its first chunk. The others follow, `inner` apart.
  i64 begin, end;
};

}  // namespace oarlock_cuda
