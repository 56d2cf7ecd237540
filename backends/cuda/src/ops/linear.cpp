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
      thin_.push_back(is_read ? std::make_shared<ThinMultiplier>(dtype, stored.type) : nullptr);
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
      } else if (!try_banded(job, x, weight, epilogue)) {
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

  bool try_banded(const Job& job, const OarlockTensor& x, const OarlockTensor& weight,
                  const Epilogue& epilogue) const {
    const i64 rows = x.shape[0], columns = weight.shape[1];
    if (itemsize_of(x) != 4 || itemsize_of(weight) != 2 || rows > kThinRows ||
        !is_in_runs(weight, 1))
      return false;
    (weight.dtype.code == OARLOCK_TYPE_BFLOAT ? by_bfloat16_ : by_float16_)
        .launch(job.gpu, ceil_div(columns, i64{kBandRuns} * kWeightRun) * rows,
                {static_cast<const float*>(x.data), x.strides[0], x.strides[1], weight.data,
                 weight.strides[0], divisor_for(rows), columns, x.shape[1], epilogue});
    return true;
  }

  Copier copier_;
  Multiplier multiply_;
  WideningMultiplier multiply_widened_;
  std::vector<std::shared_ptr<const ThinMultiplier>> thin_;  // For each dtype of weights.
  Kernel<BandedProductArguments> by_float16_{"weights.cuh", instance("BandedProduct", "f16")};
  Kernel<BandedProductArguments> by_bfloat16_{"weights.cuh", instance("BandedProduct", "bf16")};
};

}  // namespace

void add_linear(Table& table) {
  for (const char* op : {"fused_linear", "fused_linears"}) {
    table.add(op, DType::kFloat, OARLOCK_KERNEL_STRIDED,
              [](const DType& dtype) { return FloatLinear(dtype); });
  }
}

}  // namespace oarlock_cuda
