// Launching elementwise kernels, and the strided copies that other ops make with them.
#pragma once

#include <initializer_list>
#include <optional>

#include "launch/table.h"

namespace oarlock_cuda {

using MapKernel = Kernel<MapArguments>;

// What `run_map` allows of an op's operands.
inline constexpr uint32_t kMapFlags =
    OARLOCK_KERNEL_STRIDED | OARLOCK_KERNEL_IN_PLACE | OARLOCK_KERNEL_HOST_SCALARS;

template <class... Types>
MapKernel map_kernel(const char* formula, const Types&... output_and_inputs) {
  return {"map.cuh", instance("Map", formula, output_and_inputs...)};
}

// Requires inputs of the output's shape. One that is on the host is a single value.
void run_map(const Job& job, const MapKernel& kernel, const OarlockTensor& output,
             std::initializer_list<const OarlockTensor*> inputs);

class Copier {
 public:
  explicit Copier(int itemsize);

  // The source must have the target's shape, or its last axes.
  void copy(const Job& job, const OarlockTensor& target, const OarlockTensor& source) const;

 private:
  MapKernel kernel_;
  std::optional<Kernel<TransposeArguments>> transpose_;
};

// A contiguous copy of a tensor, for the length of an op.
class Packed {
 public:
  Packed(const Job& job, const Copier& copier, const OarlockTensor& source);
  Packed(const Packed&) = delete;
  Packed& operator=(const Packed&) = delete;

  const OarlockTensor& tensor() const { return tensor_; }

 private:
  Scratch memory_;
  int64_t strides_[OARLOCK_MAX_RANK];
  OarlockTensor tensor_;
};

}  // namespace oarlock_cuda
