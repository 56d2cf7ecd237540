// With many rows, each lane has a row: the softmax then needs no horizontal sums, and both products
// broadcast elements of the keys and values, which need no transposing. With few, as in decoding,
// the lanes run along the keys' own rows.
#include "loops/attention_blocks.h"

#include <cmath>
#include <functional>
#include <utility>

#include "loops/attention_products.h"
#include "loops/tile_copy.h"
#include "support/call.h"
#include "support/vector_math.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kChunk = 64;
constexpr int64_t kFewestKeysOfPart = 96;
constexpr int64_t kLongestSum = 64;  // The exponential magnifies a score's rounding errors.

template <class T>
int64_t padded(int64_t length) {
  return round_up(length, std::max<int64_t>(kLanes<T>, kTileHeight));
}

// A matrix in the workspace, with a row for each row of the block.
template <class T>
struct RowTable {
  T* at(int64_t row, int64_t column = 0) const { return data + row * down + column * along; }
  Tile from(int64_t row) const { return {at(row), down, along}; }

  T* data;
  int64_t down;
  int64_t along;
};

template <class T>
class Attender {
 public:
  Attender(const AttentionBlock& block, Attended<T> result, T* workspace)
      : block_(block),
        result_(result),
        rows_(block.rows()),
        has_few_(rows_ < std::min<int64_t>(kLanes<T>, 8)),
        pitch_(has_few_ ? rows_ : round_up(rows_, kLanes<T>)),
        width_(padded<T>(block.width)),
        features_(padded<T>(block.features)),
        scales_queries_(std::abs(block.scale) <= 1) {
    const auto take = [&](int64_t size) { return std::exchange(workspace, workspace + size); };
    const auto table = [&](int64_t columns) {
      return RowTable<T>{take(pitch_ * columns), has_few_ ? columns : 1, has_few_ ? 1 : pitch_};
    };
    queries_ = table(width_), sums_ = table(features_);
    scores_ = table(kChunk), mask_ = table(kChunk);
    key_room_ = take(kChunk * width_), value_room_ = take(kChunk * features_);
  }

  void attend(int64_t part, int64_t parts) {
    const KeySpan span = find_spans();
    const int64_t length = std::max<int64_t>(span.end - span.begin, 1);
    const int64_t step =
        round_up(ceil_div(length, std::min(parts, ceil_div(length, kFewestKeysOfPart))), 16);
    span_ = span.within({span.begin + part * step, span.begin + (part + 1) * step});
    if (span_.is_empty() && part > 0) return void(std::fill_n(result_.totals, rows_, 0));
    read_queries();
    if (attend_to_span()) return;
    // A hidden key has a weight of 0, but 0 times NaN or infinity is NaN. And huge values may
    // overflow in their sum. A power of two rounds nothing, so other rows keep their last digits.
    headroom_ = std::ldexp(T(0.25), -std::ilogb(T(length)));
    attend_to_span();
  }

 private:
  using Products = AttentionProducts<T>;
  static constexpr int64_t kMostRows = AttentionLoop<T>::kMostRows;

  bool takes_care() const { return headroom_ != 1; }
  bool mask_hides() const { return block_.mask.data != nullptr && block_.fill == -kInfinity<T>; }

  // Returns the keys that any row may see.
  [[gnu::noinline]] KeySpan find_spans() {
    KeySpan all{0, 0};
    HeadMatrices last_mask;
    const bool has_bounds = block_.first_key.data != nullptr || block_.last_key.data != nullptr;
    for (int64_t head = 0, row = 0; head < block_.heads; ++head) {
      for (int64_t query = 0; query < block_.queries; ++query, ++row) {
        const auto bound = [&](const HeadMatrices& x, int64_t otherwise) {
          if (x.data == nullptr) return otherwise;
          return *reinterpret_cast<const int64_t*>(x.from(head, query).data);
        };
        KeySpan& span = spans_[row];
        span = {std::clamp<int64_t>(bound(block_.first_key, 0), 0, block_.keys),
                std::clamp<int64_t>(bound(block_.last_key, block_.keys), -1, block_.keys - 1) + 1};
        if (mask_hides()) {
          const HeadMatrices mask = block_.mask.from(head, query);
          const bool is_repeat = mask.data == last_mask.data && !has_bounds;
          span = is_repeat ? spans_[row - 1] : shown_within<T>(mask, span);
          last_mask = mask;
        }
        all = all.joined(span);
      }
    }
    return all;
  }

