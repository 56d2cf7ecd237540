// Attention with an online softmax: a block keeps the scores of one tile of keys at a time, and
// rescales its sums whenever the highest score so far rises. Everything is computed in float32.
#pragma once

#include "operands.cuh"

namespace oarlock_cuda {

using Quad = Pack<f32, 4>;

// What is taken from scores to make their weights. While none is above minus infinity, all weigh 0.
inline f32 shift_for(f32 highest_score) {
  return highest_score > lowest<f32>() ? highest_score : 0;
}

// An infinite sum stays so, however little its terms come to weigh.
inline f32 rescaled(f32 sum, f32 factor) { return fabs(sum) < highest<f32>() ? sum * factor : sum; }

// `total` is the weight of a row: 0 if all its scores are minus infinity, and NaN if one is NaN or
// infinity.
inline void store_attended(void* output, FloatType type, i64 offset, f32 sum, f32 total,
                           AttentionArguments::ZeroRows zero_rows) {
  const bool is_zero =
      zero_rows >= (total == 0 ? AttentionArguments::kHidden : AttentionArguments::kNan);
  const f32 value = total > 0 ? sum / total : is_zero ? 0 : bit_cast<f32>(0x7fc00000);
  if (type == FloatType::kFloat32) {
    static_cast<f32*>(output)[offset] = value;
  } else {
    static_cast<u16*>(output)[offset] =
        type == FloatType::kFloat16 ? narrow<f16>(value).bits : narrow<bf16>(value).bits;
  }
}

// Four neighbouring elements of each of some rows, on their way to shared memory. They are
// converted only when they are used, so that other loads can start meanwhile.
template <int Count>
class Fetched {
 public:
  Fetched() = default;
  // Rows from `rows` on, and columns from `length` on, are zeros.
  Fetched(const AttentionArguments::Operand& operand, const i64 (&starts)[Count], i64 rows,
          i64 column, i64 length)
      : type_(operand.is_packed ? operand.floats.type : FloatType::kFloat32) {
    const void* data = operand.floats.data;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (i >= rows || column >= length) break;
      if (!operand.is_packed) {
        words_[i] = bit_cast<Pack<u32, 4>>(one_by_one(operand, starts[i], column, length));
      } else if (type_ == FloatType::kFloat32) {
        words_[i] = load_pack<4>(static_cast<const u32*>(data) + starts[i] + column);
      } else {
        const auto pair = load_words<4>(static_cast<const u16*>(data) + starts[i] + column);
        words_[i] = {pair.items[0], pair.items[1]};
      }
    }
  }

  Quad operator[](int i) const {
    if (type_ == FloatType::kFloat32) return bit_cast<Quad>(words_[i]);
    Quad quad;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const u16 bits = u16(words_[i].items[k / 2] >> (k % 2 * 16));
      quad.items[k] = type_ == FloatType::kFloat16 ? widen(f16{bits}) : widen(bf16{bits});
    }
    return quad;
  }

 private:
  static Quad one_by_one(const AttentionArguments::Operand& operand, i64 start, i64 column,
                         i64 length) {
    Quad quad{};
#pragma unroll 1
    for (i64 k = lesser<i64>(length - column, 4) - 1; k >= 0; --k) {
      const i64 offset[] = {start + (column + k) * operand.step};
      f32 value[1];
      load_floats(operand.floats, offset, value);
      quad = {value[0], quad.items[0], quad.items[1], quad.items[2]};
    }
    return quad;
  }

  Pack<u32, 4> words_[Count] = {};
  FloatType type_ = FloatType::kFloat32;
};

// A block takes a tile of the rows of one unit, a tile of the features, and a share of the keys.
// Its threads form teams, each with `Rows` rows. In a team, each lane has four of a tile's keys,
// and four of each chunk of features. Fewer `Chunks` than a tile has must hold all the features.
template <int Rows, int Chunks = kFeatureTile / kFeatureChunk>
class Attention {
 public:
  using Arguments = AttentionArguments;

  static void run(const Arguments& a) {
    __shared__ Shared shared;
    Attention(a, shared).attend();
  }

 private:
  static constexpr int kTileRows = kThreads / kRowLanes * Rows;
  static constexpr int kChunk = kFeatureChunk;      // Also of the width.
  static constexpr u32 kHiddenWeight = 0x80000000;  // Minus zero, which no other weight is.
  static_assert(kChunk == 4 * kRowLanes && kKeyTile == kChunk &&
                kKeyTile == kThreads / kRowLanes * 4);

