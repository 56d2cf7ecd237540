// Softmaxes and norms, which make all their passes over a row while it is in cache.
#include <cmath>

#include "kernels/families.h"
#include "kernels/softmax_totals.h"
#include "support/call.h"
#include "support/rescaling.h"
#include "support/vector_math.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kColumnsAtOnce = 256;

// A NaN may be missed here, but it then spreads through the sum.
constexpr auto kLarger = [](auto a, auto b) { return xsimd::max(a, b); };

template <class T, bool Log>
[[gnu::flatten]] void softmax_row(T* output, const T* x, int64_t length) {
  const T peak =
      fold_vectors<T>(0, length, -kInfinity<T>, [&](auto at) { return at.read(x); }, kLarger);
  const double total = sum_vectors<T>(length, [&](auto at) {
    const Vec<T> weights = exp_of_negative(at.read(x) - peak);
    if constexpr (!Log) at.write(output, weights);
    return weights;
  });
  const T factor = Log ? T(log_of_total(total, x, length, peak)) : T(1 / total);
  for_each_vector<T>(length, [&](auto at) {
    at.write(output, Log ? at.read(x) - peak - factor : at.read(output) * factor);
  });
}

// The same along an outer axis, for `columns` neighbours at once.
template <class T, bool Log>
void softmax_columns(T* output, const T* x, int64_t length, int64_t pitch, int64_t columns) {
  T peaks[kColumnsAtOnce];
  T factors[kColumnsAtOnce];
  double totals[kColumnsAtOnce];
  double units[kColumnsAtOnce];  // For the logarithm, weights of 1 are counted apart.
  std::copy_n(x, columns, peaks);
  std::fill_n(totals, columns, 0);
  std::fill_n(units, columns, 0);
  for (int64_t row = pitch; row < length * pitch; row += pitch) {
    for (int64_t i = 0; i < columns; ++i) peaks[i] = std::max(peaks[i], x[row + i]);
  }
  for (int64_t row = 0; row < length * pitch; row += pitch) {
    for_each_vector<T>(columns, [&](auto at) {
      at.write(output + row, exp_of_negative(at.read(x + row) - at.read(peaks)));
    });
    for (int64_t i = 0; i < columns; ++i) {
      const T unit = Log && output[row + i] == 1 ? 1 : 0;
      totals[i] += output[row + i] - unit;
      if constexpr (Log) units[i] += unit;
    }
  }
  for (int64_t i = 0; i < columns; ++i)
    factors[i] = Log ? T(std::log1p(units[i] - 1 + totals[i])) : T(1 / totals[i]);
  for (int64_t row = 0; row < length * pitch; row += pitch) {
    for (int64_t i = 0; i < columns; ++i) {
      output[row + i] = Log ? x[row + i] - peaks[i] - factors[i] : output[row + i] * factors[i];
    }
  }
}

template <class T, bool Log>
int32_t softmax(const OarlockCall* call) {
  const T* x = data_of<T>(call->inputs[0]);
  T* output = data_of<T>(call->outputs[0]);
  const AroundAxis shape(*call->inputs[0], attribute(call, "axis").integer);
  const int64_t strips = ceil_div(shape.inner, kColumnsAtOnce);
  const int64_t work = 128 + 5 * shape.length * std::min(shape.inner, kColumnsAtOnce);
  parallel_each(call, shape.outer * strips, work, [&](int64_t task, int /*worker*/) {
    if (shape.inner == 1) {
      return softmax_row<T, Log>(output + task * shape.length, x + task * shape.length,
                                 shape.length);
    }
    const int64_t column = task % strips * kColumnsAtOnce;
    const int64_t offset = task / strips * shape.length * shape.inner + column;
    softmax_columns<T, Log>(output + offset, x + offset, shape.length, shape.inner,
                            std::min(kColumnsAtOnce, shape.inner - column));
  });
  return OARLOCK_OK;
}

// If it checks, it writes nothing and returns false for a row that must be rescaled.
template <bool Checks, class T>
[[gnu::flatten]] bool layer_norm_row(T* output, const T* x, const T* weight, const T* bias,
                                     int64_t length, double epsilon) {
  const double share = 1 / double(length);
  const T mean = T(share * sum_vectors<T>(length, [&](auto at) { return at.read(x); }));
  // What rounding took from the mean matters when the spread is small beside it.
  Vec<T> drift(T(0));
  const double squares = sum_vectors<T>(length, [&](auto at) {
    __builtin_prefetch(output + at.offset, 1);  // Memory would be idle during this pass.
    const Vec<T> centred = at.padded(at.read(x) - mean, 0);
    drift += centred;
    return centred * centred;
  });
  const double correction = share * xsimd::reduce_add(drift);
  const double variance = std::max(share * squares - correction * correction, 0.0);
  if (Checks && is_out_of_range<T>(share * squares + epsilon)) return false;
  const T scale = T(1 / std::sqrt(variance + epsilon));
  for_each_vector<T>(length, [&](auto at) {
    __builtin_prefetch(x + length + at.offset);
    Vec<T> result = (at.read(x) - mean - T(correction)) * scale;
    if (weight != nullptr) result *= at.read(weight);
    if (bias != nullptr) result += at.read(bias);
    at.write(output, result);
  });
  return true;
}

