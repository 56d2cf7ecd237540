// Elementwise ops. elementwise.py defines OPERANDS, PARAMETERS and BODY for each program.
#pragma OPENCL FP_CONTRACT OFF

#define AXES 6

typedef struct {
  long strides[AXES];
} Strides;

// The innermost axis comes first, and the result after the operands.
typedef struct {
  long items, vectors, rank, shape[AXES];
  Strides tensors[OPERANDS + 1];
} Layout;

// Of each tensor's first element. For an operand with no buffer, it holds the value's bits.
typedef struct {
  long of[OPERANDS + 1];
} Offsets;

#define NUMBER_char(bits) (char)(bits)
#define NUMBER_int(bits) (int)(bits)
#define NUMBER_long(bits) (bits)
#define NUMBER_float(bits) as_float((int)(bits))

#define LOAD(T, i)                                                              \
  (in##i ? load_##T(in##i + at[i], layout.tensors[i].strides[0], count, (T)(1)) \
         : (T##16)(NUMBER_##T(offsets.of[i])))
#define STORE(T, values) \
  store_##T(values, out + at[OPERANDS], layout.tensors[OPERANDS].strides[0], count)

// PoCL 3.1 gives a wrong sine for a tiny angle that shares its vector with a huge one.
#define BY_SIZE(f, x) (fabs(x) < 1.0f ? f(fabs(x) < 1.0f ? x : 0.0f) : f(x))

kernel void map(PARAMETERS, const Layout layout, const Offsets offsets) {
  const long item = get_global_id(0);
  if (item >= layout.items) return;
  long row = layout.rank > 1 ? item / layout.vectors : 0;
  const long column = (item - row * layout.vectors) * 16, count = layout.shape[0] - column;
  long at[OPERANDS + 1];
#pragma unroll
  for (int i = 0; i <= OPERANDS; ++i) at[i] = offsets.of[i] + column * layout.tensors[i].strides[0];
  for (int axis = 1; axis < layout.rank; ++axis) {
    const long rest = axis + 1 < layout.rank ? row / layout.shape[axis] : 0;
    const long position = row - rest * layout.shape[axis];
#pragma unroll
    for (int i = 0; i <= OPERANDS; ++i) at[i] += position * layout.tensors[i].strides[axis];
    row = rest;
  }
  BODY
}
