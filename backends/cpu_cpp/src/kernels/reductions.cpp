// Each reduction is a class with a State, and these static members:
//   kStart                              the state before any element
//   fold_row(state, row, length, at)    `at` is the position of the row's first element
//   fold_columns(states, first, block)
//   merge(state, later) and finish(call, state, reduced_count)
#include <cmath>

#include "kernels/families.h"
#include "loops/reduction.h"
#include "support/complex.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

struct Plus {
  template <class T>
  static constexpr T kIdentity = 0;
  template <class T>
  T operator()(T a, T b) const {
    return a + b;
  }
  // Whether a float result may have overflowed or underflowed in an intermediate step.
  static bool is_in_doubt(double result) { return !std::isfinite(result); }
};

struct Times {
  template <class T>
  static constexpr T kIdentity = 1;
  template <class T>
  T operator()(T a, T b) const {
    return times(a, b);
  }
  // One lane may have overflowed and another underflowed.
  static bool is_in_doubt(double result) { return std::isnan(result); }
};

struct Larger {
  template <class T>
  static constexpr T kIdentity = kIsFloat<T> ? -kInfinity<T> : std::numeric_limits<T>::min();
  template <class T>
  T operator()(T a, T b) const {
    return maximum(a, b);
  }
  template <class T>
  static bool is_no_better(T a, T b) {
    return a <= b;
  }
  static constexpr auto kOfNumbers = [](auto a, auto b) { return xsimd::max(a, b); };
};

struct Smaller {
  template <class T>
  static constexpr T kIdentity = kIsFloat<T> ? kInfinity<T> : std::numeric_limits<T>::max();
  template <class T>
  T operator()(T a, T b) const {
    return minimum(a, b);
  }
  template <class T>
  static bool is_no_better(T a, T b) {
    return a >= b;
  }
  static constexpr auto kOfNumbers = [](auto a, auto b) { return xsimd::min(a, b); };
};

// Combines elements of type T in an accumulator of type Total. Floats are first combined in short
// runs in their own type, which is fast and, with a wider accumulator, stays accurate.
template <class Combine, class T, class Total, class Out = Total>
struct Fold {
  using Element = T;
  using State = Total;
  using Partial = std::conditional_t<kIsFloat<T>, T, Total>;
  static constexpr State kStart = Combine::template kIdentity<Total>;

  static State merge(State state, State later) { return Combine{}(state, later); }
  static Out finish(const OarlockCall* /*call*/, State state, int64_t /*reduced_count*/) {
    return Out(state);
  }

  static State fold_row(State state, const T* row, int64_t length, int64_t /*at*/ = 0) {
    if constexpr (kIsFloat<T>) {
      constexpr int64_t kStretch = 256 * kLanes<T>;
      for (int64_t begin = 0; begin < length; begin += kStretch) {
        state = merge(state,
                      fold_vectors<T>(
                          begin, std::min(begin + kStretch, length), Combine::template kIdentity<T>,
                          [&](auto at) { return at.read(row); }, Combine{}));
      }
    } else if constexpr (kIsComplex<T>) {
      // Short stretches keep a double total accurate too, and the processor overlaps them.
      constexpr int64_t kStretch = 32;
      for (int64_t begin = 0; begin < length; begin += kStretch) {
        State partial(row[begin]);
        for (int64_t i = begin + 1; i < std::min(begin + kStretch, length); ++i) {
          partial = merge(partial, State(row[i]));
        }
        state = merge(state, partial);
      }
    } else if constexpr (std::is_same_v<Combine, Plus> && sizeof(T) <= 2) {
      // A narrow total fills more lanes, and these stretches cannot overflow it.
      using Narrow = std::conditional_t<sizeof(T) == 1, int16_t, int32_t>;
      constexpr int64_t kStretch = sizeof(T) == 1 ? 128 : 32768;
      for (int64_t begin = 0; begin < length; begin += kStretch) {
        Narrow partial = 0;
        for (int64_t i = begin; i < std::min(begin + kStretch, length); ++i) partial += row[i];
        state = merge(state, State(partial));
      }
    } else {
      for (int64_t i = 0; i < length; ++i) state = merge(state, State(row[i]));
    }
    return state;
  }

  static void fold_columns(State* __restrict states, const T* row, const Block& block) {
    const int64_t pitch = block.pitch;
    const int64_t columns = block.columns;
    int64_t rows = block.rows;
    for (; kIsFloat<T> && rows >= 8; rows -= 8, row += 8 * pitch) {
      for (int64_t i = 0; i < columns; ++i) {
        Partial partial = row[i];
#pragma GCC unroll 8
        for (int64_t next = 1; next < 8; ++next)
          partial = Combine{}(partial, Partial(row[next * pitch + i]));
        states[i] = merge(states[i], partial);
      }
    }
    for (; rows > 0; --rows, row += pitch) {
      for (int64_t i = 0; i < columns; ++i) states[i] = merge(states[i], State(row[i]));
    }
  }
};

