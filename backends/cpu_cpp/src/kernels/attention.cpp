// fused_attention. A block of queries at a time, so that its scores never leave the cache.
#include "kernels/attention.h"

#include "kernels/families.h"
#include "loops/axes.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kFewestQueries = 24;
constexpr int64_t kMostQueries = 48;
constexpr int64_t kScoreBytes = 24 << 10;
// With fewer queries, keys and values are read in place, not packed.
constexpr int64_t kPacksKeysFrom = 5;
constexpr int64_t kPacksValuesFrom = 13;

template <class T>
class Attention {
 public:
  explicit Attention(const OarlockCall* call) : scale_(T(attribute(call, "scale").real)) {
    const OarlockTensor& query = *call->inputs[0];
    const OarlockTensor& key = *call->inputs[1];
    const OarlockTensor& value = *call->inputs[2];
    const OarlockTensor* mask = call->inputs[3];
    const int last = query.ndim - 1;
    const auto mask_step = [&](int axis) { return mask_stride(mask, query.ndim, axis); };
    for (int axis = 0; axis < last - 1; ++axis) {
      heads_.add(query.shape[axis],
                 {query.strides[axis], key.strides[axis], value.strides[axis], mask_step(axis)});
    }
    mask_ = {data_of<T>(mask), mask_step(last - 1), mask_step(last)};
    queries_ = query.shape[last - 1];
    keys_ = key.shape[last - 1];

    const int64_t most = kScoreBytes / int64_t{sizeof(T)} / keys_;
    const int64_t rows =
        even_step(queries_, std::clamp(most, kFewestQueries, kMostQueries) / 12 * 12, 12);
    const int64_t features = value.shape[last];
    // The extra vector avoids L1 cache set conflicts between rows.
    const int64_t pitch = round_up(keys_, kPanel<T>) + kPanel<T>;
    scoring_ = {
        matrix_of<T>(query), matrix_of<T>(key).transposed(), nullptr, nullptr, pitch, rows, keys_,
        query.shape[last]};
    mixing_ = {{nullptr, pitch, 1},
               matrix_of<T>(value),
               nullptr,
               data_of<T>(call->outputs[0]),
               features,
               rows,
               features,
               keys_};
  }

