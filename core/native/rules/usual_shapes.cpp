// Short paths for the shape rules in Python that each new length of a model would otherwise run.
// They answer only calls that are plainly valid. Errors, open lengths and the rest are the rule's.
#include <cmath>

#include "rules/rules.h"

namespace oarlock {
namespace {

constexpr int64_t kUsualLimit = int64_t{1} << 31;  // Below it, no product here overflows.

bool are_usual(const Dims& numbers, size_t count, int64_t least = 1) {
  const auto is_usual = [&](int64_t number) { return number >= least && number < kUsualLimit; };
  return numbers.size() == count && std::all_of(numbers.begin(), numbers.end(), is_usual);
}

// Also true if the op has no such operand, or it was left out.
bool operand_fits(const Call& call, std::string_view name, const Dims& shape) {
  return std::all_of(call.operands.begin(), call.operands.end(), [&](const Operand& operand) {
    return !operand.is_given() || operand.parameter->name != name || operand.array.shape == shape;
  });
}

// Both shapes have the axes (N, C, H, W).
std::optional<Dims> convolved(Call& call, const Dims& x) {
  const Dims& weight = call.array(1).shape;
  const Dims& stride = call.attribute("stride").integers;
  const Dims& padding = call.attribute("padding").integers;
  const Dims& dilation = call.attribute("dilation").integers;
  const int64_t groups = call.attribute("groups").integer;
  if (!are_usual(x, 4) || !are_usual(stride, 2) || !are_usual(padding, 4, 0) ||
      !are_usual(dilation, 2) || weight[0] % groups != 0 || x[1] != weight[1] * groups) {
    return std::nullopt;
  }
  Dims y{x[0], weight[0]};
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t span = (weight[2 + axis] - 1) * dilation[axis] + 1;
    const int64_t room = padding[2 * axis] + x[2 + axis] + padding[2 * axis + 1] - span;
    if (room < 0 || span >= kUsualLimit) return std::nullopt;
    y.push_back(room / stride[axis] + 1);
  }
  return y;
}

// With an attribute `size`, it is transposed.
template <bool kHasChannelsLast>
std::optional<Dims> convolution(Call& call) {
  const Dims &given = call.array(0).shape, &weight = call.array(1).shape;
  const int64_t groups = call.attribute("groups").integer;
  const auto is_nan = [](const Attribute& attribute) { return std::isnan(attribute.real); };
  if (!are_usual(given, 4) || !are_usual(weight, 4) || !are_usual({groups}, 1) ||
      std::any_of(call.attributes.begin(), call.attributes.end(), is_nan)) {
    return std::nullopt;
  }
  const Dims x = kHasChannelsLast ? Dims{given[0], given[3], given[1], given[2]} : given;
  std::optional<Dims> y;
  if (const Attribute* size = call.find_attribute("size")) {
    y = Dims{x[0], weight[1] * groups};
    y->append(size->integers.begin(), size->integers.end());
    if (convolved(call, *y) != x) return std::nullopt;
  } else {
    y = convolved(call, x);
    if (!y) return std::nullopt;
  }
  const Dims channels{(*y)[1]};
  if (kHasChannelsLast) std::rotate(y->begin() + 1, y->begin() + 2, y->end());
  const bool all_fit = operand_fits(call, "gate", {x[0], 1, 1, x[1]}) &&
                       operand_fits(call, "scale", channels) &&
                       operand_fits(call, "bias", channels) && operand_fits(call, "residual", *y);
  return all_fit ? y : std::nullopt;
}

std::optional<Dims> borders(Call& call) {
  Dims y = call.array(0).shape;
  const Attribute &widths = call.attribute("widths"), &mode = call.attribute("mode");
  if (y.empty() || !are_usual(y, y.size()) || !are_usual(widths.integers, 2 * y.size(), 0) ||
      !operand_fits(call, "value", {})) {
    return std::nullopt;
  }
  for (size_t axis = 0; axis < y.size(); ++axis) {
    const int64_t before = widths.integers[2 * axis], after = widths.integers[2 * axis + 1];
    if (mode.utf8 == "reflect" && std::max(before, after) >= y[axis]) return std::nullopt;
    y[axis] += before + after;
  }
  return y;
}

std::optional<Dims> states(Call& call) {
  const Dims &x = call.array(0).shape, &start = call.array(1).shape;
  if (!are_usual(x, 3) || !are_usual(start, 3)) return std::nullopt;
  const std::string_view cell = call.attribute("cell").utf8;
  const int64_t parts = cell == "lstm" ? 2 : 1, gates = cell == "lstm" ? 4 : cell == "gru" ? 3 : 1;
  const bool all_fit = start[0] == parts && start[1] == x[1] && x[2] == gates * start[2] &&
                       operand_fits(call, "weight", {x[2], start[2]}) &&
                       operand_fits(call, "bias", {x[2]});
  return all_fit ? std::optional(Dims{parts, x[0] + 1, x[1], start[2]}) : std::nullopt;
}

}  // namespace

UsualShape usual_shape(const std::string& name) {
  static const std::map<std::string, UsualShape> table{{"convolution", convolution<false>},
                                                       {"convolution_nhwc", convolution<true>},
                                                       {"borders", borders},
                                                       {"states", states}};
  return table.at(name);
}

}  // namespace oarlock
