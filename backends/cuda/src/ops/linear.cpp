// Products of one input with weights of floats, which may be several and have dtypes of their own.
#include "launch/linear.h"

#include "ops/families.h"

namespace oarlock_cuda {
namespace {

class FloatLinear {
 public:
  explicit FloatLinear(const DType& dtype)
      : copier_(dtype.itemsize), multiply_(dtype), multiply_widened_(dtype) {
    for (const DType& stored : kDTypes) {
      const bool is_read = stored.kind == DType::kFloat && dtype.itemsize <= 4 &&
                           (&stored == &dtype || stored.itemsize < dtype.itemsize);
      thin_.emplace_back();
      if (is_read) thin_.back().emplace(dtype, stored.type);
    }
  }

  void operator()(const Job& job) const {
    const InputRows rows(job, copier_);
    const Ending ending(job, copier_);
    const OarlockTensor& x = rows.matrix();
    const int count = job.call.num_inputs - 3;
    if (try_thin(job, x, count, ending.epilogue())) return;
    i64 column = 0;
    for (int number = 1; number <= count; column += job.input(number++).shape[1]) {
      const OarlockTensor& weight = job.input(number);
      if (weight.shape[1] == 0) continue;
      const Epilogue epilogue = from_column(ending.epilogue(), column, itemsize_of(x));
      if (position_of_dtype(weight) == position_of_dtype(x)) {
        multiply_(job, x, weight, epilogue);
      } else {
        multiply_widened_(job, x, weight, epilogue);
      }
    }
  }

 private:
  bool try_thin(const Job& job, const OarlockTensor& x, int count, const Epilogue& epilogue) const {
    const size_t stored = position_of_dtype(job.input(1));
    if (!thin_[stored] || !thin_[stored]->suits(x, count)) return false;
    ThinMultiplier::Weights weights;
    for (int number = 1; number <= count; ++number) {
      const OarlockTensor& weight = job.input(number);
      if (position_of_dtype(weight) != stored || !is_in_runs(weight, 0)) return false;
      weights.push_back({weight.data, weight.strides[1] / kWeightRun, weight.shape[1], 0, 0});
    }
    (*thin_[stored])(job, x, weights, Quantization{}, epilogue);
    return true;
  }

  Copier copier_;
  Multiplier multiply_;
  WideningMultiplier multiply_widened_;
  std::vector<std::optional<ThinMultiplier>> thin_;  // For each dtype of weights.
};

}  // namespace

void add_linear(Table& table) {
  for (const char* op : {"fused_linear", "fused_linears"}) {
    table.add(op, DType::kFloat, OARLOCK_KERNEL_STRIDED,
              [](const DType& dtype) { return FloatLinear(dtype); });
  }
}

}  // namespace oarlock_cuda
