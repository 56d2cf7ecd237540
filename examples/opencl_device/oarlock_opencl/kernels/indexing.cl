// Tensors are seen as (outer, length, inner), where the indices choose along the middle axis.

// Gives -1 for an index that is out of range, which the host hears of when it next waits.
long checked(long index, long length, global long* bad_index) {
  if (index >= -length && index < length) return index < 0 ? index + length : index;
  bad_index[0] = 1;
  bad_index[1] = index;
  return -1;
}

typedef struct {
  long items, source, indices, out, length, count, inner, vectors;
} Sizes;

kernel void take(global const T* x, global const long* indices, global T* out, const Sizes at,
                 global long* bad_index) {
  const long item = get_global_id(0);
  if (item >= at.items) return;
  const long row = item / at.vectors, column = item % at.vectors * 16;
  const long index = checked(indices[at.indices + row % at.count], at.length, bad_index);
  if (index < 0) return;
  x += at.source + (row / at.count * at.length + index) * at.inner + column;
  out += at.out + row * at.inner + column;
  if (at.inner - column >= 16) {
    vstore16(vload16(0, x), 0, out);
  } else {
    for (long i = 0; i < at.inner - column; ++i) out[i] = x[i];
  }
}

// One work-item makes every addition to its columns, in order, so there is no race.
kernel void index_add(global const T* values, global const long* indices, global T* out,
                      const Sizes at, global long* bad_index) {
  const long item = get_global_id(0);
  if (item >= at.items) return;
  const long outer = item / at.vectors, column = item % at.vectors * 16;
  const long width = min(at.inner - column, 16L);
  values += at.source + outer * at.count * at.inner + column;
  out += at.out + outer * at.length * at.inner + column;
  for (long i = 0; i < at.count; ++i, values += at.inner) {
    const long index = checked(indices[at.indices + i], at.length, bad_index);
    for (long lane = 0; index >= 0 && lane < width; ++lane)
      out[index * at.inner + lane] += values[lane];
  }
}
