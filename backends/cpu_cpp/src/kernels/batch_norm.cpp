// Batch normalisation and its gradients, which make all their passes over a few channels at a time.
#include <array>
#include <cmath>

#include "kernels/families.h"
#include "support/call.h"
#include "support/simd.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kPiece = 128;
// Partial sums are flushed to double precision after this many terms in each lane.
constexpr int64_t kChain = 64;

using Totals = std::array<double, kPiece>;

// Neighbouring channels of every image: as many as fit in a piece, or else one, in several pieces.
// So the same loops serve large planes and none at all.
template <class T>
struct Strip {
  using Piece = std::array<T, kPiece>;

  // A piece in which each element has `value(i)` for its channel `first + i`.
  template <class Value>
  Piece spread(Value value) const {
    Piece piece;
    const int64_t run = std::min(shape.inner, kPiece);
    for (int64_t i = 0; i < count; ++i) std::fill_n(piece.data() + i * run, run, T(value(i)));
    return piece;
  }

  // Calls `visit(start, length)`.
  template <class Visit>
  void for_each_piece(Visit visit) const {
    const int64_t length = count * shape.inner;
    for (int64_t image = 0; image < shape.outer; ++image) {
      const int64_t start = (image * shape.length + first) * shape.inner;
      for (int64_t done = 0; done < length; done += kPiece) {
        visit(start + done, std::min(kPiece, length - done));
      }
    }
  }

  // Writes `formula(at, start)` throughout.
  template <class Formula>
  void write(T* output, Formula formula) const {
    for_each_piece([=](int64_t start, int64_t length) {
      for_each_vector<T>(length, [=](auto at) { at.write(output + start, formula(at, start)); });
    });
  }

  // For each channel, the sums of the `Count` terms that `terms(at, start)` gives.
  template <size_t Count, class Terms>
  std::array<Totals, Count> sum(Terms terms) const {
    std::array<Totals, Count> totals;
    std::array<Piece, Count> partial{};
    for (Totals& item : totals) std::fill_n(item.begin(), count, 0);
    const auto flush = [&] {
      const int64_t run = std::min(shape.inner, kPiece);
      for (size_t term = 0; term < Count; ++term) {
        for (int64_t i = 0; i < count; ++i) {
          const T* sums = partial[term].data() + i * run;
          totals[term][i] +=
              run == 1 ? *sums : sum_vectors<T>(run, [&](auto at) { return at.read(sums); });
        }
      }
      partial = {};
    };
    int64_t pieces = 0;
    for_each_piece([&](int64_t start, int64_t length) {
      for_each_vector<T>(length, [&](auto at) {
        const std::array<Vec<T>, Count> values = terms(at, start);
        for (size_t term = 0; term < Count; ++term) {
          T* const sums = partial[term].data() + at.offset;
          store(sums, load(sums) + at.padded(values[term], 0));
        }
      });
      if (++pieces % kChain == 0) flush();
    });
    flush();
    return totals;
  }

  // As `at.read`, but prefetches the next image's part, which the hardware would not.
  template <class At>
  Vec<T> fetch(At at, const T* piece) const {
    prefetch(bit_cast<uintptr_t>(piece + at.offset) + shape.length * shape.inner * sizeof(T));
    return at.read(piece);
  }

  // The strip's part of an operand that has an element for each channel.
  double at(const OarlockTensor* vector, int64_t i, double absent = 0) const {
    return vector != nullptr ? data_of<T>(vector)[first + i] : absent;
  }
  double inverse_deviation(double variance) const { return 1 / std::sqrt(variance + epsilon); }
  double size() const { return double(shape.outer * shape.inner); }

  AroundAxis shape;
  int64_t first;
  int64_t count;
  double epsilon;
};

template <class T, void (*Body)(const OarlockCall*, Strip<T>)>
int32_t for_each_strip(const OarlockCall* call) {
  const AroundAxis shape(*call->inputs[0], 1);
  const int64_t step = std::max<int64_t>(kPiece / std::max<int64_t>(shape.inner, 1), 1);
  const double epsilon = attribute(call, "epsilon").real;
  const int64_t work = 256 + 2 * step * shape.outer * shape.inner;
  parallel_each(call, ceil_div(shape.length, step), work, [&](int64_t index, int /*worker*/) {
    Body(call, {shape, index * step, std::min(step, shape.length - index * step), epsilon});
  });
  return OARLOCK_OK;
}

