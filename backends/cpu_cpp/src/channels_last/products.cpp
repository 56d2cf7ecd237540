#include "channels_last/products.h"

#include <array>
#include <utility>

#include "images/lanes.h"

namespace oarlock_cpu::channels_last {
namespace {

constexpr int kUnrolled = 4;

using Register = V::register_type;

struct Job {
  const float* const* sources;
  int64_t shift;
  int64_t runs;
  int64_t length;
  const float* weights;
  const int64_t* places;
  float* output;  // At the panel's first filter, as is the residual.
  const float* residual;
  int64_t count;
  int64_t fetched;  // In bytes, as is the step.
  uintptr_t ahead;  // Each tile prefetches its share.
  int64_t step;
  bool is_affine;
  bool clips;
  V low;
  V high;
  V scale[kMostVectors];
  V bias[kMostVectors];
};

// Written out, since GCC would reorder these and then spill the sums.
[[gnu::always_inline]] inline void accumulate(Register& sum, V left, V right) {
#if defined(__x86_64__) && defined(__FMA__)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(left.data), "v"(right.data));
#else
  sum = xsimd::fma(left, right, V(sum));
#endif
}

// Hides a pointer's origin, so that the compiler does not keep one of its own for each use.
template <class T>
[[gnu::always_inline]] inline void obscure(T& value) {
  asm("" : "+r"(value));
}

// For a panel of less than a vector.
[[gnu::noinline]] void finish_narrow(const Job& job, int rows, const V* sums) {
  for (int row = 0; row < rows; ++row) {
    const PartVector<float> at{job.places[row], job.count};
    V sum = xsimd::fma(sums[row], job.scale[0], job.bias[0]);
    if (job.residual != nullptr) sum += at.read(job.residual);
    at.write(job.output, xsimd::min(xsimd::max(sum, job.low), job.high));
  }
}

// These have plain loops and no lambdas, with which GCC would leave the sums in memory.

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void add_term(Register (&sums)[Rows * Vectors],
                                            const float* const (&left)[Rows], int64_t at,
                                            const float* weights) {
  Register factors[Vectors];
#pragma GCC unroll 4
  for (int i = 0; i < Vectors; ++i) factors[i] = load(weights + i * kWidth);
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i)
    accumulate(sums[i], left[i / Vectors][at], factors[i % Vectors]);
}

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void add_runs(Job& job, Register (&sums)[Rows * Vectors]) {
  const float* weights = job.weights;
  uintptr_t ahead = job.ahead;
  for (int64_t run = 0; run < job.runs; ++run) {
    const float* left[Rows];
    const float* const* source = job.sources + run;
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row, source += job.runs) {
      obscure(source);
      const float* start = *source;
      obscure(start);
      left[row] = start;
    }
    int64_t at = job.shift;
    const int64_t end = at + job.length;
    for (; at <= end - kUnrolled; at += kUnrolled) {
      obscure(at);
      prefetch(ahead);
      ahead += job.step;
#pragma GCC unroll 4
      for (int i = 0; i < kUnrolled; ++i, weights += Vectors * kWidth) {
        add_term<Rows, Vectors>(sums, left, at + i, weights);
      }
    }
    for (; at < end; ++at, weights += Vectors * kWidth) {
      obscure(at);
      add_term<Rows, Vectors>(sums, left, at, weights);
    }
  }
  job.ahead = ahead;
}

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void finish_tile(const Job& job, Register (&sums)[Rows * Vectors]) {
  constexpr int kCount = Rows * Vectors;
  if (Vectors == 1 && job.count < kWidth) {
    V spilled[Rows];
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) spilled[row] = sums[row];
    return finish_narrow(job, Rows, spilled);
  }
  int64_t places[kCount];
#pragma GCC unroll 24
  for (int i = 0; i < kCount; ++i) places[i] = job.places[i / Vectors] + i % Vectors * kWidth;
  const int64_t overlap = Vectors * kWidth - job.count;  // Of the last vector.
  if (job.is_affine) {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) {
      sums[i] = xsimd::fma(V(sums[i]), job.scale[i % Vectors], job.bias[i % Vectors]);
    }
  }
  if (job.residual != nullptr) {
    const float* const starts[] = {job.residual, job.residual - overlap};
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) {
      sums[i] = V(sums[i]) + load(starts[(i % Vectors + 1) / Vectors] + places[i]);
    }
  }
  if (job.clips) {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i)
      sums[i] = xsimd::min(xsimd::max(V(sums[i]), job.low), job.high);
  }
  float* const starts[] = {job.output, job.output - overlap};
#pragma GCC unroll 24
  for (int i = 0; i < kCount; ++i)
    store(starts[(i % Vectors + 1) / Vectors] + places[i], V(sums[i]));
}

