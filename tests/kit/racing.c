/* An int32 `index_add` for vectors, whose threads add to one result with no lock. */
#include <oarlock.h>
#include <sched.h>
#include <string.h>

static void add_some(void* context, int64_t begin, int64_t end, int32_t worker) {
  const OarlockCall* call = context;
  const int64_t length = call->outputs[0]->shape[0], *index = call->inputs[1]->data;
  const uint32_t* value = call->inputs[2]->data;
  volatile uint32_t* result = call->outputs[0]->data;
  for (int64_t i = begin; i < end; ++i) {
    if (index[i] < -length || index[i] >= length) {
      call->host->fail(call, OARLOCK_INDEX_ERROR, "an index is out of range");
      return;
    }
    volatile uint32_t* target = &result[index[i] < 0 ? index[i] + length : index[i]];
    const uint32_t before = *target;
    if (i % 4096 == 0) sched_yield(); /* So that it shows on one core too. */
    *target = before + value[i];
  }
}

static int32_t index_add(const OarlockCall* call) {
  memcpy(call->outputs[0]->data, call->inputs[0]->data, call->inputs[0]->shape[0] * 4);
  call->host->parallel_for(call, call->inputs[1]->shape[0], 1 << 17, add_some, (void*)call);
  return OARLOCK_OK;
}

static const char* decline(const OarlockCall* call) {
  return call->inputs[0]->ndim == 1 ? NULL : "it takes vectors";
}

const OarlockLibrary* oarlock_library(void) {
  static const OarlockKernel kernels[] = {
      {sizeof(OarlockKernel), "index_add", "int32", 0, index_add, decline, NULL}};
  static const OarlockLibrary library = {sizeof(OarlockLibrary), OARLOCK_ABI_VERSION, 1, kernels,
                                         NULL};
  return &library;
}
