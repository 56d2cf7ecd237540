#include "dispatch/small_calls.h"

#include "dispatch/bool_bytes.h"
#include "dispatch/guard.h"
#include "dispatch/routes.h"
#include "ops/promotion.h"
#include "python/hooks.h"
#include "runtime/sealed.h"

namespace oarlock {
namespace {

constexpr size_t kMostOperands = 3;
constexpr size_t kMostAxes = 5;

// What the tensors among the arguments have in common.
struct Common {
  const Dims* shape = nullptr;  // Of the largest.
  DType dtype = DType::Bool;    // Of the promoted ones.
};

bool find_common(const Op& op, const Arguments& arguments, Common& common) {
  int64_t most_elements = 0;
  bool has_dtype = false;
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    const ParameterKind kind = op.parameters[i].kind;
    const py::handle value = arguments.values[i];
    if (!is_tensor(value)) {
      if (kind == ParameterKind::TensorOrScalar) continue;
      return false;
    }
    const Array& array = array_of(value);
    if (!array.storage.device().is_host() || (is_tracked(value) && gradients_enabled()))
      return false;
    if (op.parameters[i].is_promoted() && kind != ParameterKind::TensorList) {
      if (has_dtype && common.dtype != array.dtype) return false;
      common.dtype = array.dtype;
      has_dtype = true;
    } else if (kind != ParameterKind::Condition || array.dtype != DType::Bool) {
      return false;
    }
    if (const int64_t size = array.size(); size > most_elements) {
      most_elements = size;
      common.shape = &array.shape;
    }
  }
  // The GIL is kept, so the tensors stay as they are without being held.
  const auto tensors = int64_t(arguments.values.size() + 1);
  return has_dtype && common.shape != nullptr && common.shape->size() <= kMostAxes &&
         most_elements <= int64_t{kReleaseGilAbove} / tensors;
}

// An operand as its kernel sees it.
class SmallOperand {
 public:
  // Each is false if the operand would have to be converted, or would widen the shape.
  bool take_tensor(const Array& array, const Dims& shape, OarlockTensor& seen) {
    seen = array.descriptor();
    require_elements(array);
    if (array.shape == shape) return true;
    if (array.rank() > shape.size()) return false;
    const size_t added = shape.size() - array.rank();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool fits = axis >= added && array.shape[axis - added] == shape[axis];
      if (!fits && axis >= added && array.shape[axis - added] != 1) return false;
      strides_[axis] = fits ? array.strides[axis - added] : 0;
    }
    spread(seen, shape);
    return true;
  }

  bool take_scalar(py::handle scalar, DType dtype, const Dims& shape, const char* name,
                   OarlockTensor& seen) {
    const std::optional<Category> kind = scalar_category(scalar);
    if (!kind || is_half(dtype) || promote_with_scalar(dtype, *kind) != dtype) return false;
    if (category(dtype) == Category::Integer && side_of_range(scalar, dtype) != 0) return false;
    set_first_element({{}, element_, dtype, false, {}, {}}, scalar, name);
    seen = {element_, host_device.id, 0, info(dtype).abi, nullptr, nullptr, 0};
    std::fill_n(strides_, kMostAxes, 0);
    spread(seen, shape);
    return true;
  }

 private:
  void spread(OarlockTensor& seen, const Dims& shape) const {
    seen.ndim = int32_t(shape.size());
    seen.shape = shape.data();
    seen.strides = strides_;
  }

  alignas(16) char element_[16];
  int64_t strides_[kMostAxes];
};

}  // namespace

py::object try_small_call(const Op& op, const Arguments& arguments) {
  const size_t count = arguments.values.size();
  Common common;
  if (!op.shape->is_elementwise || count > kMostOperands || outputs_are_guarded ||
      !find_common(op, arguments, common)) {
    return {};
  }
  const Dims& shape = *common.shape;
  const DType dtype = common.dtype;
  const std::optional<DType> result_dtype = unconverted_result(op.dtypes, dtype);
  const Kernel* kernel = find_certain_kernel(op, dtype);
  if (!result_dtype || kernel == nullptr) return {};

  SmallOperand operands[kMostOperands];
  OarlockTensor seen[kMostOperands];
  const OarlockTensor* inputs[kMostOperands];
  for (size_t i = 0; i < count; ++i) {
    const py::handle value = arguments.values[i];
    if (!kernel->is_strided() &&
        !(is_tensor(value) && array_of(value).shape == shape && array_of(value).is_contiguous())) {
      return {};
    }
    if (is_tensor(value) && is_shared_bool(array_of(value)) && !kernel->takes_bool_bytes() &&
        !holds_only_0_and_1(array_of(value))) {
      return {};
    }
    const char* name = op.parameters[i].name.c_str();
    if (is_tensor(value) ? !operands[i].take_tensor(array_of(value), shape, seen[i])
                         : !operands[i].take_scalar(value, dtype, shape, name, seen[i])) {
      return {};
    }
    inputs[i] = &seen[i];
  }
  Array output = Array::allocate(shape, *result_dtype);
  run_native_kernel(*kernel, inputs, count, output.descriptor());
  return make_tensor(std::move(output));
}

}  // namespace oarlock
