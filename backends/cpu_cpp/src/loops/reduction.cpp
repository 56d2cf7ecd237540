#include "loops/reduction.h"

#include "loops/axes.h"
#include "loops/conversion.h"
#include "loops/tile_copy.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kBufferBytes = 16384;
constexpr int64_t kHalvesAtOnce = 4096;
// With fewer groups of outputs than this, the reduced axes are split into segments as well.
constexpr int64_t kEnoughTasks = 16;
constexpr int64_t kShortestSegment = 64;
constexpr int64_t kLongAxis = 64;
constexpr int64_t kShortRow = 16;
constexpr int64_t kElementsPerTask = 2 * kWorkPerTask;

uint64_t reduced_axes(const OarlockCall* call) {
  const OarlockAttribute& axis = attribute(call, "axis");
  if (axis.kind == OARLOCK_ATTRIBUTE_INT) return uint64_t{1} << axis.integer;
  uint64_t mask = 0;
  for (int64_t i = 0; i < axis.count; ++i) mask |= uint64_t{1} << axis.integers[i];
  return mask;
}

// A group is a run of outputs along the kept axis that is closest together in the input.
class Reduction {
 public:
  explicit Reduction(const OarlockCall* call)
      : call_(call), reducer_(*static_cast<const Reducer*>(call->user_data)), x_(*call->inputs[0]) {
    const uint64_t mask = reduced_axes(call);
    int64_t output_stride = 1;
    for (int axis = x_.ndim - 1; axis >= 0; --axis) {
      if ((mask >> axis & 1) != 0) {
        outer_reduced_.add(x_.shape[axis], {x_.strides[axis]});
      } else {
        outer_kept_.add(x_.shape[axis], {x_.strides[axis], output_stride});
        output_stride *= x_.shape[axis];
      }
    }
    outer_reduced_.simplify();
    outer_kept_.simplify();
    reduced_count_ = outer_reduced_.size();
    reduced_ = outer_reduced_.take_innermost();
    kept_ = outer_kept_.take_innermost();
    const bool lies_by_rows =
        reduced_.length > 1 && std::abs(reduced_.strides[0]) <= std::abs(kept_.strides[0]);
    // An input whose layout would fill few SIMD lanes is transposed first.
    const bool has_short_rows =
        lies_by_rows && reduced_count_ <= kShortRow && kept_.length >= kLongAxis;
    const bool has_few_columns =
        kept_.length < reducer_.fewest_columns && reduced_.length >= kLongAxis;
    by_rows_ = kept_.length == 1 || has_few_columns || (lies_by_rows && !has_short_rows);
    int64_t most = by_rows_ ? kWorkPerTask / std::max<int64_t>(reduced_count_, 1) : kMostStates;
    if (has_short_rows) most = kBufferBytes / itemsize_of(x_) / kShortRow;
    // Half precision is widened a buffer at a time, which should hold whole rows or enough of them.
    if (is_half(x_)) {
      const int64_t each = by_rows_ ? std::max<int64_t>(reduced_.length, 1) : kShortRow;
      most = std::min(most, kHalvesAtOnce / each);
    }
    group_size_ = std::min(kept_.length, std::clamp<int64_t>(most, 1, kMostStates));
    groups_per_line_ = ceil_div(kept_.length, group_size_);
  }

  int32_t run() const {
    const int64_t groups = outer_kept_.size() * groups_per_line_;
    const int64_t work = group_size_ * reduced_count_;
    const int64_t segments = std::min(
        {kEnoughTasks / groups, work / kElementsPerTask, reduced_count_ / kShortestSegment});
    if (segments > 1) return run_in_segments(groups, segments);
    parallel_each(call_, groups, work / 2 + 4 * group_size_, [&](int64_t index, int /*worker*/) {
      alignas(64) char states[kMostStates * kLargestState];
      const Group group = find_group(index);
      fold(group, 0, reduced_count_, states);
      finish(group, states);
    });
    return OARLOCK_OK;
  }

 private:
  struct Group {
    int64_t input_offset;
    int64_t output_offset;
    int64_t size;
  };

