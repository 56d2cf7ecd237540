// The kernels of oarlock.linalg, each written for one matrix.
#include "batch.h"
#include "elimination.h"
#include "lapack.h"
#include "workspace.h"

namespace oarlock_cpu {
namespace {

using namespace lapack;

void require(int info, const char* message) {
  if (info != 0) throw Failure{OARLOCK_LINALG_ERROR, message};
}

constexpr const char* kNoConvergence = "the iteration did not converge";

template <class T>
void clear_outside(Part part, T* x, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows * columns; ++i) {
    if (!holds(part, i / columns, i % columns)) x[i] = T();
  }
}

template <class T>
void put_ones_on_diagonal(Matrix<T>& x) {
  for (int i = 0; i < std::min(x.rows, x.columns); ++i) x.at(i, i) = 1;
}

// Overwrites `a` with its LU factors, and `b` with the solution.
template <class T>
void solve_in_place(Matrix<T>& a, Matrix<T>& b) {
  Pivots pivots(a.rows);
  require(int{!factor_lu(a, pivots.data())}, "the matrix is singular");
  substitute(a, pivots.data(), b);
}

template <class T>
void inv(const Item& item) {
  Matrix<T> a(item.rows(), item.rows());
  if (!item.read(a)) return;
  Matrix<T> b(a.rows, a.rows);
  put_ones_on_diagonal(b);
  solve_in_place(a, b);
  b.write(item.output<T>(0));
}

int axes_of_solution(const OarlockCall* call) { return std::min(call->inputs[1]->ndim, 2); }

// The number of the operand's matrix that broadcasts to this item.
int64_t source_of(const Item& item, const OarlockTensor& operand) {
  const OarlockTensor& out = *item.call->outputs[0];
  int out_axis = out.ndim - axes_of_solution(item.call);
  int64_t rest = item.index;
  int64_t source = 0;
  int64_t step = 1;
  for (int axis = operand.ndim - 2; axis-- > 0;) {
    const int64_t length = out.shape[--out_axis];
    if (operand.shape[axis] != 1) source += rest % length * step;
    rest /= length;
    step *= operand.shape[axis];
  }
  return source;
}

template <class T>
void solve(const Item& item) {
  const OarlockTensor* x = item.call->inputs[0];
  const OarlockTensor* y = item.call->inputs[1];
  Matrix<T> a(item.rows(), item.rows());
  Matrix<T> b(a.rows, y->ndim == 1 ? 1 : length_from_end(*y, 1));
  const T* left = data_of<T>(x) + source_of(item, *x) * a.rows * a.rows;
  if (!is_finite(left, a.rows, a.rows)) {
    item.give_nan<RealOf<T>>();
    return;
  }
  a.read(left, a.columns);
  b.read(data_of<T>(y) + source_of(item, *y) * b.rows * b.columns, b.columns);
  solve_in_place(a, b);
  b.write(item.output<T>(0));
}

// Serves `det`, which has one output, and `slogdet`.
template <class T>
void determinant(const Item& item) {
  using Wide = std::conditional_t<kHasParts<T>, std::complex<double>, double>;
  Matrix<T> a(item.rows(), item.rows());
  if (!item.read(a)) return;
  Pivots pivots(a.rows);
  const bool is_singular = !factor_lu(a, pivots.data());
  // The magnitude is fraction * 2^exponent, so that no partial product overflows.
  Wide sign = is_singular ? 0 : 1;
  double fraction = is_singular ? 0 : 1;
  int exponent = 0;
  for (int i = 0; i < a.rows && !is_singular; ++i) {
    const Wide pivot = a.at(i, i);
    const double magnitude = std::abs(pivot);
    sign *= (pivots.data()[i] == i + 1 ? pivot : -pivot) / magnitude;
    if (const double next = fraction * magnitude; next > 0x1p-500 && next < 0x1p500) {
      fraction = next;
      continue;
    }
    int own = 0;
    int carried = 0;
    fraction = std::frexp(fraction * std::frexp(magnitude, &own), &carried);
    exponent += own + carried;
  }
  if (item.call->num_outputs == 1) {
    *item.output<T>(0) = T(sign * (exponent == 0 ? fraction : std::ldexp(fraction, exponent)));
    return;
  }
  *item.output<T>(0) = T(sign);
  *item.output<RealOf<T>>(1) = RealOf<T>(std::log(fraction) + exponent * M_LN2);
}

template <class T>
void cholesky(const Item& item) {
  const Part part = item.flag("upper") ? Part::Upper : Part::Lower;
  Matrix<T> a(item.rows(), item.rows());
  if (!item.read(a, part)) return clear_outside(part, item.output<T>(0), a.rows, a.rows);
  require(int{!factor_cholesky(a, part)}, "the matrix is not positive definite");
  a.write(item.output<T>(0));
}

template <class T>
void qr(const Item& item) {
  const int rows = item.rows();
  const int columns = item.columns();
  const int least = std::min(rows, columns);
  const int inner = item.flag("complete") ? rows : least;
  // Past the size from which it works in blocks, LAPACK counts a block for each column in an int.
  constexpr int kBlock = 32;
  constexpr int kBlockedFrom = 128;
  const double per_column = least > kBlockedFrom ? kBlock : 1;
  require_in_reach(per_column * std::max(columns, inner));
  Matrix<T> a(rows, std::max(columns, inner));
  if (!item.read(a)) return clear_outside(Part::Upper, item.output<T>(1), inner, columns);
  std::vector<T> scales(least + 1);
  with_workspace<T>(per_column * columns, [&](T* work, int size) {
    return call<T, kGeqrf>(rows, columns, a.data(), a.stride(), scales.data(), work, size);
  });
  a.write(item.output<T>(1), inner, columns, Part::Upper);
  with_workspace<T>(per_column * inner, [&](T* work, int size) {
    return call<T, kOrgqr>(rows, inner, least, a.data(), a.stride(), scales.data(), work, size);
  });
  a.write(item.output<T>(0), rows, inner);
}

// Each of these three gives the values alone if the op has one output.
template <class T>
void eigh(const Item& item) {
  const bool has_vectors = item.call->num_outputs > 1;
  const double n = item.rows();
  // The least workspaces that LAPACK documents: the real one serves complex matrices too.
  const double reals = has_vectors ? 1 + 6 * n + 2 * n * n : 1 + 2 * n;
  const double least = kHasParts<T> && has_vectors ? 2 * n + n * n : reals;
  require_in_reach(reals);
  Matrix<T> a(item.rows(), item.rows());
  if (!item.read(a, Part::Lower)) return;
  const Workspace<int> integers(3 + 5 * n);
  const Workspace<RealOf<T>> parts(kHasParts<T> ? reals : 0);
  const auto run = [&](auto... workspaces) {
    return call<T, kSyevd>(has_vectors ? 'V' : 'N', 'L', a.rows, a.data(), a.stride(),
                           item.output<RealOf<T>>(0), workspaces..., integers.data(),
                           integers.size);
  };
  const int info = with_workspace<T>(least, [&](T* work, int size) {
    if constexpr (kHasParts<T>) {
      return run(work, size, parts.data(), parts.size);
    } else {
      return run(work, size);
    }
  });
  require(info, kNoConvergence);
  if (has_vectors) a.write(item.output<T>(1));
}

// The least workspaces that LAPACK documents for `gesdd`.
template <class T>
struct SvdSizes {
  SvdSizes(char job, double rows, double columns) {
    const double n = std::min(rows, columns);
    const double m = std::max(rows, columns);
    // A long matrix is first reduced to a square one, and its length then counts for little.
    const bool is_long = m >= 2 * n;
    const double along = is_long && job != 'A' ? n : m;
    if (job == 'N') {
      work = 3 * n + std::max(along, 7 * n);
    } else {
      work = (kHasParts<T> ? 1 : 4) * n * n + 6 * n + along;
    }
    if (kHasParts<T>) {
      parts = job == 'N' ? 7 * n : n * std::max(5 * n + 7, is_long ? 0 : 2 * m + 2 * n + 1);
    }
    require_in_reach(std::max(work, parts));
  }

