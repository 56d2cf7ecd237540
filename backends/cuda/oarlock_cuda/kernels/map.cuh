// The loop that every elementwise op shares.
#pragma once

#include "formulas.cuh"

namespace oarlock_cuda {

struct Absent {};

template <class Formula, class Out, class X, class Y = Absent, class Z = Absent>
struct Map {
  using Arguments = MapArguments;

  static constexpr int kInputs = kIsSame<Y, Absent> ? 1 : kIsSame<Z, Absent> ? 2 : 3;
  // Z is never wider than Y.
  static constexpr int kWidestInput = sizeof(X) > sizeof(Y) ? sizeof(X) : sizeof(Y);
  static constexpr int kWidth =
      kPackBytes / (sizeof(Out) > kWidestInput ? sizeof(Out) : kWidestInput);
  static constexpr int kPerThread = kMapPacks * kWidth;
  static constexpr int kLooseAtOnce = kPerThread < 4 ? kPerThread : 4;

  struct Offsets {
    i64 output;
    i64 inputs[kInputs];
  };

  static Offsets locate(const Arguments& a, i64 index) {
    Offsets offsets{};
    const auto move = [&](int axis, i64 steps) {
      offsets.output += steps * a.output.strides[axis];
#pragma unroll
      for (int i = 0; i < kInputs; ++i) offsets.inputs[i] += steps * a.inputs[i].strides[axis];
    };
    int axis = 0;
#pragma unroll 1
    for (; axis < a.rank - 1; ++axis) {
      const Division parts = divide(index, a.lengths[axis]);
      move(axis, parts.remainder);
      index = parts.quotient;
    }
    move(axis, index);
    return offsets;
  }

  template <int Input, class T, int Width>
  static void load(const Arguments& a, const Offsets& offsets, Words<T, Width>& words) {
    if constexpr (Input < kInputs) {
      const T* data = static_cast<const T*>(a.inputs[Input].data);
      if (data != nullptr && (Width == 1 || a.inputs[Input].strides[0] != 0)) {
        words = load_words<Width>(data + offsets.inputs[Input]);
        return;
      }
      const T value = data != nullptr ? data[offsets.inputs[Input]] : bit_cast<T>(a.scalars[Input]);
      Pack<T, Width> pack;
#pragma unroll
      for (T& item : pack.items) item = value;
      words = bit_cast<Words<T, Width>>(pack);
    }
  }

  static Out apply(const Arguments& a, const X& x, const Y& y, const Z& z) {
    const Formula formula{a.alarm};
    if constexpr (kInputs == 1) {
      return narrow<Out>(formula(widen(x)));
    } else if constexpr (kInputs == 2) {
      return narrow<Out>(formula(widen(x), widen(y)));
    } else {
      return narrow<Out>(formula(widen(x), widen(y), widen(z)));
    }
  }

  // Takes `Count` packs, a block's width apart. All loads come first, so that they overlap.
  template <int Width, int Count>
  static void process(const Arguments& a, i64 first) {
    Words<X, Width> x[Count];
    Words<Y, Width> y[Count];
    Words<Z, Width> z[Count];
    i64 targets[Count];
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      if (Width == 1 && first + k * kThreads >= a.count) break;
      const Offsets offsets = locate(a, first + k * kThreads * Width);
      load<0, X, Width>(a, offsets, x[k]);
      load<1, Y, Width>(a, offsets, y[k]);
      load<2, Z, Width>(a, offsets, z[k]);
      targets[k] = offsets.output;
    }
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      if (Width == 1 && first + k * kThreads >= a.count) break;
      const auto xs = bit_cast<Pack<X, Width>>(x[k]);
      const auto ys = bit_cast<Pack<Y, Width>>(y[k]);
      const auto zs = bit_cast<Pack<Z, Width>>(z[k]);
      Pack<Out, Width> results;
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        results.items[i] = apply(a, xs.items[i], ys.items[i], zs.items[i]);
      }
      store_pack(static_cast<Out*>(a.output.data) + targets[k], results);
    }
  }

  static void run(const Arguments& a) {
    const i64 first = i64(blockIdx.x) * (kThreads * kPerThread);
    if (kWidth > 1 && a.is_packed && first + kThreads * kPerThread <= a.count) {
      return process<kWidth, kMapPacks>(a, first + threadIdx.x * kWidth);
    }
#pragma unroll 1
    for (int done = 0; done < kPerThread && first + done * kThreads < a.count;
         done += kLooseAtOnce) {
      process<1, kLooseAtOnce>(a, first + done * kThreads + threadIdx.x);
    }
  }
};

}  // namespace oarlock_cuda
