#pragma once

#include <oarlock.h>

#include "runtime/dims.h"
#include "runtime/dtype.h"
#include "runtime/storage.h"

namespace oarlock {

// A strided view of a Storage: what a Python Tensor holds. Copying one makes another view.
struct Array {
  // Fresh, C-contiguous and uninitialised.
  static Array allocate(const Dims& shape, DType dtype, const Device& device = host_device);

  struct Span {
    char* first;
    size_t bytes;
  };

  size_t rank() const { return shape.size(); }
  int64_t size() const { return element_count(shape); }
  bool is_contiguous() const;
  // Whether several indices lead to one element, as after broadcasting.
  bool repeats_elements() const;
  // The addresses from the lowest element to the highest. Requires at least one.
  Span span() const;
  // Compares address ranges, so interleaved views count as overlapping.
  bool may_overlap(const Array& other) const;
  bool has_same_elements(const Array& other) const;
  // Valid for as long as this array is unchanged.
  OarlockTensor descriptor() const;

  // Requires broadcasts_to(shape, target).
  void broadcast(const Dims& target);
  // Requires equal sizes. False, with nothing changed, if only a copy could have that shape.
  bool try_reshape(const Dims& target);
  void swap_axes(size_t first, size_t second);
  void insert_axis(size_t axis);

  Storage storage;
  char* data = nullptr;  // The element at index zero.
  DType dtype = DType::Float32;
  bool read_only = false;
  Dims shape;
  Dims strides;  // In elements.
};

}  // namespace oarlock
