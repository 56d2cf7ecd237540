// Tensor's operators, which go straight from their slots to the dispatcher.
#include <utility>

#include "bindings/types.h"
#include "dispatch/dispatcher.h"

namespace oarlock {
namespace {

struct Operator {
  const char* name;
  int slot;
  int in_place_slot;
};

// The comparisons come first, in the order of Py_LT to Py_GE.
constexpr Operator kOperators[] = {
    {"lt", 0, 0},
    {"le", 0, 0},
    {"eq", 0, 0},
    {"ne", 0, 0},
    {"gt", 0, 0},
    {"ge", 0, 0},
    {"neg", Py_nb_negative, 0},
    {"pos", Py_nb_positive, 0},
    {"abs", Py_nb_absolute, 0},
    {"invert", Py_nb_invert, 0},
    {"add", Py_nb_add, Py_nb_inplace_add},
    {"sub", Py_nb_subtract, Py_nb_inplace_subtract},
    {"mul", Py_nb_multiply, Py_nb_inplace_multiply},
    {"truediv", Py_nb_true_divide, Py_nb_inplace_true_divide},
    {"floordiv", Py_nb_floor_divide, Py_nb_inplace_floor_divide},
    {"mod", Py_nb_remainder, Py_nb_inplace_remainder},
    {"pow", Py_nb_power, Py_nb_inplace_power},
    {"matmul", Py_nb_matrix_multiply, Py_nb_inplace_matrix_multiply},
    {"and", Py_nb_and, Py_nb_inplace_and},
    {"or", Py_nb_or, Py_nb_inplace_or},
    {"xor", Py_nb_xor, Py_nb_inplace_xor},
    {"lshift", Py_nb_lshift, Py_nb_inplace_lshift},
    {"rshift", Py_nb_rshift, Py_nb_inplace_rshift},
};
constexpr size_t kOperatorCount = std::size(kOperators);

std::array<const Op*, kOperatorCount> bound_ops{};

PyObject* apply_binary(size_t index, PyObject* left, PyObject* right, bool in_place) {
  const Op* op = bound_ops[index];
  if (op == nullptr) Py_RETURN_NOTIMPLEMENTED;
  return guarded(op->name.c_str(), [&] {
    if (in_place && is_tracing()) {
      traced(left).attr(("__i" + std::string(kOperators[index].name) + "__").c_str())(
          py::handle(right));
      return borrow(left);
    }
    const Device& device = array_of(is_tensor(left) ? left : right).storage.device();
    const py::object operands[] = {as_operand(left, false, device),
                                   as_operand(right, false, device)};
    if (!operands[0] || !operands[1]) return borrow(Py_NotImplemented);
    PyObject* const values[] = {operands[0].ptr(), operands[1].ptr()};
    const Arguments arguments(*op, values, 2, nullptr);
    if (!in_place) return dispatch_from_python(*op, arguments);
    dispatch_in_place(*op, arguments);
    return borrow(left);
  });
}

PyObject* compare_tensors(PyObject* self, PyObject* other, int operation) {
  return apply_binary(operation, self, other, false);
}

template <size_t Index>
PyObject* unary_slot(PyObject* self) {
  const Op* op = bound_ops[Index];
  return op != nullptr ? PyObject_CallOneArg(op->object.ptr(), self) : Py_NewRef(Py_NotImplemented);
}

template <size_t Index, bool InPlace>
PyObject* binary_slot(PyObject* left, PyObject* right) {
  return apply_binary(Index, left, right, InPlace);
}

template <size_t Index, bool InPlace>
PyObject* power_slot(PyObject* base, PyObject* exponent, PyObject* modulus) {
  if (modulus != Py_None) Py_RETURN_NOTIMPLEMENTED;
  return binary_slot<Index, InPlace>(base, exponent);
}

template <size_t Index>
void add_slots(Slots& slots) {
  constexpr Operator kOperator = kOperators[Index];
  if constexpr (kOperator.slot == Py_nb_power) {
    slots.push_back(slot(kOperator.slot, power_slot<Index, false>));
    slots.push_back(slot(kOperator.in_place_slot, power_slot<Index, true>));
  } else if constexpr (kOperator.in_place_slot != 0) {
    slots.push_back(slot(kOperator.slot, binary_slot<Index, false>));
    slots.push_back(slot(kOperator.in_place_slot, binary_slot<Index, true>));
  } else if constexpr (kOperator.slot != 0) {
    slots.push_back(slot(kOperator.slot, unary_slot<Index>));
  }
}

template <size_t... Indices>
Slots all_slots(std::index_sequence<Indices...> /*indices*/) {
  Slots slots = {slot(Py_tp_richcompare, compare_tensors)};
  (add_slots<Indices>(slots), ...);
  return slots;
}

}  // namespace

Slots operator_slots() { return all_slots(std::make_index_sequence<kOperatorCount>()); }

void bind_operator(const std::string& name, const Op& op) {
  for (size_t i = 0; i < kOperatorCount; ++i) {
    if (name == kOperators[i].name) {
      bound_ops[i] = &op;
      return;
    }
  }
  fail(ErrorKind::Value, "no operator is named ", name);
}

}  // namespace oarlock
