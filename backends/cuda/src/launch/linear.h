// What the ops that multiply their first input by weights, and end as `fused_linear` does, share.
#pragma once

#include <vector>

#include "launch/axes.h"
#include "launch/multiplier.h"

namespace oarlock_cuda {

// The first input as a matrix.
class InputRows {
 public:
  InputRows(const Job& job, const Copier& copier);

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the constructor sets it.
  const OarlockTensor& matrix() const { return matrix_->tensor(); }

 private:
  std::optional<Packed> copy_;
  std::optional<Matrix> matrix_;
};

// The epilogue of an op whose last inputs are a bias and a residual.
class Ending {
 public:
  Ending(const Job& job, const Copier& copier);

  const Epilogue& epilogue() const { return epilogue_; }

 private:
  std::optional<Packed> copy_;
  Epilogue epilogue_;
};

// Whether a matrix is dense along this axis, in runs that are aligned.
bool is_in_runs(const OarlockTensor& x, int axis);

// For a few rows: one launch reads all the weights as they are stored, and ends with the epilogue.
class ThinMultiplier {
 public:
  using Weights = std::vector<ThinProductArguments::Weight>;

  // `stored` is the weights' type in weights.cuh.
  ThinMultiplier(const DType& dtype, const std::string& stored);

  bool suits(const OarlockTensor& x, i64 weight_count) const;
  // It numbers the weights' columns and tiles.
  void operator()(const Job& job, const OarlockTensor& x, const Weights& weights,
                  const Quantization& quantization, const Epilogue& epilogue) const;

 private:
  i64 most_rows_;
  Kernel<ThinProductArguments> one_row_;  // It takes fewer registers, so more loads are in flight.
  Kernel<ThinProductArguments> rows_;
};

// The dtype that another is computed in.
inline const DType& wide_dtype(const DType& dtype) {
  return dtype_named(dtype.itemsize == 2 ? "float32" : dtype.name);
}

// For many rows, by a weight that is not stored as `x` is. It is converted to the dtype that is
// computed in, a slab of its columns at a time.
class WideningMultiplier {
 public:
  // Puts `count` columns from `first` on in `slab`. It may use `memory`.
  using MakeSlab =
      std::function<void(i64 first, i64 count, void* memory, std::optional<Matrix>& slab)>;

  explicit WideningMultiplier(const DType& dtype);

  void operator()(const Job& job, const OarlockTensor& x, const OarlockTensor& weight,
                  const Epilogue& epilogue) const;
  // Each of the columns needs `height` elements of memory.
  void operator()(const Job& job, const OarlockTensor& x, i64 columns, i64 height,
                  const MakeSlab& make_slab, const Epilogue& epilogue) const;

  OarlockDType dtype() const { return {OARLOCK_TYPE_FLOAT, uint8_t(8 * itemsize_), 1}; }

 private:
  void widen(const Job& job, const OarlockTensor& matrix, void* memory,
             std::optional<Matrix>& copy) const;

  int itemsize_;
  std::vector<MapKernel> conversions_;  // From each dtype.
  Multiplier multiply_;
  Finisher finish_;
};

}  // namespace oarlock_cuda