  int32_t run_in_segments(int64_t groups, int64_t segments) const {
    const int64_t bytes = round_up(group_size_ * int64_t(reducer_.state_size), 64);
    char* const partial = scratch<char>(call_, groups * segments * bytes);
    if (partial == nullptr) return OARLOCK_MEMORY_ERROR;
    const int64_t length = round_up(ceil_div(reduced_count_, segments), 16);
    parallel_each(call_, groups * segments, kWorkPerTask, [&](int64_t task, int /*worker*/) {
      const int64_t begin = task / groups * length;
      fold(find_group(task % groups), begin, std::min(begin + length, reduced_count_),
           partial + task * bytes);
    });
    for (int64_t index = 0; index < groups; ++index) {
      const Group group = find_group(index);
      char* const states = partial + index * bytes;
      for (int64_t segment = 1; segment < segments; ++segment) {
        reducer_.merge(states, states + segment * groups * bytes, group.size);
      }
      finish(group, states);
    }
    return OARLOCK_OK;
  }

  Group find_group(int64_t index) const {
    const auto [input, output] = outer_kept_.offsets(index / groups_per_line_);
    const int64_t first = index % groups_per_line_ * group_size_;
    return {input + first * kept_.strides[0], output + first * kept_.strides[1],
            std::min(group_size_, kept_.length - first)};
  }

  // Folds elements `begin` to `end - 1`, counted over all reduced axes, into fresh states.
  void fold(const Group& group, int64_t begin, int64_t end, void* states) const {
    fold_by(by_rows_ ? reducer_.fold_rows : reducer_.fold_columns, group, begin, end, states);
    const SecondPass* const second = reducer_.second_pass;
    auto* const quick = static_cast<double*>(states);
    if (second == nullptr || !second->is_needed(quick, group.size)) return;
    double sure[kMostStates];
    fold_by(by_rows_ ? second->fold_rows : second->fold_columns, group, begin, end, sure);
    for (int64_t i = 0; i < group.size; ++i) {
      if (second->is_in_doubt(quick[i])) quick[i] = sure[i];
    }
  }

  void fold_by(FoldBlock fold_block, const Group& group, int64_t begin, int64_t end,
               void* states) const {
    reducer_.start(states, group.size);
    const int itemsize = itemsize_of(x_);
    const int64_t step = by_rows_ ? reduced_.strides[0] : kept_.strides[0];
    const int64_t pitch = by_rows_ ? kept_.strides[0] : reduced_.strides[0];
    const bool widens = is_half(x_);
    const int64_t room = widens ? kHalvesAtOnce : kBufferBytes / itemsize;
    const int64_t longest_run = step == 1 && !widens ? end : room / group.size;
    alignas(64) char buffer[kBufferBytes];
    alignas(64) float wide[kHalvesAtOnce];
    while (begin < end) {
      const int64_t within = begin % reduced_.length;
      const int64_t run = std::min({reduced_.length - within, end - begin, longest_run});
      const int64_t offset = group.input_offset + within * reduced_.strides[0] +
                             outer_reduced_.offsets(begin / reduced_.length)[0];
      Block block{data_of<char>(&x_) + offset * itemsize, pitch, by_rows_ ? group.size : run,
                  by_rows_ ? run : group.size, begin};
      if (step != 1) {
        copy_tile({buffer, block.columns, 1}, {block.data, pitch, step}, block.rows, block.columns,
                  itemsize);
        block.data = buffer;
        block.pitch = block.columns;
      }
      fold_block(states, widens ? widened(block, wide) : block);
      begin += run;
    }
  }

  Block widened(const Block& block, float* wide) const {
    const Loop widen = widening_loop(x_);
    const int64_t rows = block.pitch == block.columns ? 1 : block.rows;
    for (int64_t row = 0; row < rows; ++row) {
      widen(wide + row * block.columns,
            {static_cast<const uint16_t*>(block.data) + row * block.pitch},
            block.rows / rows * block.columns);
    }
    return {wide, block.columns, block.rows, block.columns, block.position};
  }

  void finish(const Group& group, const void* states) const {
    reducer_.finish(call_, states, group.size, reduced_count_, group.output_offset,
                    kept_.strides[1]);
  }

  const OarlockCall* call_;
  const Reducer& reducer_;
  const OarlockTensor& x_;
  Axes<1> outer_reduced_;
  Axes<2> outer_kept_;  // Strides in the input, then in the output.
  Axes<1>::Axis reduced_;
  Axes<2>::Axis kept_;
  int64_t reduced_count_;
  bool by_rows_;
  int64_t group_size_;
  int64_t groups_per_line_;
};

}  // namespace

int32_t reduction_kernel(const OarlockCall* call) { return Reduction(call).run(); }

}  // namespace oarlock_cpu
