// What each reduction keeps as its state. `of` gives the state of a few elements, whose positions
// are `first`, `first + step` and so on; `finish` stores the result.
#pragma once

#include "threads.cuh"

namespace oarlock_cuda {

template <class Total, int Begin, int Count, class T, int N, class Combine>
Total pairwise(const T (&x)[N], Combine combine) {
  if constexpr (Count == 1) {
    return Total(x[Begin]);
  } else {
    return combine(pairwise<Total, Begin, Count / 2>(x, combine),
                   pairwise<Total, Begin + Count / 2, Count / 2>(x, combine));
  }
}

template <class Total, class T, int N>
Total sum_of(const T (&x)[N]) {
  return pairwise<Total, 0, N>(x, [](Total a, Total b) { return a + b; });
}

template <class T>
void store_result(const ReduceArguments& a, i64 index, T value) {
  static_cast<T*>(a.output)[index] = value;
}

template <class T>
using FloatFor = If<kIsFloat<T>, T, f32>;

template <class T, class Total = If<kIsFloat<T>, f64, u64>>
struct Sum {
  using Element = T;
  using State = Total;

  static State identity() { return 0; }
  static State combine(State a, State b) { return a + b; }

  template <int N>
  static State of(const Wide<T> (&x)[N], i64, i64) {
    using Few = If<(sizeof(T) > 2), State, If<kIsFloat<T>, f32, i32>>;
    return State(sum_of<Few>(x));
  }

  static void finish(const ReduceArguments& a, i64 index, State total) {
    if constexpr (kIsFloat<State>) {
      store_result(a, index, narrow<FloatFor<T>>(total / a.divisor));
    } else if (a.widens) {
      store_result(a, index, total);
    } else {
      store_result(a, index, narrow<T>(total));
    }
  }
};

template <class T>
struct Prod : Sum<T> {
  using State = typename Sum<T>::State;

  static State identity() { return 1; }
  static State combine(State a, State b) { return a * b; }

  template <int N>
  static State of(const Wide<T> (&x)[N], i64, i64) {
    return pairwise<State, 0, N>(x, [](State a, State b) { return a * b; });
  }
};

// Merges sums of squared deviations, which cancels nothing (Chan, Golub and LeVeque).
template <class T>
struct Variance {
  using Element = T;
  struct State {
    f64 count, mean, squares;
  };

  static State identity() { return {}; }

  static State combine(const State& a, const State& b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const f64 count = a.count + b.count;
    const f64 gap = b.mean - a.mean;
    const f64 shift = gap * (b.count / count);
    return {count, a.mean + shift, a.squares + b.squares + gap * shift * a.count};
  }

  template <int N>
  static State of(const Wide<T> (&x)[N], i64, i64) {
    State state{N, sum_of<f64>(x) * (1.0 / N), 0};
#pragma unroll
    for (const auto item : x)
      state.squares = fma(item - state.mean, item - state.mean, state.squares);
    return state;
  }

  static f64 result(const ReduceArguments& a, const State& state) {
    const f64 variance = state.squares / a.divisor;
    return a.takes_root ? sqrt(variance) : variance;
  }

  static void finish(const ReduceArguments& a, i64 index, const State& state) {
    store_result(a, index, narrow<FloatFor<T>>(result(a, state)));
  }
};

// For 64-bit integers, which f64 cannot all hold: the variance of their offsets from one of them.
template <class T>
struct LongVariance {
  using Element = T;
  using OfOffsets = Variance<f64>;
  struct State {
    OfOffsets::State offsets;
    T origin;
  };

  static f64 offset(T x, T origin) {
    return x < origin ? -f64(u64(origin) - u64(x)) : f64(u64(x) - u64(origin));
  }

  static State identity() { return {}; }

  static State combine(const State& a, const State& b) {
    if (a.offsets.count == 0) return b;
    OfOffsets::State moved = b.offsets;
    moved.mean += offset(b.origin, a.origin);
    return {OfOffsets::combine(a.offsets, moved), a.origin};
  }

  template <int N>
  static State of(const Wide<T> (&x)[N], i64 first, i64 step) {
    f64 offsets[N];
#pragma unroll
    for (int i = 0; i < N; ++i) offsets[i] = offset(x[i], x[0]);
    return {OfOffsets::of(offsets, first, step), x[0]};
  }

  static void finish(const ReduceArguments& a, i64 index, const State& state) {
    store_result(a, index, f32(OfOffsets::result(a, state.offsets)));
  }
};

template <class T>
using Spread = If<(kIsFloat<T> || sizeof(T) < 8), Variance<T>, LongVariance<T>>;

template <class T, bool IsMax>
struct Extreme {
  using Element = T;
  using State = Wide<T>;

  static State identity() { return IsMax ? lowest<State>() : highest<State>(); }
  static State combine(State a, State b) { return IsMax ? greater(a, b) : lesser(a, b); }

  template <int N>
  static State of(const State (&x)[N], i64, i64) {
    return pairwise<State, 0, N>(x, [](State a, State b) { return combine(a, b); });
  }

  static void finish(const ReduceArguments& a, i64 index, State value) {
    store_result(a, index, narrow<T>(value));
  }
};

template <class T, bool IsMax>
struct Position {
  using Element = T;
  struct State {
    i64 position;
    Wide<T> value;
  };

  static State identity() { return {highest<i64>(), Extreme<T, IsMax>::identity()}; }

  static bool beats(Wide<T> a, Wide<T> b) { return (IsMax ? a > b : a < b) || (a != a && b == b); }

  static State combine(const State& a, const State& b) {
    const bool takes_b =
        b.position < a.position ? !beats(a.value, b.value) : beats(b.value, a.value);
    return {takes_b ? b.position : a.position, takes_b ? b.value : a.value};
  }

  template <int N>
  static State of(const Wide<T> (&x)[N], i64 first, i64 step) {
    const Wide<T> best = Extreme<T, IsMax>::of(x, first, step);
    int found = N - 1;
#pragma unroll
    for (int i = N - 2; i >= 0; --i) found = x[i] == best || x[i] != x[i] ? i : found;
    return {first + found * step, best};
  }

  static void finish(const ReduceArguments& a, i64 index, const State& state) {
    store_result(a, index, state.position);
  }
};

}  // namespace oarlock_cuda
