// Choosing among the kernels of convolution.cuh, and splitting sums so that the device is full.
#pragma once

#include <optional>

#include "convolution_arguments.h"
#include "launch/table.h"

namespace oarlock_cuda {

// Zero is taken as 1.
inline ShortDivisor short_divisor_for(i64 value) {
  const Divisor divisor = divisor_for(std::max<i64>(value, 1));
  return {u32(divisor.value), u32(divisor.multiplier >> 32) + 1, u32(divisor.shift)};
}

class Convolver {
 public:
  explicit Convolver(const DType& dtype);

  // Requires the product and its operands to be filled in.
  void launch(Gpu& gpu, ConvolutionArguments arguments) const;

 private:
  struct Grid {
    const Kernel<ConvolutionArguments>& kernel;
    i64 blocks, chunks;
  };

  Grid direct_grid(const Gpu& gpu, ConvolutionArguments& arguments) const;
  Grid tiled_grid(const Gpu& gpu, ConvolutionArguments& arguments) const;

  int sum_bytes_;
  Kernel<ConvolutionArguments> direct_, small_tiles_, finish_;
  std::optional<Kernel<ConvolutionArguments>> large_tiles_;
};

}  // namespace oarlock_cuda
