#pragma once

#include "launch/table.h"

namespace oarlock_cuda {

// Sorts each line of a contiguous tensor into entries: see sort.cuh and radix.cuh.
class Sorter {
 public:
  // The order's keys fit in `key_bytes`.
  Sorter(const std::string& order, int key_bytes);

  // Fills in the rest of `arguments`, whose `source` then points to the memory that is returned.
  // That holds `kept_length` entries for each line: all, or at least the first `wanted`.
  Scratch sort(const Job& job, const AroundAxis& shape, SortArguments& arguments,
               i64 wanted = INT64_MAX) const;

 private:
  Scratch new_entries(const Job& job, const SortArguments& arguments) const;
  Scratch sort_tiles(const Job& job, i64 length, SortArguments& arguments) const;
  void merge(const Job& job, SortArguments& arguments, Scratch& entries) const;
  void sort_digits(const Job& job, const SortArguments& arguments, int digits,
                   Scratch& entries) const;

  int key_bytes_;
  int entry_bytes_;
  Kernel<SortArguments> sort_tiles_;
  Kernel<SortArguments> merge_runs_;
  Kernel<RadixArguments> count_digits_;
  Kernel<ScanArguments> scan_counts_;
  Kernel<RadixArguments> scatter_digits_;
};

}  // namespace oarlock_cuda
