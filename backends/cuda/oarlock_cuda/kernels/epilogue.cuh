// What follows the sums of a product: a bias, an activation and a residual.
#pragma once

#include "block_arguments.h"
#include "formulas.cuh"

namespace oarlock_cuda {

template <class T>
T activated(Activation activation, T x) {
  const Alarm unused{};
  switch (activation) {
    case Activation::kRelu: return Relu{unused}(x);
    case Activation::kGelu: return Gelu{unused}(x);
    case Activation::kGeluByTanh: return GeluByTanh{unused}(x);
    default: return x;
  }
}

// Writes one element. Integers have only a bias.
template <class T, class Sum>
void finish(const Epilogue& epilogue, i64 row, i64 column, Sum sum) {
  const i64 offset = row * epilogue.row_stride + column;
  if (epilogue.bias != nullptr)
    sum += widen(static_cast<const T*>(epilogue.bias)[column * epilogue.bias_stride]);
  if constexpr (kIsFloat<T>) {
    sum = activated(epilogue.activation, sum);
    if (epilogue.residual != nullptr)
      sum += widen(static_cast<const T*>(epilogue.residual)[offset]);
  }
  static_cast<T*>(epilogue.output)[offset] = narrow<T>(sum);
}

// For the sums that cuBLAS leaves.
template <class T>
struct Finish {
  using Arguments = FinishArguments;

  static void run(const Arguments& a) {
    const i64 first = i64(blockIdx.x) * (kThreads * kFinishedPerThread) + threadIdx.x;
    Division places[kFinishedPerThread];
    Wide<T> sums[kFinishedPerThread];
#pragma unroll
    for (int i = 0; i < kFinishedPerThread; ++i) {
      if (first + i * kThreads >= a.count) break;
      const auto [row, column] = places[i] = divide(first + i * kThreads, a.columns);
      sums[i] = static_cast<const Wide<T>*>(a.sums)[row * a.row_stride + column];
    }
#pragma unroll
    for (int i = 0; i < kFinishedPerThread; ++i) {
      if (first + i * kThreads >= a.count) break;
      finish<T>(a.epilogue, places[i].quotient, places[i].remainder, sums[i]);
    }
  }
};

}  // namespace oarlock_cuda
