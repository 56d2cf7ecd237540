// Conversions and writes that are steps of another op.
#pragma once

#include "python/interpreter.h"
#include "runtime/array.h"

namespace oarlock {

Array copy_of(const Array& source);
Array converted(const Array& source, DType dtype);
// A fresh copy that imports or exports data, and so does not count as the user's op.
Array copied_as(const Array& source, DType dtype, const Device& device);
// Gives `array` a shape of the same size: as a view where strides allow, else as a copy.
void reshape_or_copy(Array& array, const Dims& shape);
// A 0-D array of any dtype; `name` is the argument that the scalar came in.
Array array_from_scalar(py::handle scalar, DType dtype, const char* name);
// Requires exactly one element.
py::object item_of(const Array& array);

void check_writable(const Array& target);
// Converts and broadcasts `value`, and acts as if it were read in full before any write. It must be
// on the target's place, or come from a Python scalar.
void write(const Array& target, Array value);

}  // namespace oarlock
