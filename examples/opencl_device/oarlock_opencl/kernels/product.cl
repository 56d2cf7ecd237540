// Matrix products. The right operand comes in panels: (matrix, panel, depth, 16 columns).

#define ROWS 6  // With 16 columns, a tile fills most of a processor's vector registers.

typedef struct {
  long items, y, out, depth, columns, panels, matrix_stride, row_stride, column_stride;
} Pack;

// A work-item copies up to 16 rows of one panel.
kernel void pack(global const float* y, global float* out, const Pack at) {
  const long item = get_global_id(0), runs = (at.depth + 15) / 16;
  if (item >= at.items) return;
  const long panel = item / runs, first = item % runs * 16, column = panel % at.panels * 16;
  y += at.y + panel / at.panels * at.matrix_stride + column * at.column_stride;
  for (long k = first; k < min(first + 16, at.depth); ++k) {
    const float16 row = load_float(y + k * at.row_stride, at.column_stride, at.columns - column, 0);
    vstore16(row, panel * at.depth + k, out + at.out);
  }
}

// Matrix `i` of the result takes number `i % x_count` of `x`, and `i % y_count` of `y`.
typedef struct {
  long items, x, y, scale, bias, residual, out, rows, depth, columns, panels, x_count, y_count,
      matrix_stride, row_stride, depth_stride, is_by_row, activation;
} Product;

#define EACH_ROW _Pragma("unroll") for (int i = 0; i < ROWS; ++i)

// A dense layer has a bias for each column, and activates before it adds the residual. A
// convolution (`is_by_row`) has a scale and a bias for each row, and activates last.
kernel void product(global const float* x, global const float* y, global const float* scale,
                    global const float* bias, global const float* residual, global float* out,
                    const Product at) {
  const long item = get_global_id(0), tiles = (at.rows + ROWS - 1) / ROWS;
  if (item >= at.items) return;
  const long top = item % tiles * ROWS, panel = item / tiles % at.panels;
  const long matrix = item / tiles / at.panels, left = at.columns - panel * 16;
  x += at.x + matrix % at.x_count * at.matrix_stride;
  y += at.y + (matrix % at.y_count * at.panels + panel) * at.depth * 16;
  global const float* rows[ROWS];
  float16 sums[ROWS];
  EACH_ROW {
    rows[i] = x + min(top + i, at.rows - 1) * at.row_stride;
    sums[i] = 0;
  }
  for (long k = 0, step = 0; k < at.depth; ++k, step += at.depth_stride) {
    const float16 right = vload16(k, y);
    EACH_ROW sums[i] += rows[i][step] * right;
  }
  float16 tile[ROWS];
  EACH_ROW tile[i] = sums[i];
  for (long row = top; row < min(top + ROWS, at.rows); ++row) {
    const long start = (matrix * at.rows + row) * at.columns + panel * 16;
    const long filter = matrix % at.x_count * at.rows + row;
    const float16 added = residual ? load_float(residual + at.residual + start, 1, left, 0) : -0.0f;
    float16 value = tile[row - top];
    if (at.is_by_row) {
      if (scale) value *= scale[at.scale + filter];
      if (bias) value += bias[at.bias + filter];
      value += added;
    } else if (bias) {
      value += load_float(bias + at.bias + panel * 16, 1, left, 0);
    }
    if (at.activation == 1) value = relu(value);
    if (at.activation > 1) value = gelu(value, at.activation == 3);
    store_float(at.is_by_row ? value : value + added, out + at.out + start, 1, left);
  }
}
