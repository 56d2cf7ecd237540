// matmul, linear and fused_linear.
#include "kernels/activations.h"
#include "kernels/families.h"
#include "loops/axes.h"
#include "loops/gemm.h"
#include "loops/tile_copy.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kFewColumns = 12;
constexpr int64_t kLargestCopy = 8 << 20;  // Elements.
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

// `b.T @ a.T`, into contiguous rows.
template <class T>
Product<T> transposed(const Product<T>& product, T* output) {
  return {product.b.transposed(), product.a.transposed(), nullptr,      output,
          product.rows,           product.columns,        product.rows, product.depth};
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
  const Gemm<T> gemm(batch.first, std::clamp<int64_t>(work / kWorkPerTask, 1, wanted),
                     batch.first.packed_b != nullptr);
  const int64_t parts = gemm.part_count();
  return with_workspace<T>(call, gemm.workspace_size(), count * parts, work / parts,
                           [&](int64_t task, T* workspace) {
                             gemm.multiply_part(batch[task / parts], task % parts, workspace);
                           });
}

// Split-K: adds up the products of slices of the depth.
template <class T>
int32_t multiply_in_slices(const OarlockCall* call, const Product<T>& whole, int64_t slices) {
  const int64_t size = whole.rows * whole.columns;
  const int64_t pitch = round_up(size, 64);
  T* const partial = scratch<T>(call, (slices - 1) * pitch);
  if (partial == nullptr) return OARLOCK_MEMORY_ERROR;
  const auto slice = [&](int64_t index) {
    const int64_t begin = whole.depth * index / slices;
    return Product<T>{whole.a.from(0, begin),
                      whole.b.from(begin, 0),
                      index == 0 ? whole.bias : nullptr,
                      index == 0 ? whole.output : partial + (index - 1) * pitch,
                      whole.pitch,
                      whole.rows,
                      whole.columns,
                      whole.depth * (index + 1) / slices - begin};
  };
  const Gemm<T> gemm(slice(slices - 1), ceil_div(call->num_threads, slices));  // The deepest.
  const int64_t parts = gemm.part_count();
  const int32_t status =
      with_workspace<T>(call, gemm.workspace_size(), slices * parts,
                        work_of(whole) / slices / parts, [&](int64_t task, T* workspace) {
                          gemm.multiply_part(slice(task / parts), task % parts, workspace);
                        });
  if (status != OARLOCK_OK) return status;
  for_each_vector<T>(size, [=, output = whole.output](auto at) {
    Vec<T> total = at.read(output);
    for (int64_t index = 0; index < slices - 1; ++index) total += at.read(partial + index * pitch);
    at.write(output, total);
  });
  whole.finish();
  return OARLOCK_OK;
}

// For bool and integers. The compiler vectorises it where rows of `b` are contiguous.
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

// Returns a tensor's elements in row-major order, which are a copy if they lie otherwise. Null if
// there is no memory for that.
template <class T>
const T* in_order(const OarlockCall* call, const OarlockTensor& x) {
  if (is_contiguous(x) || size_of(x) == 0) return data_of<T>(&x);
  int64_t strides[OARLOCK_MAX_RANK];
  for (int axis = 0; axis < x.ndim; ++axis)
    strides[axis] = product(x.shape + axis + 1, x.shape + x.ndim);
  OarlockTensor copy = x;
  copy.strides = strides;
  copy.data = scratch<T>(call, size_of(x));
  if (copy.data != nullptr) copy_tensor(call, copy, x);
  return data_of<T>(&copy);
}

// Sets `packed_b` where packing pays: to the host's cached copy of the second input, or to a new
// one.
template <class T>
int32_t prepack(const OarlockCall* call, Product<T>& product) {
  const auto pack = [&](T* packed) {
    // A task reads a good stretch of each row.
    const int64_t grain = round_up(grain_for(product.depth), 8 * kPanel<T>);
    parallel_for(call, product.columns, grain, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t column = begin; column < end; column += grain) {
        pack_b(packed + column * product.depth, product.b.from(0, column), product.depth,
               std::min(grain, end - column));
      }
    });
  };
  const int64_t size = packed_size(product);
  if (Gemm<T>::is_worth_keeping_b(product)) {
    // One weight may be used both as it is and transposed.
    const bool by_rows = product.b.column_stride < product.b.row_stride;
    product.packed_b =
        kept<T>(call, 1, by_rows ? "panels of rows" : "panels of columns", size, pack);
  }
  if (product.packed_b == nullptr && size <= kLargestCopy && Gemm<T>::is_worth_packing_b(product)) {
    T* const copy = scratch<T>(call, size);
    if (copy == nullptr) return OARLOCK_MEMORY_ERROR;
    pack(copy);
    product.packed_b = copy;
  }
  return OARLOCK_OK;
}