  struct Row {
    i64 query, mask, output;  // Offsets.
    i64 begin, end;           // The keys that it may see.
  };

  // The padding puts the quads of neighbouring lines in different banks.
  struct Shared {
    Quad left[kTileRows][kRowLanes + 1];  // Queries, and then weights.
    Quad right[kKeyTile][kRowLanes + 1];  // Keys, and then values.
    Row rows[kTileRows];
    u32 has_met_infinity;  // Or NaN, among the values so far.
  };

  Attention(const Arguments& a, Shared& shared) : a(a), shared_(shared) {
    const Division by_split = divide(blockIdx.x, a.splits);
    const Division by_features = divide(by_split.quotient, a.feature_tiles);
    const Division by_rows = divide(by_features.quotient, a.row_tiles);
    split_ = by_split.remainder;
    first_feature_ = by_features.remainder * kFeatureTile;
    // The last rows come first, because under a causal mask they take the longest.
    const i64 first_row = (a.row_tiles.value - 1 - by_rows.remainder) * kTileRows;
    const int tile_rows = int(lesser<i64>(a.row_count - first_row, kTileRows));
    rows_ = tile_rows - team() * Rows;
    const auto unit = locate(a.units, by_rows.quotient);
    keys_ = unit.of[Arguments::kKey];
    values_ = unit.of[Arguments::kValue];

    if (threadIdx.x == 0) shared.has_met_infinity = 0;
    if (threadIdx.x < kTileRows) {
      const i64 row = first_row + lesser<int>(threadIdx.x, tile_rows - 1);
      shared.rows[threadIdx.x] = describe(locate(a.rows, row, unit));
    }
    __syncthreads();  // The rows are described.
    i64 begin = a.keys, end = 0;
    for (int i = 0; i < tile_rows; ++i) {
      begin = lesser(begin, shared.rows[i].begin);
      end = greater(end, shared.rows[i].end);
    }
    // Only what some row sees is shared out, so the unused part of a cache costs nothing.
    const i64 tiles = (greater<i64>(end - begin, 0) + kKeyTile - 1) / kKeyTile;
    const i64 share = divide(tiles + a.splits.value - 1, a.splits).quotient * kKeyTile;
    begin_ = begin + split_ * share;
    end_ = lesser(begin_ + share, end);
  }

  static int team() { return threadIdx.x / kRowLanes; }
  static int lane() { return threadIdx.x % kRowLanes; }
  // A warp has two teams, which shuffle together. A tall tile is mostly full.
  bool warp_has_rows() const { return Rows > 1 || rows_ + team() % 2 * Rows > 0; }
  const Row& row(int i) const { return shared_.rows[team() * Rows + i]; }

  template <class Combine>
  static f32 over_team(f32 value, Combine combine) {
#pragma unroll
    for (int bit = 0; 1 << bit < kRowLanes; ++bit) value = combine(value, exchange(value, bit));
    return value;
  }

  Row describe(const Offsets<Arguments::kTensors>& at) const {
    Row row{at.of[Arguments::kQuery], at.of[Arguments::kMask], at.of[Arguments::kOutput], 0,
            a.keys};
    if (a.first_key != nullptr)
      row.begin = greater<i64>(a.first_key[at.of[Arguments::kFirstKey]], 0);
    if (a.last_key != nullptr)
      row.end = lesser(a.last_key[at.of[Arguments::kLastKey]], a.keys - 1) + 1;
    if (row.end <= row.begin) row.begin = a.keys, row.end = 0;
    return row;
  }

  void attend() {
#pragma unroll
    for (f32& score : highest_) score = lowest<f32>();
#pragma unroll 1
    for (i64 tile = begin_; tile < end_; tile += kKeyTile) {
      // A short tile mostly waits for memory. A tall one has no registers to spare until later.
      Fetched<4> values;
      if (Rows == 1) values = fetch_values(tile, 0);
      f32 scores[Rows][4] = {};
#pragma unroll 1
      for (i64 column = 0; column < a.width; column += kChunk) add_products(tile, column, scores);
      if (Rows > 1) values = fetch_values(tile, 0);
      __syncthreads();  // The queries and keys are used up.
      if (warp_has_rows()) post_weights(tile, scores);
#pragma unroll
      for (int chunk = 0; chunk < Chunks; ++chunk) {
        if (first_feature_ + chunk * kChunk >= a.features) break;
        post_values(values);
        if (chunk + 1 < Chunks) values = fetch_values(tile, chunk + 1);
        __syncthreads();  // The weights and values are posted.
        if (rows_ > 0 && first_feature_ + chunk * kChunk + lane() * 4 < a.features)
          add_values(int(lesser<i64>(end_ - tile, kKeyTile)), sums_[chunk]);
        __syncthreads();  // The values are used up.
      }
    }
    if (warp_has_rows()) store();
  }

