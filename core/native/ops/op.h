// An op as the runtime sees it: what its Python declaration comes down to.
#pragma once

#include <array>
#include <bitset>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "python/interpreter.h"
#include "runtime/array.h"

namespace oarlock {

struct Call;
struct Kernel;

enum class ParameterKind : uint8_t {
  // Operands. The first three take part in promotion, unless they keep their own dtype.
  Tensor,
  TensorOrScalar,
  TensorList,
  Condition,  // Must be bool.
  Indices,    // Must be integers, and becomes int64. Ints and lists are accepted.
  // Attributes.
  Bool,
  Int,
  Float,
  Number,  // An int or a float, kept as it came.
  Ints,    // One int or a sequence of them.
  Axes,    // As Ints, but an empty list stands for None.
  DType,
  Place,
  String,
  Object  // Anything, unchecked. Only for composed functions.
};

struct Parameter {
  bool is_operand() const { return kind <= ParameterKind::Indices; }
  bool keeps_dtype() const { return own_dtypes.any(); }
  bool is_promoted() const { return kind <= ParameterKind::TensorList && !keeps_dtype(); }

  std::string name;
  ParameterKind kind;
  bool takes_none;
  bool reaches_kernels;                 // False for an attribute that the rule uses up.
  py::object default_value;             // Null if the parameter is required.
  std::vector<py::object> labels;       // The interned name, then its aliases.
  std::bitset<kDTypeCount> own_dtypes;  // Those it may have, for an operand that keeps its dtype.
  std::vector<std::string> choices;     // The values of a string, if it cannot be just any.
};

struct DTypeRule {
  // What becomes of the promoted operands before a kernel sees them.
  enum class Cast : uint8_t { Keep, IntegersToFloat, ToBool };
  // The result's dtype, given theirs. A `dtype` argument overrides both, unless this is Given.
  enum class Result : uint8_t { Same, Bool, Index, Real, Widened, Float, Given, Listed, Complex };

  std::bitset<kDTypeCount> accepted;
  std::string accepted_in_words;
  Cast cast;
  Result result;
  std::vector<Result> results;  // One for each, if the op has several.
  DType without_operands;
  std::array<DType, kDTypeCount> listed;  // For Listed, by the operands' dtype.
  py::object check;  // Optional. Raises unless the operands' dtypes suit the attributes.
  mutable std::unordered_set<std::string> checked;  // The calls that `check` has passed.
};

struct ShapeRule {
  // Checks shapes and attributes, normalises axes and sets the call's shape. Reads no data.
  void (*infer)(Call&);
  // Optional. Brings the operands into the form that kernels are promised.
  void (*arrange)(Call&);
  // Set where the op needs no kernel of its own, as for views.
  py::object (*answer)(Call&);
  // Whether each result depends only on the same position of each operand.
  bool is_elementwise = false;
  // Whether its integer operands are 64 bits, such as a seed, even on a device with no int64.
  bool takes_words = false;
};

// The shape that a rule in Python would give, or nothing if that must be asked.
using UsualShape = std::optional<Dims> (*)(Call&);

// The kernels to try, in order, for one dtype under one choice of backend and policy.
struct Route {
  const OarlockPlace* place;
  py::object choice;
  std::vector<const Kernel*> kernels;
  // What Python chose for the calls that none of those took, by `key_of` in routes.cpp.
  mutable std::unordered_map<std::string, py::object> chosen;
};

// Never destroyed. Everything mutable is guarded by the GIL.
struct Op {
  std::string name;
  py::handle object;  // The callable that users hold.
  std::vector<Parameter> parameters;
  size_t positional_count = 0;
  bool gathers_ints = false;  // Whether `f(x, 2, 3)` means `f(x, (2, 3))`.
  py::object body;            // Set, with no rules, for a function composed of other ops.

  const Op* shortcut =
      nullptr;  // Takes its place in calls that have no None among their arguments.

  DTypeRule dtypes;
  const ShapeRule* shape = nullptr;
  py::object python_shape_rule;
  UsualShape usual_shape = nullptr;
  mutable std::unordered_map<std::string, std::vector<Dims>> inferred_shapes;
  py::object results_type;  // The named tuple that holds its results, if it has several.

  mutable uint64_t routes_generation = 0;
  mutable std::array<std::vector<std::shared_ptr<const Route>>, kDTypeCount> routes;
};

struct OpObject {
  PyObject base;
  vectorcallfunc vectorcall;
  const Op* op;
  PyObject* dict;
};

inline const Op& op_of(py::handle object) { return *reinterpret_cast<OpObject*>(object.ptr())->op; }

}  // namespace oarlock
