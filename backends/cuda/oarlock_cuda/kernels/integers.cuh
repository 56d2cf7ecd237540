// What comes before and after a product of bytes. cuBLAS takes only signed ones, and knows no zero
// points, so each operand gets one more line, of ones. That makes the product give the sum of each
// line of the other, from which the zero points' terms follow.
#pragma once

#include "epilogue.cuh"

namespace oarlock_cuda {

// Unsigned bytes and their zero points are all lowered by 128, which changes no difference.
inline i32 as_signed(u8 byte, const ByteLines& lines) {
  return i8(lines.is_signed ? byte : byte ^ 0x80);
}

// Copies both operands to dense lines of signed numbers, padded with zeros. A thread writes a run.
template <class T>
struct SignedLines {
  using Arguments = SignedLinesArguments;

  static void run(const Arguments& a) {
    i64 index = thread_number();
    const i64 first_count = a.operands[0].padded_count.value * a.runs.value;
    const ByteLines& lines = a.operands[index >= first_count];
    if (index >= first_count) index -= first_count;
    if (index >= lines.padded_count.value * a.runs.value) return;
    // Neighbouring threads read neighbouring bytes.
    const auto [slow, fast] = divide(index, lines.step == 1 ? a.runs : lines.padded_count);
    const i64 line = lines.step == 1 ? slow : fast, run = lines.step == 1 ? fast : slow;
    Pack<T, kByteRun> numbers;
#pragma unroll
    for (int k = 0; k < kByteRun; ++k) {
      const i64 position = run * kByteRun + k;
      numbers.items[k] = position < a.depth && line == lines.count;
      if (position < a.depth && line < lines.count)
        numbers.items[k] =
            T(as_signed(lines.data[line * lines.stride + position * lines.step], lines));
    }
    store_pack(static_cast<T*>(lines.copy) + (line * a.runs.value + run) * kByteRun, numbers);
  }
};

// Gives the sums as integers, or scales them and goes on to the epilogue.
struct FinishIntegers {
  using Arguments = FinishIntegersArguments;

  static u32 zero_point(const ByteLines& lines, i64 line) {
    const u8* given = lines.zero_points;
    return as_signed(given != nullptr ? given[line * lines.zero_point_stride] : 0, lines);
  }

  static void run(const Arguments& a) {
    const auto [row, column] = divide(thread_number(), a.columns);
    if (row >= a.x.count) return;
    const auto sum_at = [&](i64 i, i64 j) { return a.sums[i * a.weight.padded_count.value + j]; };
    const u32 x_zero = zero_point(a.x, row), weight_zero = zero_point(a.weight, column);
    const u32 sum = sum_at(row, column) - weight_zero * sum_at(row, a.weight.count) -
                    x_zero * (sum_at(a.x.count, column) - u32(a.depth) * weight_zero);
    if (a.scale == nullptr) return finish<u32>(a.epilogue, row, column, sum);
    finish<f32>(a.epilogue, row, column, f32(i32(sum)) * a.scale[column * a.scale_stride]);
  }
};

}  // namespace oarlock_cuda
