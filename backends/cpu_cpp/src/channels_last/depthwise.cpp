// Convolution with one filter for each channel, a strip of adjacent pixels at a time.
#include "channels_last/convolution.h"

namespace oarlock_cpu::channels_last {
namespace {

constexpr int64_t kTaskPixels = 56;
// Images with fewer elements are likely to be in the cache.
constexpr int64_t kFewestFetched = 128 << 10;
constexpr int kLongestStrip = 8;

struct Job {
  const Layer& layer;
  const float* weights;  // With the axes (tap, channel).
  const float* zeros;
  bool prefetches;
};

// Some strips, which are numbered through all rows and images.
struct Task {
  int64_t first_strip;
  int64_t end_strip;
  const float** sources;
};

// Prefetches one channel of `count` pixels, the first of which is `skipped` after `pixel`. A strip
// does so for the next one's results, and for the rows that that is the first to read.
[[gnu::always_inline]] inline void fetch_pixels(const float* pixel, int64_t skipped, int count,
                                                int64_t channel, int64_t pitch) {
  uintptr_t address = bit_cast<uintptr_t>(pixel) + (skipped * pitch + channel) * sizeof(float);
#pragma GCC unroll 16
  for (int i = 0; i < count; ++i, address += pitch * sizeof(float)) prefetch(address);
}

// A strip reads each element of a row once, for all the `Taps` that meet it. With one tap, each tap
// of the window counts as a row, which serves any geometry.
template <int Taps, int Stride, int Pixels>
struct Strip {
  static constexpr int kSpan = (Pixels - 1) * Stride + Taps;

  // Fills `sources`, with the axes (row, column), and returns the number of rows.
  static int64_t locate(const Job& job, int64_t image, int64_t row, int64_t column,
                        const float** sources) {
    const Convolution& shape = job.layer.shape;
    const Slide down = shape.down;
    const Slide across = shape.across;
    const int64_t channels = shape.groups;
    const int64_t step = Taps == 1 ? across.stride : 1;
    for (int64_t i = 0; i < down.taps; ++i) {
      const int64_t y = row * down.stride - down.before + i * down.dilation;
      const int64_t width = y >= 0 && y < down.length ? across.length : 0;
      const int64_t start = (image * down.length + y) * across.length;
      for (int64_t j = 0; j < across.taps / Taps; ++j, sources += kSpan) {
        const int64_t left = column * across.stride - across.before + j * across.dilation;
        if (left >= 0 && left + (kSpan - 1) * step < width) {
          const float* const first = job.layer.x + (start + left) * channels;
          for (int k = 0; k < kSpan; ++k) sources[k] = first + k * step * channels;
          continue;
        }
#pragma GCC unroll 1
        for (int64_t k = 0, x = left; k < kSpan; ++k, x += step) {
          sources[k] = x >= 0 && x < width ? job.layer.x + (start + x) * channels : job.zeros;
        }
      }
    }
    return shape.taps() / Taps;
  }

  [[gnu::always_inline]] static void add_row(V (&sums)[Pixels], const float* const* sources,
                                             int64_t channel, const float* weights, int64_t pitch) {
    V factors[Taps];
#pragma GCC unroll 7
    for (int tap = 0; tap < Taps; ++tap) factors[tap] = in_register(load(weights + tap * pitch));
#pragma GCC unroll 32
    for (int k = 0; k < kSpan; ++k) {
      const V value = in_register(load(sources[k] + channel));
#pragma GCC unroll 7
      for (int tap = 0; tap < Taps; ++tap) {
        const int pixel = (k - tap) / Stride;
        if (k >= tap && (k - tap) % Stride == 0 && pixel < Pixels) {
          sums[pixel] = xsimd::fma(value, factors[tap], sums[pixel]);
        }
      }
    }
  }

