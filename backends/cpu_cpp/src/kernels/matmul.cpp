// matmul and linear.
#include "kernels/families.h"
#include "loops/axes.h"
#include "loops/gemm.h"
#include "loops/tile_copy.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kMultiplicationsPerWork = 6;
constexpr int64_t kSmallWorkspace = 4096;  // Elements. Up to this it goes on the stack.

// Products of one shape: `first`, and others at the offsets in `a`, `b` and the output of `axes`.
template <class T>
struct Batch {
  Product<T> operator[](int64_t index) const {
    const auto [output, a, b] = axes.offsets(index);
    Product<T> product = first;
    product.output += output;
    product.a.data += a;
    product.b.data += b;
    return product;
  }

  Product<T> first;
  Axes<3> axes;  // Strides in the output, `a` and `b`.
};

// The stride along an axis of length 1 is arbitrary, so it is made the most useful one.
template <class T>
Matrix<T> matrix_of(const OarlockTensor& x) {
  const auto stride = [&](int axis) { return x.shape[axis] == 1 ? 1 : x.strides[axis]; };
  return {data_of<T>(&x), stride(x.ndim - 2), stride(x.ndim - 1)};
}

template <class T>
int64_t work_of(const Product<T>& product) {
  // With few rows or columns, reading the other operand takes longer than multiplying it.
  const double multiplications =
      double(product.rows + 3) * double(product.columns + 3) * double(product.depth);
  return 256 + int64_t(std::min(multiplications / kMultiplicationsPerWork, 1e15));
}

// Runs `body(task, workspace)` for each task, with `size` elements of working memory.
template <class T, class Body>
int32_t with_workspace(const OarlockCall* call, int64_t size, int64_t tasks, int64_t work,
                       Body body) {
  T* const shared = size > kSmallWorkspace ? scratch<T>(call, size * call->num_threads) : nullptr;
  if (size > kSmallWorkspace && shared == nullptr) return OARLOCK_MEMORY_ERROR;
  parallel_each(call, tasks, work, [&](int64_t task, int worker) {
    alignas(64) T local[kSmallWorkspace];
    body(task, shared != nullptr ? shared + worker * size : local);
  });
  return OARLOCK_OK;
}

template <class T>
int32_t multiply_floats(const OarlockCall* call, const Batch<T>& batch) {
  const int64_t count = batch.axes.size();
  const int64_t work = work_of(batch.first);
  const int64_t wanted = count >= 4 * int64_t{call->num_threads} ? 1 : call->num_threads;
  const Gemm<T> gemm(batch.first, std::clamp<int64_t>(work / kWorkPerTask, 1, wanted));
  const int64_t parts = gemm.part_count();
  return with_workspace<T>(call, gemm.workspace_size(), count * parts, work / parts,
                           [&](int64_t task, T* workspace) {
                             gemm.multiply_part(batch[task / parts], task % parts, workspace);
                           });
}

// A small output cannot be shared among threads, but a long depth can.
template <class T>
int32_t multiply_in_slices(const OarlockCall* call, const Product<T>& whole) {
  constexpr int64_t kSlices = 16;
  const int64_t size = whole.rows * whole.columns;
  T* const partial = scratch<T>(call, kSlices * size);
  if (partial == nullptr) return OARLOCK_MEMORY_ERROR;
  const auto slice = [&](int64_t index) {
    const int64_t begin = whole.depth * index / kSlices;
    Product<T> product = whole;
    product.a = whole.a.from(0, begin);
    product.b = whole.b.from(begin, 0);
    product.bias = index == 0 ? whole.bias : nullptr;
    product.output = partial + index * size;
    product.depth = whole.depth * (index + 1) / kSlices - begin;
    return product;
  };
  const Gemm<T> gemm(slice(kSlices - 1), 1);  // The last is the deepest.
  const int32_t status =
      with_workspace<T>(call, gemm.workspace_size(), kSlices, work_of(whole) / kSlices,
                        [&](int64_t index, T* workspace) {
                          for (int64_t part = 0; part < gemm.part_count(); ++part) {
                            gemm.multiply_part(slice(index), part, workspace);
                          }
                        });
  for (int64_t i = 0; i < size && status == OARLOCK_OK; ++i) {
    double total = 0;
    for (int64_t index = 0; index < kSlices; ++index) total += partial[index * size + i];
    whole.output[i] = T(total);
  }
  return status;
}