  int32_t run(const OarlockCall* call) {
    const auto room = [](int64_t size) { return round_up(size, 64); };
    const bool packs_keys = queries_ >= kPacksKeysFrom && scoring_.depth > 0;
    const bool packs_values = queries_ >= kPacksValuesFrom;
    const int64_t key_room = packs_keys ? room(packed_size(scoring_)) : 0;
    const int64_t value_room = packs_values ? room(packed_size(mixing_)) : 0;
    const int64_t score_room = room(scoring_.rows * scoring_.pitch);
    // Packed keys are padded, so their scores can be stored as whole vectors.
    if (packs_keys) scoring_.columns = round_up(keys_, kLanes<T>);
    const Gemm<T> scorer(scoring_, 1, packs_keys);
    const Gemm<T> mixer(mixing_, 1, packs_values);
    const int64_t size = key_room + value_room + score_room +
                         room(std::max({scorer.workspace_size(), mixer.workspace_size(), keys_}));
    T* const memory = scratch<T>(call, size * call->num_threads);
    if (memory == nullptr) return OARLOCK_MEMORY_ERROR;

    const int64_t blocks = ceil_div(queries_, scoring_.rows);
    const int64_t work = work_of(scoring_) + work_of(mixing_) + scoring_.rows * (128 + 5 * keys_);
    // A head is packed again by each task that has some of its blocks.
    const int64_t together =
        heads_.size() >= 4 * int64_t{call->num_threads} ? blocks : std::min<int64_t>(blocks, 4);
    const auto run_blocks = [&](int64_t begin, int64_t end, int worker) {
      T* const packed_keys = memory + worker * size;
      T* const packed_values = packed_keys + key_room;
      T* const scores = packed_values + value_room;
      T* const workspace = scores + score_room;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t head = task / blocks;
        const int64_t row = task % blocks * scoring_.rows;
        const auto [query, key, value, mask] = heads_.offsets(head);
        Product<T> scoring = scoring_;
        Product<T> mixing = mixing_;
        scoring.rows = mixing.rows = std::min(scoring_.rows, queries_ - row);
        scoring.a.data += query + row * scoring.a.row_stride;
        scoring.b.data += key;
        mixing.a.data = scoring.output = scores;
        mixing.b.data += value;
        mixing.output += (head * queries_ + row) * mixing.pitch;
        if (packs_keys) scoring.packed_b = packed_keys;
        if (packs_values) mixing.packed_b = packed_values;
        if (task == begin || row == 0) {
          if (packs_keys) pack_b(packed_keys, scoring.b, scoring.depth, keys_);
          if (packs_values) pack_b(packed_values, mixing.b, keys_, mixing.columns);
        }

        T totals[kMostQueries];
        scorer.multiply(scoring, workspace);
        Matrix<T> block_mask = mask_;
        block_mask.data += mask + row * mask_.row_stride;
        weigh<false>(scoring, keys_, block_mask, scale_, workspace, totals);
        mixer.multiply(mixing, workspace);
        if (divide_rows(mixing, totals)) continue;
        scorer.multiply(scoring, workspace);
        weigh<true>(scoring, keys_, block_mask, scale_, workspace, totals);
        allocating(call, [&] { mix_with_care(mixing, scores, block_mask, totals); });
      }
    };
    parallel_for(call, heads_.size() * blocks, round_up(grain_for(work), together), run_blocks);
    return OARLOCK_OK;
  }

 private:
  // Returns whether all the results are finite.
  static bool divide_rows(const Product<T>& mixing, const T* totals) {
    Vec<T> zeros(T(0));
    for (int64_t i = 0; i < mixing.rows; ++i) {
      T* const output = mixing.output + i * mixing.pitch;
      const T factor = 1 / totals[i];
      for_each_vector<T>(mixing.columns, [&](auto at) {
        const Vec<T> values = at.read(output) * factor;
        at.write(output, values);
        zeros = zeros | (values - values);
      });
    }
    return xsimd::all(zeros == T(0));
  }

  // It also brings each row's total below 1, exactly, so that huge values do not overflow.
  static void mix_with_care(const Product<T>& mixing, T* weights, Matrix<T> mask, T* totals) {
    for (int64_t i = 0; i < mixing.rows; ++i) {
      if (!std::isfinite(totals[i])) continue;
      const T factor = std::ldexp(T(0.5), -std::ilogb(totals[i]));
      T* const row = weights + i * mixing.a.row_stride;
      for (int64_t j = 0; j < mixing.depth; ++j) row[j] *= factor;
      totals[i] *= factor;
    }
    multiply_shown(mixing,
                   [&](int64_t query, int64_t key) { return !is_hidden(mask, query, key); });
    divide_rows(mixing, totals);
  }

  T scale_;
  Axes<4> heads_;  // Strides in the query, key, value and mask.
  Matrix<T> mask_;
  int64_t queries_;
  int64_t keys_;
  // The two products of the first block.
  Product<T> scoring_;
  Product<T> mixing_;
};

template <class T>
int32_t fused_attention(const OarlockCall* call) {
  const OarlockTensor& key = *call->inputs[1];
  const int64_t keys = key.shape[key.ndim - 2];
  // A broadcast view can be so long that the size of its working memory would overflow.
  if (std::max({keys, size_of(key), size_of(*call->inputs[2])}) > int64_t{1} << 44) {
    return call->host->fail(call, OARLOCK_MEMORY_ERROR, "key or value is too large");
  }
  if (keys > 0) return Attention<T>(call).run(call);
  std::fill_n(data_of<T>(call->outputs[0]), size_of(*call->outputs[0]), 0);
  return OARLOCK_OK;
}

}  // namespace

void add_attention(KernelTable& table) {
  table.add_each<Floats>("fused_attention", OARLOCK_KERNEL_STRIDED,
                         [](auto type) { return fused_attention<ElementOf<decltype(type)>>; });
}

}  // namespace oarlock_cpu
