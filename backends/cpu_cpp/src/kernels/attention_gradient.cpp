// fused_attention_grad. The attention weights are recomputed for a block of queries at a time, in
// cache, and only up to the last key that the mask lets the block see.
#include "kernels/attention.h"
#include "kernels/families.h"
#include "loops/axes.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kFewestQueries = 48;
constexpr int64_t kMostQueries = 96;
constexpr int64_t kScoreBytes = 96 << 10;

int64_t room(int64_t size) { return round_up(size, 64); }

template <class T>
class AttentionGradient {
 public:
  explicit AttentionGradient(const OarlockCall* call) : scale_(T(attribute(call, "scale").real)) {
    const OarlockTensor* const* inputs = call->inputs;
    const int rank = inputs[0]->ndim;
    const auto mask_step = [&](int axis) { return mask_stride(inputs[4], rank, axis); };
    for (int axis = 0; axis < rank - 2; ++axis) {
      heads_.add(inputs[0]->shape[axis],
                 {inputs[0]->strides[axis], inputs[1]->strides[axis], inputs[2]->strides[axis],
                  inputs[3]->strides[axis], mask_step(axis)});
    }
    first_ = {matrix_of<T>(*inputs[0]),
              matrix_of<T>(*inputs[1]),
              matrix_of<T>(*inputs[2]),
              matrix_of<T>(*inputs[3]),
              {data_of<T>(inputs[4]), mask_step(rank - 2), mask_step(rank - 1)},
              data_of<T>(call->outputs[0]),
              data_of<T>(call->outputs[1]),
              data_of<T>(call->outputs[2])};
    queries_ = inputs[1]->shape[rank - 2];
    width_ = inputs[1]->shape[rank - 1];
    keys_ = inputs[3]->shape[rank - 2];
    features_ = inputs[3]->shape[rank - 1];
    const int64_t most =
        std::clamp(kScoreBytes / int64_t{sizeof(T)} / keys_, kFewestQueries, kMostQueries);
    rows_ = std::min(queries_, even_step(queries_, most / 12 * 12, 12));
    // The extra panel avoids L1 cache set conflicts between rows.
    pitch_ = round_up(keys_, kPanel<T>) + kPanel<T>;
  }

  int32_t run(const OarlockCall* call) const {
    const int64_t sizes[] = {room(pitch_ * width_), room(pitch_ * features_), room(rows_ * pitch_),
                             room(keys_ * std::max(width_, features_)), workspace_size()};
    const int64_t size = sizes[0] + sizes[1] + 2 * sizes[2] + sizes[3] + sizes[4];
    T* const memory = scratch<T>(call, size * call->num_threads);
    if (memory == nullptr) return OARLOCK_MEMORY_ERROR;
    const double work = double(queries_) * double(keys_ + 32) * double(8 + width_);
    parallel_each(
        call, heads_.size(), int64_t(std::min(work, 1e15)), [&](int64_t index, int worker) {
          T* next = memory + worker * size;
          const auto take = [&](int part) { return std::exchange(next, next + sizes[part]); };
          const Buffers buffers{take(0), take(1), take(2), take(2), take(3), take(4)};
          run_head(call, head_at(index), buffers);
        });
    return OARLOCK_OK;
  }

 private:
  struct Head {
    Matrix<T> dy, query, key, value, mask;
    T *query_grad, *key_grad, *value_grad;
  };

  // A thread's workspace. `grads` are the gradients of the weights, and then of the scores.
  struct Buffers {
    T *packed_keys, *packed_values, *weights, *grads, *addend, *workspace;
  };

  struct Block {
    Product<T> scores, weight_grad, query_grad, key_grad, value_grad;
  };

  Head head_at(int64_t index) const {
    const auto [dy, query, key, value, mask] = heads_.offsets(index);
    Head head = first_;
    head.dy.data += dy;
    head.query.data += query;
    head.key.data += key;
    head.value.data += value;
    head.mask.data += mask;
    head.query_grad += index * queries_ * width_;
    head.key_grad += index * keys_ * width_;
    head.value_grad += index * keys_ * features_;
    return head;
  }