template <class Combine, class T>
using Extreme = Fold<Combine, T, T>;

// Integer totals wrap in 64 bits, signed or not.
template <class Combine, class T>
using Accumulation =
    std::conditional_t<kIsFloat<T>, Fold<Combine, T, double, T>, Fold<Combine, T, uint64_t>>;

template <class T>
using FloatFor = std::conditional_t<kIsFloat<T>, T, float>;

template <class T>
struct Mean : Fold<Plus, T, double> {
  static FloatFor<T> finish(const OarlockCall* /*call*/, double total, int64_t reduced_count) {
    return FloatFor<T>(total / double(reduced_count));
  }
};

template <class Combine, class Z>
using ComplexAccumulation = Fold<Combine, Z, std::complex<double>, Z>;

template <class Z>
struct ComplexMean : ComplexAccumulation<Plus, Z> {
  static Z finish(const OarlockCall* /*call*/, std::complex<double> total, int64_t reduced_count) {
    return Z(total / double(reduced_count));
  }
};

// Each stretch is centred on its own mean, and stretches are merged by the formula of Chan et al.
template <class T>
struct Variance {
  using Element = T;
  // A double cannot hold every 64-bit integer, so one element is first subtracted from all.
  static constexpr bool kIsLong = std::is_integral_v<T> && sizeof(T) == 8;
  struct NoOrigin {
    constexpr NoOrigin(T /*element*/) {}
  };
  using Origin = std::conditional_t<kIsLong, T, NoOrigin>;
  struct State {
    double count;
    double mean;  // Of each `offset(element, origin)`.
    double squares;
    [[no_unique_address]] Origin origin;
  };
  static constexpr State kStart{0, 0, 0, 0};

  static double offset(T x, Origin origin) {
    if constexpr (kIsLong) {
      return x < origin ? -double(uint64_t(origin) - uint64_t(x))
                        : double(uint64_t(x) - uint64_t(origin));
    } else {
      return double(x);
    }
  }

  static State merge(State state, State later) {
    if (state.count == 0 || later.count == 0) return state.count == 0 ? later : state;
    const double count = state.count + later.count;
    double gap = later.mean - state.mean;
    if constexpr (kIsLong) gap += offset(later.origin, state.origin);
    const double share = later.count / count;
    return {count, state.mean + gap * share,
            state.squares + later.squares + gap * gap * state.count * share, state.origin};
  }

  static double variance(const OarlockCall* call, State state) {
    const double freedom = state.count - attribute(call, "correction").real;
    return freedom > 0 ? state.squares / freedom : std::nan("");
  }

  static FloatFor<T> finish(const OarlockCall* call, State state, int64_t /*reduced_count*/) {
    return FloatFor<T>(variance(call, state));
  }

  [[gnu::noinline]] static State fold_row(State state, const T* row, int64_t length,
                                          int64_t /*at*/) {
    for (int64_t begin = 0; begin < length; begin += kMostStates) {
      const int64_t count = std::min(kMostStates, length - begin);
      double values[kMostStates];
      const Origin origin = row[begin];
      std::transform(row + begin, row + begin + count, values,
                     [=](T x) { return offset(x, origin); });
      const double mean =
          sum_vectors<double>(count, [&](auto at) { return at.read(values); }) / double(count);
      const double squares = sum_vectors<double>(count, [&](auto at) {
        const Vec<double> deviation = at.read(values) - mean;
        return deviation * deviation;
      });
      state = merge(state, {double(count), mean, squares, origin});
    }
    return state;
  }

  [[gnu::noinline]] static void fold_columns(State* states, const T* first, const Block& block) {
    constexpr int64_t kStretch = 64;
    for (int64_t begin = 0; begin < block.rows; begin += kStretch) {
      const int64_t count = std::min(kStretch, block.rows - begin);
      const T* const origins = first + begin * block.pitch;
      double means[kMostStates];
      double squares[kMostStates];
      const auto for_each_element = [&](auto visit) {
        for (int64_t row = begin; row < begin + count; ++row) {
          for (int64_t i = 0; i < block.columns; ++i)
            visit(i, offset(first[row * block.pitch + i], origins[i]));
        }
      };
      for (int64_t i = 0; i < block.columns; ++i) means[i] = squares[i] = 0;
      for_each_element([&](int64_t i, double x) { means[i] += x; });
      for (int64_t i = 0; i < block.columns; ++i) means[i] /= double(count);
      for_each_element([&](int64_t i, double x) { squares[i] += (x - means[i]) * (x - means[i]); });
      for (int64_t i = 0; i < block.columns; ++i) {
        states[i] = merge(states[i], {double(count), means[i], squares[i], origins[i]});
      }
    }
  }
};

