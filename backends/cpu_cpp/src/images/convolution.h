// The convolution algorithms. Each cuts the images into bands, copies a band into a padded
// channels-last buffer, and accumulates with one SIMD lane for each output channel.
#pragma once

#include "images/windows.h"

namespace oarlock_cpu {

struct Convolution {
  int64_t taps() const { return down.taps * across.taps; }

  int64_t images;
  int64_t groups;
  int64_t channels;  // In each group, as are the filters.
  int64_t filters;
  Slide down;
  Slide across;
};

// The epilogue: `output = relu(sum * scale + bias + residual)`, with nulls left out.
template <class T>
struct Epilogue {
  T* output;
  const T* scale = nullptr;
  const T* bias = nullptr;
  const T* residual = nullptr;
  bool relu = false;
};

// These take the weight from the call's second input, and return false if memory ran out. None of
// their results depends on the number of threads.

// With `transposed`, `source` is the result's gradient, and the output that of the images.
template <class T>
bool convolve(const OarlockCall* call, const Convolution& shape, bool transposed, const T* source,
              const Epilogue<T>& epilogue);

template <class T>
bool weight_gradient(const OarlockCall* call, const Convolution& shape, const T* y_grad, const T* x,
                     T* output);

bool winograd_pays(const Convolution& shape);

// Sets `is_done`, unless the data has outliers or infinities, which would spoil nearby outputs.
bool convolve_by_winograd(const OarlockCall* call, const Convolution& shape, const float* x,
                          const Epilogue<float>& epilogue, bool& is_done);

}  // namespace oarlock_cpu
