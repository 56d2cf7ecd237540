/* The kernel of the op PRODUCT: a float32 matrix times weights of four bits with float32 scales. */
#include <oarlock.h>
#include <string.h>

static int32_t product(const OarlockCall* call) {
  const OarlockAttribute* order = call->attributes[0];
  const int64_t rows = call->outputs[0]->shape[0], columns = call->outputs[0]->shape[1];
  const int64_t depth = call->inputs[0]->shape[1];
  const float* x = call->inputs[0]->data;
  const uint8_t* codes = call->inputs[1]->data;
  const float* scales = call->inputs[2]->data;
  float* result = call->outputs[0]->data;
  if (order->kind != OARLOCK_ATTRIBUTE_STRING || strlen(order->string) != (size_t)order->count) {
    return call->host->fail(call, OARLOCK_RUNTIME_ERROR, "order is no string");
  }
  const int is_swapped = strcmp(order->string, "high_first") == 0;
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int64_t column = i % columns;
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const int code = codes[(k * columns + column) / 2] >> (column + is_swapped) % 2 * 4 & 15;
      sum += x[i / columns * depth + k] * ((code - 8) * (double)scales[column]);
    }
    result[i] = (float)sum;
  }
  return OARLOCK_OK;
}

static const char* decline(const OarlockCall* call) {
  return call->inputs[2]->dtype.bits == 32 ? NULL : "its scales must be float32";
}

const OarlockLibrary* oarlock_library(void) {
  static const OarlockKernel kernels[] = {
      {sizeof(OarlockKernel), PRODUCT, "float32", 0, product, decline, NULL}};
  static const OarlockLibrary library = {sizeof(OarlockLibrary), OARLOCK_ABI_VERSION, 1, kernels,
                                         NULL};
  return &library;
}
