#include "ops/arguments.h"

#include <string_view>

#include "python/places.h"
#include "python/scalars.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

std::string parameter_names(const Op& op) {
  std::string names;
  for (const Parameter& parameter : op.parameters) {
    names += (names.empty() ? "" : ", ") + parameter.name;
  }
  return names;
}

// The position of the parameter that `keyword` names, or -1.
int find_parameter(const Op& op, PyObject* keyword) {
  for (const bool by_identity : {true, false}) {
    for (size_t i = 0; i < op.parameters.size(); ++i) {
      for (const py::object& label : op.parameters[i].labels) {
        if (by_identity ? label.ptr() == keyword : PyUnicode_Compare(label.ptr(), keyword) == 0) {
          return int(i);
        }
      }
    }
  }
  return -1;
}

[[noreturn]] void wrong_type(const Parameter& parameter, const char* wanted, py::handle value) {
  fail(ErrorKind::Type, parameter.name, " must be ", wanted, parameter.takes_none ? " or None" : "",
       ", got ", describe(value));
}

bool is_sequence(py::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}

// Reading an item may run Python code, which may shrink the list: so check its length every time.
template <class Visit>
void for_each_item(py::handle sequence, Visit visit) {
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(sequence.ptr()); ++i) {
    visit(borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), i)));
  }
}

void read_operand(Call& call, const Parameter& parameter, py::handle value, const char* wanted) {
  Operand& operand = call.operands.emplace_back();
  operand.parameter = &parameter;
  if (value.is_none() && parameter.takes_none) return;
  const bool is_indices = parameter.kind == ParameterKind::Indices;
  operand.source = as_operand(value, is_indices, *call.device);
  if (!operand.source) wrong_type(parameter, wanted, value);
  if (is_tensor(operand.source)) {
    operand.array = array_of(operand.source);
    const Device& device = operand.array.storage.device();
    if (&device != call.device) refuse_places(*call.device, device);
    call.has_tracked_operand |= is_tracked(operand.source);
  } else if (is_indices || parameter.kind == ParameterKind::TensorOrScalar) {
    operand.scalar = scalar_category(operand.source);
  } else {
    wrong_type(parameter, wanted, value);
  }
}

void read_operand_list(Call& call, const Parameter& parameter, py::handle value) {
  constexpr const char* kWanted = "a list or tuple of tensors";
  if (!is_sequence(value)) wrong_type(parameter, kWanted, value);
  const size_t before = call.operands.size();
  for_each_item(value, [&](py::handle item) { read_operand(call, parameter, item, kWanted); });
  if (call.operands.size() == before) {
    fail(ErrorKind::Value, parameter.name, " must hold at least one tensor, got none");
  }
}

// Rewords a plain TypeError. Any other error, such as a traced value's, says more as it is.
[[noreturn]] void failed_conversion(const Parameter& parameter, const char* wanted,
                                    py::handle value) {
  if (PyErr_Occurred() != PyExc_TypeError) throw py::error_already_set();
  PyErr_Clear();
  wrong_type(parameter, wanted, value);
}

int64_t read_int(const Parameter& parameter, py::handle value, const char* wanted) {
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (integer == -1 && PyErr_Occurred()) failed_conversion(parameter, wanted, value);
  if (PyBool_Check(value.ptr())) wrong_type(parameter, wanted, value);
  if (overflow != 0) {
    fail(ErrorKind::Value, parameter.name, " must fit in int64, got ", describe(value));
  }
  return integer;
}

double read_float(const Parameter& parameter, py::handle value) {
  const double real = PyFloat_AsDouble(value.ptr());
  if (real == -1 && PyErr_Occurred()) failed_conversion(parameter, "a real number", value);
  return real;
}

void read_ints(Attribute& attribute, py::handle value) {
  constexpr const char* kWanted = "an int or a sequence of ints";
  const auto append = [&](py::handle item) {
    attribute.integers.push_back(read_int(*attribute.parameter, item, kWanted));
  };
  attribute.kind = OARLOCK_ATTRIBUTE_INTS;
  const auto append_entry = [&](py::handle item) {
    // As in Paddle, an entry may also be a vector of one element.
    if (!is_tensor(item) || array_of(item).rank() != 1) return append(item);
    if (array_of(item).size() != 1) {
      fail(ErrorKind::Value, "each entry of ", attribute.parameter->name,
           " must be one number, got a tensor of shape ", array_of(item).shape);
    }
    append(item[py::int_(0)]);
  };
  if (is_sequence(value)) return for_each_item(value, append_entry);
  if (PyLong_Check(value.ptr())) return append(value);
  const bool is_vector =
      PyRange_Check(value.ptr()) || py::getattr(value, "ndim", py::none()).equal(py::int_(1));
  if (!is_vector) return append(value);
  if (is_tensor(value) && category(array_of(value).dtype) != Category::Integer)
    wrong_type(*attribute.parameter, kWanted, value);
  if (py::len(value) > OARLOCK_MAX_RANK) {
    fail(ErrorKind::Value, attribute.parameter->name, " may have at most ", OARLOCK_MAX_RANK,
         " entries, got ", py::len(value));
  }
  for_each_item(own(PySequence_Tuple(value.ptr())), append);
}

