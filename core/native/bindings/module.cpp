// oarlock._native. pybind11 binds what runs once per process or off the hot path.
#include <pybind11/stl.h>

#include "bindings/types.h"
#include "dispatch/dispatcher.h"
#include "dispatch/guard.h"
#include "dispatch/routes.h"
#include "dispatch/transfer.h"
#include "ops/promotion.h"
#include "python/dlpack.h"
#include "python/lists.h"
#include "python/numpy.h"
#include "python/places.h"
#include "python/python_place.h"
#include "python/tensor_object.h"
#include "rules/rules.h"
#include "runtime/thread_pool.h"

namespace oarlock {
namespace {

const ShapeRule& native_rule(const std::string& name) {
  static const RuleTable rules = [] {
    RuleTable all;
    for (RuleTable family : {elementwise_rules(), axis_rules(), matrix_rules(), view_rules()}) {
      all.merge(family);
    }
    return all;
  }();
  const auto found = rules.find(name);
  if (found == rules.end()) fail(ErrorKind::Value, "no native shape rule is named ", name);
  return found->second;
}

template <class Enum>
Enum enum_from(py::handle value) {
  return Enum(value.cast<int>());
}

// The `read_` functions take the records of oarlock._declare, before any hook is set.
DType read_dtype(py::handle record) {
  const auto name = record.attr("name").cast<std::string>();
  const auto has_name = [&](const DTypeInfo& item) { return name == item.name; };
  const DTypeInfo* found = std::find_if(std::begin(kDTypes), std::end(kDTypes), has_name);
  if (found == std::end(kDTypes)) fail(ErrorKind::Type, "no dtype is named ", name);
  return DType(found - kDTypes);
}

std::bitset<kDTypeCount> read_dtypes(py::handle records) {
  std::bitset<kDTypeCount> dtypes;
  for (const py::handle record : records) dtypes.set(code(read_dtype(record)));
  return dtypes;
}

Parameter read_parameter(py::handle record) {
  Parameter parameter{record.attr("name").cast<std::string>(),
                      enum_from<ParameterKind>(record.attr("kind")),
                      record.attr("takes_none").cast<bool>(),
                      record.attr("reaches_kernels").cast<bool>(),
                      {},
                      record.attr("labels").cast<std::vector<py::object>>(),
                      read_dtypes(record.attr("own_dtypes")),
                      record.attr("choices").cast<std::vector<std::string>>()};
  if (!record.attr("required").cast<bool>()) parameter.default_value = record.attr("default");
  return parameter;
}

DTypeRule read_dtype_rule(py::handle record) {
  DTypeRule rule{read_dtypes(record.attr("accepts")),
                 record.attr("in_words").cast<std::string>(),
                 enum_from<DTypeRule::Cast>(record.attr("cast")),
                 enum_from<DTypeRule::Result>(record.attr("result")),
                 {},
                 read_dtype(record.attr("default")),
                 {},
                 {},
                 {}};
  for (const py::handle result : record.attr("results"))
    rule.results.push_back(enum_from<DTypeRule::Result>(result));
  for (const auto& [given, result] : py::dict(record.attr("listed")))
    rule.listed[code(read_dtype(given))] = read_dtype(result);
  if (!record.attr("check").is_none()) rule.check = record.attr("check");
  return rule;
}

std::unique_ptr<Op> read_signature(py::handle record) {
  auto op = std::make_unique<Op>();
  op->name = record.attr("name").cast<std::string>();
  for (const py::handle parameter : record.attr("parameters")) {
    op->parameters.push_back(read_parameter(parameter));
  }
  op->positional_count = record.attr("positional_count").cast<size_t>();
  op->gathers_ints = record.attr("gathers_ints").cast<bool>();
  return op;
}

void bind_declarations(py::module_& module) {
  module.def("make_op", [](py::handle signature, py::handle dtypes, const py::object& shape,
                           py::handle usual) {
    std::unique_ptr<Op> op = read_signature(signature);
    op->dtypes = read_dtype_rule(dtypes);
    op->results_type = signature.attr("results_type");
    if (py::isinstance<py::str>(shape)) {
      op->shape = &native_rule(shape.cast<std::string>());
    } else {
      op->shape = &kPythonRule;
      op->python_shape_rule = shape;
      if (!usual.is_none()) op->usual_shape = usual_shape(usual.cast<std::string>());
    }
    return make_op_object(std::move(op));
  });
  module.def("make_composite", [](py::handle signature, py::object body, py::handle shortcut) {
    std::unique_ptr<Op> op = read_signature(signature);
    op->body = std::move(body);
    if (!shortcut.is_none()) op->shortcut = &checked_op_of(shortcut);
    if (op->shortcut != nullptr && op->shortcut->parameters.size() != op->parameters.size()) {
      fail(ErrorKind::Type, "the shortcut of ", op->name, " must have the same parameters");
    }
    return make_op_object(std::move(op));
  });
  module.def("replace_body", [](py::handle op, py::object body) {
    if (!checked_op_of(op).body) fail(ErrorKind::Type, "only a composed function has a body");
    const_cast<Op&>(op_of(op)).body = std::move(body);
  });
  module.def("result_dtype", [](py::handle op, py::handle dtype) -> py::object {
    const std::optional<DType> result =
        unconverted_result(checked_op_of(op).dtypes, read_dtype(dtype));
    return result ? borrow(dtype_object(*result).ptr()) : py::none();
  });
  module.def("bind_operator", [](const std::string& name, py::handle op) {
    bind_operator(name, checked_op_of(op));
  });
  module.def("set_hooks", set_hooks);
}

void bind_places(py::module_& module) {
  constexpr auto kShared = py::return_value_policy::reference;
  py::class_<Device, std::unique_ptr<Device, py::nodelete>>(module, "Device")
      .def_property(
          "place",
          [](const Device& device) { return device.object ? place_object(device) : Py_None; },
          [](Device& device, py::object place) { device.object = place.release().ptr(); })
      .def_property_readonly(
          "dlpack", [](const Device& device) { return std::pair(device.id.type, device.id.index); })
      .def_readwrite("has_int64", &Device::has_int64)
      .def_property_readonly("stream",
                             [](const Device& device) { return uintptr_t(device.stream); })
      .def("lead",
           [](const Device& device, uintptr_t stream) {
             const WithoutGil released;
             // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack passes a stream as an int.
             device.lead(reinterpret_cast<void*>(stream));
           })
      .def("synchronize", [](const Device& device) {
        const WithoutGil released;
        if (!device.is_host()) device.synchronize();
      });
  py::class_<OarlockPlace, std::unique_ptr<OarlockPlace, py::nodelete>>(module, "PlaceKind")
      .def("open", Device::open, kShared);
  module.def("open_python_device", open_python_device, kShared);
  module.attr("HOST") = py::cast(&host_device, kShared);
}

void bind_dispatch(py::module_& module) {
  py::class_<Kernel, std::unique_ptr<Kernel, py::nodelete>>(module, "Kernel")
      .def(py::init([](std::string backend, bool runs_on_host, py::object function,
                       const py::object& predicate, uint32_t flags, bool takes_out) {
        OarlockKernel native{};
        native.flags = flags;
        return new Kernel{std::move(backend),
                          runs_on_host,
                          native,
                          std::move(function),
                          predicate.is_none() ? py::object() : predicate,
                          takes_out};
      }))
      .def_readonly("backend", &Kernel::backend)
      .def_readonly("runs_on_host", &Kernel::runs_on_host)
      .def_property_readonly("is_strided", &Kernel::is_strided)
      .def_property_readonly("takes_host_scalars", &Kernel::takes_host_scalars)
      .def_property_readonly("has_predicate", &Kernel::has_predicate);
  module.def("load_kernel_library", [](const std::string& path, const std::string& backend,
                                       bool runs_on_host) {
    const KernelLibrary library = load_kernel_library(path, backend, runs_on_host);
    py::list entries;
    for (const Kernel* kernel : library.kernels) {
      entries.append(py::make_tuple(kernel->native.op, kernel->native.dtype,
                                    py::cast(kernel, py::return_value_policy::reference)));
    }
    return py::make_tuple(entries, py::cast(library.place, py::return_value_policy::reference));
  });
  module.def("kept", kept_for_python_kernel);
  module.def("set_guarded", [](bool is_on) { outputs_are_guarded = is_on; });

  py::class_<Call>(module, "PendingCall")
      .def_property_readonly("op", [](const Call& call) { return call.op.object; })
      .def_property_readonly("place", [](const Call& call) { return place_object(*call.device); })
      .def_property_readonly("dtype", [](const Call& call) { return dtype_object(call.dtype); })
      .def("operands", [](const Call& call) { return python_operands(call, make_view); })
      .def("attributes", [](const Call& call) { return python_attributes(call, dtype_object); })
      .def("arguments", python_arguments)
      .def("recall", recall_choice)
      .def("remember", remember_choice)
      .def("declined_by",
           [](const Call& call, const Kernel& kernel) { return reason_to_decline(kernel, call); });
  // The result overwrites the first operand. Requires that no operand is tracked.
  module.def("run_in_place", [](py::handle object, const py::tuple& values) {
    const Op& op = checked_op_of(object);
    return own(guarded(op.name.c_str(), [&] {
      dispatch_in_place(op, Arguments(op, values));
      return py::none();
    }));
  });
  module.def("try_in_place", [](const py::list& pairs, const std::string& backend) {
    InPlaceCalls calls;
    calls.reserve(pairs.size());
    for (const py::handle item : pairs) {
      const auto pair = item.cast<py::tuple>();
      calls.emplace_back(&checked_op_of(pair[0]), pair[1]);
    }
    return try_in_place(calls, backend);
  });
  module.def("invalidate_routes", invalidate_routes);
  module.def("routes_generation", routes_generation);
  module.def("set_thread_count", set_thread_count);
  module.def("thread_count", thread_count);
  module.attr("MAX_THREADS") = kMaxThreads;
}

void bind_interchange(py::module_& module) {
  module.def("to_numpy", [](py::handle tensor) {
    refuse_reading_in_trace(tensor);
    return to_numpy(checked_array_of(tensor), true);
  });
  module.def("from_numpy", [](py::handle ndarray, py::handle dtype) -> py::object {
    std::optional<Array> array = from_numpy(ndarray, parse_dtype(dtype, "asarray"));
    return array ? make_tensor(std::move(*array)) : py::none();
  });
  module.def("take_numpy", [](py::handle ndarray, py::handle dtype) -> py::object {
    std::optional<Array> array = from_numpy(ndarray, parse_dtype(dtype, "asarray"), true);
    return array ? make_tensor(std::move(*array)) : py::none();
  });
  module.def("from_lists", [](const char* caller, py::handle data, py::handle dtype) {
    return own(guarded(caller, [&] {
      std::optional<Array> array = from_lists(
          data, dtype.is_none() ? std::nullopt : std::optional(parse_dtype(dtype, caller)));
      return array ? make_tensor(std::move(*array)) : py::none();
    }));
  });
  module.def("to_lists", [](py::handle tensor) {
    return own(guarded("tolist", [&] {
      refuse_reading_in_trace(tensor);
      const Array array = checked_array_of(tensor);
      const DType dtype = is_half(array.dtype) ? DType::Float64 : array.dtype;
      const bool is_readable = array.storage.device().is_host() && dtype == array.dtype;
      return to_lists(is_readable ? array : copied_as(array, dtype, host_device));
    }));
  });
  module.def("to_dlpack", [](py::handle tensor, bool versioned, bool copied) {
    refuse_reading_in_trace(tensor);
    return own(guarded("__dlpack__",
                       [&] { return to_dlpack(checked_array_of(tensor), versioned, copied); }));
  });
  module.def("from_dlpack", [](py::handle capsule, const Device& device) {
    return own(guarded("from_dlpack", [&] {
      Array array = from_dlpack(capsule, device);
      if (held_as(array.dtype, array.storage.device()) != array.dtype) {
        fail(ErrorKind::Buffer, array.storage.device().name, " has no int64; convert it first");
      }
      return make_tensor(std::move(array));
    }));
  });
  module.def("dlpack_gives_copy", [](py::handle capsule, const Device& device) {
    return own(guarded("from_dlpack", [&]() -> py::object {
      return py::bool_(dlpack_gives_copy(capsule, device));
    }));
  });
  module.def("copy_as",
             [](const char* caller, py::handle tensor, py::handle spelling, const Device& device) {
               return own(guarded(caller, [&] {
                 return make_tensor(
                     copied_as(checked_array_of(tensor), parse_dtype(spelling, caller), device));
               }));
             });
}

}  // namespace
}  // namespace oarlock

PYBIND11_MODULE(_native, module) {
  using namespace oarlock;
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Error& error) {
      PyErr_SetString(exception_type(error.kind), error.what());
    }
  });
  const auto add_type = [&](const char* name, PyTypeObject* type) {
    module.attr(name) = py::handle(reinterpret_cast<PyObject*>(type));
  };
  add_type("Shape", make_shape_type());
  add_type("Tensor", make_tensor_type());
  add_type("Op", make_op_type());
  add_type("Block", make_block_type());
  add_type("Override", make_override_type());
  module.attr("AxisError") = py::handle(exception_type(ErrorKind::Axis));
  bind_declarations(module);
  bind_places(module);
  bind_dispatch(module);
  bind_programs(module);
  bind_traces(module);
  bind_calls(module);
  bind_guards(module);
  bind_compilers(module);
  bind_nested(module);
  bind_interchange(module);
}
