// Shape rules written in Python. Their answers are cached, so that a repeated call stays native.
#include "python/hooks.h"
#include "python/tensor_object.h"
#include "rules/rules.h"

namespace oarlock {
namespace {

constexpr size_t kCachedShapesPerOp = 256;

// Everything that a shape rule can see.
std::string signature_of(const Call& call) {
  std::string key;
  key.reserve(256);
  const auto add = [&](const auto& value) {
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  const auto add_dims = [&](const Dims& dims) {
    add(dims.size());
    key.append(reinterpret_cast<const char*>(dims.data()), dims.size() * sizeof(int64_t));
  };
  add(call.operands.size());
  for (const Operand& operand : call.operands) {
    add(operand.is_given());
    add_dims(operand.array.shape);
  }
  append_attributes(key, call);
  return key;
}

// One shape for each result.
std::vector<Dims> ask_rule(const Call& call) {
  const auto shape_of = [](const Array& array) -> py::object { return to_tuple(array.shape); };
  py::object answer = apply_python(call.op.python_shape_rule, python_operands(call, shape_of),
                                   python_attributes(call, dtype_object));
  if (call.results.empty()) answer = py::make_tuple(answer);
  std::vector<Dims> shapes;
  for (const py::handle lengths : answer) {
    Dims& shape = shapes.emplace_back();
    for (const py::handle length : lengths) {
      if (length > py::int_(INT64_MAX)) fail(ErrorKind::Value, "the result would be too large");
      shape.push_back(length.cast<int64_t>());
    }
  }
  if (!call.results.empty() && shapes.size() != call.results.size()) {
    fail(ErrorKind::Runtime, "its shape rule must give ", call.results.size(), " shapes");
  }
  return shapes;
}

void infer_in_python(Call& call) {
  if (call.op.usual_shape != nullptr) {
    if (std::optional<Dims> shape = call.op.usual_shape(call)) {
      call.shape = std::move(*shape);
      return;
    }
  }
  auto& cache = call.op.inferred_shapes;
  std::string key = signature_of(call);
  auto known = cache.find(key);
  if (known == cache.end()) {
    std::vector<Dims> shapes = ask_rule(call);
    if (cache.size() >= kCachedShapesPerOp) cache.clear();
    known = cache.emplace(std::move(key), std::move(shapes)).first;
  }
  call.shape = known->second[0];
  for (size_t i = 0; i < call.results.size(); ++i) call.results[i].shape = known->second[i];
}

}  // namespace

const ShapeRule kPythonRule{infer_in_python, nullptr, nullptr};

}  // namespace oarlock
