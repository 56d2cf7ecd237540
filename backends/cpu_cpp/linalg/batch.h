// Running a batch of matrices in parallel.
#pragma once

#include <cmath>

#include "matrix.h"
#include "openblas.h"
#include "support/call.h"
#include "workspace.h"

namespace oarlock_cpu {

inline int length_from_end(const OarlockTensor& x, int back) {
  require_in_reach(double(x.shape[x.ndim - back]));
  return int(x.shape[x.ndim - back]);
}

template <class T>
bool is_finite(const T* x, int64_t rows, int64_t columns, Part part = Part::Whole) {
  bool result = true;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column, ++x) {
      result &= (std::isfinite(std::real(*x)) && std::isfinite(std::imag(*x))) ||
                !holds(part, row, column);
    }
  }
  return result;
}

// Matrix number `index` of the `count` that a call has.
struct Item {
  Item(const OarlockCall* call, int64_t count)
      : call(call),
        height(length_from_end(*call->inputs[0], 2)),
        width(length_from_end(*call->inputs[0], 1)) {
    for (int i = 0; i < call->num_outputs; ++i) sizes[i] = size_of(*call->outputs[i]) / count;
  }

  int64_t size_in(int output) const { return sizes[output]; }

  template <class T>
  T* output(int position) const {
    return data_of<T>(call->outputs[position]) + index * size_in(position);
  }

  int rows() const { return height; }
  int columns() const { return width; }
  bool flag(const char* name) const { return attribute(call, name).integer != 0; }

  // Copies the first input's matrix into `target`. If it is not finite, makes every result NaN
  // instead, since LAPACK may never return from such a matrix.
  template <class T>
  bool read(Matrix<T>& target, Part part = Part::Whole) const {
    const T* x = data_of<T>(call->inputs[0]) + index * rows() * columns();
    if (!is_finite(x, rows(), columns(), part)) return give_nan<RealOf<T>>();
    target.read(x, columns(), part);
    return true;
  }

  template <class Real>
  bool give_nan() const {
    for (int i = 0; i < call->num_outputs; ++i) {
      const int64_t parts = size_in(i) * itemsize_of(*call->outputs[i]) / int64_t(sizeof(Real));
      std::fill_n(data_of<Real>(call->outputs[i]) + index * parts, parts, Real(NAN));
    }
    return false;
  }

  const OarlockCall* call;
  int64_t index = 0;
  int height;
  int width;
  int64_t sizes[3] = {};  // Of this matrix's part of each output.
};

template <void (*Run)(const Item&), int Side>
[[gnu::flatten]] void run_with_side(Item item) {
  item.height = item.width = Side;
  Run(item);
}

// For a square matrix. The smallest real ones have their side as a constant, so that loops unroll.
template <class T, void (*Run)(const Item&)>
void unrolled(const Item& item) {
  if constexpr (!kHasParts<T>) {
    if (item.height == 2) return run_with_side<Run, 2>(item);
    if (item.height == 3) return run_with_side<Run, 3>(item);
    if (item.height == 4) return run_with_side<Run, 4>(item);
  }
  Run(item);
}

struct MatrixKernel {
  void (*run)(const Item&);
  // How many of the first output's last axes belong to one matrix.
  int (*own_axes)(const OarlockCall*);
};

// The kernel of every op here. Its user data is a MatrixKernel.
inline int32_t for_each_matrix(const OarlockCall* call) {
  constexpr int64_t kMostThreads = 64;  // OpenBLAS has buffers for a limited number of threads.
  constexpr int64_t kWorkPerCall = 2000;
  const auto& kernel = *static_cast<const MatrixKernel*>(call->user_data);
  const OarlockTensor& x = *call->inputs[0];
  const OarlockTensor& first = *call->outputs[0];
  const int64_t count = product(first.shape, first.shape + first.ndim - kernel.own_axes(call));
  const int64_t rows = x.shape[x.ndim - 2];
  const int64_t columns = x.shape[x.ndim - 1];
  const int64_t work = std::min(rows * columns, kWorkPerTask) * std::min(rows, columns);
  const int64_t grain = std::max(grain_for(work + kWorkPerCall), ceil_div(count, kMostThreads));
  parallel_for(call, count, grain, [&](int64_t begin, int64_t end, int /*worker*/) {
    try {
      Item item(call, count);
      for (item.index = begin; item.index < end; ++item.index) kernel.run(item);
    } catch (const Failure& failure) {
      call->host->fail(call, failure.status, failure.what());
    } catch (const std::exception&) {
      call->host->fail(call, OARLOCK_MEMORY_ERROR, "cannot allocate LAPACK's working memory");
    }
  });
  return OARLOCK_OK;  // A failure that was already reported still fails the call.
}

}  // namespace oarlock_cpu