template <class T>
void normalise_row(T* output, const T* x, const T* weight, const T* bias, int64_t length,
                   double epsilon) {
  if (layer_norm_row<true>(output, x, weight, bias, length, epsilon)) return;
  with_rescaled_row(output, x, length, epsilon, [=](double rescaled) {
    layer_norm_row<false>(output, output, weight, bias, length, rescaled);
  });
}

// Each group is scaled and shifted while it is still in the cache.
template <class T>
int32_t fused_group_norm(const OarlockCall* call) {
  const AroundAxis shape(*call->inputs[0], 2);
  const int64_t groups = call->inputs[0]->shape[1];
  const int64_t size = shape.length * shape.inner;
  const double epsilon = attribute(call, "epsilon").real;
  parallel_each(call, shape.outer, 128 + 4 * size, [&](int64_t group, int /*worker*/) {
    T* output = data_of<T>(call->outputs[0]) + group * size;
    normalise_row<T>(output, data_of<T>(call->inputs[0]) + group * size, nullptr, nullptr, size,
                     epsilon);
    const int64_t first = group % groups * shape.length;
    for (int64_t channel = first; channel < first + shape.length; ++channel) {
      const T weight = data_of<T>(call->inputs[1])[channel];
      const T bias = data_of<T>(call->inputs[2])[channel];
      for_each_vector<T>(shape.inner,
                         [=](auto at) { at.write(output, at.read(output) * weight + bias); });
      output += shape.inner;
    }
  });
  return OARLOCK_OK;
}

int64_t normalized_length(const OarlockCall* call) {
  const OarlockAttribute& shape = attribute(call, "normalized_shape");
  return product(shape.integers, shape.integers + shape.count);
}

template <class T, bool AddsResidual>
int32_t layer_norm(const OarlockCall* call) {
  const int64_t length = normalized_length(call);
  const double epsilon = attribute(call, "epsilon").real;
  parallel_each(call, size_of(*call->inputs[0]) / length, 128 + 3 * length, [&](int64_t row, int) {
    T* const output = data_of<T>(call->outputs[0]) + row * length;
    const T* const x = data_of<T>(call->inputs[0]) + row * length;
    if constexpr (AddsResidual) {
      const T* const residual = data_of<T>(call->inputs[1]) + row * length;
      for_each_vector<T>(length,
                         [=](auto at) { at.write(output, at.read(x) + at.read(residual)); });
    }
    const T* const source = AddsResidual ? output : x;
    const T* const weight = data_of<T>(call->inputs[1 + AddsResidual]);
    const T* const bias = data_of<T>(call->inputs[2 + AddsResidual]);
    normalise_row(output, source, weight, bias, length, epsilon);
  });
  return OARLOCK_OK;
}

// If it checks, it writes nothing and returns false for a row that must be rescaled.
template <bool Checks, class T>
[[gnu::flatten]] bool rms_norm_row(T* output, const T* x, const T* weight, int64_t length,
                                   double epsilon) {
  const double squares = sum_vectors<T>(length, [&](auto at) {
    __builtin_prefetch(output + at.offset, 1);
    const Vec<T> values = at.read(x);
    return values * values;
  });
  const double spread = squares / double(length) + epsilon;
  if (Checks && is_out_of_range<T>(spread)) return false;
  const T scale = T(1 / std::sqrt(spread));
  for_each_vector<T>(length, [&](auto at) {
    __builtin_prefetch(x + length + at.offset);
    const Vec<T> result = at.read(x) * scale;
    at.write(output, weight != nullptr ? result * at.read(weight) : result);
  });
  return true;
}

template <class T>
int32_t rms_norm(const OarlockCall* call) {
  const int64_t length = normalized_length(call);
  const double epsilon = attribute(call, "epsilon").real;
  parallel_each(call, size_of(*call->inputs[0]) / length, 96 + 2 * length, [&](int64_t row, int) {
    T* const output = data_of<T>(call->outputs[0]) + row * length;
    const T* const x = data_of<T>(call->inputs[0]) + row * length;
    const T* const weight = data_of<T>(call->inputs[1]);
    if (rms_norm_row<true>(output, x, weight, length, epsilon)) return;
    with_rescaled_row(output, x, length, epsilon, [=](double rescaled) {
      rms_norm_row<false>(output, output, weight, length, rescaled);
    });
  });
  return OARLOCK_OK;
}

}  // namespace

void add_normalisation(KernelTable& table) {
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("softmax", kDTypeName<T>, 0, softmax<T, false>);
    table.add("log_softmax", kDTypeName<T>, 0, softmax<T, true>);
    table.add("layer_norm", kDTypeName<T>, 0, layer_norm<T, false>);
    table.add("fused_add_layer_norm", kDTypeName<T>, 0, layer_norm<T, true>);
    table.add("fused_group_norm", kDTypeName<T>, 0, fused_group_norm<T>);
    table.add("rms_norm", kDTypeName<T>, 0, rms_norm<T>);
  });
}

}  // namespace oarlock_cpu