// Parallelise over either the depth (split-K) or the output.
template <class T>
int32_t multiply_shared(const OarlockCall* call, const Product<T>& product) {
  const int64_t slices = product.packed_b == nullptr ? Gemm<T>::slices_for(product) : 1;
  return slices > 1 ? multiply_in_slices(call, product, slices)
                    : multiply_floats<T>(call, {product, {}});
}

// For a transposed `a` and few columns, which would spend their time copying `a`.
template <class T>
int32_t multiply_transposed(const OarlockCall* call, const Product<T>& product) {
  T* const flipped = scratch<T>(call, product.rows * product.columns);
  if (flipped == nullptr) return OARLOCK_MEMORY_ERROR;
  const int32_t status = multiply_shared(call, transposed(product, flipped));
  copy_tile({product.output, product.pitch, 1}, {flipped, 1, product.rows}, product.rows,
            product.columns, sizeof(T));
  product.finish();
  return status;
}

// A single, unbatched product.
template <class T>
int32_t multiply_single(const OarlockCall* call, Product<T> product) {
  const bool is_thin = product.columns <= kFewColumns && product.rows >= 16 * kFewColumns;
  if (is_thin && product.a.row_stride == 1 && product.bias == nullptr)
    return multiply_transposed(call, product);
  const int32_t status = prepack(call, product);
  return status == OARLOCK_OK ? multiply_shared(call, product) : status;
}

// Multiplies by the call's second input, and adds the third if it is given.
template <class T, bool IsBool>
int32_t multiply_batch(const OarlockCall* call, Batch<T>& batch) {
  Product<T>& product = batch.first;
  if (const OarlockTensor* bias = call->num_inputs > 2 ? call->inputs[2] : nullptr) {
    product.bias = in_order<T>(call, *bias);
    if (product.bias == nullptr) return OARLOCK_MEMORY_ERROR;
  }
  if constexpr (kIsFloat<T>) {
    return batch.axes.count() == 0 ? multiply_single(call, product) : multiply_floats(call, batch);
  } else {
    return multiply_plainly<T, IsBool>(call, batch);
  }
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

  // The memory of one column also holds the transposed product, which is one long row.
  const bool has_bias = call->num_inputs > 2 && call->inputs[2] != nullptr;
  const bool transposes = product.columns == 1 && product.a.row_stride == 1 && !has_bias;
  if (transposes) product = transposed(product, product.output);
  for (int axis = 0; axis < last - 1; ++axis) {
    batch.axes.add(output.shape[axis], {output.strides[axis], (transposes ? b : a).strides[axis],
                                        (transposes ? a : b).strides[axis]});
  }
  return multiply_batch<T, IsBool>(call, batch);
}

// The values of fused_linear's attribute.
enum Activation : uint8_t { kNoActivation, kRelu, kGelu, kGeluTanh };

template <class T>
int32_t fused_linear(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const OarlockTensor& weight = *call->inputs[1];
  const int last = x.ndim - 1;
  Axes<1> leading;
  for (int axis = 0; axis < last; ++axis) leading.add(x.shape[axis], {x.strides[axis]});
  Batch<T> batch;
  Product<T>& product = batch.first;
  product = {{data_of<T>(&x), 1, x.shape[last] == 1 ? 1 : x.strides[last]},
             matrix_of<T>(weight),
             nullptr,
             data_of<T>(call->outputs[0]),
             weight.shape[1],
             leading.size(),
             weight.shape[1],
             weight.shape[0]};
  if (leading.count() == 1) product.a.row_stride = leading[0].strides[0];
  if (leading.count() > 1 && product.depth > 0) {
    product.a = {in_order<T>(call, x), product.depth, 1};
    if (product.a.data == nullptr) return OARLOCK_MEMORY_ERROR;
  }
  if (const OarlockTensor* residual = call->inputs[3]) {
    product.residual = in_order<T>(call, *residual);
    if (product.residual == nullptr) return OARLOCK_MEMORY_ERROR;
  }
  const int64_t activation = attribute(call, "activation").integer;
  if (activation != kNoActivation) {
    product.activation =
        activation == kRelu ? relu_loop<T>() : gelu_loop<T>(activation == kGeluTanh);
  }
  return multiply_batch<T, false>(call, batch);
}

template <class Tag>
constexpr KernelFunction kernel_for(Type<Tag> /*type*/) {
  // Wrapping multiplication is the same for signed and unsigned.
  if constexpr (std::is_integral_v<Tag>) return multiply<std::make_unsigned_t<Tag>, false>;
  if constexpr (!std::is_integral_v<Tag>) return multiply<Stored<Tag>, std::is_same_v<Tag, Bool>>;
}

}  // namespace

void add_matmul(KernelTable& table) {
  for (const char* op : {"matmul", "linear"}) {
    table.add_each<Ordered>(op, OARLOCK_KERNEL_STRIDED, [](auto type) { return kernel_for(type); });
  }
  table.add_each<Floats>("fused_linear", OARLOCK_KERNEL_STRIDED,
                         [](auto type) { return fused_linear<ElementOf<decltype(type)>>; });
}

}  // namespace oarlock_cpu
