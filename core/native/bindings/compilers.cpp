// What a plan needs of the runtime to hand a part of itself to a backend's compiler.
#include <pybind11/stl.h>

#include "bindings/types.h"
#include "dispatch/bool_bytes.h"
#include "dispatch/dispatcher.h"
#include "dispatch/execute.h"
#include "dispatch/mirror.h"
#include "dispatch/transfer.h"
#include "plans/weights.h"
#include "python/numpy.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

// Tells which of some tensors may have been written to since it was made.
class Stamps {
 public:
  explicit Stamps(const py::list& tensors) {
    for (const py::handle tensor : tensors) stamps_.emplace_back(checked_array_of(tensor));
  }

  // Those that another library can write to are always among them.
  std::vector<size_t> outdated(const py::list& tensors) const {
    std::vector<size_t> positions;
    for (size_t i = 0; i < stamps_.size(); ++i) {
      if (!stamps_[i].has_elements_of(checked_array_of(tensors[i]))) positions.push_back(i);
    }
    return positions;
  }

 private:
  std::vector<Stamp> stamps_;
};

// Recognises a run of a part with the same lengths and the same weights as an earlier one.
class PartArguments {
 public:
  PartArguments(const py::list& inputs, const py::list& weights) : weights_(weights) {
    Objects numbers;
    for (const py::handle input : inputs) {
      if (is_tensor(input)) {
        shapes_.push_back(array_of(input).shape);
      } else {
        numbers.push_back(input);
      }
    }
    numbers_ = Numbers(numbers);
  }

  bool are_like(const py::list& inputs, const py::list& weights) const {
    Objects numbers;
    auto shape = shapes_.begin();
    for (const py::handle input : inputs) {
      if (!is_tensor(input)) {
        numbers.push_back(input);
        continue;
      }
      if (shape == shapes_.end() || array_of(input).shape != *shape) return false;
      ++shape;
    }
    return numbers_.are(numbers) && weights_.outdated(weights).empty();
  }

 private:
  std::vector<Dims> shapes_;
  Numbers numbers_;
  Stamps weights_;
};

// An array as a Python kernel that is not strided would get it. Its memory is not counted as lent.
py::object as_engine_input(Array array) {
  const Device& device = array.storage.device();
  if (is_shared_bool(array)) {
    array = device.is_host() ? normalised_bools(array)
                             : mirror(normalised_bools(mirror(array, host_device)), device);
  }
  if (!array.is_contiguous()) array = internal_copy(array);
  if (device.is_host()) return to_numpy(array, false);
  array.read_only = true;
  return make_tensor(std::move(array));
}

py::object engine_input(py::handle tensor, const Device& device) {
  return own(guarded("compiler",
                     [&] { return as_engine_input(moved(checked_array_of(tensor), device)); }));
}

// Each source is a position among the part's inputs and a dtype, or None and what it always is.
py::object engine_inputs(const py::list& sources, const py::list& inputs, const Device& device) {
  return own(guarded("compiler", [&] {
    const py::tuple given(sources.size());
    for (size_t i = 0; i < given.size(); ++i) {
      const py::tuple source = sources[i];
      if (source[0].is_none()) {
        given[i] = source[1];
        continue;
      }
      const py::object input = inputs[source[0].cast<size_t>()];
      const Array array = is_tensor(input)  // Draws may be Python's ints.
                              ? array_of(input)
                              : array_from_scalar(input, parse_dtype(source[1], "draw"), "seed");
      given[i] = as_engine_input(moved(array, device));
    }
    return py::object(given);
  }));
}

// `array` shows an ndarray, which `is_unshared` if nothing else referred to its memory.
py::object as_fresh_tensor(Array array, bool is_unshared) {
  const bool is_fresh = is_unshared && array.is_contiguous() && !array.read_only;
  return make_tensor(is_fresh ? std::move(array) : internal_copy(array));
}

// Takes the last of an engine's results, an array or a tensor of this dtype, out of the list. It is
// copied unless nothing else refers to its memory.
py::object pop_engine_result(const py::list& results, py::handle dtype) {
  return own(guarded("compiler", [&]() -> py::object {
    const py::object result = results.attr("pop")();
    if (is_tensor(result)) {
      const Array& array = array_of(result);
      const bool is_fresh = result.ref_count() == 1 && array.storage.is_unique() &&
                            array.is_contiguous() && !array.read_only;
      return make_tensor(is_fresh ? Array(array) : internal_copy(array));
    }
    const bool is_unshared = is_unshared_ndarray(result);
    const std::optional<Array> array = from_numpy(result, parse_dtype(dtype, "compiler"));
    if (!array) fail(ErrorKind::Value, "a result must be an aligned array");
    return as_fresh_tensor(*array, is_unshared);
  }));
}

// The usual case of an engine on the host. If each result is a plain ndarray of its form, which is
// a shape and a dtype, the list gets fresh tensors in their place. Otherwise it is left as it is.
bool adopt_plain_results(const py::list& results, const py::list& forms) {
  if (results.size() != forms.size()) return false;
  SmallVector<std::pair<Array, bool>, 4> found;
  for (size_t i = 0; i < forms.size(); ++i) {
    const py::handle result = PyList_GET_ITEM(results.ptr(), i);
    const py::tuple form = forms[i];
    if (!is_plain_ndarray(result)) return false;
    const bool is_unshared = is_unshared_ndarray(result);
    std::optional<Array> array = from_numpy(result, parse_dtype(form[1], "compiler"));
    if (!array || !to_tuple(array->shape).equal(form[0])) return false;
    found.push_back({std::move(*array), is_unshared});
  }
  for (size_t i = 0; i < found.size(); ++i) {
    results[i] = own(guarded(
        "compiler", [&] { return as_fresh_tensor(std::move(found[i].first), found[i].second); }));
  }
  return true;
}

// Checks a call of an op on placeholders, and gives one for its result, or a list for several.
py::object placeholder_results(py::handle op, const py::args& values) {
  Call call(checked_op_of(op));
  return own(guarded(call.op.name.c_str(), [&]() -> py::object {
    infer(call, Arguments(call.op, values));
    const auto placeholder_for = [](const Dims& shape, DType dtype) {
      check_shape(shape, itemsize(dtype));
      Array array = Array::allocate({}, dtype);
      array.shape = shape;
      array.strides = Dims(shape.size(), 0);
      return make_tensor(std::move(array));
    };
    if (call.results.empty()) return placeholder_for(call.shape, call.result_dtype);
    py::list results;
    for (const Result& result : call.results) {
      results.append(placeholder_for(result.shape, result.dtype));
    }
    return results;
  }));
}

}  // namespace

void bind_compilers(py::module_& module) {
  py::class_<Stamps>(module, "Stamps")
      .def(py::init<const py::list&>())
      .def("outdated", &Stamps::outdated);
  py::class_<PartArguments>(module, "PartArguments")
      .def(py::init<const py::list&, const py::list&>())
      .def("are_like", &PartArguments::are_like);
  module.def("engine_input", engine_input);
  module.def("engine_inputs", engine_inputs);
  module.def("pop_engine_result", pop_engine_result);
  module.def("adopt_plain_results", adopt_plain_results);
  module.def("placeholder_results", placeholder_results);
}

}  // namespace oarlock
