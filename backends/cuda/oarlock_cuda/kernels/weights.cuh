// Kernels that read weights as they are stored: as floats of any dtype, or as codes of few bits.
#pragma once

#include "epilogue.cuh"
#include "operands.cuh"

namespace oarlock_cuda {

// Stands for the type of few-bit weights.
struct Codes {};

template <class T>
using Run = Pack<T, kWeightRun>;

// Gives the values of some runs. `runs` counts them from `data`, and for codes `groups` says where
// their scales are. All loads come first, so that they overlap.
template <class Stored, class To, int Count>
void load_runs(const void* data, const i64 (&runs)[Count], const Quantization& quantization,
               const i64 (&groups)[Count], Run<To> (&values)[Count]) {
  if constexpr (kIsSame<Stored, Codes>) {
    const int bits = int(quantization.bits);
    u64 words[Count];
    const auto load = [&](auto word) {
#pragma unroll
      for (int i = 0; i < Count; ++i) words[i] = load_at<decltype(word)>(data, runs[i] * bits);
    };
    bits == 8 ? load(u64{}) : bits == 4 ? load(u32{}) : load(u16{});
    u32 zeros[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      zeros[i] = quantization.zero_points ? quantization.zero_points[groups[i]] : 1U << (bits - 1);
    }
    To scales[Count];
    load_floats(quantization.scales, groups, scales);
    // 2**23 plus a code, which takes a fraction of the time of a conversion.
    const auto shifted = [](u32 code) { return bit_cast<f32>(0x4B000000U | code); };
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const u32 halves[] = {u32(words[i]), u32(words[i] >> (4 * bits))};
#pragma unroll
      for (int k = 0; k < kWeightRun; ++k) {
        const u32 code = halves[k / 4] >> (k % 4 * bits) & ((1U << bits) - 1);
        values[i].items[k] = To(shifted(code) - shifted(zeros[i])) * scales[i];
      }
    }
  } else {
    Words<Stored, kWeightRun> words[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i)
      words[i] = load_words<kWeightRun>(static_cast<const Stored*>(data) + runs[i] * kWeightRun);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const auto run = bit_cast<Run<Stored>>(words[i]);
#pragma unroll
      for (int k = 0; k < kWeightRun; ++k) values[i].items[k] = widen(run.items[k]);
    }
  }
}

template <class T>
struct Dequantize {
  using Arguments = DequantizeArguments;

  static void run(const Arguments& a) {
    const i64 runs[] = {thread_number()};
    if (runs[0] >= a.runs) return;
    const i64 groups[] = {a.first_group + divide(runs[0], a.quantization.runs_in_group).quotient};
    Run<Wide<T>> values[1];
    load_runs<Codes>(a.codes, runs, a.quantization, groups, values);
    Run<T> results;
#pragma unroll
    for (int k = 0; k < kWeightRun; ++k) results.items[k] = narrow<T>(values[0].items[k]);
    store_pack(static_cast<T*>(a.output) + runs[0] * kWeightRun, results);
  }
};

// A product of so few rows that its time is that of reading the weights, several of which may lie
// side by side in the result. The lanes of a tile take its runs in turn.
template <class T, class Stored, int Rows>
struct ThinProduct {
  using Arguments = ThinProductArguments;
  using Sums = Pack<f32, kThinColumns>;