// For bool, integers and a depth of 0. The compiler vectorises it where rows of `b` are contiguous.
template <class T, bool IsBool>
int32_t multiply_plainly(const OarlockCall* call, const Batch<T>& batch) {
  const int64_t rows = batch.first.rows;
  const int64_t work = batch.first.columns * (batch.first.depth + 1);
  parallel_each(call, batch.axes.size() * rows, work, [&](int64_t task, int /*worker*/) {
    const Product<T> row = batch[task / rows].part(task % rows, 1, 0, batch.first.columns);
    T* __restrict output = row.output;
    for (int64_t j = 0; j < row.columns; ++j) output[j] = row.bias != nullptr ? row.bias[j] : 0;
    for (int64_t k = 0; k < row.depth; ++k) {
      const T factor = *row.a.at(0, k);
      for (int64_t j = 0; j < row.columns; ++j) {
        if constexpr (IsBool) output[j] |= factor & *row.b.at(k, j);
        if constexpr (!IsBool) output[j] += factor * *row.b.at(k, j);
      }
    }
  });
  return OARLOCK_OK;
}

template <class T, bool IsBool>
int32_t multiply(const OarlockCall* call) {
  const OarlockTensor& a = *call->inputs[0];
  const OarlockTensor& b = *call->inputs[1];
  const OarlockTensor& output = *call->outputs[0];
  const int last = output.ndim - 1;
  Batch<T> batch;
  Product<T>& product = batch.first;
  product = {matrix_of<T>(a),     matrix_of<T>(b),    nullptr,
             data_of<T>(&output), output.shape[last], output.shape[last - 1],
             output.shape[last],  a.shape[last]};
  if (const OarlockTensor* bias = call->num_inputs > 2 ? call->inputs[2] : nullptr) {
    product.bias = data_of<T>(bias);
    if (bias->strides[0] != 1) {
      product.bias = scratch<T>(call, product.columns);
      if (product.bias == nullptr) return OARLOCK_MEMORY_ERROR;
      copy_tile({product.bias, 0, 1}, {bias->data, 0, bias->strides[0]}, 1, product.columns,
                sizeof(T));
    }
  }

  // The memory of one column also holds the transposed product, which is one long row.
  const bool transposes =
      product.columns == 1 && product.a.row_stride == 1 && product.bias == nullptr;
  if (transposes) {
    product = {product.b.transposed(), product.a.transposed(), nullptr,
               product.output,         product.rows,           1,
               product.rows,           product.depth};
  }
  for (int axis = 0; axis < last - 1; ++axis) {
    batch.axes.add(output.shape[axis], {output.strides[axis], (transposes ? b : a).strides[axis],
                                        (transposes ? a : b).strides[axis]});
  }

  if constexpr (kIsFloat<T>) {
    const bool is_deep =
        product.depth >= 32 * std::max({product.rows, product.columns, int64_t{128}});
    if (is_deep && batch.axes.count() == 0) return multiply_in_slices(call, product);
    if (product.depth > 0) return multiply_floats(call, batch);
  }
  return multiply_plainly<T, IsBool>(call, batch);
}

template <class Tag>
constexpr KernelFunction kernel_for(Type<Tag> /*type*/) {
  // Wrapping integers multiply alike, signed or not.
  if constexpr (std::is_integral_v<Tag>) return multiply<std::make_unsigned_t<Tag>, false>;
  if constexpr (!std::is_integral_v<Tag>) return multiply<Stored<Tag>, std::is_same_v<Tag, Bool>>;
}

}  // namespace

void add_matmul(KernelTable& table) {
  for (const char* op : {"matmul", "linear"}) {
    table.add_each<Ordered>(op, OARLOCK_KERNEL_STRIDED, [](auto type) { return kernel_for(type); });
  }
}

}  // namespace oarlock_cpu
