/* Kernels that are each wrong in one way. With MENDED they are right. SPINNING gives one that
 * hangs. */
#include <oarlock.h>

#ifdef MENDED
#define WRONG 0
#else
#define WRONG 1
#endif

static int64_t count(const OarlockCall* call) {
  int64_t size = 1;
  for (int32_t axis = 0; axis < call->outputs[0]->ndim; ++axis)
    size *= call->outputs[0]->shape[axis];
  return size;
}

static int32_t negated(int32_t x) { return (int32_t)(0U - (uint32_t)x); }

#define OPERANDS(type)                   \
  type* x = call->inputs[0]->data;       \
  type* result = call->outputs[0]->data; \
  const int64_t size = count(call)

static int32_t writes_past_its_output(const OarlockCall* call) {
  OPERANDS(int32_t);
  for (int64_t i = 0; i < size; ++i) result[i] = negated(x[i]);
  if (WRONG && size % 4 == 3) result[size] = 0;
  return OARLOCK_OK;
}

static int32_t writes_before_its_output(const OarlockCall* call) {
  OPERANDS(int16_t);
  for (int64_t i = 0; i < size; ++i) result[i] = (int16_t)-x[i];
  if (WRONG) result[-1] = 0;
  return OARLOCK_OK;
}

static int32_t skips_the_tail(const OarlockCall* call) {
  OPERANDS(uint32_t);
  const int64_t end = WRONG && size > 8 ? size / 8 * 8 : size;
  for (int64_t i = 0; i < end; ++i) result[i] = x[i] * x[i];
  return OARLOCK_OK;
}

static int32_t skips_zeros(const OarlockCall* call) {
  OPERANDS(double);
  for (int64_t i = 0; i < size; ++i) {
    if (!WRONG) result[i] = 0;
    if (!(x[i] <= 0)) result[i] = x[i];
  }
  return OARLOCK_OK;
}

static int32_t uses_its_input_as_scratch(const OarlockCall* call) {
  OPERANDS(int32_t);
  int32_t* scratch = WRONG ? x : result;
  for (int64_t i = 0; i < size; ++i) scratch[i] = x[i] < 0 ? negated(x[i]) : x[i];
  for (int64_t i = 0; i < size; ++i) result[i] = scratch[i];
  return OARLOCK_OK;
}

static int32_t ignores_strides(const OarlockCall* call) {
  OPERANDS(int32_t);
  for (int64_t i = 0; i < size; ++i) result[i] = x[i];
  return OARLOCK_OK;
}

/* As an aligned load does on a processor that ignores an address's low bits. */
static int32_t assumes_alignment(const OarlockCall* call) {
  OPERANDS(int32_t);
  if (WRONG && size >= 4) x = (int32_t*)((uintptr_t)x / 16 * 16);
  for (int64_t i = 0; i < size; ++i) result[i] = ~x[i];
  return OARLOCK_OK;
}

static int32_t cannot_work_in_place(const OarlockCall* call) {
  OPERANDS(uint32_t);
  const uint32_t* y = call->inputs[1]->data;
  for (int64_t i = 0; i < size; ++i) result[i] = 0U - y[i];
  for (int64_t i = 0; i < size; ++i) result[i] += x[i];
  return OARLOCK_OK;
}

static int32_t clears_its_output_first(const OarlockCall* call) {
  OPERANDS(float);
  const float* y = call->inputs[1]->data;
  const float alpha = (float)call->attributes[0]->real, beta = (float)call->attributes[1]->real;
  const int64_t squares = call->attributes[2]->integer;
  for (int64_t i = 0; i < size; ++i) result[i] = 0;
  for (int64_t i = 0; i < size; ++i) result[i] += alpha * x[i] + beta * y[i] * (squares ? y[i] : 1);
  return OARLOCK_OK;
}

static void sign_range(const OarlockCall* call, int64_t begin, int64_t end) {
  const int32_t* x = (const int32_t*)call->inputs[0]->data + (WRONG ? 0 : begin);
  int32_t* result = (int32_t*)call->outputs[0]->data + begin;
  for (int64_t i = 0; i < end - begin; ++i) result[i] = (x[i] > 0) - (x[i] < 0);
}

static int32_t ignores_where_a_range_begins(const OarlockCall* call) {
  const int64_t size = count(call), middle = size > 65536 ? size / 2 : size;
  sign_range(call, 0, middle);
  sign_range(call, middle, size);
  return OARLOCK_OK;
}

static int32_t gives_a_mask_for_true(const OarlockCall* call) {
  OPERANDS(uint8_t);
  for (int64_t i = 0; i < size; ++i) result[i] = x[i] ? 0 : WRONG ? 255 : 1;
  return OARLOCK_OK;
}

static int32_t takes_only_1_for_true(const OarlockCall* call) {
  OPERANDS(uint8_t);
  for (int64_t i = 0; i < size; ++i) result[i] = x[i] != 1;
  return OARLOCK_OK;
}

static int32_t spins_with_the_gil(const OarlockCall* call) {
  for (volatile int64_t size = count(call); size > 0;) {
  }
  return OARLOCK_OK;
}

#define KERNEL(op, dtype, flags, run) {sizeof(OarlockKernel), op, dtype, flags, run, NULL, NULL}

const OarlockLibrary* oarlock_library(void) {
  static const OarlockKernel kernels[] = {
      KERNEL("sign", "int32", 0, spins_with_the_gil),
      KERNEL("negative", "int32", 0, writes_past_its_output),
      KERNEL("negative", "int16", 0, writes_before_its_output),
      KERNEL("square", "int32", 0, skips_the_tail),
      KERNEL("relu", "float64", 0, skips_zeros),
      KERNEL("abs", "int32", 0, uses_its_input_as_scratch),
      KERNEL("positive", "int32", WRONG ? OARLOCK_KERNEL_STRIDED : 0, ignores_strides),
      KERNEL("bitwise_invert", "int32", 0, assumes_alignment),
      KERNEL("subtract", "int32", WRONG ? OARLOCK_KERNEL_IN_PLACE : 0, cannot_work_in_place),
      KERNEL("scaled_add", "float32", WRONG ? OARLOCK_KERNEL_IN_PLACE : 0, clears_its_output_first),
      KERNEL("sign", "int32", 0, ignores_where_a_range_begins),
      KERNEL("bitwise_invert", "bool", WRONG ? OARLOCK_KERNEL_BOOL_BYTES : 0,
             takes_only_1_for_true),
      KERNEL("logical_not", "bool", 0, gives_a_mask_for_true)};
  static const OarlockLibrary library = {sizeof(OarlockLibrary), OARLOCK_ABI_VERSION,
#ifdef SPINNING
                                         1, kernels,
#else
                                         sizeof kernels / sizeof *kernels - 1, kernels + 1,
#endif
                                         NULL};
  return &library;
}