  [[gnu::flatten]] static void run(const Job& job, const Task& task) {
    const Convolution& shape = job.layer.shape;
    const Epilogue epilogue = job.layer.epilogue;
    const int64_t pitch = shape.groups;
    const int64_t columns = shape.across.windows;
    const int64_t strips = ceil_div(columns, Pixels);
    for (int64_t strip = task.first_strip; strip < task.end_strip; ++strip) {
      const int64_t line = strip / strips;
      const int64_t column = strip % strips * Pixels;
      const int64_t count = std::min<int64_t>(Pixels, columns - column);
      const int64_t place = (line * columns + column) * pitch;
      const int64_t rows =
          locate(job, line / shape.down.windows, line % shape.down.windows, column, task.sources);
      const float* const* const last = task.sources + rows * kSpan - Taps;
      const float* const ahead[] = {*last, rows > 1 ? last[-kSpan] : *last};
      for (int64_t next = 0; next < pitch; next += kWidth) {
        const int64_t channel = std::min(next, pitch - kWidth);  // The last vector may overlap.
        if (next % kLine<float> == 0 && job.prefetches) {
          fetch_pixels(epilogue.output + place, Pixels, Pixels, next, pitch);
#pragma GCC unroll 2
          for (int i = 0; i < Stride; ++i)
            fetch_pixels(ahead[i], Stride, Pixels * Stride, next, pitch);
        }
        V sums[Pixels];
#pragma GCC unroll 8
        for (V& sum : sums) sum = 0.0F;
        const float* weights = job.weights + channel;
        for (int64_t row = 0; row < rows; ++row, weights += Taps * pitch) {
          add_row(sums, task.sources + row * kSpan, channel, weights, pitch);
        }
        const Finisher finisher(epilogue, channel);
#pragma GCC unroll 8
        for (int i = 0; i < Pixels; ++i) {
          if (i < count) finisher.finish(place + i * pitch, sums[i]);
        }
      }
      epilogue.activate(place, count, pitch, pitch);
    }
  }
};

using Kernel = void (*)(const Job&, const Task&);

template <int Pixels>
Kernel kernel_for(const Slide& across) {
  const auto is = [&](int taps, int stride) {
    return across.taps == taps && across.stride == stride && across.dilation == 1;
  };
  if (is(3, 1)) return Strip<3, 1, Pixels>::run;
  if (is(3, 2)) return Strip<3, 2, Pixels>::run;
  if (is(5, 1)) return Strip<5, 1, Pixels>::run;
  if (is(5, 2)) return Strip<5, 2, Pixels>::run;
  if (is(7, 1)) return Strip<7, 1, Pixels>::run;
  return Strip<1, 1, Pixels>::run;
}

}  // namespace

bool is_depthwise(const Layer& layer) {
  const Convolution& shape = layer.shape;
  return !layer.transposed && shape.channels == 1 && shape.filters == 1 && shape.groups >= kWidth;
}

bool convolve_depthwise(const OarlockCall* call, const Layer& layer) {
  const Convolution& shape = layer.shape;
  const int64_t channels = shape.groups;
  const int64_t taps = shape.taps();
  const float* const weights =
      packed_weight(call, "depthwise", taps * channels, [&](float* target) {
        const float* weight = data_of<float>(call->inputs[1]);
        for (int64_t channel = 0; channel < channels; ++channel) {
          for (int64_t tap = 0; tap < taps; ++tap) target[tap * channels + channel] = *weight++;
        }
      });
  const Job job{layer, weights, zeros(call, channels), size_of(*call->inputs[0]) >= kFewestFetched};
  const PerWorker<const float*> sources(call, taps * kLongestStrip);
  if (weights == nullptr || job.zeros == nullptr || sources.data == nullptr) return false;

  const int64_t per_row = ceil_div(shape.across.windows, kLongestStrip);
  const bool is_short = per_row == ceil_div(shape.across.windows, kLongestStrip - 1);
  const Kernel kernel = is_short ? kernel_for<kLongestStrip - 1>(shape.across)
                                 : kernel_for<kLongestStrip>(shape.across);
  const int64_t strips = shape.images * shape.down.windows * per_row;
  const int64_t wanted = ceil_div(strips * kLongestStrip, kTaskPixels);
  const int64_t blocks = std::min(strips, round_up(wanted, call->num_threads));
  const int64_t work = capped_product({strips / blocks, kLongestStrip / 2, channels, taps + 4});
  parallel_each(call, blocks, work, [&](int64_t block, int worker) {
    kernel(job, {block * strips / blocks, (block + 1) * strips / blocks, sources.of(worker)});
  });
  return true;
}

}  // namespace oarlock_cpu::channels_last
