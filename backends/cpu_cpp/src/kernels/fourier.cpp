// Fourier transforms along an axis. A vector holds one point of several lines. A line that is long,
// or has few neighbours, is read as a matrix and transformed along both its axes (the four-step
// method). A length with a large prime factor becomes a convolution (Bluestein's method).
#include <cmath>

#include "kernels/families.h"
#include "loops/fft.h"
#include "loops/tile_copy.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kLongestInCache = 4096;
constexpr int64_t kShortestMatrix = 64;

// Contiguous memory of shape (outer, length, inner), whose elements have one part or two. As a
// source it is padded with zeros, and as a target it takes the leading points and parts.
template <class T>
struct Signals {
  std::complex<T> at(int64_t offset) const {
    return {data[offset * parts], parts == 2 ? data[2 * offset + 1] : T(0)};
  }

  T* data;
  int64_t length;
  int64_t parts;
};

// Lines of Signals that begin `gap` elements apart, with `length` points `stride` elements apart.
template <class T>
struct Lines {
  T* first(int64_t block, int64_t line) const {
    const int64_t start = block / interleaved * pitch + block % interleaved;
    return signals.data + (start + line * gap) * signals.parts;
  }

  Signals<T> signals;
  int64_t length;
  int64_t stride;
  int64_t gap;
  int64_t pitch;        // Between blocks of lines,
  int64_t interleaved;  // of which so many in a row are neighbours.
};

// Calls `copy(tile of points, tile of memory, rows)` for the parts that the lines have.
template <class T, class Copy>
void for_each_part(const Lines<T>& lines, T* first, Points<T>* points, Copy copy) {
  T* const lanes = reinterpret_cast<T*>(points);
  const int64_t parts = lines.signals.parts;
  if (parts == 2 && lines.stride == 1)
    return copy(Tile{lanes, kLanes<T>, 1}, Tile{first, 1, 2 * lines.gap}, 2 * lines.length);
  for (int64_t part = 0; part < parts; ++part) {
    copy(Tile{lanes + part * kLanes<T>, 2 * kLanes<T>, 1},
         Tile{first + part, parts * lines.stride, parts * lines.gap}, lines.length);
  }
}

template <class T>
bool fills_vectors(const Lines<T>& lines, int64_t count) {
  return lines.signals.parts == 2 && lines.gap == 1 && count == kLanes<T>;
}

template <class T>
void read_points(Points<T>* points, int64_t n, const Lines<T>& lines, T* first, int64_t count) {
  const int64_t covered = lines.signals.parts == 2 && count == kLanes<T> ? lines.length : 0;
  std::fill(points + covered, points + n, Points<T>{T(0), T(0)});
  if (fills_vectors(lines, count)) {
    for (int64_t i = 0; i < lines.length; ++i) {
      const auto values = load(reinterpret_cast<const std::complex<T>*>(first) + i * lines.stride);
      points[i] = {values.real(), values.imag()};
    }
    return;
  }
  for_each_part(lines, first, points, [=](Tile lanes, Tile memory, int64_t rows) {
    copy_tile(lanes, memory, rows, count, sizeof(T));
  });
}

template <class T>
void write_points(Points<T>* points, const Lines<T>& lines, T* first, int64_t count) {
  if (fills_vectors(lines, count)) {
    for (int64_t i = 0; i < lines.length; ++i) {
      store(reinterpret_cast<std::complex<T>*>(first) + i * lines.stride,
            Vec<std::complex<T>>(points[i].real, points[i].imag));
    }
    return;
  }
  for_each_part(lines, first, points, [=](Tile lanes, Tile memory, int64_t rows) {
    if (memory.column_stride == 1) return copy_tile(memory, lanes, rows, count, sizeof(T));
    copy_tile(transposed(memory), transposed(lanes), count, rows, sizeof(T));
  });
}

// Reads real lines of an even length as half as many complex points.
template <class T>
void read_pairs(Points<T>* points, const Lines<T>& lines, T* first, int64_t count) {
  if (count < kLanes<T>) std::fill_n(points, lines.length / 2, Points<T>{T(0), T(0)});
  copy_tile({points, kLanes<T>, 1}, {first, lines.stride, lines.gap}, lines.length, count,
            sizeof(T));
}

