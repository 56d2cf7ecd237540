#include "dispatch/advanced_indexing.h"

#include <cstring>
#include <numeric>

#include "dispatch/dispatcher.h"
#include "dispatch/execute.h"
#include "dispatch/routes.h"
#include "dispatch/transfer.h"
#include "python/lists.h"
#include "rules/rules.h"
#include "runtime/sealed.h"

namespace oarlock {
namespace {

// Up to this many elements, scanning a mask costs less than calling the kernels that do.
constexpr int64_t kShortMask = 2048;

// `x[key]` is `take(view, positions, axis)`.
struct Selection {
  Array view;
  size_t axis;
  Array positions;
};

// An integer tensor or a mask of a key, and the first axis that it indexes in the key's view.
struct KeyTensor {
  Array array;
  size_t axis = 0;
};

int64_t* integers_of(const Array& array) { return reinterpret_cast<int64_t*>(array.data); }

bool is_plain_host_tensor(py::handle object) {
  return is_tensor(object) && array_of(object).storage.device().is_host() &&
         !(is_tracked(object) && gradients_enabled());
}

bool takes_short_path(py::handle tensor) {
  return is_plain_host_tensor(tensor) && array_of(tensor).size() > 0 && !is_recording() &&
         DispatchState::current().probe().is_none();
}

std::optional<Array> host_array_of(py::handle item) {
  if (is_plain_host_tensor(item)) return array_of(item);
  if (std::strcmp(Py_TYPE(item.ptr())->tp_name, "numpy.ndarray") != 0) return {};
  try {
    return host_array_of(as_foreign_operand(item, false, host_device));
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_TypeError)) return {};
    throw;
  }
}

std::optional<Array> index_array_of(py::handle item) {
  std::optional<Array> array =
      PyList_CheckExact(item.ptr()) ? from_lists(item, std::nullopt) : host_array_of(item);
  if (!array || array->rank() == 0 || array->size() == 0) return {};
  require_elements(*array);
  if (array->dtype == DType::Bool || array->dtype == DType::Int64) return array;
  if (category(array->dtype) != Category::Integer || array->dtype == DType::UInt64) return {};
  return converted(*array, DType::Int64);
}

Dims with_replaced(const Dims& dims, size_t first, size_t count, const Dims& replacement) {
  Dims result(dims.begin(), dims.begin() + first);
  result.append(replacement.begin(), replacement.end());
  result.append(dims.begin() + first + count, dims.end());
  return result;
}

Array positions_in_mask(Array mask) {
  reshape_or_copy(mask, {mask.size()});
  if (mask.size() > kShortMask) {
    return checked_array_of(call_python(hooks.true_positions, make_tensor(std::move(mask))));
  }
  Array positions = Array::allocate(mask.shape, DType::Int64);
  int64_t count = 0;
  for (int64_t i = 0; i < mask.shape[0]; ++i) {
    integers_of(positions)[count] = i;
    count += mask.data[i * mask.strides[0]] != 0;
  }
  positions.shape[0] = count;
  return positions;
}

// Merges the axes of `view` that a mask covers, and turns the mask into positions along that one.
bool merge_masked_axes(Array& view, KeyTensor& mask) {
  const Dims& covered = mask.array.shape;
  if (!std::equal(covered.begin(), covered.end(), view.shape.begin() + mask.axis) ||
      !view.try_reshape(
          with_replaced(view.shape, mask.axis, covered.size(), {mask.array.size()}))) {
    return false;
  }
  mask.array = positions_in_mask(mask.array);
  return true;
}

// Adds `step` times each index, counted from the start, to the next of `totals`. False if one is
// out of range.
bool add_steps(int64_t*& totals, const Array& index, const int64_t* first, size_t axis,
               int64_t length, int64_t step) {
  const int64_t count = index.shape[axis];
  const int64_t stride = index.strides[axis];
  bool fits = true;
  if (axis + 1 < index.rank()) {
    for (int64_t i = 0; i < count && fits; ++i)
      fits = add_steps(totals, index, first + i * stride, axis + 1, length, step);
    return fits;
  }
  int64_t* const row = std::exchange(totals, totals + count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t given = first[i * stride];
    if (given < -length || given >= length) return false;
    row[i] += (given < 0 ? given + length : given) * step;
  }
  return true;
}