  void read_rows(const RowTable<T>& table, const HeadMatrices& x, int64_t column, int64_t count) {
    for (int64_t head = 0; head < block_.heads; ++head) {
      read_matrix<T>(table.from(head * block_.queries), x.from(head, 0, column), block_.queries,
                     count);
    }
  }

  [[gnu::noinline]] void read_queries() {
    fetch(span_);
    std::fill_n(queries_.data, pitch_ * width_, 0);
    if (block_.mask.data != nullptr) std::fill_n(mask_.data, pitch_ * kChunk, 0);
    read_rows(queries_, block_.query, 0, block_.width);
    // Scaling down comes first and scaling up last, so that neither makes a score overflow.
    const T scale = scales_queries_ ? T(block_.scale) : 1;
    for_each_vector<T>(pitch_ * width_, [data = queries_.data, scale](auto at) {
      at.write(data, at.read(data) * scale);
    });
  }

  // Prefetches the keys and values of a span, up to a chunk of them.
  void fetch(KeySpan span) const {
    span = span.within({span.begin, span.begin + kChunk});
    prefetch_rows(block_.key, span, block_.width);
    prefetch_rows(block_.value, span, block_.features);
  }

  // Returns the chunk's keys or values, in rows that are padded with zeros.
  StoredRows read_chunk(const HeadMatrices& x, int64_t columns, T* room) const {
    const HeadMatrices source = x.from(0, chunk_.begin);
    const int64_t pitch = padded<T>(columns);
    const int64_t count = chunk_.end - chunk_.begin;
    if (has_few_ && !takes_care() && x.column_stride == 1 && pitch == columns) {
      return {source.data, x.half, x.row_stride, count, pitch, chunk_.end < span_.end ? kChunk : 0};
    }
    const int64_t filled = pitch == columns ? count : 0;
    std::fill(room + filled * pitch, room + round_up(count, kTileHeight) * pitch, 0);
    read_matrix<T>({room, pitch, 1}, source, count, columns);
    return {room, HalfKind::None, pitch, count, pitch, 0};
  }

  // Returns whether all results are finite.
  bool attend_to_span() {
    std::fill_n(sums_.data, pitch_ * features_, 0);
    std::fill_n(peaks_, pitch_, std::numeric_limits<T>::lowest());
    std::fill_n(totals_, pitch_, 0);
    for (int64_t begin = span_.begin; begin < span_.end; begin += kChunk) {
      chunk_ = span_.within({begin, begin + kChunk});
      keys_ = read_chunk(block_.key, block_.width, key_room_);
      values_ = read_chunk(block_.value, block_.features, value_room_);
      if (takes_care()) {
        const auto is_special = [](T value) { return !std::isfinite(value); };
        std::replace_if(value_room_, value_room_ + (chunk_.end - begin) * features_, is_special, 0);
      }
      if (block_.mask.data != nullptr) read_rows(mask_, block_.mask, begin, chunk_.end - begin);
      has_few_ ? add_chunk_by_rows() : add_chunk_by_lanes();
      if (takes_care()) add_special_values();
    }
    return finish();
  }

  // Turns products into scores, but for the rows' spans. They are `step` elements apart.
  [[gnu::noinline]] void adjust(T* scores, int64_t count, int64_t step) const {
    const auto each = [=](auto formula) {
      for (T* at = scores; at != scores + count * step; at += step)
        store(at, formula(load(at), at));
    };
    if (!scales_queries_) each([scale = T(block_.scale)](auto x, T*) { return x * scale; });
    if (block_.softcap != 0) {
      each([cap = T(block_.softcap)](auto x, T*) { return vector_tanh(x / cap) * cap; });
    }
    if (block_.mask.data == nullptr) return;
    each([fill = Vec<T>(T(block_.fill)), to_mask = mask_.data - scores_.data](auto x, T* at) {
      const Vec<T> added = load(at + to_mask);
      return xsimd::select(added == -kInfinity<T>, fill, x + added);
    });
  }

