// Pooling and its gradients, with a lane for each plane, on a few rows at a time.
#include <numeric>

#include "images/lanes.h"
#include "images/spans.h"
#include "kernels/families.h"

namespace oarlock_cpu {
namespace {

using namespace pools;

constexpr int64_t kBandBytes = 24 << 10;
constexpr int64_t kLongestChain = 128;
// A pixel that is in more windows than this has its gradient added up in double precision.
constexpr int64_t kMostOverlap = 256;

// Sums a block of vectors, in short runs to limit rounding error.
template <class T>
[[gnu::noinline]] Vec<T> sum_by_halves(const T* first, int64_t rows, int64_t columns,
                                       int64_t pitch) {
  if (rows * columns <= kLongestChain) {
    Vec<T> total(T(0));
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < columns; ++i) total += load(first + row * pitch + i * kLanes<T>);
    }
    return total;
  }
  const int64_t half = (rows > 1 ? rows : columns) / 2;
  if (rows > 1) {
    return sum_by_halves(first, half, columns, pitch) +
           sum_by_halves(first + half * pitch, rows - half, columns, pitch);
  }
  return sum_by_halves(first, 1, half, pitch) +
         sum_by_halves(first + half * kLanes<T>, 1, columns - half, pitch);
}

// The most windows that cover one position.
int64_t overlap_along(const Axis& axis) {
  int64_t most = 0;
  for (int64_t first = 0, last = 0; last < axis.windows; ++last) {
    while (axis.spans[first].end <= axis.spans[last].begin) ++first;
    most = std::max(most, last - first + 1);
  }
  return most;
}

// A window in the interleaved copy of a band. If it is known to be a square, `Side` is not 0.
template <class T, int Side>
struct Window {
  // Calls `visit(offset)` for each pixel, and `end_row()` after each row.
  template <class Visit, class EndRow = void (*)()>
  [[gnu::always_inline]] void for_each(Visit visit, EndRow end_row = [] {}) const {
    if constexpr (Side > 0) {
#pragma GCC unroll 3
      for (int row = 0; row < Side; ++row) {
#pragma GCC unroll 3
        for (int column = 0; column < Side; ++column)
          visit(first + row * pitch + column * kLanes<T>);
        end_row();
      }
    } else {
      for (int64_t row = first; row != end; row += pitch) {
        for (int64_t offset = row; offset != row + width; offset += kLanes<T>) visit(offset);
        end_row();
      }
    }
  }

  int64_t first;
  int64_t end;
  int64_t pitch;
  int64_t width;
  T divisor;
};

// Some rows of windows, and the rows of the image that they cover, for a vector's worth of planes.
template <class T>
struct Patch {
  int64_t pixels() const { return (bottom - top) * across.length; }
  int64_t windows() const { return (end - begin) * across.windows; }

  template <class Element>
  Planes<Element> in_images(Element* data, int64_t row) const {
    const int64_t size = down.length * across.length;
    return {data + plane * size + row * across.length, size, planes};
  }
  template <class Element>
  Planes<Element> in_results(Element* data) const {
    const int64_t size = down.windows * across.windows;
    return {data + plane * size + begin * across.windows, size, planes};
  }

  // Calls `visit(window, offset of its result)`.
  template <class Visit>
  [[gnu::always_inline]] void for_each_window(Visit visit) const {
    const int64_t pitch = across.length * kLanes<T>;
    int64_t result = 0;
    for (int64_t row = begin; row < end; ++row) {
      const Span rows = down.spans[row];
      for (const Span *span = across.spans, *last = span + across.windows; span != last; ++span) {
        const int64_t first = (rows.begin - top) * pitch + span->begin * kLanes<T>;
        const int64_t height = rows.end - rows.begin;
        const int64_t width = span->end - span->begin;
        const auto visit_as = [&](auto side) {
          visit(Window<T, side()>{first, first + height * pitch, pitch, width * kLanes<T>,
                                  T(rows.divisor * span->divisor)},
                result);
        };
        if (height == 2 && width == 2) {
          visit_as(std::integral_constant<int, 2>());
        } else if (height == 3 && width == 3) {
          visit_as(std::integral_constant<int, 3>());
        } else {
          visit_as(std::integral_constant<int, 0>());
        }
        result += kLanes<T>;
      }
    }
  }