template <class T>
struct Deviation : Variance<T> {
  static FloatFor<T> finish(const OarlockCall* call, typename Variance<T>::State state,
                            int64_t /*reduced_count*/) {
    return FloatFor<T>(std::sqrt(Variance<T>::variance(call, state)));
  }
};

// The root of the sum of squares. Stretches whose squares leave the range of T are summed again at
// another scale, and kept apart, as in Blue's algorithm.
template <class T>
struct EuclideanNorm {
  using Element = T;
  struct State {
    double ordinary;
    double huge;  // Of elements times kShrink.
    double tiny;  // Of elements over kShrink.
  };
  static constexpr State kStart{0, 0, 0};
  static constexpr T kShrink = sizeof(T) == 4 ? 0x1p-90 : 0x1p-600;
  static constexpr T kLeast = sizeof(T) == 4 ? 0x1p-90 : 0x1p-900;

  static State merge(State state, State later) {
    return {state.ordinary + later.ordinary, state.huge + later.huge, state.tiny + later.tiny};
  }

  static T finish(const OarlockCall* /*call*/, State state, int64_t /*reduced_count*/) {
    if (state.huge != 0)
      return T(std::sqrt(state.huge + state.ordinary * kShrink * kShrink) / kShrink);
    if (state.ordinary == 0) return T(std::sqrt(state.tiny) * kShrink);
    return T(std::sqrt(state.tiny == 0 ? state.ordinary
                                       : state.ordinary + state.tiny * kShrink * kShrink));
  }

  // `scaled(factor)` sums the squares of the same elements times the factor.
  template <class Scaled>
  static void add(State& state, T squares, Scaled scaled) {
    if (squares >= kLeast && squares <= 1 / kLeast) {
      state.ordinary += squares;
    } else if (squares < kLeast) {
      state.tiny += scaled(1 / kShrink);
    } else {
      state.huge += scaled(kShrink);
    }
  }

  static State fold_row(State state, const T* row, int64_t length, int64_t /*at*/) {
    constexpr int64_t kStretch = 256 * kLanes<T>;
    for (int64_t begin = 0; begin < length; begin += kStretch) {
      const auto scaled = [&](T factor) {
        const auto square = [=](auto at) {
          const Vec<T> x = at.read(row) * factor;
          return x * x;
        };
        return fold_vectors<T>(begin, std::min(begin + kStretch, length), 0, square, Plus{});
      };
      add(state, scaled(1), scaled);
    }
    return state;
  }

  static void fold_columns(State* states, const T* first, const Block& block) {
    constexpr int64_t kStretch = 64;
    for (int64_t begin = 0; begin < block.rows; begin += kStretch) {
      const int64_t end = std::min(begin + kStretch, block.rows);
      T squares[kMostStates];
      std::fill_n(squares, block.columns, 0);
      for (int64_t row = begin; row < end; ++row) {
        const T* const x = first + row * block.pitch;
        for (int64_t i = 0; i < block.columns; ++i) squares[i] += x[i] * x[i];
      }
      for (int64_t i = 0; i < block.columns; ++i) {
        add(states[i], squares[i], [&](T factor) {
          T total = 0;
          for (int64_t row = begin; row < end; ++row) {
            const T x = first[row * block.pitch + i] * factor;
            total += x * x;
          }
          return total;
        });
      }
    }
  }
};

// The position of the first element that equals `value`, where NaN equals NaN. The last position
// if there is none, which takes a write from another thread.
template <class T>
int64_t find_first(const T* row, int64_t length, T value) {
  int64_t i = 0;
  if (value == value) {
    for (; i + kLanes<T> <= length; i += kLanes<T>) {
      const uint64_t matches = (load(row + i) == Vec<T>(value)).mask();
      if (matches != 0) return i + __builtin_ctzll(matches);
    }
  }
  while (i < length - 1 && row[i] != value && row[i] == row[i]) ++i;
  return std::min(i, length - 1);
}

template <class Combine, class T>
struct Position {
  using Element = T;
  struct State {
    T value;
    int64_t position;
  };
  static constexpr State kStart{Combine::template kIdentity<T>, 0};

