#pragma once

#include <memory>
#include <vector>

#include "ops/op.h"
#include "plans/weights.h"

namespace oarlock {

// Instructions read and write slots: the items of a Python list that each run brings.
inline py::handle slot_at(const py::list& slots, int slot) {
  if (size_t(slot) >= size_t(PyList_GET_SIZE(slots.ptr()))) fail(ErrorKind::Index, "no such slot");
  return PyList_GET_ITEM(slots.ptr(), slot);
}

inline void put(const py::list& slots, int slot, py::object value) {
  PyObject* const old = slot_at(slots, slot).ptr();
  PyList_SET_ITEM(slots.ptr(), slot, value.release().ptr());
  Py_DECREF(old);
}

// `results = function(*values)`, with some values taken from slots.
struct Instruction {
  struct Source {
    size_t position;
    int item;  // Within the list that stands at that position, or -1 for the whole value.
    int slot;  // -1 for the list of slots itself.
    bool is_weight;
  };

  py::object function;
  const Op* op = nullptr;  // Set for an op with one result.
  py::tuple values;
  std::vector<Source> sources;
  // The sources that hold Python numbers, such as lengths, or slices and tuples of those.
  std::vector<Source> numbers;
  std::vector<int> results;
  bool unpacks = false;  // Whether the function returns a sequence of its results.
  // Whether a result that shares the one source's memory depends on nothing but its layout.
  bool is_view = false;
  bool is_transient = false;  // Whether its results are expected to die within the run.
  // The op that computes what `x[key] = value` or `x += value` writes, if no tensor is in the key.
  const Op* writes_with = nullptr;
  const Device* device = nullptr;  // Where it makes new tensors, if not on the run's place.
  std::vector<int> released;       // The slots that no later instruction reads.
  std::shared_ptr<Memo> memo;      // Set if it is folded.
  py::object fallback;             // None, or what to call with the slots after a ValueError.
};

}  // namespace oarlock
