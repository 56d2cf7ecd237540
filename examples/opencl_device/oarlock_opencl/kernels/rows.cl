// Each work-item takes one row, which stays in the cache between its passes.

float sum_of(float16 x) {
  const float8 eight = x.lo + x.hi;
  return dot(eight.lo + eight.hi, (float4)(1));
}

float largest_of(float16 x) {
  const float4 four = fmax(fmax(x.lo.lo, x.lo.hi), fmax(x.hi.lo, x.hi.hi));
  return fmax(fmax(four.x, four.y), fmax(four.z, four.w));
}

#define EACH_VECTOR for (long i = 0, left = at.length; left > 0; i += 16, left -= 16)

typedef struct {
  long items, x, out, length;
} Softmax;

kernel void softmax(global const float* x, global float* out, const Softmax at) {
  const long row = get_global_id(0);
  if (row >= at.items) return;
  x += at.x + row * at.length;
  out += at.out + row * at.length;
  float16 most = -INFINITY, total = 0;
  EACH_VECTOR most = fmax(most, load_float(x + i, 1, left, -INFINITY));
  const float largest = largest_of(most);
  EACH_VECTOR {
    const float16 power = exp(load_float(x + i, 1, left, -INFINITY) - largest);
    store_float(power, out + i, 1, left);
    total += power;
  }
  const float sum = sum_of(total);
  EACH_VECTOR store_float(load_float(out + i, 1, left, 0) / sum, out + i, 1, left);
}

typedef struct {
  long items, x, weight, bias, out, length;
} Norm;

kernel void layer_norm(global const float* x, global const float* weight, global const float* bias,
                       global float* out, const Norm at, const float epsilon) {
  const long row = get_global_id(0);
  if (row >= at.items) return;
  x += at.x + row * at.length;
  out += at.out + row * at.length;
  float16 total = 0, squares = 0;
  EACH_VECTOR total += load_float(x + i, 1, left, 0);
  const float mean = sum_of(total) / at.length;
  EACH_VECTOR {
    const float16 centred = load_float(x + i, 1, left, mean) - mean;
    squares += centred * centred;
  }
  const float scale = rsqrt(sum_of(squares) / at.length + epsilon);
  EACH_VECTOR {
    float16 y = (load_float(x + i, 1, left, 0) - mean) * scale;
    if (weight) y *= load_float(weight + at.weight + i, 1, left, 0);
    if (bias) y += load_float(bias + at.bias + i, 1, left, 0);
    store_float(y, out + i, 1, left);
  }
}
