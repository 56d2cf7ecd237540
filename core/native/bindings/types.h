// The raw CPython types: everything that runs once per op.
#pragma once

#include <memory>
#include <vector>

#include "ops/op.h"
// It needs Python.h first.
#include <structmember.h>

namespace oarlock {

using Slots = std::vector<PyType_Slot>;

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, const_cast<void*>(reinterpret_cast<const void*>(function))};
}

// The type lives as long as the process.
inline PyTypeObject* make_type(const char* name, size_t size, unsigned long flags, Slots slots,
                               PyTypeObject* base = nullptr) {
  slots.push_back({0, nullptr});
  PyType_Spec spec{name, int(size), 0, unsigned(Py_TPFLAGS_DEFAULT | flags), slots.data()};
  py::object type = own(PyType_FromSpecWithBases(&spec, reinterpret_cast<PyObject*>(base)));
  return reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

PyTypeObject* make_shape_type();
py::object make_shape(py::handle tuple);

PyTypeObject* make_tensor_type();
PyTypeObject* make_block_type();
PyTypeObject* make_override_type();

PyTypeObject* make_op_type();
py::object make_op_object(std::unique_ptr<Op> op);
const Op& checked_op_of(py::handle object);

// Tensor's operators. Each calls the op that has been bound to its name, such as "add" or "lt".
Slots operator_slots();
void bind_operator(const std::string& name, const Op& op);

void bind_calls(py::module_& module);
void bind_compilers(py::module_& module);
void bind_nested(py::module_& module);
void bind_programs(py::module_& module);
void bind_traces(py::module_& module);
void bind_guards(py::module_& module);

}  // namespace oarlock
