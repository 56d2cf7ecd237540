// Pooling, and what convolutions need beside the product.
// Images are (count, channels, height, width).

typedef struct {
  long channels, height, width, rows, columns, taps_down, taps_across, stride_down, stride_across,
      top, left, dilation_down, dilation_across;
} Geometry;

// Gives what one tap sees from 16 windows in a row, of which the first is at `row` and `column`.
float16 tap(global const float* plane, const Geometry g, long row, long column, long down,
            long across, float padding) {
  const long y = row * g.stride_down - g.top + down * g.dilation_down;
  const long x = column * g.stride_across - g.left + across * g.dilation_across;
  if (y < 0 || y >= g.height) return padding;
  plane += y * g.width;
  if (g.stride_across == 1 && x >= 0 && x + 16 <= g.width) return vload16(0, plane + x);
  if (g.stride_across == 2 && x >= 0 && x + 32 <= g.width)
    return (float16)(vload16(0, plane + x).even, vload16(1, plane + x).even);
  float lanes[16];
  for (long i = 0, at = x; i < 16; ++i, at += g.stride_across)
    lanes[i] = at >= 0 && at < g.width ? plane[at] : padding;
  return vload16(0, lanes);
}

typedef struct {
  long items, x, out, panels;
  Geometry geometry;
} Patches;

// Writes the windows as the panels of a product. A work-item takes one channel of one panel, and
// `channels` counts those of a group.
kernel void patches(global const float* x, global float* out, const Patches at) {
  const long item = get_global_id(0);
  if (item >= at.items) return;
  const Geometry g = at.geometry;
  const long panel = item / g.channels, first = panel % at.panels * 16;
  x += at.x + (panel / at.panels * g.channels + item % g.channels) * g.height * g.width;
  out += at.out + item * g.taps_down * g.taps_across * 16;
  const long row = first / g.columns, column = first % g.columns;
  const int16 lanes = (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  for (long down = 0; down < g.taps_down; ++down) {
    for (long across = 0; across < g.taps_across; ++across, out += 16) {
      float16 seen = tap(x, g, row, column, down, across, 0);
      // The panel may run on into further rows of the result.
      for (long next = row + 1, lane = g.columns - column; lane < 16; ++next, lane += g.columns)
        seen = select(seen, tap(x, g, next, -lane, down, across, 0), lanes >= (int)lane);
      vstore16(seen, 0, out);
    }
  }
}

typedef struct {
  long items, x, weight, scale, bias, residual, out, filters, vectors, has_relu;
  Geometry geometry;
} Depthwise;

// For filters that read one channel each, which would make products of a single row.
kernel void depthwise(global const float* x, global const float* weight, global const float* scale,
                      global const float* bias, global const float* residual, global float* out,
                      const Depthwise at) {
  const long item = get_global_id(0);
  if (item >= at.items) return;
  const Geometry g = at.geometry;
  const long line = item / at.vectors, column = item % at.vectors * 16, left = g.columns - column;
  const long plane = line / g.rows, filter = plane % at.filters, start = line * g.columns + column;
  x += at.x + plane / (at.filters / g.channels) * g.height * g.width;
  weight += at.weight + filter * g.taps_down * g.taps_across;
  float16 sum = 0;
  for (long down = 0; down < g.taps_down; ++down) {
    for (long across = 0; across < g.taps_across; ++across)
      sum += *weight++ * tap(x, g, line % g.rows, column, down, across, 0);
  }
  if (scale) sum *= scale[at.scale + filter];
  if (bias) sum += bias[at.bias + filter];
  if (residual) sum += load_float(residual + at.residual + start, 1, left, 0);
  store_float(at.has_relu ? relu(sum) : sum, out + at.out + start, 1, left);
}

typedef struct {
  long items, x, out, vectors;
  Geometry geometry;
} Pool;

kernel void max_pool(global const float* x, global float* out, const Pool at) {
  const long item = get_global_id(0);
  if (item >= at.items) return;
  const Geometry g = at.geometry;
  const long line = item / at.vectors, column = item % at.vectors * 16;
  x += at.x + line / g.rows * g.height * g.width;
  float16 most = -INFINITY;
  for (long down = 0; down < g.taps_down; ++down) {
    for (long across = 0; across < g.taps_across; ++across) {
      const float16 seen = tap(x, g, line % g.rows, column, down, across, -INFINITY);
      most = LARGER(most, seen);
    }
  }
  store_float(most, out + at.out + line * g.columns + column, 1, g.columns - column);
}
