#include "python/interpreter.h"

namespace oarlock {
namespace {

// NumPy's own class, since that is what SciPy and scikit-learn catch.
PyObject* linalg_error() {
  const auto module = py::reinterpret_steal<py::object>(PyImport_ImportModule("numpy.linalg"));
  const py::object type = module ? py::getattr(module, "LinAlgError", py::none()) : py::none();
  PyErr_Clear();
  return type.is_none() ? PyExc_ValueError : type.ptr();  // The module keeps it alive.
}

}  // namespace

std::string describe(py::handle object) {
  if (object.is_none()) return "None";
  std::string type = Py_TYPE(object.ptr())->tp_name;
  PyObject* item = object.ptr();
  const bool is_short = PyFloat_Check(item) || PyLong_Check(item) || PyComplex_Check(item) ||
                        (PyUnicode_Check(item) && PyUnicode_GET_LENGTH(item) < 40);
  const auto text = py::reinterpret_steal<py::object>(is_short ? PyObject_ASCII(item) : nullptr);
  PyErr_Clear();
  return text && py::len(text) < 60 ? type + " " + text.cast<std::string>() : type;
}

PyObject* exception_type(ErrorKind kind) {
  static PyObject* const axis_error = PyErr_NewExceptionWithDoc(
      "oarlock.AxisError", "An axis is out of range. Both a ValueError and an IndexError.",
      own(PyTuple_Pack(2, PyExc_ValueError, PyExc_IndexError)).ptr(), nullptr);
  switch (kind) {
    case ErrorKind::Type: return PyExc_TypeError;
    case ErrorKind::Value: return PyExc_ValueError;
    case ErrorKind::Index: return PyExc_IndexError;
    case ErrorKind::Axis: return axis_error;
    case ErrorKind::Overflow: return PyExc_OverflowError;
    case ErrorKind::ZeroDivision: return PyExc_ZeroDivisionError;
    case ErrorKind::Memory: return PyExc_MemoryError;
    case ErrorKind::Buffer: return PyExc_BufferError;
    case ErrorKind::LinAlg: return linalg_error();
    case ErrorKind::Runtime: break;
  }
  return PyExc_RuntimeError;
}

void raise_current_exception(const char* name) {
  try {
    throw;
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const Error& error) {
    PyErr_Format(exception_type(error.kind), "%s: %s", name, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_RuntimeError, "%s: %s", name, error.what());
  }
}

}  // namespace oarlock