  Axis down;
  Axis across;
  int64_t plane;
  int64_t planes;
  int64_t begin;  // Rows of windows, up to `end`.
  int64_t end;
  int64_t top;  // Rows of the image, up to `bottom`.
  int64_t bottom;
  int64_t own_top;  // The rows whose gradient this patch is to give, up to `own_bottom`.
  int64_t own_bottom;
  T* image;  // Buffers for `pixels()` vectors, as is `gradient`, and for `windows()`.
  T* gradient;
  T* results;
  double* totals;  // Laid out as `gradient`, where windows overlap too much for that. Or null.
};

// Runs `body(patch)` so that each window is met once or, `backward`, so that each row of the image
// is owned once, by a patch with all the windows that cover it.
template <class T>
int32_t for_each_patch(const OarlockCall* call, Kind kind, const OarlockTensor& x,
                       const OarlockTensor& y, bool backward,
                       void (*body)(const OarlockCall*, const Patch<T>&)) {
  const Axis down = read_axis(call, kind, 0, x.shape[2], y.shape[2]);
  const Axis across = read_axis(call, kind, 1, x.shape[3], y.shape[3]);
  if (down.spans == nullptr || across.spans == nullptr) return OARLOCK_MEMORY_ERROR;
  const Span* const spans = down.spans;
  const Span middle = spans[down.windows / 2];
  const int64_t fitting = kBandBytes / int64_t{sizeof(Vec<T>)} / across.length;
  // Patches overlap by up to a window, so they must be taller than that.
  const int64_t rows = std::max(fitting, (backward ? 8 : 2) * (middle.end - middle.begin));
  const int64_t bands = std::min(ceil_div(down.length, rows), down.windows);

  const auto cut = [&](int64_t band) {
    Patch<T> patch{};
    patch.begin = band * down.windows / bands;
    patch.end = (band + 1) * down.windows / bands;
    patch.top = patch.own_top = band > 0 ? spans[patch.begin].begin : 0;
    patch.own_bottom = band + 1 < bands ? spans[patch.end].begin : down.length;
    patch.bottom = std::max(spans[patch.end - 1].end, backward ? patch.own_bottom : 0);
    while (backward && patch.begin > 0 && spans[patch.begin - 1].end > patch.own_top) {
      patch.top = spans[--patch.begin].begin;
    }
    patch.down = down;
    patch.across = across;
    return patch;
  };
  int64_t pixels = 0;
  int64_t windows = 0;
  for (int64_t band = 0; band < bands; ++band) {
    pixels = std::max(pixels, cut(band).pixels());
    windows = std::max(windows, cut(band).windows());
  }
  const int64_t size = round_up(((backward ? 2 : 1) * pixels + windows) * kLanes<T>, 64);
  T* const buffers = scratch<T>(call, size * call->num_threads);
  const bool drifts = backward && std::is_same_v<T, float> &&
                      overlap_along(down) * overlap_along(across) > kMostOverlap;
  double* const totals =
      drifts ? scratch<double>(call, pixels * kLanes<T> * call->num_threads) : nullptr;
  if (buffers == nullptr || (drifts && totals == nullptr)) return OARLOCK_MEMORY_ERROR;

  const int64_t planes = x.shape[0] * x.shape[1];
  parallel_each(call, ceil_div(planes, kLanes<T>) * bands, 4 * size, [&](int64_t task, int worker) {
    Patch<T> patch = cut(task % bands);
    patch.plane = task / bands * kLanes<T>;
    patch.planes = std::min(kLanes<T>, planes - patch.plane);
    patch.results = buffers + worker * size;
    patch.image = patch.results + windows * kLanes<T>;
    patch.gradient = patch.image + pixels * kLanes<T>;
    patch.totals = drifts ? totals + worker * pixels * kLanes<T> : nullptr;
    body(call, patch);
  });
  return OARLOCK_OK;
}

template <class T, int Side>
[[gnu::always_inline]] inline Vec<T> largest(const T* image, const Window<T, Side>& window) {
  Vec<T> best(-kInfinity<T>);
  xsimd::batch_bool<T> has_nan(false);
  window.for_each([&](int64_t offset) {
    const Vec<T> value = load(image + offset);
    best = xsimd::max(best, value);
    has_nan = has_nan | xsimd::isnan(value);
  });
  return xsimd::select(has_nan, Vec<T>(std::numeric_limits<T>::quiet_NaN()), best);
}

