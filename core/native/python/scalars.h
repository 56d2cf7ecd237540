// Python scalars to elements and back. Half precision passes through float64 elsewhere.
#pragma once

#include <optional>

#include "python/interpreter.h"
#include "runtime/array.h"

namespace oarlock {

inline std::optional<Category> scalar_category(py::handle object) {
  if (PyLong_Check(object.ptr())) {
    return PyBool_Check(object.ptr()) ? Category::Bool : Category::Integer;
  }
  if (PyFloat_Check(object.ptr())) return Category::Float;
  if (PyComplex_Check(object.ptr())) return Category::Complex;
  return std::nullopt;
}

// A 0-D array. Refuses a value that an integer dtype cannot hold; `name` is its argument.
Array scalar_to_array(py::handle scalar, DType dtype, const char* name);
void set_first_element(const Array& array, py::handle scalar, const char* name);
py::object first_element(const Array& array);

// For a Python int and an integer dtype: -1 if it lies below the dtype's range, 1 above, else 0.
int side_of_range(py::handle integer, DType dtype);

}  // namespace oarlock
