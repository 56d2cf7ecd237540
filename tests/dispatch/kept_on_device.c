/* A device in the host's heap. Its `matmul` of vectors reads a kept copy of its right operand. */
#include <oarlock.h>
#include <stdlib.h>
#include <string.h>

OARLOCK_EXPORT int fills, blocks, fills_of_device_memory;
static void* newest;

static int32_t open_device(void* user, int32_t device, void** stream, OarlockError* error) {
  return OARLOCK_OK;
}

static int32_t allocate(void* user, int32_t device, size_t bytes, void** data,
                        OarlockError* error) {
  ++blocks;
  newest = *data = malloc(bytes + 16);
  return OARLOCK_OK;
}

static void release(void* user, int32_t device, void* data, size_t bytes) {
  --blocks;
  free(data);
}

static int32_t copy(void* user, int32_t device, void* target, const void* source, size_t bytes,
                    OarlockError* error) {
  memcpy(target, source, bytes);
  return OARLOCK_OK;
}

static int32_t wait_for_all(void* user, int32_t device, OarlockError* error) { return OARLOCK_OK; }

static void fill(void* context, void* memory) {
  const OarlockTensor* weight = context;
  ++fills;
  fills_of_device_memory += memory == newest;
  memcpy(memory, weight->data, weight->shape[0] * sizeof(float));
}

static int32_t matmul(const OarlockCall* call) {
  const OarlockTensor* weight = call->inputs[1];
  const float* right = NULL;
  if (call->host->size > offsetof(OarlockHost, kept_on_device)) {
    right = call->host->kept_on_device(call, 1, "copy", weight->shape[0] * sizeof(float), fill,
                                       (void*)weight);
  }
  if (right == NULL) right = weight->data;
  float sum = 0;
  for (int64_t i = 0; i < weight->shape[0]; ++i)
    sum += ((float*)call->inputs[0]->data)[i] * right[i];
  *(float*)call->outputs[0]->data = sum;
  return OARLOCK_OK;
}

const OarlockLibrary* oarlock_library(void) {
  static const OarlockKernel kernels[] = {
      {sizeof(OarlockKernel), "matmul", "float32", 0, matmul, NULL, NULL}};
  static const OarlockPlace place = {sizeof(OarlockPlace),
                                     OARLOCK_DEVICE_OTHER,
                                     NULL,
                                     open_device,
                                     allocate,
                                     release,
                                     copy,
                                     copy,
                                     wait_for_all,
                                     NULL,
                                     NULL};
  static const OarlockLibrary library = {sizeof(OarlockLibrary), OARLOCK_ABI_VERSION, 1, kernels,
                                         &place};
  return &library;
}
