#include "dispatch/routes.h"

#include "python/places.h"

namespace oarlock {
namespace {

constexpr size_t kChoicesPerRoute = 256;

uint64_t generation = 1;

// Which ops a decomposition calls depends on its attributes and on its operands' ranks, and on
// their lengths only where those are 0 or 1. A predicate may look at every length and stride.
std::string key_of(const Call& call, bool is_exact) {
  std::string key(1, char(is_exact));
  const auto add = [&](int64_t word) {
    key.append(reinterpret_cast<const char*>(&word), sizeof word);
  };
  for (const Operand& operand : call.operands) {
    const Array& array = operand.array;
    add(operand.is_given() ? int64_t(array.rank() << 8 | code(array.dtype)) : -1);
    for (const int64_t length : array.shape) {
      add(is_exact ? length : std::clamp<int64_t>(length, -1, 2));
    }
    if (is_exact) std::for_each(array.strides.begin(), array.strides.end(), add);
  }
  append_attributes(key, call);
  return key;
}

// Valid until Python code runs. Null if there is none.
const std::shared_ptr<const Route>* cached_route(const Op& op, DType dtype, const Device& device,
                                                 py::handle choice) {
  if (op.routes_generation != generation) {
    op.routes = {};
    op.routes_generation = generation;
  }
  for (const auto& route : op.routes[code(dtype)]) {
    if (route->choice.is(choice) && route->place == device.place) return &route;
  }
  return nullptr;
}

std::shared_ptr<const Route> route_for(const Call& call, py::handle choice) {
  const Op& op = call.op;
  if (const auto* route = cached_route(op, call.dtype, *call.device, choice)) return *route;
  // Python may register kernels meanwhile, and then this route serves one call only.
  const uint64_t asked_in = generation;
  auto route = std::make_shared<Route>(Route{call.device->place, borrow(choice.ptr()), {}, {}});
  for (const py::handle kernel : call_python(hooks.route, op.object, place_object(*call.device),
                                             dtype_object(call.dtype), choice)) {
    route->kernels.push_back(kernel.cast<const Kernel*>());
  }
  if (asked_in == generation) op.routes[code(call.dtype)].push_back(route);
  return route;
}

}  // namespace

DispatchState DispatchState::current() {
  DispatchState state;
  state.tuple_ = value_of(hooks.dispatch_state);
  return state;
}

void invalidate_routes() { ++generation; }
uint64_t routes_generation() { return generation; }

py::object reason_to_decline(const Kernel& kernel, const Call& call) {
  const auto is_open = [](const Operand& operand) { return has_unknown(operand.array.shape); };
  if (!kernel.has_predicate() || has_unknown(call.shape) ||
      std::any_of(call.operands.begin(), call.operands.end(), is_open)) {
    return py::none();
  }
  return kernel.is_native() ? ask_native_predicate(kernel, call)
                            : ask_python_predicate(kernel, call);
}

const Kernel* find_routed_kernel(const Call& call, const DispatchState& state) {
  const std::shared_ptr<const Route> route = route_for(call, state.choice());
  for (const Kernel* kernel : route->kernels) {
    if (!kernel->has_predicate() || reason_to_decline(*kernel, call).is_none()) return kernel;
  }
  return nullptr;
}

py::object recall_choice(const Call& call) {
  const std::shared_ptr<const Route> route = route_for(call, DispatchState::current().choice());
  for (const bool is_exact : {false, true}) {
    const auto found = route->chosen.find(key_of(call, is_exact));
    if (found != route->chosen.end()) return found->second;
  }
  return py::none();
}

void remember_choice(const Call& call, py::object chosen, bool is_exact) {
  const std::shared_ptr<const Route> route = route_for(call, DispatchState::current().choice());
  if (route->chosen.size() >= kChoicesPerRoute) route->chosen.clear();
  route->chosen[key_of(call, is_exact)] = std::move(chosen);
}

const Kernel* find_certain_kernel(const Op& op, DType dtype) {
  const DispatchState state = DispatchState::current();
  if (state.is_profiled() || !state.probe().is_none()) return nullptr;
  const auto* route = cached_route(op, dtype, host_device, state.choice());
  const Kernel* first =
      route != nullptr && !(*route)->kernels.empty() ? (*route)->kernels[0] : nullptr;
  return first != nullptr && first->is_native() && !first->has_predicate() ? first : nullptr;
}

const Kernel& find_mover(const Call& call) { return *route_for(call, hooks.mover)->kernels.at(0); }

}  // namespace oarlock