bool read_bool(const Parameter& parameter, py::handle value) {
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  const py::object scalar = as_operand(value, false, host_device);
  if (!scalar || !PyLong_Check(scalar.ptr())) wrong_type(parameter, "a bool", value);
  return py::bool_(scalar);
}

void read_string(Attribute& attribute, py::handle value) {
  const Parameter& parameter = *attribute.parameter;
  if (!PyUnicode_Check(value.ptr())) wrong_type(parameter, "a string", value);
  attribute.kind = OARLOCK_ATTRIBUTE_STRING;
  attribute.string = own(PyUnicode_FromObject(value.ptr()));  // A plain str, for a subclass.
  const auto refuse = [&](const std::string& rule) {
    fail(ErrorKind::Value, parameter.name, " must ", rule, ", got ",
         own(PyObject_ASCII(attribute.string.ptr())).cast<std::string>());
  };
  Py_ssize_t size = 0;
  const char* utf8 = PyUnicode_AsUTF8AndSize(attribute.string.ptr(), &size);
  if (utf8 == nullptr) {
    if (!PyErr_ExceptionMatches(PyExc_UnicodeError)) throw py::error_already_set();
    PyErr_Clear();
    return refuse("be valid Unicode");
  }
  attribute.utf8 = {utf8, size_t(size)};
  if (attribute.utf8.find('\0') != std::string_view::npos) refuse("hold no null character");
  const std::vector<std::string>& choices = parameter.choices;
  if (choices.empty() || std::count(choices.begin(), choices.end(), attribute.utf8) > 0) return;
  std::string wanted;
  for (const std::string& choice : choices)
    wanted += (wanted.empty() ? "be '" : " or '") + choice + "'";
  refuse(wanted);
}

void read_attribute(Call& call, const Parameter& parameter, py::handle value) {
  Attribute& attribute = call.attributes.emplace_back();
  attribute.parameter = &parameter;
  if (value.is_none() && parameter.takes_none) return;
  ParameterKind kind = parameter.kind;
  if (kind == ParameterKind::Number) {
    kind = PyLong_Check(value.ptr()) ? ParameterKind::Int : ParameterKind::Float;
  }
  switch (kind) {
    case ParameterKind::Bool:
      attribute.kind = OARLOCK_ATTRIBUTE_BOOL;
      attribute.integer = read_bool(parameter, value);
      break;
    case ParameterKind::Int:
      attribute.kind = OARLOCK_ATTRIBUTE_INT;
      attribute.integer = read_int(parameter, value, "an int");
      attribute.real = double(attribute.integer);
      break;
    case ParameterKind::Float:
      attribute.kind = OARLOCK_ATTRIBUTE_FLOAT;
      attribute.real = read_float(parameter, value);
      break;
    case ParameterKind::Axes:
      if (PyList_Check(value.ptr()) && PyList_GET_SIZE(value.ptr()) == 0) break;
      [[fallthrough]];
    case ParameterKind::Ints: read_ints(attribute, value); break;
    case ParameterKind::DType:
      attribute.kind = OARLOCK_ATTRIBUTE_DTYPE;
      attribute.dtype = parse_dtype(value, call.op.name.c_str());
      break;
    case ParameterKind::String: read_string(attribute, value); break;
    default: break;
  }
}

bool is_from_numpy(py::handle value) {
  return std::string_view(Py_TYPE(value.ptr())->tp_name).substr(0, 6) == "numpy.";
}

// Null if the value neither is nor holds any of NumPy's numbers.
py::object with_python_numbers(py::handle value) {
  if (is_from_numpy(value)) {
    if (!py::hasattr(value, "tolist")) return {};
    py::object plain = value.attr("tolist")();
    return is_sequence(plain) ? py::tuple(plain) : plain;
  }
  if (!is_sequence(value)) return {};
  PyObject** const items = PySequence_Fast_ITEMS(value.ptr());
  if (std::none_of(items, items + PySequence_Fast_GET_SIZE(value.ptr()), is_from_numpy)) return {};
  py::list plain;
  for_each_item(value, [&](const py::object& item) {
    plain.append(is_from_numpy(item) && py::hasattr(item, "tolist") ? item.attr("tolist")() : item);
  });
  return py::tuple(plain);
}

