// Kernels for training: cross entropy, backward ops and optimizer updates.
#include <cinttypes>
#include <cmath>
#include <cstdio>

#include "kernels/families.h"
#include "kernels/softmax_totals.h"
#include "loops/elementwise.h"
#include "support/rescaling.h"
#include "support/vector_math.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kBlock = 2048;

// For a formula with attributes, which a Map cannot hold. The output may be one of the inputs.
template <class T, class Formula, class... Input>
int32_t map_contiguous(const OarlockCall* call, int cost, Formula formula, const Input*... inputs) {
  T* const output = data_of<T>(call->outputs[0]);
  const int64_t size = size_of(*call->outputs[0]);
  parallel_each(call, ceil_div(size, kBlock), cost * kBlock, [=](int64_t block, int /*worker*/) {
    const int64_t start = block * kBlock;
    for_each_vector<T>(std::min(kBlock, size - start), [=](auto at) {
      at.write(output + start, formula(at.read(data_of<T>(inputs) + start)...));
    });
  });
  return OARLOCK_OK;
}

template <class T>
int32_t scaled_add(const OarlockCall* call) {
  const T alpha = T(attribute(call, "alpha").real);
  const T beta = T(attribute(call, "beta").real);
  const bool squares = attribute(call, "squares").integer != 0;
  const auto formula = [=](Vec<T> x, Vec<T> y) {
    const Vec<T> sum = x * alpha + (squares ? y * beta * y : y * beta);
    // The moving average of a zero gradient would decay into slow subnormals, and stay there.
    return xsimd::select(xsimd::abs(sum) < std::numeric_limits<T>::min(), Vec<T>(T(0)), sum);
  };
  return map_contiguous<T>(call, 1, formula, call->inputs[0], call->inputs[1]);
}

template <class T>
int32_t adam_step(const OarlockCall* call) {
  const T rate = T(attribute(call, "rate").real);
  const T epsilon = T(attribute(call, "epsilon").real);
  const T kept_share = T(attribute(call, "kept").real);
  const auto formula = [=](Vec<T> x, Vec<T> first, Vec<T> second) {
    return x * kept_share - first * rate / (xsimd::sqrt(second) + epsilon);
  };
  return map_contiguous<T>(call, 3, formula, call->inputs[0], call->inputs[1], call->inputs[2]);
}

constexpr auto kReluGrad = [](auto dy, auto y) { return y > 0 ? dy : 0; };

// gelu's derivatives at `x` and `-x` add up to 1, so only the one below zero is computed.
template <class T, bool Approximate>
constexpr auto kGeluGrad = [](Vec<T> dy, Vec<T> x) {
  const Vec<T> a = xsimd::min(xsimd::abs(x), Vec<T>(kGeluReach<T>));
  Vec<T> below;
  if constexpr (Approximate) {
    constexpr T kSlope = 2 * 0.79788456080286536;
    constexpr T kCubic = kSlope * 0.044715;
    const Vec<T> odds = exp_of_negative(-a * (a * a * kCubic + kSlope));
    const Vec<T> rest = T(1) / (odds + T(1));
    below = odds * rest * (T(1) - a * rest * (a * a * (3 * kCubic) + kSlope));
  } else {
    below = normal_tail(a) - a * T(0.3989422804014327) * exp_of_negative(a * a * T(-0.5));
  }
  return dy * xsimd::select(x < T(0), below, T(1) - below);
};

template <class T>
int32_t gelu_grad(const OarlockCall* call) {
  const bool approximate = attribute(call, "approximate").integer != 0;
  run_map(
      call,
      approximate ? kVectorMap<kGeluGrad<T, true>, T, 8> : kVectorMap<kGeluGrad<T, false>, T, 8>,
      *call->outputs[0], {call->inputs[0], call->inputs[1]});
  return OARLOCK_OK;
}

// Runs `body(row, start, length)` for each line along the last axis of a contiguous tensor.
template <class Body>
int32_t each_row(const OarlockCall* call, const OarlockTensor& x, int cost, Body body) {
  const int64_t length = x.shape[x.ndim - 1];
  parallel_each(call, size_of(x) / length, 128 + cost * length,
                [&](int64_t row, int /*worker*/) { body(row, row * length, length); });
  return OARLOCK_OK;
}

template <class T>
[[gnu::flatten]] int32_t softmax_grad(const OarlockCall* call) {
  return each_row(call, *call->inputs[0], 2, [=](int64_t /*row*/, int64_t start, int64_t length) {
    const T* const dy = data_of<T>(call->inputs[0]) + start;
    const T* const y = data_of<T>(call->inputs[1]) + start;
    T* const output = data_of<T>(call->outputs[0]) + start;
    const T total = T(sum_vectors<T>(length, [=](auto at) { return at.read(dy) * at.read(y); }));
    for_each_vector<T>(length,
                       [=](auto at) { at.write(output, at.read(y) * (at.read(dy) - total)); });
  });
}

