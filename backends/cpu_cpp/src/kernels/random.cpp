// Random numbers, from the Philox stream that the ops' declarations specify.
#include "kernels/families.h"
#include "support/call.h"
#include "support/convert.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kBatch = 512;  // Elements made at a time.

// Philox4x32-10: four words for each of `count` blocks, from `first` on.
void generate_blocks(uint64_t seed, uint64_t draw, uint64_t first, int64_t count, uint32_t* words) {
  for (int64_t i = 0; i < count; ++i) {
    auto a = uint32_t(first + i);
    auto b = uint32_t((first + i) >> 32);
    auto c = uint32_t(draw);
    auto d = uint32_t(draw >> 32);
#pragma GCC unroll 10
    for (uint32_t round = 0; round < 10; ++round) {
      const uint64_t from_a = uint64_t{a} * 0xD2511F53U;
      const uint64_t from_c = uint64_t{c} * 0xCD9E8D57U;
      a = uint32_t(from_c >> 32) ^ b ^ (uint32_t(seed) + round * 0x9E3779B9U);
      c = uint32_t(from_a >> 32) ^ d ^ (uint32_t(seed >> 32) + round * 0xBB67AE85U);
      b = uint32_t(from_c);
      d = uint32_t(from_a);
    }
    words[4 * i] = a;
    words[4 * i + 1] = b;
    words[4 * i + 2] = c;
    words[4 * i + 3] = d;
  }
}

// Calls `finish(output, bits, count)` batch by batch. `bits` holds an even number of entries.
template <class T, class Word, class Finish>
int32_t draw(const OarlockCall* call, Finish finish) {
  constexpr int64_t kPerBlock = 16 / sizeof(Word);
  const uint64_t seed = *data_of<uint64_t>(call->inputs[0]);
  const uint64_t number = *data_of<uint64_t>(call->inputs[1]);
  const int64_t size = size_of(*call->outputs[0]);
  parallel_each(call, ceil_div(size, kBatch), 8 * kBatch, [&](int64_t batch, int /*worker*/) {
    const int64_t begin = batch * kBatch;
    const int64_t count = std::min(kBatch, size - begin);
    Word bits[kBatch];
    generate_blocks(seed, number, begin / kPerBlock, ceil_div(count, kPerBlock),
                    reinterpret_cast<uint32_t*>(bits));
    finish(data_of<T>(call->outputs[0]) + begin, bits, count);
  });
  return OARLOCK_OK;
}

template <class T>
using WordFor = std::make_unsigned_t<BitsOf<T>>;

template <class T>
T fraction(WordFor<T> bits) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  return T(BitsOf<T>(bits >> (8 * sizeof(T) - kDigits))) / T(BitsOf<T>{1} << kDigits);
}

template <class T>
int32_t rand(const OarlockCall* call) {
  return draw<T, WordFor<T>>(call, [](T* output, const WordFor<T>* bits, int64_t count) {
    for (int64_t i = 0; i < count; ++i) output[i] = fraction<T>(bits[i]);
  });
}

// Takes no more bits than the dtype holds, so that nothing rounds up to 1.
template <int FractionBits>
int32_t rand_half(const OarlockCall* call) {
  using T = Half<FractionBits>;
  return draw<T, uint32_t>(call, [](T* output, const uint32_t* bits, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      output[i] = convert<T, float>(fraction<float>(bits[i] & ~(UINT32_MAX >> (FractionBits + 1))));
    }
  });
}

template <class T>
int32_t randn(const OarlockCall* call) {
  return draw<T, WordFor<T>>(call, [](T* output, const WordFor<T>* bits, int64_t count) {
    const int64_t pairs = ceil_div(count, 2);
    T first[kBatch / 2];
    T second[kBatch / 2];
    for (int64_t i = 0; i < pairs; ++i) {
      first[i] = fraction<T>(bits[2 * i]);
      second[i] = fraction<T>(bits[2 * i + 1]);
    }
    for_each_vector<T>(pairs, [&](auto at) {
      const Vec<T> radius = xsimd::sqrt(T(-2) * xsimd::log(T(1) - at.read(first)));
      // Subtracting pi makes the angle, and so its rounding error, smaller.
      const auto [sine, cosine] = xsimd::sincos((at.read(second) - T(0.5)) * T(6.283185307179586));
      at.write(first, -radius * cosine);
      at.write(second, -radius * sine);
    });
    for (int64_t i = 0; i < count / 2; ++i) {
      output[2 * i] = first[i];
      output[2 * i + 1] = second[i];
    }
    if (count % 2 != 0) output[count - 1] = first[pairs - 1];
  });
}

template <class T>
int32_t randint(const OarlockCall* call) {
  const auto low = uint64_t(attribute(call, "low").integer);
  const auto span = uint64_t(attribute(call, "span").integer);
  return draw<T, uint64_t>(call, [=](T* output, const uint64_t* bits, int64_t count) {
    for (int64_t i = 0; i < count; ++i) output[i] = T(low + (span != 0 ? bits[i] % span : bits[i]));
  });
}

}  // namespace

void add_random(KernelTable& table) {
  table.add_each<Floats>("rand", 0, [](auto type) { return rand<ElementOf<decltype(type)>>; });
  table.add("rand", kDTypeName<Float16>, 0, rand_half<10>);
  table.add("rand", kDTypeName<BFloat16>, 0, rand_half<7>);
  table.add_each<Floats>("randn", 0, [](auto type) { return randn<ElementOf<decltype(type)>>; });
  table.add_each<Integers>("randint", 0,
                           [](auto type) { return randint<ElementOf<decltype(type)>>; });
}

}  // namespace oarlock_cpu
