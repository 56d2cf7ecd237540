// Weights of a few bits each. A run of them has as many bytes as a code has bits.
#include "launch/linear.h"
#include "ops/families.h"

namespace oarlock_cuda {
namespace {

// The scales and then the zero points are the inputs from `position` on.
Quantization quantization_of(const Job& job, const OarlockTensor& codes, int position) {
  const OarlockTensor* zero_points = job.optional(position + 1);
  const i64 bits = job.attribute("bits").integer;
  return {floats_of(job.input(position)),
          zero_points != nullptr ? static_cast<const u8*>(zero_points->data) : nullptr,
          divisor_for(length_from_end(codes, -1) / bits), length_from_end(codes, -2), bits};
}

class Dequantizer {
 public:
  explicit Dequantizer(const DType& dtype)
      : copier_(1), kernel_("weights.cuh", instance("Dequantize", dtype.type)) {}

  // The codes are contiguous, and their first group has this number among the scales.
  void operator()(const Job& job, const OarlockTensor& codes, const Quantization& quantization,
                  i64 first_group, void* output) const {
    const i64 runs = size_of(codes) / quantization.bits;
    if (runs == 0) return;
    std::optional<Packed> copy;
    const void* data = is_aligned(codes.data, quantization.bits)
                           ? codes.data
                           : copy.emplace(job, copier_, codes).tensor().data;
    kernel_.launch(job.gpu, ceil_div(runs, kThreads),
                   {data, quantization, first_group, output, runs});
  }

 private:
  Copier copier_;
  Kernel<DequantizeArguments> kernel_;
};

Table::Run dequantize_groups(const DType& dtype) {
  return [dequantize = Dequantizer(dtype)](const Job& job) {
    dequantize(job, job.input(0), quantization_of(job, job.input(0), 1), 0, job.output().data);
  };
}

// The input keeps its precision, whether or not it may be rounded.
class QuantizedLinear {
 public:
  explicit QuantizedLinear(const DType& dtype)
      : copier_(dtype.itemsize), dequantize_(wide_dtype(dtype)), multiply_widened_(dtype) {
    if (dtype.itemsize <= 4) thin_ = std::make_shared<ThinMultiplier>(dtype, "Codes");
  }

  void operator()(const Job& job) const {
    const InputRows rows(job, copier_);
    const Ending ending(job, copier_);
    const OarlockTensor& x = rows.matrix();
    const int count = job.call.num_inputs - 5;
    const Quantization quantization = quantization_of(job, job.input(1), count + 1);
    const i64 runs = quantization.groups * quantization.runs_in_group.value;  // In a column.

    bool is_thin = thin_ && thin_->suits(x, count);
    ThinMultiplier::Weights weights;
    for (int number = 1; number <= count; ++number) {
      const OarlockTensor& codes = job.input(number);
      is_thin &= is_aligned(codes.data, quantization.bits);
      if (codes.shape[0] > 0) weights.push_back({codes.data, runs, codes.shape[0], 0, 0});
    }
    if (is_thin) return (*thin_)(job, x, weights, quantization, ending.epilogue());

    const i64 bytes = runs * quantization.bits, height = runs * kWeightRun;
    i64 column = 0;
    for (const auto& weight : weights) {
      const auto make_slab = [&](i64 first, i64 columns, void* memory,
                                 std::optional<Matrix>& slab) {
        const Matrix codes(x.device, job.input(1).dtype, advanced(weight.data, first * bytes),
                           columns, bytes, bytes);
        dequantize_(job, codes.tensor(), quantization, (column + first) * quantization.groups,
                    memory);
        slab.emplace(x.device, multiply_widened_.dtype(), memory, x.shape[1], columns, 1, height);
      };
      multiply_widened_(job, x, weight.columns, height, make_slab,
                        from_column(ending.epilogue(), column, itemsize_of(x)));
      column += weight.columns;
    }
  }

 private:
  Copier copier_;
  Dequantizer dequantize_;
  WideningMultiplier multiply_widened_;
  std::shared_ptr<const ThinMultiplier> thin_;
};

}  // namespace

void add_few_bits(Table& table) {
  table.add("dequantize_groups", DType::kFloat, 0, dequantize_groups);
  table.add("quantized_linear", DType::kFloat, 0,
            [](const DType& dtype) { return QuantizedLinear(dtype); });
}

}  // namespace oarlock_cuda
