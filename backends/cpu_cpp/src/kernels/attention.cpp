// fused_attention and fused_grouped_attention: cutting them into blocks, and sharing those out.
#include "kernels/attention.h"

#include <string_view>

#include "kernels/families.h"
#include "loops/attention_blocks.h"
#include "loops/axes.h"
#include "loops/conversion.h"
#include "support/copy_bytes.h"

namespace oarlock_cpu {
namespace {

// With fewer blocks than this, as in decoding, their keys are cut into parts too.
constexpr int64_t kWantedTasks = 24;
constexpr int64_t kKeysPerPart = 96;

enum Operand : uint8_t { kQuery, kKey, kValue, kMask, kFirstKey, kLastKey, kOutput, kOperands };

enum class ZeroRows : uint8_t { None, Hidden, NotANumber };

struct Settings {
  bool heads_first = true;
  double softcap = 0;
  double fill = -kInfinity<double>;
  ZeroRows zero_rows = ZeroRows::None;
};

template <class T>
class Attention {
 public:
  Attention(const OarlockCall* call, const Settings& settings) : zero_rows_(settings.zero_rows) {
    std::array<const OarlockTensor*, kOperands> tensors{};
    std::copy_n(call->inputs, call->num_inputs, tensors.begin());
    const OarlockTensor& output = *(tensors[kOutput] = call->outputs[0]);
    narrow_ = is_half(output) ? narrowing_loop(output) : nullptr;
    const int rank = output.ndim;
    const auto stride = [&](int i, int axis) { return mask_stride(tensors[i], rank, axis); };
    for (int axis = 0; axis < rank - 3; ++axis) {
      typename Axes<kOperands>::Offsets strides;
      for (int i = 0; i < kOperands; ++i) strides[i] = stride(i, axis);
      batch_.add(output.shape[axis], strides);
    }
    const int head_axis = settings.heads_first ? rank - 3 : rank - 2;
    const int row_axis = settings.heads_first ? rank - 2 : rank - 3;
    for (int i = 0; i < kOperands; ++i) {
      if (tensors[i] == nullptr) continue;
      const bool is_like_scores = i >= kMask && i <= kLastKey;
      operands_[i] = {data_of<char>(tensors[i]), stride(i, is_like_scores ? rank - 3 : head_axis),
                      stride(i, is_like_scores ? rank - 2 : row_axis), stride(i, rank - 1),
                      itemsize_of(*tensors[i])};
      if (!is_half(*tensors[i])) continue;
      operands_[i].half =
          tensors[i]->dtype.code == OARLOCK_TYPE_BFLOAT ? HalfKind::Brain : HalfKind::Float;
    }
    const OarlockTensor& key = *tensors[kKey];
    shared_heads_ = rank > 2 ? key.shape[head_axis] : 1;
    group_ = rank > 2 ? output.shape[head_axis] / shared_heads_ : 1;
    queries_ = output.shape[row_axis];
    whole_.queries = even_step(queries_, Blocks::kMostRows, Blocks::kRowUnit);
    whole_.heads = even_step(group_, Blocks::kMostRows / whole_.queries, 1);
    whole_.keys = key.shape[row_axis];
    whole_.width = key.shape[rank - 1];
    whole_.features = output.shape[rank - 1];
    whole_.scale = attribute(call, "scale").real;
    whole_.softcap = settings.softcap;
    whole_.fill = T(settings.fill);
  }

  int32_t run(const OarlockCall* call) const {
    const int64_t blocks = batch_.size() * shared_heads_ * ceil_div(group_, whole_.heads) *
                           ceil_div(queries_, whole_.queries);
    const int64_t most_parts =
        whole_.rows() < 2 * Blocks::kRowUnit ? kWantedTasks : kWantedTasks / 4;
    const int64_t parts =
        std::max<int64_t>(std::min(ceil_div(whole_.keys, kKeysPerPart), most_parts / blocks), 1);
    const int64_t workspace_size = Blocks::workspace_size(whole_);
    const int64_t results = parts > 1 ? blocks * parts : call->num_threads;
    T* const memory =
        scratch<T>(call, workspace_size * call->num_threads + results * result_size());
    if (memory == nullptr) return OARLOCK_MEMORY_ERROR;
    T* const result_memory = memory + workspace_size * call->num_threads;

    const double work = double(whole_.rows() + 8) * double(whole_.keys) / double(parts) *
                        double(whole_.width + whole_.features + 24) / 6;
    const auto attend = [&](int64_t task, int worker) {
      const auto [block, output] = block_at(task / parts);
      T* const result = result_memory + (parts > 1 ? task : worker) * result_size();
      Blocks::attend(block, task % parts, parts, result_at(result),
                     memory + worker * workspace_size);
      if (parts == 1) write(block, output, result_at(result));
    };
    parallel_each(call, blocks * parts, 1024 + int64_t(std::min(work, 1e15)), attend);
    for (int64_t index = 0; parts > 1 && index < blocks; ++index) {
      const auto [block, output] = block_at(index);
      T* const first = result_memory + index * parts * result_size();
      for (int64_t part = 1; part < parts; ++part) {
        merge(result_at(first), result_at(first + part * result_size()), block.rows());
      }
      write(block, output, result_at(first));
    }
    return OARLOCK_OK;
  }