  // NaN beats all but an earlier NaN.
  static bool beats(T value, T best) {
    return (int{!Combine::is_no_better(value, best)} & int{best == best}) != 0;
  }
  static State merge(State state, State later) {
    return beats(later.value, state.value) ? later : state;
  }
  static int64_t finish(const OarlockCall* /*call*/, State state, int64_t /*reduced_count*/) {
    return state.position;
  }

  // Quicker than Extreme, since the sign of a zero does not matter here.
  static T best_of(const T* row, int64_t length) {
    if constexpr (kIsFloat<T>) {
      xsimd::batch_bool<T> has_nan(false);
      const auto term = [&](auto at) {
        const Vec<T> values = at.read(row);
        has_nan |= xsimd::isnan(values);
        return values;
      };
      const T best = fold_vectors<T>(0, length, kStart.value, term, Combine::kOfNumbers);
      return xsimd::any(has_nan) ? std::numeric_limits<T>::quiet_NaN() : best;
    } else {
      return Extreme<Combine, T>::fold_row(kStart.value, row, length);
    }
  }

  // Finds the best stretch with vectors, and then looks for the position in that one alone.
  static State fold_row(State state, const T* row, int64_t length, int64_t at) {
    if (length < 8) {
      for (int64_t i = 0; i < length; ++i) {
        // Without a branch, which would be mispredicted.
        state.position += (at + i - state.position) & -int64_t{beats(row[i], state.value)};
        state.value = Combine{}(state.value, row[i]);
      }
      return state;
    }
    constexpr int64_t kStretch = 128 * kLanes<T>;
    int64_t best = -1;
    for (int64_t begin = 0; begin < length; begin += kStretch) {
      const T value = best_of(row + begin, std::min(kStretch, length - begin));
      if (!beats(value, state.value)) continue;
      state.value = value;
      best = begin;
    }
    if (best >= 0) {
      state.position =
          at + best + find_first(row + best, std::min(kStretch, length - best), state.value);
    }
    return state;
  }

  // Values and row numbers lie apart, and change without a branch, so that the loop is vectorised.
  static void fold_columns(State* states, const T* first, const Block& block) {
    using Line = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
    constexpr int64_t kStretch = 1 << 12;
    const int64_t columns = block.columns;
    for (int64_t begin = 0; begin < block.rows; begin += kStretch) {
      const T* row = first + begin * block.pitch;
      T values[kMostStates];
      Line lines[kMostStates];
      std::copy_n(row, columns, values);
      std::fill_n(lines, columns, 0);
      for (Line line = 1; line < std::min(kStretch, block.rows - begin); ++line) {
        row += block.pitch;
        for (int64_t i = 0; i < columns; ++i) {
          const bool wins = beats(row[i], values[i]);
          lines[i] = std::max(lines[i], Line(line & -Line{wins}));
          values[i] = Combine{}(values[i], row[i]);
        }
      }
      for (int64_t i = 0; i < columns; ++i) {
        states[i] = merge(states[i], {values[i], block.position + begin + lines[i]});
      }
    }
  }
};

// With a `dtype` argument, an integer total is stored in fewer than its 64 bits.
template <class Out>
void store_result(const OarlockTensor& output, int64_t offset, Out value) {
  if (std::is_same_v<Out, uint64_t> && itemsize_of(output) < 8) {
    if (output.dtype.code == OARLOCK_TYPE_BOOL) value = value != Out(0);
    std::memcpy(data_of<char>(&output) + offset * itemsize_of(output), &value, itemsize_of(output));
  } else {
    data_of<Out>(&output)[offset] = value;
  }
}

// Combines the floats again, in order and in double precision.
template <class Combine, class T>
constexpr SecondPass kInOrder = {
    [](const double* states, int64_t count) {
      return Combine::is_in_doubt(
          sum_vectors<double>(count, [=](auto at) { return xsimd::abs(at.read(states)); }));
    },
    Combine::is_in_doubt,
    [](void* states, const Block& block) {
      for (int64_t line = 0; line < block.rows; ++line) {
        const T* const row = static_cast<const T*>(block.data) + line * block.pitch;
        double state = static_cast<double*>(states)[line];
        for (int64_t i = 0; i < block.columns && state == state; ++i)
          state = Combine{}(state, double(row[i]));
        static_cast<double*>(states)[line] = state;
      }
    },
    [](void* states, const Block& block) {
      double* __restrict totals = static_cast<double*>(states);
      for (int64_t line = 0; line < block.rows; ++line) {
        const T* const row = static_cast<const T*>(block.data) + line * block.pitch;
        for (int64_t i = 0; i < block.columns; ++i)
          totals[i] = Combine{}(totals[i], double(row[i]));
      }
    }};