// Turns the transform of such pairs into the first `half + 1` sums of the real signal, in place.
// `roots` are those of its whole length.
template <class T>
void unpair(Points<T>* points, int64_t half, const std::complex<T>* roots) {
  const Points<T> origin = points[0];
  points[0] = {origin.real + origin.imag, T(0)};
  points[half] = {origin.real - origin.imag, T(0)};
  for (int64_t k = 1; 2 * k <= half; ++k) {
    const Points<T> a{points[k].real * T(0.5), points[k].imag * T(0.5)};
    const Points<T> b{points[half - k].real * T(0.5), points[half - k].imag * T(0.5)};
    const Points<T> even{a.real + b.real, a.imag - b.imag};
    const Points<T> odd = Points<T>{a.imag + b.imag, b.real - a.real} * roots[k];
    points[half - k] = {even.real - odd.real, odd.imag - even.imag};
    points[k] = {even.real + odd.real, even.imag + odd.imag};
  }
}

// Each method returns false if memory ran out.
template <class T>
struct Transform {
  using Complex = std::complex<T>;

  bool run(Signals<T> target, Signals<T> source, int64_t n, double scale) const {
    if (!is_smooth(n)) return convolve(target, source, n, scale);
    const int64_t neighbours = inner == 1 ? outer : inner;
    if (n > kLongestInCache || (n >= kShortestMatrix && 2 * neighbours < kLanes<T>))
      return run_as_matrices(target, source, n, scale);
    const auto lines = [&](Signals<T> x) {
      return Lines<T>{x, std::min(x.length, n), inner, inner == 1 ? x.length : 1, x.length * inner,
                      1};
    };
    return run_lines(lines(target), lines(source), inner == 1 ? 1 : outer, neighbours, n, scale);
  }

  // With `twiddles`, point `k` of line `j` is also multiplied by their power `j * k`.
  bool run_lines(const Lines<T>& target, const Lines<T>& source, int64_t blocks, int64_t count,
                 int64_t n, double scale, const UnitRoots* twiddles = nullptr) const {
    const UnitRoots powers(call, n, inverse);
    Complex* const roots = scratch<Complex>(call, n + n / 2);
    Points<T>* const lane_twiddles = scratch<Points<T>>(call, (2 * call->num_threads + 1) * n);
    if (!powers.is_allocated() || roots == nullptr || lane_twiddles == nullptr) return false;
    for (int64_t k = 0; k < n; ++k) roots[k] = powers.at<T>(k);
    const int64_t half = n / 2;
    const bool pairs_up = source.signals.parts == 1 && source.length == 2 * half && n % 2 == 0 &&
                          target.length <= half + 1 && twiddles == nullptr;
    for (int64_t k = 0; pairs_up && k < half; ++k) roots[n + k] = roots[2 * k];
    for (int64_t k = 0; twiddles != nullptr && k < n; ++k) {
      Complex lanes[kLanes<T>];
      for (int64_t j = 0; j < std::min(kLanes<T>, count); ++j) lanes[j] = twiddles->at<T>(j * k);
      lane_twiddles[k] = {load(lanes).real(), load(lanes).imag()};
    }
    const int64_t groups = ceil_div(count, kLanes<T>);
    parallel_each(call, blocks * groups, 96 * n, [&](int64_t task, int worker) {
      const int64_t line = task % groups * kLanes<T>;
      const int64_t lanes = std::min(kLanes<T>, count - line);
      Points<T>* points = lane_twiddles + (2 * worker + 1) * n;
      if (pairs_up) {
        read_pairs(points, source, source.first(task / groups, line), lanes);
        points = transform_points(points, points + half + 1, half, roots + n);
        unpair(points, half, roots);
      } else {
        read_points(points, n, source, source.first(task / groups, line), lanes);
        points = transform_points(points, points + n, n, roots);
      }
      for (int64_t k = 1; twiddles != nullptr && k < n; ++k)
        points[k] = points[k] * (lane_twiddles[k] * twiddles->at<T>(line * k));
      for (int64_t k = 0; scale != 1 && k < target.length; ++k)
        points[k] = {points[k].real * T(scale), points[k].imag * T(scale)};
      write_points(points, target, target.first(task / groups, line), lanes);
    });
    return true;
  }