template <class T, class Scale, class Shift>
void normalise(const OarlockCall* call, const Strip<T>& strip, const T* mean, Scale scale,
               Shift shift) {
  const T* x = data_of<T>(call->inputs[0]);
  const auto scales = strip.spread(scale);
  const auto shifts = strip.spread(shift);
  strip.write(data_of<T>(call->outputs[0]), [&, x, mean](auto at, int64_t start) {
    return xsimd::fma(at.read(x + start) - at.read(mean), at.read(scales.data()),
                      at.read(shifts.data()));
  });
}

template <class T>
[[gnu::flatten]] void inference(const OarlockCall* call, const Strip<T> strip) {
  const auto* const* inputs = call->inputs;
  const auto mean = strip.spread([&](int64_t i) { return strip.at(inputs[1], i); });
  normalise(
      call, strip, mean.data(),
      [&](int64_t i) {
        return strip.inverse_deviation(strip.at(inputs[2], i)) * strip.at(inputs[3], i, 1);
      },
      [&](int64_t i) { return strip.at(inputs[4], i); });
}

template <class T>
[[gnu::flatten]] void training(const OarlockCall* call, const Strip<T> strip) {
  const T* x = data_of<T>(call->inputs[0]);
  const Totals sums = strip.template sum<1>(
      [strip, x](auto at, int64_t start) { return std::array{strip.fetch(at, x + start)}; })[0];
  const auto rough = [&](int64_t i) { return T(sums[i] / strip.size()); };
  const auto mean = strip.spread(rough);
  const auto moments = strip.template sum<2>([&, x](auto at, int64_t start) {
    const Vec<T> centred = at.read(x + start) - at.read(mean.data());
    return std::array{centred, centred * centred};
  });
  // The mean's rounding error matters when the deviation is small beside the mean.
  const auto drift = [&](int64_t i) { return moments[0][i] / strip.size(); };
  Totals scales;
  for (int64_t i = 0; i < strip.count; ++i) {
    const double variance = std::max(moments[1][i] / strip.size() - drift(i) * drift(i), 0.0);
    scales[i] = strip.inverse_deviation(variance) * strip.at(call->inputs[1], i, 1);
    data_of<T>(call->outputs[1])[strip.first + i] =
        std::isfinite(drift(i)) ? T(rough(i) + drift(i)) : rough(i);
    data_of<T>(call->outputs[2])[strip.first + i] = T(variance);
  }
  normalise(
      call, strip, mean.data(), [&](int64_t i) { return scales[i]; },
      [&](int64_t i) { return strip.at(call->inputs[2], i) - drift(i) * scales[i]; });
}

template <class T>
[[gnu::flatten]] void gradients(const OarlockCall* call, const Strip<T> strip) {
  const T* y_grad = data_of<T>(call->inputs[0]);
  const T* x = data_of<T>(call->inputs[1]);
  const auto mean = strip.spread([&](int64_t i) { return strip.at(call->inputs[2], i); });
  const auto sums = strip.template sum<2>([&, x, y_grad](auto at, int64_t start) {
    const Vec<T> term = strip.fetch(at, y_grad + start);
    return std::array{term, term * (strip.fetch(at, x + start) - at.read(mean.data()))};
  });
  const auto variance = [&](int64_t i) { return strip.at(call->inputs[3], i); };
  for (int64_t i = 0; i < strip.count; ++i) {
    // An empty batch has a variance of NaN, which must not reach the weight.
    data_of<T>(call->outputs[1])[strip.first + i] =
        strip.size() == 0 ? 0 : T(sums[1][i] * strip.inverse_deviation(variance(i)));
    data_of<T>(call->outputs[2])[strip.first + i] = T(sums[0][i]);
  }
  const auto level = strip.spread([&](int64_t i) { return sums[0][i] / strip.size(); });
  const auto slope = strip.spread(
      [&](int64_t i) { return sums[1][i] / strip.size() / (variance(i) + strip.epsilon); });
  const auto scale = strip.spread([&](int64_t i) {
    return strip.inverse_deviation(variance(i)) * strip.at(call->inputs[4], i, 1);
  });
  strip.write(data_of<T>(call->outputs[0]), [&, x, y_grad](auto at, int64_t start) {
    const Vec<T> centred = at.read(x + start) - at.read(mean.data());
    const Vec<T> levelled = at.read(y_grad + start) - at.read(level.data());
    return xsimd::fnma(centred, at.read(slope.data()), levelled) * at.read(scale.data());
  });
}

}  // namespace

void add_batch_norm(KernelTable& table) {
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("batch_norm", kDTypeName<T>, 0, for_each_strip<T, inference<T>>);
    table.add("batch_norm_training", kDTypeName<T>, 0, for_each_strip<T, training<T>>);
    table.add("batch_norm_grad", kDTypeName<T>, 0, for_each_strip<T, gradients<T>>);
  });
}

}  // namespace oarlock_cpu
