// Tensors made from their positions: progressions, identity matrices and the random stream.
#pragma once

#include "threads.cuh"

namespace oarlock_cuda {

// Requires an output that is aligned for a pack.
template <class T, int Width>
void store_run(void* output, i64 first, i64 count, const Pack<T, Width>& pack) {
  T* target = static_cast<T*>(output);
  if (first + Width <= count) return store_pack(target + first, pack);
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    if (first + i < count) target[first + i] = pack.items[i];
  }
}

template <class T>
struct Progression {
  using Arguments = ProgressionArguments;

  static void run(const Arguments& a) {
    const i64 first = thread_number() * kProgressionRun;
    Pack<T, kProgressionRun> pack;
#pragma unroll
    for (int i = 0; i < kProgressionRun; ++i) {
      if constexpr (kIsFloat<T>) {
        const bool is_last = a.has_last && first + i == a.count - 1;
        pack.items[i] = narrow<T>(is_last ? a.last : a.start + (f64(first) + i) * a.step);
      } else {
        pack.items[i] = T(a.integer_start + (first + i) * a.integer_step);
      }
    }
    store_run(a.output, first, a.count, pack);
  }
};

template <class Bits>
struct Eye {
  using Arguments = EyeArguments;

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.count) return;
    const auto [row, column] = divide(index, a.columns);
    static_cast<Bits*>(a.output)[index] =
        column - row == a.diagonal ? bit_cast<Bits>(a.one) : Bits{};
  }
};

// One block of Philox4x32-10, as the declarations of the random ops define it.
template <class Word>
Pack<Word, 16 / sizeof(Word)> random_words(const RandomArguments& arguments, u64 block) {
  const auto read = [](const RandomArguments::Counter& counter) {
    return counter.data != nullptr ? *counter.data : counter.value;
  };
  const u64 seed = read(arguments.seed), draw = read(arguments.draw);
  u32 a = u32(block), b = u32(block >> 32), c = u32(draw), d = u32(draw >> 32);
#pragma unroll
  for (u32 round = 0; round < 10; ++round) {
    const u64 from_a = u64(a) * 0xD2511F53U, from_c = u64(c) * 0xCD9E8D57U;
    a = u32(from_c >> 32) ^ b ^ (u32(seed) + round * 0x9E3779B9U);
    c = u32(from_a >> 32) ^ d ^ (u32(seed >> 32) + round * 0xBB67AE85U);
    b = u32(from_c);
    d = u32(from_a);
  }
  return bit_cast<Pack<Word, 16 / sizeof(Word)>>(Pack<u32, 4>{{a, b, c, d}});
}

template <class T, class Word>
Wide<T> fraction(Word word) {
  constexpr int kDigits = kIsSame<T, bf16> ? 8 : kIsSame<T, f16> ? 11 : kIsSame<T, f32> ? 24 : 53;
  return Wide<T>(word >> (8 * sizeof(Word) - kDigits)) / Wide<T>(Word(1) << kDigits);
}

// A distribution turns two words into two elements.
template <class T>
struct Uniform {
  using Word = If<sizeof(T) == 8, u64, u32>;

  static Pack<T, 2> from(const RandomArguments&, Word first, Word second) {
    return {{narrow<T>(fraction<T>(first)), narrow<T>(fraction<T>(second))}};
  }
};

template <class T>
struct Normal {
  using Word = typename Uniform<T>::Word;
  using Real = Wide<T>;

  static Pack<T, 2> from(const RandomArguments&, Word first, Word second) {
    const Real radius = sqrt(-2 * log(1 - fraction<Real>(first)));
    Real sine, cosine;
    sincospi(2 * fraction<Real>(second), &sine, &cosine);
    return {{narrow<T>(radius * cosine), narrow<T>(radius * sine)}};
  }
};

template <class T>
struct Integers {
  using Word = u64;

  static Pack<T, 2> from(const RandomArguments& a, Word first, Word second) {
    const auto bounded = [&](Word word) { return T(a.low + (a.span != 0 ? word % a.span : word)); };
    return {{bounded(first), bounded(second)}};
  }
};

template <template <class> class Distribution, class T>
struct Random {
  using Arguments = RandomArguments;
  using Word = typename Distribution<T>::Word;
  static constexpr int kPerBlock = 16 / sizeof(Word);

  static void run(const Arguments& a) {
    const auto words = random_words<Word>(a, thread_number());
    Pack<T, kPerBlock> pack;
#pragma unroll
    for (int i = 0; i < kPerBlock; i += 2) {
      const Pack<T, 2> pair = Distribution<T>::from(a, words.items[i], words.items[i + 1]);
      pack.items[i] = pair.items[0];
      pack.items[i + 1] = pair.items[1];
    }
    store_run(a.output, thread_number() * kPerBlock, a.count, pack);
  }
};

}  // namespace oarlock_cuda
