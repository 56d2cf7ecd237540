// Matrix products with their epilogues, by cuBLAS or by our own kernel.
#pragma once

#include "block_arguments.h"
#include "launch/map.h"

namespace oarlock_cuda {

// A tensor of two axes, in memory that belongs to another.
class Matrix {
 public:
  Matrix(OarlockDevice device, OarlockDType dtype, const void* data, i64 rows, i64 columns,
         i64 row_stride, i64 column_stride = 1);
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;

  const OarlockTensor& tensor() const { return tensor_; }

 private:
  int64_t shape_[2], strides_[2];
  OarlockTensor tensor_;
};

template <class T>
T* advanced(T* data, i64 bytes) {
  return data == nullptr
             ? nullptr
             : static_cast<T*>(const_cast<char*>(static_cast<const char*>(data)) + bytes);
}

// Stores the sums as they are.
inline Epilogue plain_epilogue(void* output, i64 row_stride) {
  return {output, row_stride, nullptr, 0, nullptr, Activation::kNone};
}

// For the columns from this one on.
Epilogue from_column(Epilogue epilogue, i64 column, int itemsize);

// Applies an epilogue in a pass of its own. The sums are in the type that is computed in.
class Finisher {
 public:
  Finisher() = default;
  explicit Finisher(const DType& dtype) : kernel_("epilogue.cuh", instance("Finish", dtype.type)) {}

  void operator()(const Job& job, const void* sums, i64 rows, i64 columns, i64 row_stride,
                  const Epilogue& epilogue) const;

 private:
  Kernel<FinishArguments> kernel_;
};

class Multiplier {
 public:
  explicit Multiplier(const DType& dtype);

  // `x` and `y` are stacks of matrices with the same batch axes and any strides. The matrices of
  // the result, which must not be empty, lie one below another.
  void operator()(const Job& job, const OarlockTensor& x, const OarlockTensor& y,
                  const Epilogue& epilogue) const;

 private:
  void with_blas(const Job& job, const OarlockTensor& x, const OarlockTensor& y,
                 const Epilogue& epilogue) const;
  void with_own_kernel(const Job& job, const OarlockTensor& x, const OarlockTensor& y,
                       const Epilogue& epilogue) const;

  bool is_float_;
  Copier copier_;
  Finisher finisher_;
  Kernel<ProductArguments> kernel_;
};

}  // namespace oarlock_cuda