 private:
  using Blocks = AttentionLoop<T>;

  int64_t result_size() const { return round_up(whole_.rows() * (whole_.features + 2), 64); }

  Attended<T> result_at(T* memory) const {
    T* const peaks = memory + whole_.rows() * whole_.features;
    return {memory, peaks, peaks + whole_.rows()};
  }

  // Returns it with its part of the output.
  std::pair<AttentionBlock, HeadMatrices> block_at(int64_t index) const {
    const auto next = [&](int64_t length, int64_t step) {
      const int64_t count = ceil_div(length, step);
      return std::exchange(index, index / count) % count * step;
    };
    const int64_t query = next(queries_, whole_.queries);
    const int64_t member = next(group_, whole_.heads);
    const int64_t shared = next(shared_heads_, 1);
    const auto offsets = batch_.offsets(index);
    const auto at = [&](Operand i) {
      const HeadMatrices x = operands_[i].moved(offsets[i]);
      return i == kKey || i == kValue ? x.from(shared, 0) : x.from(shared * group_ + member, query);
    };
    AttentionBlock block = whole_;
    block.query = at(kQuery), block.key = at(kKey), block.value = at(kValue);
    block.mask = at(kMask), block.first_key = at(kFirstKey), block.last_key = at(kLastKey);
    block.heads = std::min(whole_.heads, group_ - member);
    block.queries = std::min(whole_.queries, queries_ - query);
    return {block, at(kOutput)};
  }

  // Each row becomes a weighted mean of the two, which cannot overflow.
  void merge(Attended<T> into, Attended<T> other, int64_t rows) const {
    for (int64_t row = 0; row < rows; ++row) {
      if (other.totals[row] == 0) continue;
      const T peak = std::max(into.peaks[row], other.peaks[row]);
      const T own = into.totals[row] * std::exp(into.peaks[row] - peak);
      const T added = other.totals[row] * std::exp(other.peaks[row] - peak);
      into.peaks[row] = peak, into.totals[row] = own + added;
      const T shares[] = {own / (own + added), added / (own + added)};
      for (int64_t i = row * whole_.features; i < (row + 1) * whole_.features; ++i) {
        into.values[i] = into.values[i] * shares[0] + other.values[i] * shares[1];
      }
    }
  }

  void write(const AttentionBlock& block, const HeadMatrices& output, Attended<T> result) const {
    for (int64_t head = 0, row = 0; head < block.heads; ++head) {
      for (int64_t query = 0; query < block.queries; ++query, ++row) {
        T* const values = result.values + row * block.features;
        if (const T total = result.totals[row]; !(total > 0)) {
          const bool is_zero = block.keys == 0 || zero_rows_ == ZeroRows::NotANumber ||
                               (zero_rows_ == ZeroRows::Hidden && total == 0);
          std::fill_n(values, block.features, is_zero ? 0 : std::numeric_limits<T>::quiet_NaN());
        }
        char* const target = output.from(head, query).data;
        if (narrow_ != nullptr) {
          narrow_(target, {values}, block.features);
        } else {
          copy_bytes(target, values, block.features * sizeof(T));
        }
      }
    }
  }

  ZeroRows zero_rows_;
  Loop narrow_;
  Axes<kOperands> batch_;
  std::array<HeadMatrices, kOperands> operands_;
  int64_t shared_heads_;
  int64_t group_;  // The heads of queries for each head of keys.
  int64_t queries_;
  AttentionBlock whole_{};  // The sizes of a block that is not at an edge.
};

int32_t attend(const OarlockCall* call, const Settings& settings) {
  // A broadcast view can be so long that the size of its working memory would overflow.
  for (const int i : {kKey, kValue}) {
    const OarlockTensor& x = *call->inputs[i];
    if (std::max(*std::max_element(x.shape, x.shape + x.ndim), size_of(x)) > int64_t{1} << 44) {
      return call->host->fail(call, OARLOCK_MEMORY_ERROR, "key or value is too large");
    }
  }
  if (itemsize_of(*call->outputs[0]) == 8) return Attention<double>(call, settings).run(call);
  return Attention<float>(call, settings).run(call);
}

int32_t fused_attention(const OarlockCall* call) { return attend(call, {}); }

int32_t fused_grouped_attention(const OarlockCall* call) {
  const std::string_view zero_rows = attribute(call, "zero_rows").string;
  return attend(call, {attribute(call, "heads_first").integer != 0, attribute(call, "softcap").real,
                       attribute(call, "fill").real,
                       zero_rows == "none"     ? ZeroRows::None
                       : zero_rows == "hidden" ? ZeroRows::Hidden
                                               : ZeroRows::NotANumber});
}

}  // namespace

void add_attention(KernelTable& table) {
  WithHalves<Floats>::for_each([&](auto type) {
    const char* const dtype = kDTypeName<ElementOf<decltype(type)>>;
    table.add("fused_attention", dtype, OARLOCK_KERNEL_STRIDED, fused_attention);
    table.add("fused_grouped_attention", dtype, OARLOCK_KERNEL_STRIDED, fused_grouped_attention);
  });
}

}  // namespace oarlock_cpu