  // The products for the queries from `row` on, and the first `seen` keys.
  Block block_at(const Head& head, const Buffers& buffers, int64_t row, int64_t seen) const {
    const int64_t rows = std::min(rows_, queries_ - row);
    const int64_t padded = round_up(seen, kLanes<T>);  // As the packed keys and values are.
    const Matrix<T> query = head.query.from(row, 0);
    const Matrix<T> dy = head.dy.from(row, 0);
    const Matrix<T> weights{buffers.weights, pitch_, 1};
    const Matrix<T> grads{buffers.grads, pitch_, 1};
    Block block{
        {query, head.key.transposed(), nullptr, buffers.weights, pitch_, rows, padded, width_},
        {dy, head.value.transposed(), nullptr, buffers.grads, pitch_, rows, padded, features_},
        {grads, head.key, nullptr, head.query_grad + row * width_, width_, rows, width_, seen},
        {grads.transposed(), query, nullptr, head.key_grad, width_, seen, width_, rows},
        {weights.transposed(), dy, nullptr, head.value_grad, features_, seen, features_, rows}};
    block.scores.packed_b = buffers.packed_keys;
    block.weight_grad.packed_b = buffers.packed_values;
    return block;
  }

  // Enough for any block, however many keys it sees.
  int64_t workspace_size() const {
    int64_t size = keys_;  // For a row of the mask.
    for (const int64_t row : {int64_t{0}, (queries_ - 1) / rows_ * rows_}) {
      for (int64_t seen = kPanel<T>; seen < keys_ + kPanel<T>; seen += kPanel<T>) {
        const Block block = block_at(first_, {}, row, std::min(seen, keys_));
        for (const Product<T>* product : {&block.scores, &block.weight_grad}) {
          size = std::max(size, gemm_for(*product, true).workspace_size());
        }
        for (const Product<T>* product : {&block.query_grad, &block.key_grad, &block.value_grad}) {
          if (product->columns > 0) size = std::max(size, gemm_for(*product).workspace_size());
        }
      }
    }
    return room(size);
  }

  static Gemm<T> gemm_for(const Product<T>& product, bool is_packed = false) {
    return {product, 1, is_packed && product.depth > 0};
  }

  // How many keys the queries from `row` on need: whole panels, or all of them.
  int64_t keys_seen(const Matrix<T>& mask, int64_t row, T* spare_row) const {
    if (mask.data == nullptr) return keys_;
    int64_t seen = kPanel<T>;
    for (int64_t i = std::min(row + rows_, queries_) - 1; i >= row && seen < keys_; --i) {
      const T* const added = mask_row(mask, i, keys_, spare_row);
      const auto is_shown = [=](auto at) {
        return xsimd::select(at.read(added) == -kInfinity<T>, Vec<T>(T(0)), Vec<T>(T(1)));
      };
      const auto larger = [](auto a, auto b) { return xsimd::max(a, b); };
      if (fold_vectors<T>(seen, keys_, 0, is_shown, larger) == 0) continue;
      for (seen = keys_; added[seen - 1] == -kInfinity<T>;) --seen;
      seen = round_up(seen, kPanel<T>);
    }
    return std::min(seen, keys_);
  }

  void run_head(const OarlockCall* call, const Head& head, const Buffers& buffers) const {
    if (width_ > 0) pack_b(buffers.packed_keys, head.key.transposed(), width_, keys_);
    if (features_ > 0) pack_b(buffers.packed_values, head.value.transposed(), features_, keys_);
    for (int64_t row = 0; row < queries_; row += rows_) {
      const Matrix<T> mask = head.mask.from(row, 0);
      const Block block =
          block_at(head, buffers, row, keys_seen(head.mask, row, buffers.workspace));
      const Product<T>& query_grad = block.query_grad;
      const auto multiply = [&](const Product<T>& product) {
        if (product.columns > 0) gemm_for(product).multiply(product, buffers.workspace);
      };
      find_score_grads<false>(block, mask, buffers);
      multiply(query_grad);
      // Whatever is not finite in the block reaches the gradient of its queries.
      if (mask.data == nullptr ||
          (width_ > 0 && are_finite(query_grad.output, query_grad.rows * width_))) {
        add_up(block.key_grad, row == 0, buffers, multiply);
      } else {
        allocating(call, [&] { run_with_care(block, mask, row == 0, buffers); });
      }
      add_up(block.value_grad, row == 0, buffers, multiply);
    }
  }

