// Kernels written in Python. On the host they take and return NumPy arrays, and elsewhere tensors.
#include "dispatch/kernel.h"
#include "python/numpy.h"
#include "python/places.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

py::object call_kernel(const Kernel& kernel, const Call& call) {
  const auto read_only = [](const Array& array) { return to_numpy(array, false); };
  const auto read_only_view = [](const Array& array) {
    Array view = array;
    view.read_only = true;
    return make_tensor(std::move(view));
  };
  try {
    if (kernel.runs_on_host) {
      return apply_python(kernel.function, python_operands(call, read_only),
                          python_attributes(call, numpy_dtype));
    }
    const PlacedOn placed(*call.device);
    return apply_python(kernel.function, python_operands(call, read_only_view),
                        python_attributes(call, dtype_object));
  } catch (py::error_already_set& error) {
    error.value().attr("add_note")("in the " + kernel.backend + " kernel for " + call.op.name);
    throw;
  }
}

void check_result(const Kernel& kernel, const Call& call, py::handle result) {
  const py::object dtype = py::getattr(result, "dtype", py::none());
  const py::object shape = py::getattr(result, "shape", py::none());
  if (dtype.is_none() || shape.is_none() || is_tensor(result)) {
    fail(ErrorKind::Type, "the ", kernel.backend, " kernel must return a NumPy array, got ",
         describe(result));
  }
  if (!dtype.equal(numpy_dtype(call.result_dtype))) {
    fail(ErrorKind::Type, "the ", kernel.backend, " kernel must return dtype ", call.result_dtype,
         ", got ", std::string(py::str(dtype)));
  }
  if (!shape.equal(to_tuple(call.output_shape()))) {
    fail(ErrorKind::Value, "the ", kernel.backend, " kernel must return shape ",
         call.output_shape(), ", got ", std::string(py::str(shape)));
  }
}

}  // namespace

py::object ask_python_predicate(const Kernel& kernel, const Call& call) {
  return apply_python(kernel.predicate, python_operands(call, make_view),
                      python_attributes(call, dtype_object));
}

py::object run_python_device_kernel(const Kernel& kernel, const Call& call) {
  py::object result = call_kernel(kernel, call);
  if (!is_tensor(result)) {
    fail(ErrorKind::Type, "the ", kernel.backend, " kernel must return a Tensor, got ",
         describe(result));
  }
  return result;
}

Array run_python_kernel(const Kernel& kernel, const Call& call, const Array* destination) {
  const py::object result = call_kernel(kernel, call);
  if (destination == nullptr && is_unshared_ndarray(result)) {
    std::optional<Array> adopted = from_numpy(result, call.result_dtype);
    if (adopted && adopted->shape == call.output_shape() && adopted->is_contiguous() &&
        !adopted->read_only) {
      return std::move(*adopted);
    }
  }
  check_result(kernel, call, result);
  Array output = destination != nullptr ? *destination
                                        : Array::allocate(call.output_shape(), call.result_dtype);
  call_python(to_numpy(output, true).attr("__setitem__"), py::ellipsis(), result);
  return output;
}

}  // namespace oarlock
