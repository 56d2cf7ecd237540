// Products of 8-bit integers.
#include "launch/linear.h"
#include "ops/families.h"
#include "runtime/blas.h"

namespace oarlock_cuda {
namespace {

class IntegerLinear {
 public:
  void operator()(const Job& job) const {
    const InputRows rows(job, byte_copier_);
    const OarlockTensor& x = rows.matrix();
    const i64 depth = x.shape[1];
    SignedLinesArguments copying{
        {lines_of(x, 0, job.optional(2)), lines_of(job.input(1), 1, job.optional(3))},
        depth,
        divisor_for(std::max<i64>(ceil_div(depth, kByteRun), 1))};
    auto& [left, right] = copying.operands;
    const i64 height = left.padded_count.value, width = right.padded_count.value;
    const i64 stride = copying.runs.value * kByteRun;
    const bool uses_blas = depth <= kMostBlasDepth && has_blas();
    const int itemsize = uses_blas ? 1 : 4;
    const Scratch copies(job.gpu, (height + width) * stride, itemsize);
    const Scratch sums(job.gpu, height * width, sizeof(u32));
    left.copy = copies.data();
    right.copy = advanced(copies.data(), height * stride * itemsize);
    (uses_blas ? to_bytes_ : to_words_)
        .launch(job.gpu, ceil_div((height + width) * copying.runs.value, kThreads), copying);

    const OarlockDType dtype{OARLOCK_TYPE_INT, uint8_t(8 * itemsize), 1};
    if (uses_blas) {
      multiply_with_blas(job.gpu, {dtype,
                                   1,
                                   height,
                                   width,
                                   stride,
                                   {left.copy, false, stride, 0},
                                   {right.copy, true, stride, 0},
                                   sums.data(),
                                   width,
                                   true});
    } else {
      multiply_(job, Matrix(x.device, dtype, left.copy, height, stride, stride).tensor(),
                Matrix(x.device, dtype, right.copy, stride, width, 1, stride).tensor(),
                plain_epilogue(sums.data(), width));
    }

    FinishIntegersArguments finishing{static_cast<const u32*>(sums.data()),
                                      left,
                                      right,
                                      depth,
                                      divisor_for(right.count),
                                      nullptr,
                                      0,
                                      plain_epilogue(job.output().data, right.count)};
    std::optional<Ending> ending;
    if (job.call.num_inputs > 4) {
      finishing.scale = static_cast<const float*>(job.input(4).data);
      finishing.scale_stride = stride_from_end(&job.input(4), -1);
      finishing.epilogue = ending.emplace(job, copier_).epilogue();
    }
    finish_.launch(job.gpu, ceil_div(size_of(job.output()), kThreads), finishing);
  }

 private:
  // A longer sum could overflow, which must wrap, and cuBLAS does not promise that.
  static constexpr i64 kMostBlasDepth = (1 << 17) - 1;

  // The lines of a matrix are numbered along `axis`.
  static ByteLines lines_of(const OarlockTensor& matrix, int axis,
                            const OarlockTensor* zero_points) {
    const i64 count = matrix.shape[axis];
    return {static_cast<const u8*>(matrix.data),
            count,
            matrix.strides[axis],
            matrix.strides[1 - axis],
            matrix.dtype.code == OARLOCK_TYPE_INT,
            zero_points != nullptr ? static_cast<const u8*>(zero_points->data) : nullptr,
            stride_from_end(zero_points, -1),
            nullptr,
            divisor_for(ceil_div(count + 1, kByteRun) * kByteRun)};
  }

  Copier byte_copier_{1}, copier_{sizeof(float)};
  Multiplier multiply_{dtype_named("int32")};
  Kernel<SignedLinesArguments> to_bytes_{"integers.cuh", instance("SignedLines", "i8")};
  Kernel<SignedLinesArguments> to_words_{"integers.cuh", instance("SignedLines", "i32")};
  Kernel<FinishIntegersArguments> finish_{"integers.cuh", "FinishIntegers"};
};

}  // namespace

void add_integers(Table& table) {
  table.add_one("integer_linear", dtype_named("int32"), OARLOCK_KERNEL_STRIDED, IntegerLinear());
  table.add_one("fused_integer_linear", dtype_named("float32"), OARLOCK_KERNEL_STRIDED,
                IntegerLinear());
}

}  // namespace oarlock_cuda
