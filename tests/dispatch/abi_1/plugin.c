/* A plugin for ABI 1. Neither it nor the header beside it may ever be edited: together they stand
 * for the libraries that users have already built. With -DDEVICE it provides a place too. */
#include <stdlib.h>
#include <string.h>

#include "oarlock.h"

/* A device's addresses are off by this much, so that the host cannot read them. */
#ifdef DEVICE
#define DISGUISE ((uintptr_t)1 << 62)
#else
#define DISGUISE 0
#endif

static int stream_tag;
static int has_failed;

static void* real(const void* address) { return (void*)((uintptr_t)address - DISGUISE); }

static int64_t count_of(const OarlockTensor* x) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < x->ndim; ++axis) count *= x->shape[axis];
  return count;
}

static float* element(const OarlockTensor* x, int64_t position) {
  float* address = x->device.type == OARLOCK_DEVICE_CPU ? x->data : real(x->data);
  for (int32_t axis = x->ndim - 1; axis >= 0; --axis) {
    address += position % x->shape[axis] * x->strides[axis];
    position /= x->shape[axis];
  }
  return address;
}

static int is_well_formed(const OarlockCall* call) {
  const OarlockTensor* out = call->outputs[0];
  return call->size >= sizeof *call && call->host->size >= sizeof *call->host &&
         call->num_outputs == 1 && call->stream == (DISGUISE ? &stream_tag : NULL) &&
         out->device.type == (DISGUISE ? OARLOCK_DEVICE_OTHER : OARLOCK_DEVICE_CPU) &&
         out->device.index == 0 && out->dtype.code == OARLOCK_TYPE_FLOAT && out->dtype.bits == 32 &&
         out->dtype.lanes == 1 && out->byte_offset == 0;
}

/* x + y * user_data: `add` and `subtract`. */
static void combine_range(void* context, int64_t begin, int64_t end, int32_t worker) {
  const OarlockCall* call = context;
  if (worker >= call->num_threads) call->host->fail(call, OARLOCK_RUNTIME_ERROR, "bad worker");
  for (; begin < end; ++begin) {
    *element(call->outputs[0], begin) =
        *element(call->inputs[0], begin) +
        *element(call->inputs[1], begin) * *(const float*)call->user_data;
  }
}

static int32_t combine(const OarlockCall* call) {
  if (!is_well_formed(call) || call->num_inputs != 2) return OARLOCK_RUNTIME_ERROR;
  call->host->parallel_for(call, count_of(call->outputs[0]), 1024, combine_range, (void*)call);
  return OARLOCK_OK;
}

static int32_t copy(const OarlockCall* call) {
  for (int64_t i = 0; i < count_of(call->outputs[0]); ++i) {
    *element(call->outputs[0], i) = *element(call->inputs[0], i);
  }
  return OARLOCK_OK;
}

/* Of a whole vector, by way of scratch memory. */
static int32_t sum(const OarlockCall* call) {
  const OarlockAttribute* const* given = call->attributes;
  const float* x = real(call->inputs[0]->data);
  double* total = call->host->scratch(call, sizeof *total);
  if (total == NULL) return OARLOCK_MEMORY_ERROR;
  if (!is_well_formed(call) || call->num_attributes < 3 || given[0]->size < sizeof *given[0] ||
      strcmp(given[0]->name, "axis") != 0 || given[0]->kind != OARLOCK_ATTRIBUTE_INTS ||
      given[0]->count != 1 || given[0]->integers[0] != 0 ||
      given[1]->kind != OARLOCK_ATTRIBUTE_DTYPE || given[1]->dtype.bits != 32 ||
      given[2]->kind != OARLOCK_ATTRIBUTE_BOOL || given[2]->integer != call->outputs[0]->ndim) {
    return call->host->fail(call, OARLOCK_RUNTIME_ERROR, "unexpected attributes");
  }
  *total = 0;
  for (int64_t i = 0; i < count_of(call->inputs[0]); ++i) *total += x[i];
  *element(call->outputs[0], 0) = (float)*total;
  return OARLOCK_OK;
}

static const char* unless_a_vector(const OarlockCall* call) {
  return call->inputs[0]->ndim == 1 && call->attributes[0]->count == 1 ? NULL : "not a vector";
}

