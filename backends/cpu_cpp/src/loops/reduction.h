// Reductions. Each supplies how to fold a block of elements; axes, strides and threads are here.
#pragma once

#include "support/call.h"

namespace oarlock_cpu {

// Rows that are each contiguous, `pitch` elements apart.
struct Block {
  const void* data;
  int64_t pitch;
  int64_t rows;
  int64_t columns;
  int64_t position;  // Of the block's first element, along the reduced axis.
};

inline constexpr int64_t kMostStates = 1024;  // No block has more states to fold into.
inline constexpr size_t kLargestState = 32;

using FoldBlock = void (*)(void* states, const Block& block);

// A slower, overflow-safe reduction for states that are doubles. It recomputes the suspect ones.
struct SecondPass {
  bool (*is_needed)(const double* states, int64_t count);
  bool (*is_in_doubt)(double state);
  FoldBlock fold_rows;
  FoldBlock fold_columns;
};

// A state is the running result for one element of the output.
struct Reducer {
  size_t state_size;
  void (*start)(void* states, int64_t count);
  // One state for each row, or for each column.
  FoldBlock fold_rows;
  FoldBlock fold_columns;
  // `later` has seen elements that come after those of `states`.
  void (*merge)(void* states, const void* later, int64_t count);
  // `reduced_count` is how many elements each state has seen.
  void (*finish)(const OarlockCall* call, const void* states, int64_t count, int64_t reduced_count,
                 int64_t output_offset, int64_t output_stride);
  const SecondPass* second_pass;  // Or null.
  int64_t fewest_columns;         // With fewer, transposing and folding rows is quicker.
};

// Runs the Reducer in `user_data`. How the work is split depends on the layout alone, so results do
// not change with the number of threads. A Reducer of float32 also takes an input of half
// precision.
int32_t reduction_kernel(const OarlockCall* call);

}  // namespace oarlock_cpu