template <class T, int Side>
Vec<T> mean(const T* image, const Window<T, Side>& window) {
  Vec<T> total(T(0));
  Vec<T> row(T(0));
  if (const int64_t height = window.end - window.first;
      window.width > kLongestChain * kLanes<T> || height > kLongestChain * window.pitch) {
    return sum_by_halves(image + window.first, height / window.pitch, window.width / kLanes<T>,
                         window.pitch) /
           window.divisor;
  }
  window.for_each([&](int64_t offset) { row += load(image + offset); },
                  [&] {
                    total += row;
                    row = T(0);
                  });
  return total / window.divisor;
}

// Calls `visit(offset, wins)` for each pixel. Each lane wins once: at its first NaN or maximum.
template <class T, int Side, class Visit>
void for_each_contender(const T* image, const Window<T, Side>& window, Visit visit) {
  const Vec<T> best = largest(image, window);
  xsimd::batch_bool<T> is_open(true);
  window.for_each([&](int64_t offset) {
    const Vec<T> value = load(image + offset);
    const auto wins = is_open & ((value == best) | xsimd::isnan(value));
    is_open = is_open ^ wins;
    visit(offset, wins);
  });
}

template <class T, Kind Pool>
[[gnu::flatten]] void pool_patch(const OarlockCall* call, const Patch<T>& patch) {
  T* const image = patch.image;
  T* const results = patch.results;
  copy_in(image, kLanes<T>, patch.in_images(data_of<const T>(call->inputs[0]), patch.top),
          patch.pixels());
  patch.for_each_window([=](const auto& window, int64_t result) {
    store(results + result, Pool == Kind::Largest ? largest(image, window) : mean(image, window));
  });
  copy_out(patch.in_results(data_of<T>(call->outputs[0])), patch.windows(), results, kLanes<T>);
}

template <class T>
void locate_patch(const OarlockCall* call, const Patch<T>& patch) {
  const Planes<int64_t> output = patch.in_results(data_of<int64_t>(call->outputs[0]));
  copy_in(patch.image, kLanes<T>, patch.in_images(data_of<const T>(call->inputs[0]), patch.top),
          patch.pixels());
  patch.for_each_window([&](const auto& window, int64_t result) {
    for_each_contender(patch.image, window, [&](int64_t offset, xsimd::batch_bool<T> wins) {
      const int64_t position = patch.top * patch.across.length + offset / kLanes<T>;
      for (uint64_t lanes = wins.mask() & ((1U << output.count) - 1); lanes != 0;
           lanes &= lanes - 1) {
        output.data[__builtin_ctzll(lanes) * output.pitch + result / kLanes<T>] = position;
      }
    });
  });
}

// Calls `add(offset, share)` with each window's share of the gradient for each of its pixels.
template <class T, Kind Pool, class Add>
[[gnu::flatten]] void for_each_share(const Patch<T>& patch, Add add) {
  const T* const image = patch.image;
  const T* const results = patch.results;
  patch.for_each_window([=](const auto& window, int64_t result) {
    const Vec<T> whole = load(results + result);
    if constexpr (Pool == Kind::Largest) {
      const Vec<T> best = largest(image, window);
      Vec<T> left = whole;  // All of it goes to the first NaN or maximum.
      const auto hand_out = [&](auto wins) {
        window.for_each([&](int64_t offset) {
          const Vec<T> share = left & xsimd::bitwise_cast(wins(load(image + offset)));
          left ^= share;
          add(offset, share);
        });
      };
      if (xsimd::none(xsimd::isnan(best))) return hand_out([=](Vec<T> x) { return x == best; });
      hand_out([=](Vec<T> x) { return (x == best) | xsimd::isnan(x); });
    } else {
      window.for_each([&, share = whole / window.divisor](int64_t offset) { add(offset, share); });
    }
  });
}

