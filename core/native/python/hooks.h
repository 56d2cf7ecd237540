// What the runtime asks of the Python half of the package: oarlock/_hooks.py sets them all.
#pragma once

#include <array>
#include <string_view>

#include "python/interpreter.h"
#include "runtime/dtype.h"

namespace oarlock {

// The references are never released.
struct Hooks {
  py::handle dtypes;       // The tuple of DType objects, in the order of enum DType.
  py::handle dtype_codes;  // A dict from those objects, and their names, to positions.
  py::handle as_dtype;     // (any spelling, op name) -> DType
  py::handle numpy_dtype;  // (DType) -> numpy.dtype
  py::handle as_device;  // (a place, or None for the current one) -> Device; raises if it is absent
  py::handle scoped_place;    // A context variable that overrides `set_device`.
  py::handle as_operand;      // (object, lists allowed, Place) -> Tensor, Python scalar or None
  py::handle asarray;         // (nested lists, DType, Place) -> Tensor
  py::handle dispatch_state;  // The context variable that holds a DispatchState.
  py::handle route;           // (op, Place, DType, choice) -> the kernels to try natively
  py::handle choose;          // (PendingCall) -> a kernel or a decomposition
  py::handle mover;           // The choice whose route is one kernel for the runtime's own copies.
  py::handle leave_device;    // (PendingCall, backend) -> None, before such a kernel of the host's
  py::handle record;          // (op, kernel, Place, start, end) -> None, while a profile is open
  py::handle clone;           // The two ops that the runtime itself needs.
  py::handle astype;
  py::handle take;  // Those that indexing by tensors runs.
  py::handle index_copy;
  py::handle where;
  py::handle true_positions;  // (a bool vector) -> Tensor
  py::handle read_advanced;   // (tensor, key) -> Tensor, for a key that selects no view
  py::handle write_advanced;  // (tensor, key, value) -> None
  py::handle open_blocks;     // A context variable: see bindings/block_type.cpp.
  // For tracked tensors while gradients are enabled. The last two do the whole write.
  py::handle gradients_enabled;  // A context variable.
  py::handle track_op;           // (op, arguments by name, result) -> None
  py::handle track_index;        // (tensor, key, view) -> None
  py::handle track_write;        // (tensor, key, value) -> None
  py::handle track_in_place;     // (op, tensor, other) -> None

  // While a static program is being built, or some thread is recording a graph of its own.
  bool is_static = false;
  int open_traces = 0;
  py::handle trace;         // A context variable: None, or (Tensor) -> the Variable for it.
  py::handle runs_eagerly;  // A context variable that overrides both.
  py::handle record_call;   // (op, one argument for each parameter) -> its result
  py::handle record_index;  // (tensor, key) -> a Variable, or None if the key is a constant

  bool mixes_precision = false;  // Whether `precision` may be set, in any thread.
  py::handle precision;          // A context variable: None, or what to call as `record_call` is.
};

inline Hooks hooks;

// Requires a value for every hook.
void set_hooks(const py::kwargs& values);

inline py::handle dtype_object(DType dtype) {
  return PyTuple_GET_ITEM(hooks.dtypes.ptr(), code(dtype));
}

inline py::object value_of(py::handle context_variable) {
  PyObject* value = nullptr;
  PyContextVar_Get(context_variable.ptr(), nullptr, &value);
  return own(value);
}

// Sets a context variable while it lives.
class ScopedValue {
 public:
  ScopedValue(py::handle variable, py::handle value, bool is_needed) : variable_(variable) {
    if (is_needed) token_ = own(PyContextVar_Set(variable.ptr(), value.ptr()));
  }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() {
    if (token_ && PyContextVar_Reset(variable_.ptr(), token_.ptr()) < 0) PyErr_Clear();
  }

 private:
  py::handle variable_;
  py::object token_;
};

inline bool gradients_enabled() { return value_of(hooks.gradients_enabled).ptr() == Py_True; }

// Whether this thread is tracing, in which case even what it does to a Tensor is recorded.
inline bool is_tracing() {
  return hooks.open_traces > 0 && !value_of(hooks.trace).is_none() &&
         value_of(hooks.runs_eagerly).ptr() == Py_False;
}

inline bool is_recording() {
  return hooks.is_static ? value_of(hooks.runs_eagerly).ptr() == Py_False : is_tracing();
}

// Requires is_tracing().
inline py::object traced(py::handle tensor) { return call_python(value_of(hooks.trace), tensor); }

// A trace would keep the value that it read, and so miss every later one.
inline void refuse_reading_in_trace(py::handle tensor) {
  if (is_tracing()) traced(tensor).attr("item")();
}

DType parse_dtype(py::handle spelling, const char* op);

}  // namespace oarlock
