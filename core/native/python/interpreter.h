// The boundary between C++ and the interpreter: exceptions, references and the GIL.
#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <string>

#include "runtime/error.h"

namespace oarlock {

namespace py = pybind11;

// Takes a new reference from the C API, or throws the error that it set.
inline py::object own(PyObject* object) {
  if (object == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

inline py::object borrow(PyObject* object) { return py::reinterpret_borrow<py::object>(object); }

// An object's type, with its value if that is short, for error messages.
std::string describe(py::handle object);

PyObject* exception_type(ErrorKind kind);
// Raises the C++ exception being handled in Python, with `name` in front of its message.
void raise_current_exception(const char* name);

// Runs the body of a CPython slot.
template <class Body>
PyObject* guarded(const char* name, Body body) {
  try {
    return body().release().ptr();
  } catch (const std::exception&) {
    raise_current_exception(name);
    return nullptr;
  }
}

// Wraps a C API call that may take the GIL. At exit, CPython ends a daemon thread that does so by
// unwinding it, which would run our destructors without the GIL. Such a thread stays here instead.
template <class Body>
auto parked_at_exit(Body body) {
  try {
    return body();
  } catch (...) {
    for (;;) pause();
  }
}

// Releases the GIL for its lifetime.
class WithoutGil {
 public:
  explicit WithoutGil(bool is_worthwhile = true)
      : thread_(is_worthwhile ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    if (thread_ != nullptr) parked_at_exit([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_;
};

template <class... Objects>
py::object call_python(py::handle function, const Objects&... arguments) {
  PyObject* const items[] = {arguments.ptr()...};
  return own(parked_at_exit(
      [&] { return PyObject_Vectorcall(function.ptr(), items, sizeof...(arguments), nullptr); }));
}

inline py::object apply_python(py::handle function, py::handle positional, py::handle keywords) {
  return own(parked_at_exit(
      [&] { return PyObject_Call(function.ptr(), positional.ptr(), keywords.ptr()); }));
}

}  // namespace oarlock