  // Leaves weights from which the gradient of the values follows as usual.
  void run_with_care(const Block& block, Matrix<T> mask, bool is_first,
                     const Buffers& buffers) const {
    find_score_grads<true>(block, mask, buffers);
    // A query or key that is shown and not finite has already made the scores' gradients NaN.
    const auto multiply_finite = [](const Product<T>& product) {
      if (product.columns > 0) multiply_shown(product, [](int64_t, int64_t) { return false; });
    };
    multiply_finite(block.query_grad);
    add_up(block.key_grad, is_first, buffers, multiply_finite);
  }

  // Fills the buffers. With care, it clears what is hidden, and the rows whose `dy` is all zeros.
  template <bool TakesCare>
  void find_score_grads(const Block& block, Matrix<T> mask, const Buffers& buffers) const {
    const int64_t seen = block.query_grad.depth;
    T totals[kMostQueries];
    gemm_for(block.scores, true).multiply(block.scores, buffers.workspace);
    weigh<TakesCare>(block.scores, seen, mask, scale_, buffers.workspace, totals);
    gemm_for(block.weight_grad, true).multiply(block.weight_grad, buffers.workspace);
    for (int64_t i = 0; i < block.scores.rows; ++i) {
      T* const weights = buffers.weights + i * pitch_;
      T* const grads = buffers.grads + i * pitch_;
      const auto clear = [&] {
        bool is_unused = true;
        for (int64_t j = 0; j < features_; ++j) is_unused &= *block.weight_grad.a.at(i, j) == 0;
        for (int64_t j = 0; j < seen; ++j) {
          if (is_unused || is_hidden(mask, i, j)) weights[j] = grads[j] = 0;
        }
      };
      if (TakesCare) clear();
      through_softmax(weights, grads, seen, totals[i]);
      if (TakesCare) clear();
    }
  }

  // Scales a row of weights to add up to 1, and turns their gradients into those of the products.
  [[gnu::flatten]] void through_softmax(T* weights, T* grads, int64_t length, T total) const {
    const T factor = 1 / total;
    const T scale = scale_;
    const T mean = factor * T(sum_vectors<T>(length, [=](auto at) {
                     return load(weights + at.offset) * load(grads + at.offset);
                   }));
    for (int64_t i = 0; i < length; i += kLanes<T>) {
      const Vec<T> weight = load(weights + i) * factor;
      store(weights + i, weight);
      store(grads + i, weight * (load(grads + i) - mean) * scale);
    }
  }

  // Adds a block's share to a gradient that has a row for each key.
  template <class Multiply>
  void add_up(Product<T> share, bool is_first, const Buffers& buffers, Multiply multiply) const {
    if (share.columns == 0) return;
    T* const total = share.output;
    const int64_t size = share.rows * share.columns;
    if (!is_first) share.output = buffers.addend;
    multiply(share);
    if (is_first) return std::fill(total + size, total + keys_ * share.columns, T(0));
    const T* const addend = buffers.addend;
    for_each_vector<T>(size, [=](auto at) { at.write(total, at.read(total) + at.read(addend)); });
  }

  T scale_;
  Axes<5> heads_;  // Strides in dy, the query, the key, the value and the mask.
  Head first_;
  int64_t queries_;
  int64_t keys_;
  int64_t width_;
  int64_t features_;
  int64_t rows_;  // In a block.
  int64_t pitch_;
};

template <class T>
int32_t fused_attention_grad(const OarlockCall* call) {
  const int axis = call->inputs[1]->ndim - 2;
  if (call->inputs[1]->shape[axis] > 0 && call->inputs[2]->shape[axis] > 0) {
    return AttentionGradient<T>(call).run(call);
  }
  for (int32_t i = 0; i < call->num_outputs; ++i) {
    std::fill_n(data_of<T>(call->outputs[i]), size_of(*call->outputs[i]), 0);
  }
  return OARLOCK_OK;
}

}  // namespace

void add_attention_gradient(KernelTable& table) {
  table.add_each<Floats>("fused_attention_grad", OARLOCK_KERNEL_STRIDED,
                         [](auto type) { return fused_attention_grad<ElementOf<decltype(type)>>; });
}

}  // namespace oarlock_cpu
