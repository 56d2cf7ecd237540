typedef struct {
  long items, out, count, seed, draw;
} Sizes;

// Philox4x32-10, so that a seed gives the same values here as anywhere.
kernel void uniform(global float* out, const Sizes at) {
  const long block = get_global_id(0);
  if (block >= at.items) return;
  uint4 words = (uint4)((uint)block, (uint)(block >> 32), (uint)at.draw, (uint)(at.draw >> 32));
  uint2 key = (uint2)((uint)at.seed, (uint)(at.seed >> 32));
  for (int turn = 0; turn < 10; ++turn, key += (uint2)(0x9E3779B9, 0xBB67AE85)) {
    const uint2 factors = (uint2)(0xD2511F53, 0xCD9E8D57);
    const uint2 high = mul_hi(words.xz, factors), low = words.xz * factors;
    words = (uint4)(high.y ^ words.y ^ key.x, low.y, high.x ^ words.w ^ key.y, low.x);
  }
  float lanes[4];
  vstore4(convert_float4(words >> 8) * 0x1p-24f, 0, lanes);
  for (long i = 0; i < min(at.count - 4 * block, 4L); ++i) out[at.out + 4 * block + i] = lanes[i];
}
