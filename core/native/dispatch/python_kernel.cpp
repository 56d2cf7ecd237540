// Kernels written in Python. On the host they take and return NumPy arrays, and elsewhere tensors.
#include "dispatch/kernel.h"
#include "dispatch/transcript.h"
#include "dispatch/transfer.h"
#include "python/numpy.h"
#include "python/places.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

// The innermost Python kernel that this thread is running.
class Running {
 public:
  Running(const Kernel& kernel, const Call& call, const py::tuple& operands)
      : kernel(kernel), call_(call), operands_(operands), outer_(std::exchange(current, this)) {}
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { current = outer_; }

  // Null unless the kernel got this very object.
  const Operand* operand_of(py::handle given) const {
    size_t position = 0;
    for (const py::handle value : operands_) {
      const bool is_list = PyList_Check(value.ptr());
      for (const py::handle item :
           is_list ? py::tuple(borrow(value.ptr())) : py::make_tuple(value)) {
        if (item.is(given) && position < call_.operands.size()) return &call_.operands[position];
        ++position;
      }
    }
    return nullptr;
  }

  static inline thread_local const Running* current = nullptr;
  const Kernel& kernel;

 private:
  const Call& call_;
  const py::tuple& operands_;
  const Running* outer_;
};

py::object call_naming(const Kernel& kernel, const Call& call, py::handle function,
                       const char* role, const py::tuple& operands, const py::dict& keywords) {
  try {
    return apply_python(function, operands, keywords);
  } catch (py::error_already_set& error) {
    error.value().attr("add_note")("in the " + kernel.backend + " " + role + " for " +
                                   call.op.name);
    throw;
  }
}

Array first_of(Array array) {
  array.shape.clear();
  array.strides.clear();
  return array;
}

py::object call_kernel(const Kernel& kernel, const Call& call, py::handle out = {}) {
  Transcript::spoil_current();
  const auto read_only_array = [](const Array& array) { return to_numpy(array, false); };
  const auto read_only_tensor = [](const Array& array) {
    if (array.storage.device().is_host()) return item_of(first_of(array));  // A host scalar.
    Array view = array;
    view.read_only = true;
    return make_tensor(std::move(view));
  };
  const bool on_host = kernel.runs_on_host;
  const py::tuple operands = python_operands(call, on_host ? +read_only_array : +read_only_tensor);
  const py::dict keywords = python_attributes(call, on_host ? numpy_dtype : dtype_object);
  if (out) keywords["out"] = out;
  // The runtime's own copies run while a program is being built, too.
  const ScopedValue eager(hooks.runs_eagerly, Py_True, hooks.is_static);
  const Running running(kernel, call, operands);
  if (on_host) return call_naming(kernel, call, kernel.function, "kernel", operands, keywords);
  const PlacedOn placed(*call.device);
  return call_naming(kernel, call, kernel.function, "kernel", operands, keywords);
}

void check_result(const Kernel& kernel, const Result& wanted, py::handle result) {
  const py::object dtype = py::getattr(result, "dtype", py::none());
  const py::object shape = py::getattr(result, "shape", py::none());
  if (dtype.is_none() || shape.is_none() || is_tensor(result)) {
    fail(ErrorKind::Type, "the ", kernel.backend, " kernel must return a NumPy array, got ",
         describe(result));
  }
  if (!dtype.equal(numpy_dtype(wanted.dtype))) {
    fail(ErrorKind::Type, "the ", kernel.backend, " kernel must return dtype ", wanted.dtype,
         ", got ", std::string(py::str(dtype)));
  }
  if (!shape.equal(to_tuple(wanted.shape))) {
    fail(ErrorKind::Value, "the ", kernel.backend, " kernel must return shape ", wanted.shape,
         ", got ", std::string(py::str(shape)));
  }
}

}  // namespace

py::object ask_python_predicate(const Kernel& kernel, const Call& call) {
  return call_naming(kernel, call, kernel.predicate, "predicate", python_operands(call, make_view),
                     python_attributes(call, dtype_object));
}

void run_python_kernel_into(const Kernel& kernel, const Call& call, const Array* outputs) {
  const auto writable = [&](const Array& output) {
    return kernel.runs_on_host ? to_numpy(output, true) : make_view(output);
  };
  py::tuple several(call.results.size());
  for (size_t i = 0; i < several.size(); ++i) several[i] = writable(outputs[i]);
  const py::object out = several.empty() ? writable(*outputs) : several;
  const py::object result = call_kernel(kernel, call, out);
  if (!result.is_none() && !result.is(out)) {
    fail(ErrorKind::Type, "the ", kernel.backend,
         " kernel takes `out`, so it must fill that and return nothing else, got ",
         describe(result));
  }
}

py::object run_python_kernel(const Kernel& kernel, const Call& call) {
  return call_kernel(kernel, call);
}

py::object kept_for_python_kernel(py::handle operand, const std::string& tag, py::handle make) {
  const Running* running = Running::current;
  const Operand* found = running != nullptr ? running->operand_of(operand) : nullptr;
  if (found == nullptr) {
    fail(ErrorKind::Value, "kept: operand must be one that the running kernel got, got ",
         describe(operand));
  }
  if (found->kept == nullptr) return py::none();
  const Kept::Key key{running->kernel.backend, tag.c_str(), 0, nullptr};
  if (void* form = found->kept->find(key)) return borrow(static_cast<PyObject*>(form));
  py::object form = call_python(make);
  const auto release = [](void* object) { Py_DECREF(static_cast<PyObject*>(object)); };
  found->kept->add(key, {form.inc_ref().ptr(), release});
  return form;
}

Array adopt_ndarray(const py::object& result, const Kernel& kernel, const Result& wanted,
                    const Array* destination) {
  if (destination == nullptr && is_unshared_ndarray(result)) {
    std::optional<Array> adopted = from_numpy(result, wanted.dtype);
    if (adopted && adopted->shape == wanted.shape && adopted->is_contiguous() &&
        !adopted->read_only) {
      return std::move(*adopted);
    }
  }
  check_result(kernel, wanted, result);
  Array output =
      destination != nullptr ? *destination : Array::allocate(wanted.shape, wanted.dtype);
  call_python(to_numpy(output, true).attr("__setitem__"), py::ellipsis(), result);
  return output;
}

}  // namespace oarlock
