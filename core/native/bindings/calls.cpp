// The two ends of a call of a model: holding its inputs to their specs, and handing over results.
#include <pybind11/stl.h>

#include "bindings/types.h"
#include "dispatch/transfer.h"
#include "ops/promotion.h"
#include "python/numpy.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

// It says only whether inputs fit. Python works out what is wrong with those that do not.
class Specs {
 public:
  // Each item is the key of an input, a dtype, and lengths as an InputSpec has them.
  explicit Specs(const py::list& items) {
    const py::dict names;
    for (const py::handle item : items) {
      const auto [key, dtype, lengths] = item.cast<std::tuple<py::object, py::object, py::tuple>>();
      Spec& spec = specs_.emplace_back(Spec{key, parse_dtype(dtype, "InputSpec"), {}});
      for (const py::handle length : lengths) {
        const bool is_name = py::isinstance<py::str>(length);
        if (is_name && !names.contains(length)) names[length] = kFirstName - int64_t(name_count_++);
        spec.lengths.push_back((is_name ? py::handle(names[length]) : length).cast<int64_t>());
      }
    }
  }

  // The keys are positions in the list.
  bool fit(const py::list& tensors) const {
    Dims named(name_count_, kAny);
    return std::all_of(specs_.begin(), specs_.end(), [&](const Spec& spec) {
      return fits(spec, checked_array_of(tensors[spec.key]), named);
    });
  }

  // Tensors that share the memory of a dict's arrays, if it has just these and they fit. Else None.
  py::object tensors_of(py::handle feed) const {
    if (!PyDict_CheckExact(feed.ptr()) || py::len(feed) != specs_.size()) return py::none();
    Dims named(name_count_, kAny);
    py::list tensors;
    for (const Spec& spec : specs_) {
      const py::object value = borrow(PyDict_GetItem(feed.ptr(), spec.key.ptr()));
      if (!value || !is_plain_ndarray(value)) return py::none();
      std::optional<Array> array = from_numpy(value, spec.dtype);
      if (!array || !fits(spec, *array, named)) return py::none();
      tensors.append(make_tensor(std::move(*array)));
    }
    return tensors;
  }

 private:
  static constexpr int64_t kAny = -1;
  static constexpr int64_t kFirstName = -2;  // Names count down from here.

  struct Spec {
    py::object key;
    DType dtype;
    std::vector<int64_t> lengths;
  };

  static bool fits(const Spec& spec, const Array& array, Dims& named) {
    if (array.dtype != held_as(spec.dtype, array.storage.device())) return false;
    if (array.rank() != spec.lengths.size()) return false;
    for (size_t axis = 0; axis < array.rank(); ++axis) {
      int64_t wanted = spec.lengths[axis];
      if (wanted <= kFirstName) {
        wanted = std::exchange(named[kFirstName - wanted], array.shape[axis]);
      }
      if (wanted != kAny && wanted != array.shape[axis]) return false;
    }
    return true;
  }

  std::vector<Spec> specs_;
  size_t name_count_ = 0;
};

// Replaces each of a list's tensors on the host with a NumPy array that is the caller's own. That
// is a copy unless nothing else refers to the memory.
void hand_over(const py::list& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const py::handle result = PyList_GET_ITEM(results.ptr(), i);
    const Array& array = checked_array_of(result);
    const Storage& storage = array.storage;
    // A view would keep the rest of what it shows alive.
    const bool is_fresh = result.ref_count() == 1 && storage.is_unique() &&
                          !fields_of(result).is_view && !storage.is_adopted() &&
                          !storage.is_transient() && array.is_contiguous();
    results[i] = own(guarded("run", [&] {
      return to_numpy(is_fresh ? array : copied_as(array, array.dtype, host_device), true);
    }));
  }
}

}  // namespace

void bind_calls(py::module_& module) {
  py::class_<Specs>(module, "Specs")
      .def(py::init<const py::list&>())
      .def("fit", &Specs::fit)
      .def("tensors_of", &Specs::tensors_of);
  module.def("hand_over", hand_over);
}

}  // namespace oarlock
