// Launching elementwise kernels, and the strided copies that other ops make with them.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>

#include "launch/table.h"

namespace oarlock_cuda {

// What `run_map` allows of an op's operands.
inline constexpr uint32_t kMapFlags =
    OARLOCK_KERNEL_STRIDED | OARLOCK_KERNEL_IN_PLACE | OARLOCK_KERNEL_HOST_SCALARS;

// A struct of formulas.cuh, and the types of the elements that it is applied to.
struct Formula {
  std::string name;
  std::string output;
  std::vector<std::string> inputs;
  u64 uniform_inputs = 0;       // A bit for each that always has one value everywhere.
  bool swaps_inputs = false;    // Whether they are the op's two operands in the other order.
  std::string definition = {};  // For one that is generated.
};

class MapKernel {
 public:
  MapKernel() = default;
  explicit MapKernel(Formula formula) : formula_(std::move(formula)), function_(&gathering(0)) {}

  const Formula& formula() const { return formula_; }
  Function& function() const { return *function_; }
  // The form that takes packs of some inputs, a bit for each, element by element.
  Function& gathering(u64 inputs) const;
  std::string type(u64 gathered_inputs = 0) const;

 private:
  Formula formula_;
  Function* function_ = nullptr;
};

template <class... Types>
MapKernel map_kernel(const char* formula, const std::string& output, const Types&... inputs) {
  return MapKernel({formula, output, {inputs...}});
}

// Tensors of the output's shape, and numbers. It keeps their addresses.
class MapInputs {
 public:
  struct Input {
    const void* data;
    const int64_t* strides;  // Null for a single value on the host.
    int itemsize;
  };

  MapInputs() = default;
  MapInputs(std::initializer_list<const OarlockTensor*> tensors) {
    for (const OarlockTensor* x : tensors) add(*x);
  }

  void add(const OarlockTensor& x) {
    inputs_[count_++] = {x.data, is_on_host(x) ? nullptr : x.strides, itemsize_of(x)};
  }
  void add(const double& number) { inputs_[count_++] = {&number, nullptr, sizeof number}; }

  int size() const { return count_; }
  const Input& operator[](int position) const { return inputs_[position]; }

 private:
  Input inputs_[kMostMapInputs];
  int count_ = 0;
};

void run_map(const Job& job, const MapKernel& kernel, const OarlockTensor& output,
             const MapInputs& inputs);

using LongestMapArguments = MapArguments<kMostMapInputs>;

// Of the start that a kernel with so many inputs takes.
inline size_t map_argument_bytes(int inputs) {
  return offsetof(LongestMapArguments, inputs) + inputs * sizeof(MapOperand);
}

// For another kernel that runs the Map on whole packs. Returns their width, or 0 if it cannot.
int describe_packed_map(const Job& job, const MapKernel& kernel, const OarlockTensor& output,
                        const MapInputs& inputs, LongestMapArguments& arguments);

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
