/* A kind of place whose addresses the host cannot read, with kernels for int32. As a GPU does, it
 * reports a zero divisor at the next read. */
#include <oarlock.h>
#include <stdlib.h>
#include <string.h>

static int found_zero_divisor;

/* Turns an address of the host into one of the device, and back. */
static void* translated(const void* address) { return (void*)((uintptr_t)address ^ 1ULL << 54); }

static int32_t open_device(void* user_data, int32_t device, void** stream, OarlockError* error) {
  return OARLOCK_OK;
}

static int32_t allocate(void* user_data, int32_t device, size_t bytes, void** data,
                        OarlockError* error) {
  *data = translated(calloc(bytes, 1));
  return OARLOCK_OK;
}

static void release(void* user_data, int32_t device, void* data, size_t bytes) {
  free(translated(data));
}

static int32_t upload(void* user_data, int32_t device, void* target, const void* source,
                      size_t bytes, OarlockError* error) {
  memcpy(translated(target), source, bytes);
  return OARLOCK_OK;
}

static int32_t download(void* user_data, int32_t device, void* target, const void* source,
                        size_t bytes, OarlockError* error) {
  memcpy(target, translated(source), bytes);
  return OARLOCK_OK;
}

static int32_t synchronize(void* user_data, int32_t device, OarlockError* error) {
  return OARLOCK_OK;
}

static int32_t check(void* user_data, int32_t device, OarlockError* error) {
  if (!found_zero_divisor) return OARLOCK_OK;
  found_zero_divisor = 0;
  strcpy(error->message, "an integer was divided by zero");
  return OARLOCK_ZERO_DIVISION_ERROR;
}

static int64_t count(const OarlockTensor* tensor) {
  int64_t size = 1;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis) size *= tensor->shape[axis];
  return size;
}

static char* element(const OarlockTensor* tensor, int64_t position) {
  int64_t offset = 0;
  for (int32_t axis = tensor->ndim - 1; axis >= 0; --axis) {
    offset += position % tensor->shape[axis] * tensor->strides[axis];
    position /= tensor->shape[axis];
  }
  return (char*)translated(tensor->data) + offset * (tensor->dtype.bits / 8);
}

static int32_t clone(const OarlockCall* call) {
  const OarlockTensor* result = call->outputs[0];
  for (int64_t i = 0, size = count(result); i < size; ++i) {
    memcpy(element(result, i), element(call->inputs[0], i), result->dtype.bits / 8);
  }
  return OARLOCK_OK;
}

static int32_t remainder_of(const OarlockCall* call) {
  for (int64_t i = 0, size = count(call->outputs[0]); i < size; ++i) {
    const int64_t x = *(int32_t*)element(call->inputs[0], i);
    const int64_t y = *(int32_t*)element(call->inputs[1], i);
    found_zero_divisor |= y == 0;
    *(int32_t*)element(call->outputs[0], i) = y == 0 ? 0 : (int32_t)((x % y + y) % y);
  }
  return OARLOCK_OK;
}

static int32_t copies_and_overruns(const OarlockCall* call) {
  *(element(call->outputs[0], count(call->outputs[0]) - 1) + sizeof(int32_t)) = 0;
  return clone(call);
}

static int32_t copies_and_modifies(const OarlockCall* call) {
  clone(call);
  *element(call->inputs[0], 0) ^= 1;
  return OARLOCK_OK;
}

#define KERNEL(op, run) \
  {sizeof(OarlockKernel), op, "int32", OARLOCK_KERNEL_STRIDED, run, NULL, NULL}

const OarlockLibrary* oarlock_library(void) {
  static const OarlockKernel kernels[] = {KERNEL("clone", clone), KERNEL("remainder", remainder_of),
                                          KERNEL("floor", copies_and_overruns),
                                          KERNEL("ceil", copies_and_modifies)};
  static const OarlockPlace place = {sizeof(OarlockPlace),
                                     OARLOCK_DEVICE_OTHER,
                                     NULL,
                                     open_device,
                                     allocate,
                                     release,
                                     upload,
                                     download,
                                     synchronize,
                                     check,
                                     NULL};
  static const OarlockLibrary library = {sizeof(OarlockLibrary), OARLOCK_ABI_VERSION,
                                         sizeof kernels / sizeof *kernels, kernels, &place};
  return &library;
}
