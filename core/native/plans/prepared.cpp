#include "plans/prepared.h"

#include "dispatch/dispatcher.h"
#include "dispatch/guard.h"
#include "python/hooks.h"

namespace oarlock {

namespace {

// Its rule answers `astype`, but in this case only by running a kernel.
bool is_plain_conversion(Call& call) {
  return call.op.object.is(hooks.astype) && &call.array(0).storage.device() == call.device &&
         (call.dtype != call.result_dtype || call.flag("copy"));
}

}  // namespace

Run::Run(const py::list& slots)
    : slots(slots),
      scope(Scope::current()),
      tracks_gradients(gradients_enabled()),
      is_observed(scope.is_profiled() || !scope.probe().is_none() || outputs_are_guarded) {}

py::object Prepared::repeat(const Run& run) {
  if (!is_repeatable_) return {};
  for (const Input& input : inputs_) {
    const py::handle value = slot_at(run.slots, input.slot);
    if (!run.is_plain(value) || !input.layout.describes(array_of(value))) return {};
  }
  if (!call_) {
    const Array& viewed = array_of(slot_at(run.slots, inputs_[0].slot));
    if (viewed.read_only != viewed_read_only_) return {};
    Array view = view_;
    view.storage = viewed.storage;
    view.data = viewed.data + view_offset_;
    return make_tensor(std::move(view));
  }
  if (!choice_.is(run.scope.choice()) || generation_ != routes_generation()) return {};
  const py::handle target = run.is_observed ? py::handle() : dying_input(run);
  for (Input& input : inputs_) {
    const Array& given = array_of(slot_at(run.slots, input.slot));
    Array& operand = call_->array(input.operand);
    operand.storage = given.storage;
    operand.data = given.data;
    if (input.is_weight) attach_weight(input);
  }
  py::object result = launch(run, target);
  let_go(run);
  return result;
}

py::object Prepared::prepare_call(const Step& step, const Run& run, const Arguments& arguments) {
  const std::vector<Input> earlier = std::exchange(inputs_, {});  // They hold the weights.
  call_ = std::make_unique<Call>(*step.op);
  Call& call = *call_;
  infer(call, arguments);
  is_repeatable_ = false;
  if (step.op->shape->answer != nullptr && !is_plain_conversion(call)) {
    py::object result = result_of(call);
    call_.reset();
    return result;
  }
  check_shape(call.shape, itemsize(call.result_dtype));
  prepare_operands(call);
  is_repeatable_ = true;
  for (const Step::Source& source : step.sources) {
    size_t operand = 0;
    while (call.operands[operand].parameter != &step.op->parameters[source.position]) ++operand;
    operand += std::max(source.item, 0);
    const Array& given = array_of(slot_at(run.slots, source.slot));
    const bool is_copy = call.array(operand).data != given.data;
    is_repeatable_ &= !is_copy;
    inputs_.push_back({operand, source.slot, Layout(given), source.is_weight && !is_copy});
    call.operands[operand].source = py::none();
    if (inputs_.back().is_weight) attach_weight(inputs_.back());
  }
  kernel_ = nullptr;
  py::object result = launch(run, {});
  choose_kernel(step, run);
  let_go(run);
  // A scalar that was spread out for a kernel is too large to hold on to.
  const auto is_spread = [](const Operand& operand) {
    return operand.is_scalar() && operand.array.size() > 1 && !operand.array.repeats_elements();
  };
  is_repeatable_ &=
      !run.is_observed && std::none_of(call.operands.begin(), call.operands.end(), is_spread);
  if (!is_repeatable_) call_.reset();
  return result;
}

void Prepared::prepare_view(const Step& step, const Run& run, py::handle result) {
  const py::handle source = slot_at(run.slots, step.sources[0].slot);
  call_.reset();
  is_repeatable_ = run.is_plain(source) && is_tensor(result) && !result.is(source) &&
                   array_of(result).storage.version() == array_of(source).storage.version();
  if (!is_repeatable_) return;
  const Array& viewed = array_of(source);
  inputs_.clear();
  inputs_.push_back({0, step.sources[0].slot, Layout(viewed), false});
  view_ = array_of(result);
  view_.storage = Storage();
  view_offset_ = view_.data - viewed.data;
  viewed_read_only_ = viewed.read_only;
}

// Follows a launch, which has brought the operands into the form that the kernel takes.
void Prepared::choose_kernel(const Step& step, const Run& run) {
  const Call& call = *call_;
  choice_ = borrow(run.scope.choice().ptr());
  generation_ = routes_generation();
  if (element_count(call.shape) == 0) return;
  const Kernel* kernel = find_routed_kernel(call, run.scope);
  if (kernel == nullptr || !kernel->is_native() || kernel->runs_on_host != call.device->is_host())
    return;
  kernel_ = kernel;
  if (!call.op.shape->is_elementwise || (kernel->native.flags & OARLOCK_KERNEL_IN_PLACE) == 0)
    return;
  for (Input& input : inputs_) {
    const Array& given = array_of(slot_at(run.slots, input.slot));
    input.may_be_overwritten =
        std::count(step.released.begin(), step.released.end(), input.slot) > 0 &&
        given.dtype == call.result_dtype && given.shape == call.shape &&
        given.strides == contiguous_strides(call.shape);
  }
}

// An operand that nothing else refers to, and that can take the result. It is still in the cache.
py::handle Prepared::dying_input(const Run& run) const {
  for (const Input& input : inputs_) {
    if (!input.may_be_overwritten) continue;
    const py::handle value = slot_at(run.slots, input.slot);
    const TensorObject& tensor = fields_of(value);
    const Storage& storage = tensor.array.storage;
    if (value.ref_count() == 1 && storage.is_unique() && !storage.is_adopted() && !tensor.is_view &&
        !is_tracked(value) && tensor.lod == nullptr && tensor.weak_references == nullptr) {
      return value;
    }
  }
  return {};
}

void Prepared::attach_weight(Input& input) {
  Operand& operand = call_->operands[input.operand];
  if (!input.weight || !input.weight->is_for(operand.array)) {
    input.weight = Weight::of(operand.array);
  }
  input.kept = input.weight->kept(operand.array);
  operand.kept = input.kept.get();
}

py::object Prepared::launch(const Run& run, py::handle target) {
  Call& call = *call_;
  if (kernel_ == nullptr || run.is_observed) return make_tensor(compute(call));
  if (target) {
    run_native_kernel(*kernel_, call, &array_of(target));
    array_of(target).storage.note_write();
    return borrow(target.ptr());
  }
  Array output = Array::allocate(call.output_shape(), call.result_dtype, *call.device);
  run_native_kernel(*kernel_, call, &output);
  if (call.kernel_shape) output.try_reshape(call.shape);
  return make_tensor(std::move(output));
}

void Prepared::let_go(const Run& run) {
  for (Input& input : inputs_) {
    Array& operand = call_->array(input.operand);
    // The launch took a copy, which has changed the call.
    if (operand.data != array_of(slot_at(run.slots, input.slot)).data) is_repeatable_ = false;
    operand.storage = Storage();
    input.kept = nullptr;
  }
}

}  // namespace oarlock