  static void run(const Arguments& a) {
    const int lanes = 1 << a.lane_bits, lane = threadIdx.x & (lanes - 1);
    // Blocks that read the same weights are neighbours, so that the cache serves all but the first.
    const auto [band, row_tile] = divide(blockIdx.x, a.row_tiles);
    const i64 tile = (band * kThreads + threadIdx.x) >> a.lane_bits;
    int number = 0;
    while (number + 1 < a.weight_count && tile >= a.weights[number + 1].first_tile) ++number;
    const Arguments::Weight& weight = a.weights[number];
    const i64 first_row = row_tile * Rows;
    const i64 first_column = (tile - weight.first_tile) * kThinColumns;
    const int rows = Rows == 1 ? 1 : int(lesser<i64>(a.rows - first_row, Rows));
    const T* x = static_cast<const T*>(a.x) + first_row * a.x_stride;

    i64 first_runs[kThinColumns], first_groups[kThinColumns];
#pragma unroll
    for (int j = 0; j < kThinColumns; ++j) {
      const i64 column = lesser(first_column + j, weight.columns - 1);
      first_runs[j] = column * weight.column_stride;
      first_groups[j] = (weight.first_column + column) * a.quantization.groups;
    }
    Sums sums[Rows] = {};
#pragma unroll 1
    for (i64 run = lane; run < a.runs; run += lanes) {
      // The next row's run is loaded while the last one's is used. All at once would take too many
      // registers.
      auto inputs = load_words<kWeightRun>(x + run * kWeightRun);
      const i64 group = divide(run, a.quantization.runs_in_group).quotient;
      i64 runs[kThinColumns], groups[kThinColumns];
#pragma unroll
      for (int j = 0; j < kThinColumns; ++j) {
        runs[j] = first_runs[j] + run;
        groups[j] = first_groups[j] + group;
      }
      Run<f32> values[kThinColumns];
      load_runs<Stored>(weight.data, runs, a.quantization, groups, values);
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const auto current = bit_cast<Run<T>>(inputs);
        if (i + 1 < rows)
          inputs = load_words<kWeightRun>(x + (i + 1) * a.x_stride + run * kWeightRun);
        if (i < rows) accumulate(current, values, sums[i]);
      }
    }

    // Each of the first lanes finishes one element.
    f32 mine = 0;
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      if (i >= rows) break;
#pragma unroll 1
      for (int bit = 0; bit < a.lane_bits; ++bit) {
        const Sums others = exchange(sums[i], bit);
#pragma unroll
        for (int j = 0; j < kThinColumns; ++j) sums[i].items[j] += others.items[j];
      }
#pragma unroll
      for (int j = 0; j < kThinColumns; ++j) {
        if (lane == i * kThinColumns + j) mine = sums[i].items[j];
      }
    }
    const i64 column = first_column + lane % kThinColumns;
    if (lane / kThinColumns < rows && column < weight.columns)
      finish<T>(a.epilogue, first_row + lane / kThinColumns, weight.first_column + column, mine);
  }

  static void accumulate(const Run<T>& x, const Run<f32> (&values)[kThinColumns], Sums& sums) {
#pragma unroll
    for (int k = 0; k < kWeightRun; ++k) {
      const f32 factor = widen(x.items[k]);
#pragma unroll
      for (int j = 0; j < kThinColumns; ++j)
        sums.items[j] = fmaf(factor, values[j].items[k], sums.items[j]);
    }
  }
};

// As ThinProduct, for float32 by a weight in half precision whose rows are dense. A block takes one
// row of the result and a band of its columns, and its lanes take the weight's rows in turn.
template <class Stored>
struct BandedProduct {
  using Arguments = BandedProductArguments;
  static constexpr int kLanes = kThreads / kBandRuns;
  static constexpr int kAtOnce = 4;

  static void run(const Arguments& a) {
    const auto [band, row] = divide(blockIdx.x, a.rows);
    const int lane = threadIdx.x / kBandRuns;
    const i64 column = (band * kBandRuns + threadIdx.x % kBandRuns) * kWeightRun;
    const Stored* weight = static_cast<const Stored*>(a.weight) + column;
    Run<f32> sums{};
    for (i64 first = lane; first < a.depth && column < a.columns; first += kAtOnce * kLanes) {
      Words<Stored, kWeightRun> words[kAtOnce] = {};
      f32 factors[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const i64 position = first + i * kLanes;
        if (position >= a.depth) break;
        words[i] = load_words<kWeightRun>(weight + position * a.weight_stride);
        factors[i] = a.x[row * a.x_stride + position * a.x_step];
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const auto run = bit_cast<Run<Stored>>(words[i]);
#pragma unroll
        for (int k = 0; k < kWeightRun; ++k)
          sums.items[k] = fmaf(factors[i], widen(run.items[k]), sums.items[k]);
      }
    }
#pragma unroll
    for (int bit = 0; bit < kThreadBits; ++bit) {
      if (1 << bit < kBandRuns) continue;
      const Run<f32> others = exchange(sums, bit);
#pragma unroll
      for (int k = 0; k < kWeightRun; ++k) sums.items[k] += others.items[k];
    }
    f32 mine = 0;
#pragma unroll
    for (int k = 0; k < kWeightRun; ++k) mine = lane == k ? sums.items[k] : mine;
    if (lane < kWeightRun && column < a.columns) finish<f32>(a.epilogue, row, column + lane, mine);
  }
};

}  // namespace oarlock_cuda