  // This thread's part of a tile of keys or values.
  Fetched<4> fetch(const Arguments::Operand& operand, i64 start, i64 stride, i64 tile, i64 column,
                   i64 length) const {
    const i64 first = tile + team() * 4;
    i64 starts[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) starts[i] = start + (first + i) * stride;
    return {operand, starts, end_ - first, column + lane() * 4, length};
  }

  Fetched<4> fetch_values(i64 tile, int chunk) const {
    return fetch(a.value, values_, a.value_stride, tile, first_feature_ + chunk * kChunk,
                 a.features);
  }

  // Adds the terms of one chunk of the width. Lane `l` has keys `l`, `l + 16` and so on.
  void add_products(i64 tile, i64 column, f32 (&scores)[Rows][4]) {
    i64 starts[Rows];
#pragma unroll
    for (int i = 0; i < Rows; ++i) starts[i] = row(i).query;
    const Fetched<Rows> queries(a.query, starts, rows_, column + lane() * 4, a.width);
    const Fetched<4> keys = fetch(a.key, keys_, a.key_stride, tile, column, a.width);
    if (column > 0) __syncthreads();  // The last chunk is used up.
#pragma unroll
    for (int i = 0; i < Rows; ++i) shared_.left[team() * Rows + i][lane()] = queries[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) shared_.right[team() * 4 + i][lane()] = keys[i];
    __syncthreads();  // The queries and keys are posted.
    const int quads = rows_ > 0 ? int(lesser<i64>(a.width - column, kChunk) + 3) / 4 : 0;
    f32 parts[Rows][4] = {};  // One long sum would drift.
#pragma unroll 2
    for (int quad = 0; quad < quads; ++quad) {
      Quad right[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) right[j] = shared_.right[j * kRowLanes + lane()][quad];
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const Quad left = shared_.left[team() * Rows + i][quad];
#pragma unroll
        for (int k = 0; k < 16; ++k) {
          parts[i][k % 4] = fmaf(left.items[k / 4], right[k % 4].items[k / 4], parts[i][k % 4]);
        }
      }
    }
#pragma unroll
    for (int k = 0; k < Rows * 4; ++k) scores[k / 4][k % 4] += parts[k / 4][k % 4];
  }

  void post_weights(i64 tile, f32 (&scores)[Rows][4]) {
    f32 masks[Rows * 4] = {};
    if (a.mask.floats.data != nullptr) {
      i64 offsets[Rows * 4];
#pragma unroll
      for (int k = 0; k < Rows * 4; ++k) {
        const i64 key = lesser(tile + k % 4 * kRowLanes + lane(), end_ - 1);
        offsets[k] = row(k / 4).mask + key * a.mask.step;
      }
      load_floats(a.mask.floats, offsets, masks);
    }
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const int begin = int(greater<i64>(lesser<i64>(row(i).begin - tile, kKeyTile), 0));
      const int end = int(greater<i64>(lesser<i64>(row(i).end - tile, kKeyTile), 0));
      bool is_hidden[4];
      f32 top = highest_[i];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int key = j * kRowLanes + lane();
        const bool is_filled = masks[i * 4 + j] == lowest<f32>();
        is_hidden[j] = key < begin || key >= end || (is_filled && a.fill == lowest<f32>());
        f32 score = scores[i][j] * a.scale;
        if (a.softcap > 0) score = tanh(score / a.softcap) * a.softcap;
        scores[i][j] = is_hidden[j] ? lowest<f32>() : is_filled ? a.fill : score + masks[i * 4 + j];
        top = fmaxf(top, scores[i][j]);
      }
      top = over_team(top, [](f32 x, f32 y) { return fmaxf(x, y); });
      const f32 shift = shift_for(top), factor = exp(highest_[i] - shift);
      highest_[i] = top;
      totals_[i] *= factor;