template <int Rows, int Vectors>
[[gnu::always_inline]] inline void fetch_tile(const Job& job, const float* data) {
  const uintptr_t start = bit_cast<uintptr_t>(data) + job.fetched;
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    for (int64_t i = 0; i < Vectors * kWidth; i += kLine<float>) {
      prefetch(start + (job.places[row] + i) * sizeof(float));
    }
  }
}

template <int Rows, int Vectors>
[[gnu::flatten]] void multiply_tiles(Job& job, int64_t tiles) {
  for (; tiles > 0; --tiles, job.places += Rows, job.sources += Rows * job.runs) {
    if (job.fetched != 0) {
      fetch_tile<Rows, Vectors>(job, job.output);
      if (job.residual != nullptr) fetch_tile<Rows, Vectors>(job, job.residual);
    }
    Register sums[Rows * Vectors];
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) sums[i] = V(0.0F);
    add_runs<Rows, Vectors>(job, sums);
    finish_tile<Rows, Vectors>(job, sums);
  }
}

template <int Vectors, size_t... Index>
void multiply_panel(Job& job, const Product& product, std::index_sequence<Index...> /*heights*/) {
  static constexpr std::array kTiles{multiply_tiles<Index + 1, Vectors>...};
  // Tiles of nearly equal height, since a very short one cannot saturate the FMA units.
  const int64_t tiles = ceil_div(product.pixels, kTiles.size());
  const int64_t low = product.pixels / tiles;
  const int64_t taller = product.pixels % tiles;
  const int64_t prefetches = std::max<int64_t>(tiles * job.runs * (job.length / kUnrolled), 1);
  job.step =
      std::min(ceil_div(product.ahead.count, prefetches), kLine<float>) * int64_t{sizeof(float)};
  if (taller > 0) kTiles[low](job, taller);
  kTiles[low - 1](job, tiles - taller);
}

template <int Vectors = kMostVectors>
void multiply_by_width(Job& job, const Product& product, int64_t vectors) {
  constexpr int kRows = std::min(kTallestTile, (kVectorRegisters - 1) / Vectors - 1);
  if (vectors == Vectors)
    return multiply_panel<Vectors>(job, product, std::make_index_sequence<kRows>());
  if constexpr (Vectors > 1) multiply_by_width<Vectors - 1>(job, product, vectors);
}

}  // namespace

void multiply(const Product& product, const FilterPanel& panel, const Epilogue& epilogue) {
  if (product.pixels == 0) return;
  Job job{product.sources,
          product.shift,
          product.runs,
          product.length,
          product.weights,
          product.places,
          epilogue.output + panel.filter,
          epilogue.residual != nullptr ? epilogue.residual + panel.filter : nullptr,
          panel.count,
          product.fetched * int64_t{sizeof(float)},
          bit_cast<uintptr_t>(product.ahead.start),
          0,
          epilogue.scale != nullptr || epilogue.bias != nullptr,
          epilogue.clips(),
          epilogue.low,
          epilogue.high,
          {},
          {}};
  for (int64_t i = 0; i < panel.vectors; ++i) {
    job.scale[i] = Finisher::part_of(epilogue.scale, panel.start_of(i), panel.count, 1);
    job.bias[i] = Finisher::part_of(epilogue.bias, panel.start_of(i), panel.count, 0);
  }
  multiply_by_width(job, product, panel.vectors);
}

void multiply_by_filter(const Product& product, int64_t filter, const Epilogue& epilogue) {
  const V scale(epilogue.scale != nullptr ? epilogue.scale[filter] : 1.0F);
  const V bias(epilogue.bias != nullptr ? epilogue.bias[filter] : 0.0F);
  for (int64_t first = 0; first < product.pixels; first += kWidth) {
    const int64_t count = std::min(kWidth, product.pixels - first);
    V sums[kWidth];
    for (V& sum : sums) sum = 0.0F;
    for (int64_t run = 0; run < product.runs; ++run) {
      const float* left[kWidth];
      for (int64_t i = 0; i < kWidth; ++i) {
        left[i] =
            product.sources[(first + std::min(i, count - 1)) * product.runs + run] + product.shift;
      }
      for_each_vector<float>(product.length, [&](auto at) {
        const V factor = at.read(product.weights + run * product.length);
#pragma GCC unroll 16
        for (int i = 0; i < kWidth; ++i) sums[i] = xsimd::fma(at.read(left[i]), factor, sums[i]);
      });
    }
    transpose_square<float>(sums);
    for (int i = 1; i < kWidth; ++i) sums[0] += sums[i];
    auto lanes = lanes_of(xsimd::fma(sums[0], scale, bias));
    const int64_t* const places = product.places + first;
    for (int64_t i = 0; i < count && epilogue.residual != nullptr; ++i) {
      lanes[i] += epilogue.residual[places[i] + filter];
    }
    lanes = lanes_of(clamp(load(lanes.data()), epilogue.low, epilogue.high));
    for (int64_t i = 0; i < count; ++i) epilogue.output[places[i] + filter] = lanes[i];
  }
}

}  // namespace oarlock_cpu::channels_last