// The sum of each set of indices, broadcast, times the steps of their axes.
std::optional<Array> weighted_sums(const SmallVector<KeyTensor, 3>& indices, const Dims& lengths,
                                   const Dims& steps, int64_t start) {
  Dims shape;
  for (const KeyTensor& index : indices) {
    if (!broadcast_with(shape, index.array.shape)) return {};
  }
  Array sums = Array::allocate(shape, DType::Int64);
  if (sums.size() == 0) return {};
  std::fill_n(integers_of(sums), sums.size(), start);
  for (const KeyTensor& index : indices) {
    Array spread = index.array;
    spread.broadcast(shape);
    int64_t* next = integers_of(sums);
    if (!add_steps(next, spread, integers_of(spread), 0, lengths[index.axis], steps[index.axis]))
      return {};
  }
  return sums;
}

// Replaces the indexed axes by one at `axis`, which steps through all the memory that they span.
std::optional<Selection> select_from(Array view, SmallVector<KeyTensor, 3>& indices, size_t axis) {
  Dims indexed;
  int64_t unit = 0;
  for (const KeyTensor& index : indices) {
    indexed.push_back(int64_t(index.axis));
    if (view.shape[index.axis] > 1) unit = std::gcd(unit, view.strides[index.axis]);
  }
  std::optional<Array> positions = indices[0].array;
  int64_t length = view.shape[indexed[0]];
  if (indices.size() == 1) {
    unit = view.strides[indexed[0]];
  } else {
    Dims steps(view.rank(), 0);
    int64_t below = 0;
    length = 1;
    for (const int64_t one : indexed) {
      steps[one] = unit == 0 ? 0 : view.strides[one] / unit;
      const int64_t reach = (view.shape[one] - 1) * steps[one];
      below += std::max<int64_t>(-reach, 0);
      length += std::abs(reach);
    }
    positions = weighted_sums(indices, view.shape, steps, below);
    view.data -= below * unit * int64_t(itemsize(view.dtype));
  }
  if (!positions) return {};
  Dims shape;
  Dims strides;
  for (size_t one = 0; one < view.rank(); ++one) {
    if (contains(indexed, one)) continue;
    shape.push_back(view.shape[one]);
    strides.push_back(view.strides[one]);
  }
  if (element_count(shape) > INT64_MAX / 16 / length) return {};
  view.shape = with_replaced(shape, axis, 0, {length});
  view.strides = with_replaced(strides, axis, 0, {unit});
  return Selection{std::move(view), axis, std::move(*positions)};
}