  double work;
  double parts = 0;  // Real numbers, for a complex matrix.
};

template <class T>
void svd(const Item& item) {
  const bool has_vectors = item.call->num_outputs > 1;
  const bool is_full = has_vectors && item.flag("full_matrices");
  const char job = is_full ? 'A' : (has_vectors ? 'S' : 'N');
  const SvdSizes<T> sizes(job, item.rows(), item.columns());
  Matrix<T> a(item.rows(), item.columns());
  if (!item.read(a)) return;
  const int inner = has_vectors ? std::min(a.rows, a.columns) : 0;
  Matrix<T> u(a.rows, is_full ? a.rows : inner);
  Matrix<T> vh(is_full ? a.columns : inner, a.columns);
  if (a.rows == 0 || a.columns == 0) {
    put_ones_on_diagonal(u);
    put_ones_on_diagonal(vh);
  } else {
    const Workspace<int> integers(8.0 * std::min(a.rows, a.columns));
    const Workspace<RealOf<T>> parts(sizes.parts);
    const auto run = [&](auto... workspaces) {
      return call<T, kGesdd>(job, a.rows, a.columns, a.data(), a.stride(),
                             item.output<RealOf<T>>(has_vectors ? 1 : 0), u.data(), u.stride(),
                             vh.data(), vh.stride(), workspaces..., integers.data());
    };
    const int info = with_workspace<T>(sizes.work, [&](T* work, int size) {
      if constexpr (kHasParts<T>) {
        return run(work, size, parts.data());
      } else {
        return run(work, size);
      }
    });
    require(info, kNoConvergence);
  }
  if (!has_vectors) return;
  u.write(item.output<T>(0));
  vh.write(item.output<T>(2));
}

template <class T>
void eig(const Item& item) {
  const bool has_vectors = item.call->num_outputs > 1;
  const int n = item.rows();
  Matrix<T> a(n, n);
  if (!item.read(a)) return;
  Matrix<T> vectors(n, has_vectors ? n : 0);
  auto* values = item.output<ComplexOf<T>>(0);
  const auto run = [&](auto... found) {
    require(call<T, kGeev>('N', has_vectors ? 'V' : 'N', n, a.data(), a.stride(), found...,
                           static_cast<T*>(nullptr), 1, vectors.data(), vectors.stride()),
            kNoConvergence);
  };
  if constexpr (kHasParts<T>) {
    run(values);
    if (has_vectors) vectors.write(item.output<T>(1));
  } else {
    Matrix<T> parts(n, 2);
    run(&parts.at(0, 0), &parts.at(0, 1));
    for (int i = 0; i < n; ++i) values[i] = {parts.at(i, 0), parts.at(i, 1)};
    if (!has_vectors) return;
    // A conjugate pair shares two columns: the real parts, then the imaginary ones.
    auto* out = item.output<ComplexOf<T>>(1);
    for (int64_t row = 0; row < n; ++row) {
      for (int64_t column = 0; column < n; ++column) {
        ComplexOf<T>& first = out[row * n + column];
        first = vectors.at(row, column);
        if (values[column].imag() == 0 || column + 1 == n) continue;
        first.imag(vectors.at(row, ++column));
        out[row * n + column] = std::conj(first);
      }
    }
  }
}

template <int count>
int axes(const OarlockCall* /*call*/) {
  return count;
}

template <class T>
void add_kernels(std::vector<OarlockKernel>& table, const char* dtype) {
  static constexpr std::pair<const char*, MatrixKernel> kKernels[] = {
      {"cholesky", {unrolled<T, cholesky<T>>, axes<2>}},
      {"det", {unrolled<T, determinant<T>>, axes<0>}},
      {"eig", {eig<T>, axes<1>}},
      {"eigh", {eigh<T>, axes<1>}},
      {"eigvals", {eig<T>, axes<1>}},
      {"eigvalsh", {eigh<T>, axes<1>}},
      {"inv", {unrolled<T, inv<T>>, axes<2>}},
      {"qr", {qr<T>, axes<2>}},
      {"slogdet", {unrolled<T, determinant<T>>, axes<0>}},
      {"solve", {unrolled<T, solve<T>>, axes_of_solution}},
      {"svd", {svd<T>, axes<2>}},
      {"svdvals", {svd<T>, axes<1>}}};
  for (const auto& [op, kernel] : kKernels) {
    table.push_back({sizeof(OarlockKernel), op, dtype, 0, for_each_matrix, nullptr, &kernel});
  }
}

}  // namespace
}  // namespace oarlock_cpu

const OarlockLibrary* oarlock_library() {
  using namespace oarlock_cpu;
  // Never destroyed: a kernel may still be running on a daemon thread at exit.
  static const OarlockLibrary library = [] {
    auto* table = new std::vector<OarlockKernel>;
    add_kernels<float>(*table, "float32");
    add_kernels<double>(*table, "float64");
    add_kernels<std::complex<float>>(*table, "complex64");
    add_kernels<std::complex<double>>(*table, "complex128");
    return OarlockLibrary{sizeof(OarlockLibrary), OARLOCK_ABI_VERSION, int32_t(table->size()),
                          table->data(), nullptr};
  }();
  return &library;
}