  // Turns scores into weights, and returns their sum in each lane.
  [[gnu::flatten, gnu::noinline]] Vec<T> exponentiate(T* scores, int64_t count, int64_t step,
                                                      Vec<T> peak) const {
    Vec<T> total(T(0));
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      const Vec<T> weights = exp_of_negative(load(scores + i * step) - peak);
      store(scores + i * step, weights);
      total += weights;
    }
    for (int64_t i = 0; takes_care() && i < count; ++i) {
      store(scores + i * step, load(scores + i * step) * headroom_);
    }
    return total;
  }

  // A NaN may be missed here, but it then propagates through the sum.
  static Vec<T> largest(const T* scores, int64_t count, int64_t step, Vec<T> peak) {
    Vec<T> other = peak;
    for (int64_t i = 0; i < count; i += 2) {
      peak = xsimd::max(peak, load(scores + i * step));
      other = xsimd::max(other, load(scores + std::min(i + 1, count - 1) * step));
    }
    return xsimd::max(peak, other);
  }

  [[gnu::noinline]] void add_chunk_by_rows() {
    Products::score_rows(scores_.data, kChunk, queries_.data, rows_, keys_);
    const int64_t vectors = ceil_div(keys_.count, kLanes<T>);
    T decays[kLanes<T>] = {};
    for (int64_t row = 0; row < rows_; ++row) {
      T* const scores = scores_.at(row);
      const auto hide = [&](int64_t begin, int64_t end) {
        for (int64_t i = std::max<int64_t>(begin, 0); i < std::min(end, vectors * kLanes<T>); ++i) {
          scores[i] = -kInfinity<T>;
        }
      };
      adjust(scores, vectors, kLanes<T>);
      hide(0, spans_[row].begin - chunk_.begin);
      hide(std::min(spans_[row].end, chunk_.end) - chunk_.begin, kChunk);
      const T peak = fold_lanes<T>(largest(scores, vectors, kLanes<T>, peaks_[row]),
                                   [](auto a, auto b) { return xsimd::max(a, b); });
      decays[row] = exp_of_negative(Vec<T>(std::exchange(peaks_[row], peak) - peak)).first();
      const T total = fold_lanes<T>(exponentiate(scores, vectors, kLanes<T>, peak), std::plus());
      totals_[row] = totals_[row] * decays[row] + total;
    }
    Products::mix_rows(sums_.data, decays, scores_.data, kChunk, rows_, values_);
  }

  void add_chunk_by_lanes() {
    for (int64_t row = 0; row < pitch_;) {
      // A tile of one vector cannot keep the multipliers busy, so four are taken as two and two.
      const int64_t left = (pitch_ - row) / kLanes<T>;
      const int64_t vectors = left == kTileVectors + 1 ? 2 : std::min(left, kTileVectors);
      add_panel(row, vectors);
      row += vectors * kLanes<T>;
    }
  }

  [[gnu::noinline]] void add_panel(int64_t first_row, int64_t vectors) {
    const int64_t end_row = first_row + vectors * kLanes<T>;
    KeySpan any{0, 0};
    KeySpan all = chunk_;
    for (int64_t row = first_row; row < std::min(end_row, rows_); ++row) {
      any = any.joined(spans_[row].within(chunk_));
      all = all.within(spans_[row]);
    }
    if (any.is_empty()) return;
    const int64_t count = any.end - chunk_.begin;
    T decays[kTileVectors * kLanes<T>];
    std::fill(std::begin(decays), std::end(decays), 1);
    for (int64_t done = 0; done == 0 || done < block_.width; done += kLongestSum) {
      Products::multiply(vectors, key_room_ + done, width_, 1, queries_.at(first_row, done),
                         scores_.at(first_row), pitch_, count,
                         std::min(kLongestSum, block_.width - done), done > 0 ? decays : nullptr);
    }
    for (int64_t row = first_row; row < end_row; row += kLanes<T>) {
      T* const scores = scores_.at(row);
      // The softmax leaves the memory idle, so each vector fetches its share of the next chunk.
      const auto share = [&](int64_t at) { return chunk_.end + at * kChunk / pitch_; };
      fetch(span_.within({share(row), share(row + kLanes<T>)}));
      adjust(scores, count, pitch_);
      if (all.begin > chunk_.begin || all.end < any.end) hide_outside_spans(row, count);
      const Vec<T> peak = largest(scores, count, pitch_, load(peaks_ + row));
      const Vec<T> decay = exp_of_negative(load(peaks_ + row) - peak);
      const Vec<T> total = exponentiate(scores, count, pitch_, peak);
      store(totals_ + row, xsimd::fma(load(totals_ + row), decay, total));
      store(peaks_ + row, peak);
      store(decays + row - first_row, decay);
    }
    Products::multiply(vectors, value_room_, 1, features_, scores_.at(first_row),
                       sums_.at(first_row), pitch_, block_.features, count, decays);
  }

  // For one vector of rows.
  void hide_outside_spans(int64_t first_row, int64_t count) const {
    T begins[kLanes<T>];
    T ends[kLanes<T>];
    for (int64_t i = 0; i < kLanes<T>; ++i) {
      const KeySpan span = spans_[std::min(first_row + i, rows_ - 1)];
      begins[i] = T(span.begin - chunk_.begin), ends[i] = T(span.end - chunk_.begin);
    }
    const int64_t pitch = pitch_;
    Vec<T> key(T(0));
    for (T* at = scores_.at(first_row); count > 0; --count, at += pitch, key += T(1)) {
      const auto is_shown = (key >= load(begins)) & (key < load(ends));
      store(at, xsimd::select(is_shown, load(at), Vec<T>(-kInfinity<T>)));
    }
  }

  // Adds the values that are not finite to the rows that see them.
  void add_special_values() const {
    const int64_t count = chunk_.end - chunk_.begin;
    read_matrix<T>({value_room_, features_, 1}, block_.value.from(0, chunk_.begin), count,
                   block_.features);
    for (int64_t at = 0; at < count * features_; ++at) {
      if (std::isfinite(value_room_[at])) continue;
      const int64_t key = at / features_;
      for (int64_t row = 0; row < rows_; ++row) {
        if (chunk_.begin + key < spans_[row].begin || chunk_.begin + key >= spans_[row].end ||
            (mask_hides() && *mask_.at(row, key) == -kInfinity<T>)) {
          continue;
        }
        *sums_.at(row, at % features_) += *scores_.at(row, key) * value_room_[at];
      }
    }
  }

  [[gnu::noinline]] bool finish() const {
    const int64_t features = block_.features;
    copy_tile({result_.values, features, 1}, sums_.from(0), rows_, features, sizeof(T));
    std::copy_n(peaks_, rows_, result_.peaks);
    std::copy_n(totals_, rows_, result_.totals);
    Vec<T> zeros(T(0));
    for (int64_t row = 0; row < rows_; ++row) {
      T* const output = result_.values + row * features;
      const T factor = totals_[row] == 0 ? 0 : 1 / (totals_[row] * headroom_);
      for_each_vector<T>(features, [&](auto at) {
        const Vec<T> values = at.read(output) * factor;
        at.write(output, values);
        zeros = zeros | (values - values);
      });
    }
    return xsimd::all(zeros == T(0));
  }

  const AttentionBlock& block_;
  Attended<T> result_;
  int64_t rows_;
  bool has_few_;
  int64_t pitch_;  // The rows, with any idle lanes.
  int64_t width_;  // These two are padded.
  int64_t features_;
  bool scales_queries_;
  T headroom_ = 1;  // A factor on the weights.
  RowTable<T> queries_;
  RowTable<T> sums_;
  RowTable<T> scores_;
  RowTable<T> mask_;
  T* key_room_;
  T* value_room_;
  KeySpan span_{};  // The keys of this part.
  KeySpan chunk_{};
  StoredRows keys_{};
  StoredRows values_{};
  KeySpan spans_[kMostRows];
  T peaks_[kMostRows];
  T totals_[kMostRows];
};

}  // namespace

template <class T>
int64_t AttentionLoop<T>::workspace_size(const AttentionBlock& block) {
  const int64_t columns = padded<T>(block.width) + padded<T>(block.features);
  return round_up(round_up(block.rows(), kLanes<T>) * (columns + 2 * kChunk) + kChunk * columns,
                  64);
}

template <class T>
void AttentionLoop<T>::attend(const AttentionBlock& block, int64_t part, int64_t parts,
                              Attended<T> result, T* workspace) {
  Attender<T>(block, result, workspace).attend(part, parts);
}

template struct AttentionLoop<float>;
template struct AttentionLoop<double>;

}  // namespace oarlock_cpu
