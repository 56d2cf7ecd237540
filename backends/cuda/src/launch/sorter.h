#pragma once

#include "launch/table.h"

namespace oarlock_cuda {

// Sorts each line of a contiguous tensor into entries: see sort.cuh.
class Sorter {
 public:
  Sorter(const std::string& order, int key_bytes);

  // Fills in the rest of `arguments`, whose `source` then points to the memory that is returned.
  Scratch sort(const Job& job, const AroundAxis& shape, SortArguments& arguments) const;

 private:
  int key_bytes_;
  Kernel<SortArguments> sort_tiles_;
  Kernel<SortArguments> merge_runs_;
};

}  // namespace oarlock_cuda