std::optional<Selection> select_by_key(const Array& x, py::handle key) {
  static const py::handle whole = own(PySlice_New(nullptr, nullptr, nullptr)).release();
  PyObject* single = key.ptr();
  const bool is_tuple = PyTuple_Check(single);
  PyObject* const* const items = is_tuple ? PySequence_Fast_ITEMS(single) : &single;
  const size_t count = is_tuple ? PyTuple_GET_SIZE(single) : 1;

  SmallVector<KeyTensor, 3> indices;
  SmallVector<PyObject*, 8> basic;  // The key, with a whole slice for each indexed axis.
  size_t axis = 0;                  // In the view, but for the axes of an ellipsis.
  size_t before_ellipsis = count;   // How many of `indices` are.
  auto spare = int64_t(x.rank());
  Dims places;  // Of the tensors and ints. Where they stand apart, their axes come first.
  for (size_t i = 0; i < count; ++i) {
    PyObject* const item = items[i];
    if (item == Py_Ellipsis) before_ellipsis = indices.size();
    const bool keeps_axis = item == Py_None || PySlice_Check(item);
    if (!keeps_axis && item != Py_Ellipsis) places.push_back(int64_t(i));
    if (PyTuple_Check(item)) return {};
    if (is_basic_key(item)) {
      basic.push_back(item);
      axis += keeps_axis;
      spare -= item != Py_None && item != Py_Ellipsis;
      continue;
    }
    std::optional<Array> array = index_array_of(item);
    if (!array) return {};
    const size_t covered = array->dtype == DType::Bool ? array->rank() : 1;
    indices.push_back({std::move(*array), axis});
    for (size_t j = 0; j < covered; ++j) basic.push_back(whole.ptr());
    axis += covered;
    spare -= int64_t(covered);
  }
  if (spare < 0 || indices.empty()) return {};
  py::tuple basic_key(basic.size());
  for (size_t i = 0; i < basic.size(); ++i)
    PyTuple_SET_ITEM(basic_key.ptr(), i, Py_NewRef(basic[i]));
  Array view = index_view(x, basic_key);
  if (view.size() == 0) return {};

  const size_t rank = view.rank();
  for (size_t i = 0; i < indices.size(); ++i) {
    indices[i].axis += (i < before_ellipsis ? 0 : spare) - (rank - view.rank());
    if (indices[i].array.dtype == DType::Bool && !merge_masked_axes(view, indices[i])) return {};
  }
  const bool is_together = places.back() - places[0] < int64_t(places.size());
  return select_from(std::move(view), indices, is_together ? indices[0].axis : 0);
}

// Runs an op, with `destination` as its output if that is given. Gives nothing unless the op's
// kernel is native and has the flag.
std::optional<Array> run_if_kernel_is(uint32_t flag, py::handle op_object,
                                      std::initializer_list<py::object> values,
                                      const Array* destination = nullptr) {
  const Op& op = op_of(op_object);
  SmallVector<PyObject*, 8> bound;
  for (const py::object& value : values) bound.push_back(value.ptr());
  std::optional<Array> result;
  own(guarded(op.name.c_str(), [&] {
    Call call(op);
    infer(call, Arguments(std::move(bound)));
    const Kernel* kernel = find_routed_kernel(call, DispatchState::current());
    if (kernel == nullptr || !kernel->is_native() || (kernel->native.flags & flag) == 0)
      return py::none();
    check_shape(call.shape, itemsize(call.result_dtype));
    prepare_operands(call);
    result = execute(call, destination);
    return py::none();
  }));
  return result;
}

