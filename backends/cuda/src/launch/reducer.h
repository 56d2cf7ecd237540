// Launching the passes of a reduction along lines.
#pragma once

#include "launch/lines.h"

namespace oarlock_cuda {

class Reducer {
 public:
  // `type` is a struct of reducers.cuh, whose elements have `itemsize` bytes.
  Reducer(const std::string& type, int itemsize);

  const std::string& type() const { return type_; }

  // Reduces lines of the input of `arguments`. The result goes to the op's output if `is_last`, and
  // otherwise to `states`, which become that input.
  void reduce(const Job& job, LineLayout layout, bool is_last, ReduceArguments& arguments,
              Scratch& states) const;
  // The same as one launch, on the lines that `arguments` has, each of which is `columns` wide.
  void reduce_once(const Job& job, ReduceArguments& arguments, Scratch& states,
                   int columns = 1) const;
  // The kernel for lines that lie side by side, which is made on demand.
  Kernel<ReduceArguments> of_columns(int columns) const;

 private:
  int columns_at_once(const LineLayout& layout, const void* data) const;

  std::string type_;
  int itemsize_;
  Kernel<ReduceArguments> of_lines_;
};

}  // namespace oarlock_cuda
