#include "python/scalars.h"

#include <cmath>
#include <complex>
#include <cstring>

#include "runtime/sealed.h"

namespace oarlock {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "narrow integers are stored as low bytes");

template <class T>
T load(const Array& array) {
  T value;
  std::memcpy(&value, array.data, sizeof value);
  return value;
}

template <class T>
void store(const Array& array, T value) {
  std::memcpy(array.data, &value, sizeof value);
}

[[noreturn]] void out_of_range(py::handle scalar, DType dtype, const char* name) {
  PyErr_Clear();
  fail(ErrorKind::Overflow, name, " must be within the range of ", dtype, ", got ",
       describe(scalar));
}

uint64_t integer_bits(py::handle scalar, DType dtype, const char* name) {
  py::object integer = borrow(scalar.ptr());
  if (PyFloat_Check(scalar.ptr())) {
    const double real = PyFloat_AS_DOUBLE(scalar.ptr());
    if (!std::isfinite(real)) out_of_range(scalar, dtype, name);
    integer = own(PyLong_FromDouble(real));
  }
  if (side_of_range(integer, dtype) != 0) out_of_range(scalar, dtype, name);
  return PyLong_AsUnsignedLongLongMask(integer.ptr());
}

std::complex<double> complex_value(py::handle scalar, DType dtype, const char* name) {
  if (PyFloat_Check(scalar.ptr())) return PyFloat_AS_DOUBLE(scalar.ptr());
  if (PyComplex_Check(scalar.ptr())) {
    return {PyComplex_RealAsDouble(scalar.ptr()), PyComplex_ImagAsDouble(scalar.ptr())};
  }
  const double value = PyLong_AsDouble(scalar.ptr());
  if (value == -1 && PyErr_Occurred()) out_of_range(scalar, dtype, name);
  return value;
}

py::object make_complex(std::complex<double> value) {
  return own(PyComplex_FromDoubles(value.real(), value.imag()));
}

}  // namespace

int side_of_range(py::handle integer, DType dtype) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow > 0 && dtype == DType::UInt64) {
    PyLong_AsUnsignedLongLong(integer.ptr());
    overflow = PyErr_Occurred() != nullptr;
    PyErr_Clear();
    return overflow;
  }
  if (overflow != 0) return overflow;
  const int digits = info(dtype).abi.bits - (is_unsigned(dtype) ? 0 : 1);
  const int64_t largest = INT64_MAX >> std::max(63 - digits, 0);
  return value > largest ? 1 : value < (is_unsigned(dtype) ? 0 : -largest - 1) ? -1 : 0;
}

Array scalar_to_array(py::handle scalar, DType dtype, const char* name) {
  Array array = Array::allocate({}, dtype);
  set_first_element(array, scalar, name);
  return array;
}

void set_first_element(const Array& array, py::handle scalar, const char* name) {
  const DType dtype = array.dtype;
  const bool is_real = category(dtype) == Category::Integer || category(dtype) == Category::Float;
  if (is_real && scalar_category(scalar) == Category::Complex) {
    fail(ErrorKind::Type, name, " must be real to become ", dtype, ", got ", describe(scalar));
  }
  if (category(dtype) == Category::Integer) {
    const uint64_t bits = integer_bits(scalar, dtype, name);
    std::memcpy(array.data, &bits, itemsize(dtype));
    return;
  }
  const std::complex<double> value = complex_value(scalar, dtype, name);
  switch (dtype) {
    case DType::Bool: store(array, value != 0.0); break;
    case DType::Float32: store(array, float(value.real())); break;
    case DType::Float64: store(array, value.real()); break;
    case DType::Complex64: store(array, std::complex<float>(value)); break;
    case DType::Complex128: store(array, value); break;
    default: fail(ErrorKind::Runtime, "no direct conversion from a scalar to ", dtype);
  }
}

py::object first_element(const Array& array) {
  require_elements(array);
  switch (array.dtype) {
    case DType::Bool: return py::bool_(load<uint8_t>(array) != 0);
    case DType::Int8: return py::int_(load<int8_t>(array));
    case DType::Int16: return py::int_(load<int16_t>(array));
    case DType::Int32: return py::int_(load<int32_t>(array));
    case DType::Int64: return py::int_(load<int64_t>(array));
    case DType::UInt8: return py::int_(load<uint8_t>(array));
    case DType::UInt16: return py::int_(load<uint16_t>(array));
    case DType::UInt32: return py::int_(load<uint32_t>(array));
    case DType::UInt64: return py::int_(load<uint64_t>(array));
    case DType::Float32: return py::float_(load<float>(array));
    case DType::Float64: return py::float_(load<double>(array));
    case DType::Complex64: return make_complex(load<std::complex<float>>(array));
    case DType::Complex128: return make_complex(load<std::complex<double>>(array));
    default: fail(ErrorKind::Runtime, "no direct conversion from ", array.dtype, " to a scalar");
  }
}

}  // namespace oarlock
