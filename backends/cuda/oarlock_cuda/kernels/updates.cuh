// The steps of optimizers: elementwise, with factors that come from attributes.
#pragma once

#include "threads.cuh"
#include "training_arguments.h"

namespace oarlock_cuda {

// The factors are alpha, beta, and whether to square.
struct ScaledAdd {
  static constexpr int kInputs = 2;

  template <class T>
  static T apply(const T (&x)[kInputs], const T (&factors)[3]) {
    const T scaled = x[1] * factors[1];
    return x[0] * factors[0] + (factors[2] != 0 ? scaled * x[1] : scaled);
  }
};

// The factors are the rate, epsilon, and the share that is kept.
struct AdamStep {
  static constexpr int kInputs = 3;

  template <class T>
  static T apply(const T (&x)[kInputs], const T (&factors)[3]) {
    return x[0] * factors[2] - x[1] * factors[0] / (sqrt(x[2]) + factors[1]);
  }
};

// Each thread has one pack's worth of elements.
template <class Formula, class T>
struct Update {
  using Arguments = UpdateArguments;
  using Real = Wide<T>;
  static constexpr int kWidth = kPackBytes / sizeof(T);

  template <int Width>
  static void process(const Arguments& a, i64 index) {
    const Real factors[] = {Real(a.factors[0]), Real(a.factors[1]), Real(a.factors[2])};
    Words<T, Width> words[Formula::kInputs];
#pragma unroll
    for (int k = 0; k < Formula::kInputs; ++k) {
      words[k] = load_words<Width>(static_cast<const T*>(a.inputs[k]) + index);
    }
    Pack<T, Width> results;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      Real x[Formula::kInputs];
#pragma unroll
      for (int k = 0; k < Formula::kInputs; ++k) {
        x[k] = widen(bit_cast<Pack<T, Width>>(words[k]).items[i]);
      }
      results.items[i] = narrow<T>(Formula::apply(x, factors));
    }
    store_pack(static_cast<T*>(a.output) + index, results);
  }

  static void run(const Arguments& a) {
    const i64 first = i64(blockIdx.x) * (kThreads * kWidth), end = first + kThreads * kWidth;
    if (a.is_packed && end <= a.count) return process<kWidth>(a, first + threadIdx.x * kWidth);
#pragma unroll 1
    for (i64 index = first + threadIdx.x; index < lesser(end, a.count); index += kThreads) {
      process<1>(a, index);
    }
  }
};

}  // namespace oarlock_cuda