// A sum of doubles would gain nothing from it.
template <class Op>
constexpr const SecondPass* kSecondPass = nullptr;
template <>
constexpr const SecondPass* kSecondPass<Accumulation<Plus, float>> = &kInOrder<Plus, float>;
template <>
constexpr const SecondPass* kSecondPass<Mean<float>> = &kInOrder<Plus, float>;
template <class T>
constexpr const SecondPass* kSecondPass<Fold<Times, T, double, T>> = &kInOrder<Times, T>;

template <class Op>
constexpr int64_t kFewestColumns = 4;
template <class Combine, class T>
constexpr int64_t kFewestColumns<Position<Combine, T>> = 16;

template <class Op, class State = typename Op::State, class T = typename Op::Element>
constexpr Reducer kReducer = {
    sizeof(State),
    [](void* states, int64_t count) {
      static_assert(sizeof(State) <= kLargestState);
      std::fill_n(static_cast<State*>(states), count, Op::kStart);
    },
    [](void* states, const Block& block) {
      for (int64_t i = 0; i < block.rows; ++i) {
        State& state = static_cast<State*>(states)[i];
        state = Op::fold_row(state, static_cast<const T*>(block.data) + i * block.pitch,
                             block.columns, block.position);
      }
    },
    [](void* states, const Block& block) {
      Op::fold_columns(static_cast<State*>(states), static_cast<const T*>(block.data), block);
    },
    [](void* states, const void* later, int64_t count) {
      auto* first = static_cast<State*>(states);
      std::transform(first, first + count, static_cast<const State*>(later), first, Op::merge);
    },
    [](const OarlockCall* call, const void* states, int64_t count, int64_t reduced_count,
       int64_t offset, int64_t stride) {
      const OarlockTensor output = *call->outputs[0];
      for (int64_t i = 0; i < count; ++i) {
        store_result(output, offset + i * stride,
                     Op::finish(call, static_cast<const State*>(states)[i], reduced_count));
      }
    },
    kSecondPass<Op>,
    kFewestColumns<Op>};

template <class Op>
void add_reducer(KernelTable& table, const char* op, const char* dtype) {
  table.add(op, dtype, OARLOCK_KERNEL_STRIDED, reduction_kernel, &kReducer<Op>);
}

// `all` and `any`, which stop reading a row once the answer is known.
template <class Combine, uint8_t Start>
struct Truth : Extreme<Combine, uint8_t> {
  static constexpr uint8_t kStart = Start;

  static uint8_t fold_row(uint8_t state, const uint8_t* row, int64_t length, int64_t /*at*/) {
    constexpr int64_t kStretch = 2048;
    for (int64_t begin = 0; begin < length && state == Start; begin += kStretch) {
      state = Extreme<Combine, uint8_t>::fold_row(state, row + begin,
                                                  std::min(kStretch, length - begin));
    }
    return state;
  }
};

}  // namespace

void add_reductions(KernelTable& table) {
  Ordered::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    const char* dtype = kDTypeName<typename decltype(type)::Tag>;
    add_reducer<Accumulation<Plus, T>>(table, "sum", dtype);
    add_reducer<Accumulation<Times, T>>(table, "prod", dtype);
    add_reducer<Mean<T>>(table, "mean", dtype);
    add_reducer<Variance<T>>(table, "var", dtype);
    add_reducer<Deviation<T>>(table, "std", dtype);
    add_reducer<Extreme<Larger, T>>(table, "max", dtype);
    add_reducer<Extreme<Smaller, T>>(table, "min", dtype);
    add_reducer<Position<Larger, T>>(table, "argmax", dtype);
    add_reducer<Position<Smaller, T>>(table, "argmin", dtype);
  });
  Complexes::for_each([&](auto type) {
    using Z = ElementOf<decltype(type)>;
    add_reducer<ComplexAccumulation<Plus, Z>>(table, "sum", kDTypeName<Z>);
    add_reducer<ComplexAccumulation<Times, Z>>(table, "prod", kDTypeName<Z>);
    add_reducer<ComplexMean<Z>>(table, "mean", kDTypeName<Z>);
  });
  add_reducer<EuclideanNorm<float>>(table, "euclidean_norm", "float32");
  add_reducer<EuclideanNorm<double>>(table, "euclidean_norm", "float64");
  add_reducer<Truth<Smaller, 1>>(table, "all", "bool");
  add_reducer<Truth<Larger, 0>>(table, "any", "bool");
}

}  // namespace oarlock_cpu