  bool run_as_matrices(Signals<T> target, Signals<T> source, int64_t n, double scale) const {
    auto rows = int64_t(std::sqrt(double(n)));
    while (n % rows != 0) --rows;
    const int64_t columns = n / rows;
    const bool needs_room = source.length < n || target.length < n;
    const Signals<T> middle = allocate(n);
    const Signals<T> whole = needs_room ? allocate(n) : middle;
    const UnitRoots twiddles(call, n, inverse);
    if (middle.data == nullptr || whole.data == nullptr || !twiddles.is_allocated()) return false;
    if (source.length < n) {
      copy(whole, source, kUnchanged);
      source = whole;
    }
    const auto lines = [&](Signals<T> x, int64_t length, int64_t stride, int64_t gap) {
      return Lines<T>{x, length, stride * inner, gap * inner, x.length * inner, inner};
    };
    // The first step leaves the matrix transposed, so both read across neighbouring lines.
    const Signals<T> result = target.length < n ? whole : target;
    if (!run_lines(lines(middle, rows, 1, rows), lines(source, rows, columns, 1), outer * inner,
                   columns, rows, 1, &twiddles) ||
        !run_lines(lines(result, columns, rows, 1), lines(middle, columns, rows, 1), outer * inner,
                   rows, columns, scale)) {
      return false;
    }
    if (target.length < n) copy(target, whole, kUnchanged);
    return true;
  }

  // Since 2jk = j**2 + k**2 - (k - j)**2, the sums are a convolution between two chirps.
  bool convolve(Signals<T> target, Signals<T> source, int64_t n, double scale) const {
    int64_t size = 1;
    while (8 * size < 2 * n) size *= 2;
    size *= std::max<int64_t>(ceil_div(2 * n, size), 5);
    const Transform single{call, 1, 1, false};
    const Signals<T> filter = single.allocate(size);
    const Signals<T> response = single.allocate(size);
    const Signals<T> first = allocate(size);
    const Signals<T> second = allocate(size);
    Complex* const chirp = scratch<Complex>(call, n);
    const UnitRoots half_turns(call, 2 * n, inverse);
    if (filter.data == nullptr || response.data == nullptr || first.data == nullptr ||
        second.data == nullptr || chirp == nullptr || !half_turns.is_allocated()) {
      return false;
    }
    auto* const taps = reinterpret_cast<Complex*>(filter.data);
    std::fill_n(taps, size, Complex());
    for (int64_t k = 0, square = 0; k < n; ++k) {
      chirp[k] = half_turns.at<T>(square);
      taps[k] = taps[k == 0 ? 0 : size - k] = std::conj(chirp[k]);
      square += 2 * k + 1;
      square -= square >= 2 * n ? 2 * n : 0;
    }
    copy(first, source, chirp, n);
    if (!single.run(response, filter, size, 1 / double(size)) ||
        !Transform{call, outer, inner, false}.run(second, first, size, 1)) {
      return false;
    }
    copy(second, second, reinterpret_cast<const Complex*>(response.data));
    if (!Transform{call, outer, inner, true}.run(first, second, size, scale)) return false;
    copy(target, first, chirp);
    return true;
  }

  Signals<T> allocate(int64_t length) const {
    int64_t size = 0;
    if (__builtin_mul_overflow(outer * inner, length, &size)) size = INT64_MAX;
    return {reinterpret_cast<T*>(scratch<Complex>(call, size)), length, 2};
  }

  // Sets each element of `target` to `value(offset of the line's start in source, k)`.
  template <class Value>
  void fill(Signals<T> target, int64_t source_length, Value value) const {
    const auto fill_range = [&](int64_t begin, int64_t end, int /*worker*/) {
      int64_t block = begin / target.length;
      int64_t k = begin % target.length;
      for (T* next = target.data + begin * inner * target.parts; begin < end; ++begin) {
        for (int64_t i = 0; i < inner; ++i, next += target.parts) {
          const Complex z = value(block * source_length * inner + i, k);
          next[0] = z.real();
          if (target.parts == 2) next[1] = z.imag();
        }
        if (++k == target.length) k = 0, ++block;
      }
    };
    parallel_for(call, outer * target.length, grain_for(16 * inner), fill_range);
  }

