// Every kernel begins with this. A work-item takes 16 elements, or the `count` that a row has left.

#define JOINED(first, second) first##second
#define JOIN(first, second) JOINED(first, second)

// Lanes past `count` are loaded as `filler`.
#define ACCESSORS(T)                                                          \
  T##16 load_##T(global const T* data, long stride, long count, T filler) {   \
    if (count >= 16 && stride == 1) return vload16(0, data);                  \
    if (count >= 16 && stride == 0) return (T##16)(*data);                    \
    T lanes[16];                                                              \
    vstore16((T##16)(filler), 0, lanes);                                      \
    for (long i = 0; i < min(count, 16L); ++i) lanes[i] = data[i * stride];   \
    return vload16(0, lanes);                                                 \
  }                                                                           \
  void store_##T(T##16 values, global T* data, long stride, long count) {     \
    if (count >= 16 && stride == 1) {                                         \
      vstore16(values, 0, data);                                              \
    } else {                                                                  \
      T lanes[16];                                                            \
      vstore16(values, 0, lanes);                                             \
      for (long i = 0; i < min(count, 16L); ++i) data[i * stride] = lanes[i]; \
    }                                                                         \
  }

ACCESSORS(char)
ACCESSORS(int)
ACCESSORS(long)
ACCESSORS(float)

// NaN wins, as it does not in `fmax`.
#define LARGER(x, y) ((x) > (y) || (x) != (x) ? (x) : (y))
#define SMALLER(x, y) ((x) < (y) || (x) != (x) ? (x) : (y))

float16 relu(float16 x) { return x < 0.0f ? 0.0f : x; }

// The normal distribution function to 1e-7, by formula 7.1.26 of Abramowitz and Stegun. A driver's
// own `erf` may take one lane at a time.
float16 normal_share(float16 x) {
  const float16 t = 1.0f / (1.0f + 0.3275911f * M_SQRT1_2_F * fabs(x));
  const float16 series =
      0.254829592f +
      t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
  const float16 tail = 0.5f * t * series * exp(-0.5f * x * x);
  return x < 0.0f ? tail : 1.0f - tail;
}

float16 gelu(float16 x, bool approximate) {
  const float16 share = approximate
                            ? 1.0f / (1.0f + exp(-1.5957691216f * (x + 0.044715f * x * x * x)))
                            : normal_share(x);
  return x == -INFINITY ? -0.0f : x * share;
}