#pragma unroll
      for (int k = 0; k < Chunks * 4; ++k) {
        sums_[k / 4][i].items[k % 4] = rescaled(sums_[k / 4][i].items[k % 4], factor);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const f32 weight =
            is_hidden[j] ? bit_cast<f32>(u32{kHiddenWeight}) : exp(scores[i][j] - shift);
        totals_[i] += weight;
        weight_at(i, j * kRowLanes + lane()) = weight;
      }
    }
  }

  f32& weight_at(int i, int key) { return shared_.left[team() * Rows + i][key / 4].items[key % 4]; }

  void post_values(const Fetched<4>& values) {
    f32 zero = 0;  // Or NaN, if a value is not finite.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Quad quad = values[i];
      shared_.right[team() * 4 + i][lane()] = quad;
#pragma unroll
      for (const f32 value : quad.items) zero = fmaf(value, 0, zero);
    }
    if (zero != 0) atomicCAS(&shared_.has_met_infinity, 0U, 1U);
  }

  void add_values(int keys, Quad (&sums)[Rows]) {
    if (shared_.has_met_infinity != 0) return add_any_values(keys, sums);
#pragma unroll 2
    for (int quad = 0; quad < (keys + 3) / 4; ++quad) {
      Quad right[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) right[j] = shared_.right[quad * 4 + j][lane()];
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const Quad left = shared_.left[team() * Rows + i][quad];
#pragma unroll
        for (int k = 0; k < 16; ++k) {
          sums[i].items[k % 4] =
              fmaf(left.items[k / 4], right[k / 4].items[k % 4], sums[i].items[k % 4]);
        }
      }
    }
  }

  // 0 times a value that is not finite is NaN, so this leaves the hidden terms out.
  void add_any_values(int keys, Quad (&sums)[Rows]) {
#pragma unroll 1
    for (int key = 0; key < keys; ++key) {
      const Quad right = shared_.right[key][lane()];
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const f32 weight = weight_at(i, key);
        if (bit_cast<u32>(weight) == kHiddenWeight) continue;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const f32 value = right.items[k];
          sums[i].items[k] =
              fmaf(fabs(value) < highest<f32>() ? weight : 1, value, sums[i].items[k]);
        }
      }
    }
  }

  void store() const {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const f32 total = over_team(totals_[i], [](f32 x, f32 y) { return x + y; });
      if (i >= rows_) continue;
      const i64 output_row = row(i).output;
      f32* partial = nullptr;
      if (a.partials != nullptr) {
        partial = a.partials + (output_row * a.splits.value + split_) * (a.features + 2);
        if (first_feature_ == 0 && lane() == 0) {
          partial[a.features] = highest_[i];
          partial[a.features + 1] = total;
        }
      }
#pragma unroll
      for (int k = 0; k < Chunks * 4; ++k) {
        const i64 feature = first_feature_ + k / 4 * kChunk + lane() * 4 + k % 4;
        const f32 sum = sums_[k / 4][i].items[k % 4];
        if (feature >= a.features) break;
        if (partial != nullptr) {
          partial[feature] = sum;
        } else {
          store_attended(a.output, a.query.floats.type, output_row * a.features + feature, sum,
                         total, a.zero_rows);
        }
      }
    }
  }

  const Arguments& a;
  Shared& shared_;
  i64 split_, first_feature_;
  i64 keys_, values_;  // The unit's offsets.
  i64 begin_, end_;    // The block's keys.
  int rows_;           // How many of the tile's rows there are, from this team's first on.
  f32 highest_[Rows];
  f32 totals_[Rows] = {};  // Of this lane's weights.
  Quad sums_[Chunks][Rows] = {};
};

// Joins what the blocks that shared a row's keys have left.
struct MergeAttention {
  using Arguments = MergeArguments;

  static void run(const Arguments& a) {
    const i64 index = thread_number();
    if (index >= a.count) return;
    const auto [row, feature] = divide(index, a.features);
    const i64 features = a.features.value, stride = features + 2;
    const f32* partials = a.partials + row * a.splits * stride;
    f32 top = lowest<f32>(), sum = 0, total = 0;
#pragma unroll 8
    for (i64 split = 0; split < a.splits; ++split)
      top = fmaxf(top, partials[split * stride + features]);
#pragma unroll 8
    for (i64 split = 0; split < a.splits; ++split) {
      const f32* partial = partials + split * stride;
      const f32 factor = exp(partial[features] - shift_for(top));
      sum += rescaled(partial[feature], factor);
      total += partial[features + 1] * factor;
    }
    store_attended(a.output, a.type, index, sum, total, a.zero_rows);
  }
};

}  // namespace oarlock_cuda