// If it checks, it writes nothing and returns false for a row that must be rescaled.
template <bool Checks, class T>
[[gnu::flatten]] bool layer_norm_grad_row(T* output, const T* dy, const T* x, const T* weight,
                                          int64_t length, double epsilon) {
  const auto mean_of = [=](auto term) { return sum_vectors<T>(length, term) / double(length); };
  const T mean = T(mean_of([=](auto at) { return at.read(x); }));
  // The mean's rounding error matters when the deviation is small beside the mean.
  const T correction = T(mean_of([=](auto at) { return at.read(x) - mean; }));
  const auto centred = [=](auto at) { return at.read(x) - mean - correction; };
  const auto slope = [=](auto at) {
    return weight == nullptr ? at.read(dy) : at.read(dy) * at.read(weight);
  };
  const double spread = mean_of([=](auto at) { return centred(at) * centred(at); }) + epsilon;
  if (Checks && is_out_of_range<T>(spread)) return false;
  const T mean_slope = T(mean_of(slope));
  const T along = T(mean_of([=](auto at) { return slope(at) * centred(at); }) / spread);
  const T scale = T(1 / std::sqrt(spread));
  for_each_vector<T>(length, [=](auto at) {
    at.write(output, (slope(at) - mean_slope - centred(at) * along) * scale);
  });
  return true;
}

template <class T>
int32_t layer_norm_grad(const OarlockCall* call) {
  const double epsilon = attribute(call, "epsilon").real;
  return each_row(call, *call->inputs[0], 5, [=](int64_t /*row*/, int64_t start, int64_t length) {
    T* const output = data_of<T>(call->outputs[0]) + start;
    const T* const dy = data_of<T>(call->inputs[0]) + start;
    const T* const x = data_of<T>(call->inputs[1]) + start;
    const T* const weight = data_of<T>(call->inputs[2]);
    if (layer_norm_grad_row<true>(output, dy, x, weight, length, epsilon)) return;
    const T factor = with_rescaled_row(output, x, length, epsilon, [=](double rescaled) {
      layer_norm_grad_row<false>(output, dy, output, weight, length, rescaled);
    });
    for (int64_t i = 0; i < length; ++i) output[i] *= factor;
  });
}

// The sum of `exp(x - peak)` along a row, whose terms go to `terms` unless that is null.
template <class T>
struct Exponentials {
  [[gnu::flatten]] Exponentials(const T* x, int64_t length, T* terms)
      // A NaN may be missed here, but it then propagates through the sum.
      : peak(fold_vectors<T>(
            0, length, -kInfinity<T>, [=](auto at) { return at.read(x); },
            [](auto a, auto b) { return xsimd::max(a, b); })),
        total(sum_vectors<T>(length, [=, shift = peak](auto at) {
          const Vec<T> term = exp_of_negative(at.read(x) - shift);
          if (terms != nullptr) at.write(terms, term);
          return term;
        })) {}
  T peak;
  double total;
};

template <class T>
int32_t softmax_cross_entropy(const OarlockCall* call) {
  const OarlockTensor& logits = *call->inputs[0];
  const int64_t* const labels = data_of<int64_t>(call->inputs[1]);
  const int64_t ignored = attribute(call, "ignore_index").integer;
  const int64_t classes = logits.shape[logits.ndim - 1];
  const int64_t* const end = labels + size_of(*call->inputs[1]);
  const int64_t* const bad = std::find_if(labels, end, [=](int64_t label) {
    return label != ignored && (label < 0 || label >= classes);
  });
  if (bad != end) {
    char message[128];
    std::snprintf(message, sizeof message,
                  "label %" PRId64 " is out of range for %" PRId64 " classes", *bad, classes);
    return call->host->fail(call, OARLOCK_INDEX_ERROR, message);
  }
  return each_row(call, logits, 5, [&](int64_t row, int64_t start, int64_t length) {
    T& loss = data_of<T>(call->outputs[0])[row];
    loss = 0;
    if (labels[row] == ignored) return;
    const T* const x = data_of<T>(&logits) + start;
    const Exponentials<T> sum(x, length, nullptr);
    loss = T(log_of_total(sum.total, x, length, sum.peak) - (double(x[labels[row]]) - sum.peak));
  });
}

template <class T>
int32_t softmax_cross_entropy_grad(const OarlockCall* call) {
  const int64_t ignored = attribute(call, "ignore_index").integer;
  return each_row(call, *call->inputs[1], 5, [=](int64_t row, int64_t start, int64_t length) {
    T* const output = data_of<T>(call->outputs[0]) + start;
    const int64_t label = data_of<int64_t>(call->inputs[2])[row];
    if (label == ignored) return void(std::fill_n(output, length, T(0)));
    const T dy = data_of<T>(call->inputs[0])[row];
    const Exponentials<T> sum(data_of<T>(call->inputs[1]) + start, length, output);
    if (label >= 0 && label < length) {
      double others = sum.total - std::exchange(output[label], T(0));
      if (sum.total < kLeastSureTotal)
        others = sum_vectors<T>(length, [=](auto at) { return at.read(output); });
      output[label] = T(-others);
    }
    const T factor = T(dy / sum.total);
    for_each_vector<T>(length, [=](auto at) { at.write(output, at.read(output) * factor); });
  });
}

}  // namespace

void add_training(KernelTable& table) {
  add_scalar_map<kReluGrad, Floats>(table, "relu_grad");
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("gelu_grad", kDTypeName<T>, kMapFlags, gelu_grad<T>);
    table.add("softmax_grad", kDTypeName<T>, 0, softmax_grad<T>);
    table.add("layer_norm_grad", kDTypeName<T>, 0, layer_norm_grad<T>);
    table.add("softmax_cross_entropy", kDTypeName<T>, 0, softmax_cross_entropy<T>);
    table.add("softmax_cross_entropy_grad", kDTypeName<T>, 0, softmax_cross_entropy_grad<T>);
    table.add("scaled_add", kDTypeName<T>, OARLOCK_KERNEL_IN_PLACE, scaled_add<T>);
    table.add("adam_step", kDTypeName<T>, OARLOCK_KERNEL_IN_PLACE, adam_step<T>);
  });
}

}  // namespace oarlock_cpu
