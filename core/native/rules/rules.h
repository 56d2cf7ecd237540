// The shape rules that declarations choose from by name. See ShapeRule for their three steps.
#pragma once

#include <map>
#include <string>

#include "ops/call.h"

namespace oarlock {

using RuleTable = std::map<std::string, ShapeRule>;

RuleTable elementwise_rules();
RuleTable axis_rules();
RuleTable matrix_rules();
RuleTable view_rules();

// Calls the op's `python_shape_rule`, and remembers its answers.
extern const ShapeRule kPythonRule;
UsualShape usual_shape(const std::string& name);

// Whether a key holds only ints, slices, None and the ellipsis.
bool is_basic_key(py::handle key);

// A selection with ints, slices, None and the ellipsis.
// It takes a copy, because reading the key may run Python code that rebinds the tensor.
Array index_view(Array array, py::handle key);

}  // namespace oarlock
