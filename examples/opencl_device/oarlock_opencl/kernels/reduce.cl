// T is the type, COMBINE joins two values or vectors, and START is what changes neither.

#define PLUS(x, y) ((x) + (y))

typedef JOIN(T, 16) Vector;

typedef struct {
  long items, x, out, length, inner, blocks, block, vectors;
} Sizes;

// Reduces each block of the middle axis, from (outer, length, inner) to (outer, blocks, inner).
kernel void reduce(global const T* x, global T* out, const Sizes at) {
  const long item = get_global_id(0);
  if (item >= at.items) return;
  const long row = item / at.vectors, column = item % at.vectors * 16;
  const long first = row % at.blocks * at.block, count = min(at.length - first, at.block);
  x += at.x + (row / at.blocks * at.length + first) * at.inner + column;
  out += at.out + row * at.inner + column;
  // The lanes lie along the inner axis, unless that has a single element.
  const bool is_last = at.inner == 1;
  Vector total = START;
  for (long i = 0; i < count; i += is_last ? 16 : 1) {
    const Vector next =
        JOIN(load_, T)(x + i * at.inner, 1, is_last ? count - i : at.inner - column, START);
    total = COMBINE(total, next);
  }
  if (is_last) {
    total.lo = COMBINE(total.lo, total.hi);
    total.s0123 = COMBINE(total.s0123, total.s4567);
    total.s01 = COMBINE(total.s01, total.s23);
    *out = COMBINE(total.s0, total.s1);
  } else {
    JOIN(store_, T)(total, out, 1, at.inner - column);
  }
}
