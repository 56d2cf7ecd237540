/* A `sqrt` kernel that uses each host function. It halves, so that tests can tell it ran. */
#include <oarlock.h>

#ifndef NEEDED_ABI
#define NEEDED_ABI OARLOCK_ABI_VERSION
#endif

static void halve_range(void* context, int64_t begin, int64_t end, int32_t worker) {
  const OarlockCall* call = context;
  const float* x = call->inputs[0]->data;
  float* result = call->outputs[0]->data;
  float* factor = call->host->scratch(call, sizeof(float));
  if (factor == NULL || worker >= call->num_threads) return;
  *factor = 0.5F;
  for (; begin < end; ++begin) {
    if (x[begin] < 0) call->host->fail(call, OARLOCK_VALUE_ERROR, "x must not be negative");
    result[begin] = x[begin] * *factor;
  }
}

static int32_t halve(const OarlockCall* call) {
  const OarlockTensor* x = call->inputs[0];
  int64_t size = 1;
  for (int32_t axis = 0; axis < x->ndim; ++axis) size *= x->shape[axis];
  call->host->parallel_for(call, size, 1000, halve_range, (void*)call);
  return OARLOCK_OK;
}

static const char* decline(const OarlockCall* call) {
  return call->inputs[0]->ndim == 0 ? "it needs an axis" : NULL;
}

const OarlockLibrary* oarlock_library(void) {
  static const OarlockKernel kernels[] = {
      {sizeof(OarlockKernel), "sqrt", "float32", 0, halve, decline, NULL}};
  static const OarlockLibrary library = {sizeof(OarlockLibrary), NEEDED_ABI, 1, kernels, NULL};
  return &library;
}