static int32_t arange(const OarlockCall* call) {
  const OarlockAttribute* const* given = call->attributes;
  if (given[0]->kind != OARLOCK_ATTRIBUTE_FLOAT || given[2]->kind != OARLOCK_ATTRIBUTE_INT) {
    return call->host->fail(call, OARLOCK_RUNTIME_ERROR, "unexpected attributes");
  }
  for (int64_t i = 0; i < given[2]->integer; ++i) {
    *element(call->outputs[0], i) = (float)(given[0]->real + (double)i * given[1]->real);
  }
  return OARLOCK_OK;
}

/* Refuses zero: on the host at once, and on a device when a result is next read. */
static int32_t reciprocal(const OarlockCall* call) {
  for (int64_t i = 0; i < count_of(call->outputs[0]); ++i) {
    const float x = *element(call->inputs[0], i);
    if (x == 0 && !DISGUISE) return call->host->fail(call, OARLOCK_ZERO_DIVISION_ERROR, "a zero");
    has_failed |= x == 0;
    *element(call->outputs[0], i) = 1 / x;
  }
  return OARLOCK_OK;
}

static int32_t report(OarlockError* error, int32_t kind, const char* message) {
  strcpy(error->message, message);
  return kind;
}

static int32_t open_device(void* user_data, int32_t device, void** stream, OarlockError* error) {
  *stream = user_data;
  return device == 0 ? OARLOCK_OK : report(error, OARLOCK_VALUE_ERROR, "there is one device");
}

static int32_t allocate(void* user_data, int32_t device, size_t bytes, void** data,
                        OarlockError* error) {
  void* block = bytes < 1U << 30 ? malloc(bytes) : NULL;
  *data = (void*)((uintptr_t)block + DISGUISE);
  return block != NULL ? OARLOCK_OK : report(error, OARLOCK_MEMORY_ERROR, "the device is full");
}

static void release(void* user_data, int32_t device, void* data, size_t bytes) { free(real(data)); }

static int32_t upload(void* user_data, int32_t device, void* target, const void* source,
                      size_t bytes, OarlockError* error) {
  memcpy(real(target), source, bytes);
  return OARLOCK_OK;
}

static int32_t download(void* user_data, int32_t device, void* target, const void* source,
                        size_t bytes, OarlockError* error) {
  memcpy(target, real(source), bytes);
  return OARLOCK_OK;
}

static int32_t synchronize(void* user_data, int32_t device, OarlockError* error) {
  return OARLOCK_OK;
}

static int32_t check(void* user_data, int32_t device, OarlockError* error) {
  const int failed = has_failed;
  has_failed = 0;
  return failed ? report(error, OARLOCK_ZERO_DIVISION_ERROR, "a zero") : OARLOCK_OK;
}

static int32_t lead(void* user_data, int32_t device, void* stream, OarlockError* error) {
  return stream != (void*)13 ? OARLOCK_OK : report(error, OARLOCK_VALUE_ERROR, "no such stream");
}

const OarlockLibrary* oarlock_library(void) {
  enum { FLAGS = OARLOCK_KERNEL_STRIDED | OARLOCK_KERNEL_IN_PLACE | OARLOCK_KERNEL_HOST_SCALARS };
  static const float plus = 1, minus = -1;
  static const OarlockKernel kernels[] = {
      {sizeof(OarlockKernel), "add", "float32", FLAGS, combine, NULL, &plus},
      {sizeof(OarlockKernel), "subtract", "float32", 0, combine, NULL, &minus},
      {sizeof(OarlockKernel), "clone", "float32", OARLOCK_KERNEL_STRIDED, copy, NULL, NULL},
      {sizeof(OarlockKernel), "sum", "float32", 0, sum, unless_a_vector, NULL},
      {sizeof(OarlockKernel), "arange", "float32", 0, arange, NULL, NULL},
      {sizeof(OarlockKernel), "reciprocal", "float32", 0, reciprocal, NULL, NULL}};
  static const OarlockPlace place = {sizeof(OarlockPlace),
                                     OARLOCK_DEVICE_OTHER,
                                     &stream_tag,
                                     open_device,
                                     allocate,
                                     release,
                                     upload,
                                     download,
                                     synchronize,
                                     check,
                                     lead};
  static const OarlockLibrary library = {sizeof(OarlockLibrary), OARLOCK_ABI_VERSION, 6, kernels,
                                         DISGUISE ? &place : NULL};
  return &library;
}