// The device of the first tensor that says where the call runs, or else the current one.
const Device& device_of_operands(const Op& op, const Arguments& arguments) {
  const Device* of_object = nullptr;
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    const Parameter& parameter = op.parameters[i];
    PyObject* value = arguments.values[i];
    if (parameter.kind == ParameterKind::TensorList && is_sequence(value)) {
      for (Py_ssize_t j = 0; j < PySequence_Fast_GET_SIZE(value); ++j) {
        PyObject* item = PySequence_Fast_GET_ITEM(value, j);
        if (is_tensor(item)) return array_of(item).storage.device();
      }
    } else if (parameter.kind == ParameterKind::Place) {
      return device_named(value);
    } else if (is_tensor(value) && parameter.is_operand()) {
      return array_of(value).storage.device();
    } else if (is_tensor(value) && parameter.kind == ParameterKind::Object && !of_object) {
      of_object = &array_of(value).storage.device();
    }
  }
  return of_object != nullptr ? *of_object : current_device();
}

}  // namespace

Arguments::Arguments(const Op& op, PyObject* const* given, size_t positional_count,
                     PyObject* keywords)
    : values(op.parameters.size(), nullptr) {
  std::copy_n(given, std::min(positional_count, op.positional_count), values.begin());
  if (positional_count > op.positional_count) {
    if (!op.gathers_ints) {
      fail(ErrorKind::Type, "takes at most ", op.positional_count, " positional arguments, got ",
           positional_count, "; its parameters are ", parameter_names(op));
    }
    const size_t first = op.positional_count - 1;
    gathered_ = py::tuple(positional_count - first);
    for (size_t i = first; i < positional_count; ++i) {
      PyTuple_SET_ITEM(gathered_.ptr(), i - first, Py_NewRef(given[i]));
    }
    values[first] = gathered_.ptr();
  }

  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
    PyObject* keyword = PyTuple_GET_ITEM(keywords, i);
    const int position = find_parameter(op, keyword);
    if (position < 0) {
      // Paddle's functions all take a name for their result.
      if (PyUnicode_CompareWithASCIIString(keyword, "name") == 0) continue;
      fail(ErrorKind::Type, "has no parameter ", own(PyObject_ASCII(keyword)).cast<std::string>(),
           "; its parameters are ", parameter_names(op));
    }
    if (values[position] != nullptr) {
      fail(ErrorKind::Type, op.parameters[position].name, " was given twice, the second time as ",
           borrow(keyword).cast<std::string>());
    }
    values[position] = given[positional_count + i];
  }

  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == nullptr) values[i] = op.parameters[i].default_value.ptr();
    if (values[i] == nullptr) fail(ErrorKind::Type, op.parameters[i].name, " is required");
  }
}

py::list Arguments::as_list() const {
  py::list list;
  for (PyObject* value : values) list.append(py::handle(value));
  return list;
}

Arguments::Arguments(const Op& op, const py::tuple& bound) {
  if (bound.size() != op.parameters.size())
    fail(ErrorKind::Type, "its parameters are ", parameter_names(op));
  for (const py::handle value : bound) values.push_back(value.ptr());
}

py::object without_numpy_numbers(const Op& op, const Arguments& arguments) {
  py::object bound;
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    const ParameterKind kind = op.parameters[i].kind;
    if (kind < ParameterKind::Int || kind > ParameterKind::Axes) continue;
    const py::object plain = with_python_numbers(arguments.values[i]);
    if (!plain) continue;
    if (!bound) bound = arguments.as_list();
    bound[py::int_(i)] = plain;
  }
  return bound;
}

py::object as_foreign_operand(py::handle value, bool allow_lists, const Device& device) {
  py::object operand =
      call_python(hooks.as_operand, value, py::bool_(allow_lists), place_object(device));
  return is_tensor(operand) || scalar_category(operand) ? operand : py::object();
}

void refuse_places(const Device& first, const Device& second) {
  fail(ErrorKind::Value, "tensors must be on one place, got ", first.name, " and ", second.name,
       "; move one with .to(place)");
}

void read_arguments(Call& call, const Arguments& arguments) {
  if (any_device_is_open) call.device = &device_of_operands(call.op, arguments);
  const Device* requested = nullptr;
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    const Parameter& parameter = call.op.parameters[i];
    const py::handle value = arguments.values[i];
    switch (parameter.kind) {
      case ParameterKind::Tensor:
      case ParameterKind::Condition: read_operand(call, parameter, value, "a Tensor"); break;
      case ParameterKind::TensorOrScalar:
        read_operand(call, parameter, value, "a Tensor or a Python scalar");
        break;
      case ParameterKind::Indices:
        read_operand(call, parameter, value, "a Tensor or list of integers");
        break;
      case ParameterKind::TensorList: read_operand_list(call, parameter, value); break;
      case ParameterKind::Place:
        if (!value.is_none()) requested = &device_named(value);
        [[fallthrough]];
      default: read_attribute(call, parameter, value);
    }
  }
  if (requested != nullptr) call.device = requested;
}

}  // namespace oarlock