// Appends the offset of each element of `view`, but along `axis` only those at `chosen`, which are
// offsets too.
void list_offsets(int64_t*& next, const Array& view, size_t at, int64_t offset, size_t axis,
                  const Array& chosen) {
  const int64_t count = at == axis ? chosen.size() : view.shape[at];
  const int64_t stride = view.strides[at];
  const int64_t* const listed = at == axis ? integers_of(chosen) : nullptr;
  if (at + 1 == view.rank()) {
    int64_t* const row = std::exchange(next, next + count);
    for (int64_t i = 0; i < count; ++i) row[i] = offset + (listed ? listed[i] : i * stride);
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    list_offsets(next, view, at + 1, offset + (listed ? listed[i] : i * stride), axis, chosen);
}

// The same elements, as rows of a contiguous matrix over all the memory that the view spans. A row
// is as long as the strides allow.
std::optional<Selection> as_rows_of_span(const Selection& selection, int64_t elements) {
  Array pieces = selection.view;
  const size_t last = pieces.rank() - 1;
  int64_t width = selection.axis < last && pieces.strides[last] == 1 ? pieces.shape[last] : 1;
  for (size_t axis = 0; axis < last; ++axis) {
    if (pieces.shape[axis] > 1) width = std::gcd(width, pieces.strides[axis]);
  }
  for (size_t axis = 0; axis < last; ++axis) pieces.strides[axis] /= width;
  pieces.shape[last] /= width;
  const std::optional<Array> chosen =
      weighted_sums({{selection.positions, selection.axis}}, pieces.shape, pieces.strides, 0);
  if (!chosen) return {};

  Selection rows{selection.view, 0, Array::allocate({elements / width}, DType::Int64)};
  const Array::Span span = selection.view.span();
  const int64_t row_bytes = width * int64_t(itemsize(pieces.dtype));
  rows.view.data = span.first;
  rows.view.shape = {int64_t(span.bytes) / row_bytes, width};
  rows.view.strides = {width, 1};
  int64_t* next = integers_of(rows.positions);
  list_offsets(next, pieces, 0, (pieces.data - span.first) / row_bytes, selection.axis, *chosen);
  return rows;
}

std::optional<Array> value_to_write(py::handle value, DType dtype) {
  if (const std::optional<Category> kind = scalar_category(value)) {
    if (*kind > category(dtype)) return {};
    return array_from_scalar(value, dtype, "value");
  }
  std::optional<Array> array = host_array_of(value);
  if (!array || array->dtype == dtype) return array;
  if (category(array->dtype) > category(dtype)) return {};
  return converted(*array, dtype);
}

// Filling by a mask of the whole shape is one pass of `where`, however many elements it selects.
// That would rewrite bools, whose other bytes may be another library's.
bool fills_by_mask(const Array& x, py::handle key, const Array& value) {
  return value.rank() == 0 && x.dtype != DType::Bool && x.is_contiguous() &&
         is_plain_host_tensor(key) && array_of(key).dtype == DType::Bool &&
         array_of(key).shape == x.shape &&
         run_if_kernel_is(OARLOCK_KERNEL_IN_PLACE, hooks.where,
                          {borrow(key.ptr()), make_view(value), make_view(x)}, &x);
}

bool write_selection(std::optional<Selection> selection, Array value) {
  if (!selection) return false;
  const Dims shape =
      with_replaced(selection->view.shape, selection->axis, 1, selection->positions.shape);
  if (selection->positions.size() == 0 || !broadcasts_to(value.shape, shape)) return false;
  check_shape(shape, itemsize(value.dtype));
  value.broadcast(shape);
  if (!selection->view.is_contiguous()) selection = as_rows_of_span(*selection, value.size());
  if (!selection) return false;
  auto& [view, axis, positions] = *selection;
  if (!value.is_contiguous() || value.may_overlap(view)) value = copy_of(value);
  value.try_reshape(with_replaced(view.shape, axis, 1, {positions.size()}));
  reshape_or_copy(positions, {positions.size()});
  return run_if_kernel_is(OARLOCK_KERNEL_IN_PLACE, hooks.index_copy,
                          {make_view(view), make_view(positions), py::int_(axis), make_view(value)},
                          &view)
      .has_value();
}

}  // namespace

py::object try_read_advanced(py::handle tensor, py::handle key) {
  if (!takes_short_path(tensor)) return {};
  std::optional<Selection> selection = select_by_key(Array(array_of(tensor)), key);
  if (!selection) return {};
  std::optional<Array> result =
      run_if_kernel_is(OARLOCK_KERNEL_STRIDED, hooks.take,
                       {make_tensor(std::move(selection->view)),
                        make_tensor(std::move(selection->positions)), py::int_(selection->axis)});
  return result ? make_tensor(std::move(*result)) : py::object();
}

bool try_write_advanced(py::handle tensor, py::handle key, py::handle value) {
  if (!takes_short_path(tensor)) return false;
  const Array x = array_of(tensor);
  if (x.read_only || x.repeats_elements()) return false;
  const std::optional<Array> written = value_to_write(value, x.dtype);
  if (!written ||
      !(fills_by_mask(x, key, *written) || write_selection(select_by_key(x, key), *written))) {
    return false;
  }
  x.storage.note_write();
  return true;
}

}  // namespace oarlock