template <class T, Kind Pool>
void spread_patch(const OarlockCall* call, const Patch<T>& patch) {
  T* const gradient = patch.gradient;
  copy_in(patch.results, kLanes<T>, patch.in_results(data_of<const T>(call->inputs[0])),
          patch.windows());
  if constexpr (Pool == Kind::Largest) {
    copy_in(patch.image, kLanes<T>, patch.in_images(data_of<const T>(call->inputs[1]), patch.top),
            patch.pixels());
  }
  const int64_t size = patch.pixels() * kLanes<T>;
  if (patch.totals == nullptr) {
    std::fill_n(gradient, size, 0);
    for_each_share<T, Pool>(patch, [=](int64_t offset, Vec<T> share) {
      store(gradient + offset, load(gradient + offset) + share);
    });
  } else if constexpr (std::is_same_v<T, float>) {
    std::fill_n(patch.totals, size, 0);
    for_each_share<T, Pool>(patch, [totals = patch.totals](int64_t offset, Vec<T> share) {
      T lanes[kLanes<T>];
      store(lanes, share);
      for (int64_t i = 0; i < kLanes<T>; ++i) totals[offset + i] += lanes[i];
    });
    std::copy_n(patch.totals, size, gradient);
  }
  const int64_t columns = patch.across.length;
  copy_out(patch.in_images(data_of<T>(call->outputs[0]), patch.own_top),
           (patch.own_bottom - patch.own_top) * columns,
           gradient + (patch.own_top - patch.top) * columns * kLanes<T>, kLanes<T>);
}

// The two kinds of mean differ only in their spans.
constexpr Kind formula_of(Kind kind) { return kind == Kind::Largest ? kind : Kind::Mean; }

template <class T, Kind Pool>
int32_t pool(const OarlockCall* call) {
  return for_each_patch<T>(call, Pool, *call->inputs[0], *call->outputs[0], false,
                           pool_patch<T, formula_of(Pool)>);
}

template <class T, Kind Pool>
int32_t pool_grad(const OarlockCall* call) {
  return for_each_patch<T>(call, Pool, *call->outputs[0], *call->inputs[0], true,
                           spread_patch<T, formula_of(Pool)>);
}

template <class T>
int32_t max_pool2d_positions(const OarlockCall* call) {
  return for_each_patch<T>(call, Kind::Largest, *call->inputs[0], *call->outputs[0], false,
                           locate_patch<T>);
}

// This and its gradient need no patches if each plane is one window.
template <class T>
int32_t adaptive_avg_pool2d(const OarlockCall* call) {
  const OarlockTensor& y = *call->outputs[0];
  if (y.shape[2] * y.shape[3] > 1) return pool<T, Kind::AdaptiveMean>(call);
  const int64_t size = size_of(*call->inputs[0]) / size_of(y);
  parallel_each(call, size_of(y), 32 + size, [&](int64_t index, int /*worker*/) {
    const T* plane = data_of<T>(call->inputs[0]) + index * size;
    const double total = size < kLanes<T>
                             ? std::accumulate(plane, plane + size, 0.0)
                             : sum_vectors<T>(size, [&](auto at) { return at.read(plane); });
    data_of<T>(&y)[index] = T(total / double(size));
  });
  return OARLOCK_OK;
}

template <class T>
int32_t adaptive_avg_pool2d_grad(const OarlockCall* call) {
  const OarlockTensor& y_grad = *call->inputs[0];
  if (y_grad.shape[2] * y_grad.shape[3] > 1) return pool_grad<T, Kind::AdaptiveMean>(call);
  const int64_t size = size_of(*call->outputs[0]) / size_of(y_grad);
  parallel_each(call, size_of(y_grad), 8 + size, [&](int64_t index, int /*worker*/) {
    std::fill_n(data_of<T>(call->outputs[0]) + index * size, size,
                data_of<T>(&y_grad)[index] / T(size));
  });
  return OARLOCK_OK;
}

}  // namespace

void add_pooling(KernelTable& table) {
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("max_pool2d", kDTypeName<T>, 0, pool<T, Kind::Largest>);
    table.add("max_pool2d_positions", kDTypeName<T>, 0, max_pool2d_positions<T>);
    table.add("max_pool2d_grad", kDTypeName<T>, 0, pool_grad<T, Kind::Largest>);
    table.add("avg_pool2d", kDTypeName<T>, 0, pool<T, Kind::Mean>);
    table.add("avg_pool2d_grad", kDTypeName<T>, 0, pool_grad<T, Kind::Mean>);
    table.add("adaptive_avg_pool2d", kDTypeName<T>, 0, adaptive_avg_pool2d<T>);
    table.add("adaptive_avg_pool2d_grad", kDTypeName<T>, 0, adaptive_avg_pool2d_grad<T>);
  });
}

}  // namespace oarlock_cpu