  static constexpr const Complex* kUnchanged = nullptr;

  // Copies up to `most` points, each times its factor, and pads them with zeros.
  void copy(Signals<T> target, Signals<T> source, const Complex* factors,
            int64_t most = INT64_MAX) const {
    fill(target, source.length, [=, *this](int64_t start, int64_t k) {
      if (k >= std::min(source.length, most)) return Complex();
      const Complex z = source.at(start + k * inner);
      if (factors == kUnchanged) return z;
      const Complex w = factors[k];
      return Complex(z.real() * w.real() - z.imag() * w.imag(),
                     z.real() * w.imag() + z.imag() * w.real());
    });
  }

  // The whole spectrum of a real signal, from its first half.
  Signals<T> mirrored(Signals<T> half, int64_t n) const {
    const Signals<T> whole = allocate(n);
    if (whole.data == nullptr) return whole;
    fill(whole, half.length, [=, *this](int64_t start, int64_t k) {
      const int64_t bin = std::min(k, n - k);
      const Complex z = bin < half.length ? half.at(start + bin * inner) : Complex();
      return Complex(z.real(), bin == 0 || 2 * bin == n ? 0 : bin == k ? z.imag() : -z.imag());
    });
    return whole;
  }

  const OarlockCall* call;
  int64_t outer;
  int64_t inner;
  bool inverse;
};

enum class Kind : uint8_t { Complex, FromReal, ToReal };

template <class T, Kind Of>
int32_t fourier(const OarlockCall* call) {
  const int64_t axis = attribute(call, "axis").integer;
  const auto signals = [=](const OarlockTensor* x) {
    return Signals<T>{data_of<T>(x), x->shape[axis], itemsize_of(*x) / int64_t{sizeof(T)}};
  };
  const Signals<T> target = signals(call->outputs[0]);
  Signals<T> source = signals(call->inputs[0]);
  int64_t n = target.length;
  if (Of == Kind::FromReal) {
    const OarlockAttribute& given = attribute(call, "n");
    n = given.kind == OARLOCK_ATTRIBUTE_NONE ? source.length : given.integer;
  }
  const AroundAxis shape(*call->outputs[0], axis);
  const bool inverse =
      Of == Kind::Complex ? attribute(call, "inverse").integer != 0 : Of == Kind::ToReal;
  const Transform<T> transform{call, shape.outer, shape.inner, inverse};
  if (source.length == 0) {
    std::fill_n(target.data, size_of(*call->outputs[0]) * target.parts, T(0));
    return OARLOCK_OK;
  }
  if (Of == Kind::ToReal) source = transform.mirrored(source, n);
  const double scale = std::pow(double(n), -attribute(call, "scaling").real);
  if (source.data == nullptr || !transform.run(target, source, n, scale))
    return OARLOCK_MEMORY_ERROR;
  // Rounding must not give an imaginary part to the sums that have none.
  for (int64_t line = 0; Of == Kind::FromReal && line < shape.outer * shape.inner; ++line) {
    T* const first =
        target.data + 2 * (line / shape.inner * target.length * shape.inner + line % shape.inner);
    first[1] = first[(n % 2 == 0 ? n * shape.inner : 0) + 1] = 0;
  }
  return OARLOCK_OK;
}

}  // namespace

void add_fourier(KernelTable& table) {
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("rfft", kDTypeName<T>, 0, fourier<T, Kind::FromReal>);
    for (const char* dtype : {kDTypeName<T>, kDTypeName<std::complex<T>>}) {
      table.add("fft", dtype, 0, fourier<T, Kind::Complex>);
      table.add("irfft", dtype, 0, fourier<T, Kind::ToReal>);
    }
  });
}

}  // namespace oarlock_cpu
