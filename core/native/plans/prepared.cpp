#include "plans/prepared.h"

#include "dispatch/dispatcher.h"
#include "dispatch/execute.h"
#include "dispatch/guard.h"
#include "dispatch/thin_gathers.h"
#include "dispatch/transfer.h"
#include "python/hooks.h"
#include "rules/rules.h"

namespace oarlock {

namespace {

// Its rule answers `astype`, but in this case only by running a kernel.
bool is_plain_conversion(Call& call) {
  return call.op.object.is(hooks.astype) && &call.array(0).storage.device() == call.device &&
         (call.dtype != call.result_dtype || call.flag("copy"));
}

// The call that fills `target`, with `value` as its last operand. Null unless one call does it.
std::unique_ptr<Call> call_of_write(const Op& op, const Array& target, py::handle x,
                                    py::handle value) {
  if (is_tensor(value) &&
      (array_of(value).dtype != target.dtype || array_of(value).rank() > target.rank())) {
    return nullptr;
  }
  if (op.object.is(hooks.clone)) {
    Array source =
        is_tensor(value) ? array_of(value) : array_from_scalar(value, target.dtype, "value");
    source.broadcast(target.shape);
    auto call = std::make_unique<Call>(clone_call(source));
    call->device = &target.storage.device();
    return call;
  }
  auto call = std::make_unique<Call>(op);
  PyObject* const operands[] = {x.ptr(), value.ptr()};
  infer(*call, Arguments(op, operands, 2, nullptr));
  if (!op.shape->is_elementwise || call->dtype != target.dtype ||
      call->result_dtype != target.dtype) {
    return nullptr;
  }
  prepare_operands(*call);
  for (Operand& operand : call->operands) operand.source = py::none();
  return call;
}

// Up to this, making a tensor costs as much as a kernel does.
constexpr size_t kLargestSpare = 512;

// Whether the caller's reference is all that could tell if the tensor took other elements.
bool is_disposable(py::handle value) {
  const TensorObject& tensor = fields_of(value);
  const Storage& storage = tensor.array.storage;
  return value.ref_count() == 1 && storage.is_unique() && !storage.is_adopted() &&
         !tensor.is_view && !is_tracked(value) && tensor.lod == nullptr &&
         tensor.weak_references == nullptr;
}

Array without_storage(const Dims& shape, DType dtype) {
  return {{}, nullptr, dtype, false, shape, contiguous_strides(shape)};
}

}  // namespace

Prepared::Launch::Launch(const Call& call)
    : seen(without_storage(call.output_shape(), call.result_dtype)),
      result(without_storage(call.shape, call.result_dtype)),
      bytes(result.size() * itemsize(result.dtype)),
      descriptors(call, &seen) {}

PreparedView::PreparedView(int slot, const Array& viewed, Array view)
    : slot_(slot),
      layout_(viewed),
      is_read_only_(viewed.read_only),
      offset_(view.data - viewed.data),
      view_(std::move(view)) {
  view_.storage = Storage();
}

bool PreparedView::fits(const Run& run) const {
  const py::handle value = slot_at(run.slots, slot_);
  return run.is_plain(value) && layout_.describes(array_of(value)) &&
         array_of(value).read_only == is_read_only_;
}

Array PreparedView::taken(const Run& run) const {
  const Array& viewed = array_of(slot_at(run.slots, slot_));
  Array view = view_;
  view.storage = viewed.storage;
  view.data = viewed.data + offset_;
  return view;
}

Run::Run(const py::list& slots)
    : slots(slots),
      state(DispatchState::current()),
      tracks_gradients(gradients_enabled()),
      is_observed(state.is_profiled() || !state.probe().is_none() || outputs_are_guarded) {}

py::object Prepared::repeat(const Run& run) {
  if (!is_repeatable_ || (view_ && !view_->fits(run))) return {};
  if (view_ && !call_) {
    return rooted_in(slot_at(run.slots, view_->slot()), make_tensor(view_->taken(run)));
  }
  for (const Input& input : inputs_) {
    const py::handle value = slot_at(run.slots, input.slot);
    if (!run.is_plain(value) || !input.layout.describes(array_of(value))) return {};
  }
  if (!choice_.is(run.state.choice()) || generation_ != routes_generation()) return {};
  const py::handle target = run.is_observed ? py::handle() : dying_input(run);
  is_repeatable_ = false;
  py::object result;
  try {
    for (Input& input : inputs_) {
      const Array& given = array_of(slot_at(run.slots, input.slot));
      Array& operand = call_->array(input.operand);
      operand.storage = given.storage;
      operand.data = given.data;
      if (input.is_weight) attach_weight(input);
    }
    result = view_ ? write_to(view_->taken(run), run) : launch(run, target);
  } catch (const std::exception&) {
    let_go(run);
    throw;
  }
  is_repeatable_ = let_go(run);
  return result;
}

py::object Prepared::prepare_call(const Instruction& instruction, const Run& run,
                                  const Arguments& arguments) {
  const std::vector<Input> earlier = std::exchange(inputs_, {});  // They hold the weights.
  launch_.reset();
  call_ = std::make_unique<Call>(*instruction.op);
  Call& call = *call_;
  infer(call, arguments);
  is_repeatable_ = false;
  if (instruction.op->shape->answer != nullptr && !is_plain_conversion(call)) {
    py::object result = result_of(call);
    call_.reset();
    return result;
  }
  check_shape(call.shape, itemsize(call.result_dtype));
  prepare_operands(call);
  is_repeatable_ = true;
  inputs_.reserve(instruction.sources.size());
  for (const Instruction::Source& source : instruction.sources) {
    size_t operand = 0;
    while (call.operands[operand].parameter != &instruction.op->parameters[source.position])
      ++operand;
    operand += std::max(source.item, 0);
    const Array& given = array_of(slot_at(run.slots, source.slot));
    const bool is_copy = !call.array(operand).storage.is(given.storage);
    is_repeatable_ &= !is_copy;
    inputs_.push_back({operand, source.slot, Layout(given), source.is_weight && !is_copy});
    call.operands[operand].source = py::none();
    if (inputs_.back().is_weight) attach_weight(inputs_.back());
  }
  kernel_ = nullptr;
  py::object result = launch(run, {});
  choose_kernel(instruction, run);
  // Bools may have to be normalised first.
  const auto is_bool = [](const Operand& operand) { return operand.array.dtype == DType::Bool; };
  suits_launch_ = kernel_ != nullptr && kernel_->is_native() && call.device->is_host() &&
                  std::none_of(call.operands.begin(), call.operands.end(), is_bool);
  is_repeatable_ &= let_go(run);
  // A scalar that was spread out for a kernel is too large to hold on to.
  const auto is_spread = [](const Operand& operand) {
    return operand.is_scalar() && operand.array.size() > 1 && !operand.array.repeats_elements();
  };
  is_repeatable_ &=
      !run.is_observed && std::none_of(call.operands.begin(), call.operands.end(), is_spread);
  if (!is_repeatable_) call_.reset();
  return result;
}

void Prepared::prepare_view(const Instruction& instruction, const Run& run, py::handle result) {
  const py::handle source = slot_at(run.slots, instruction.sources[0].slot);
  call_.reset();
  is_repeatable_ = run.is_plain(source) && is_tensor(result) && !result.is(source) &&
                   array_of(result).storage.version() == array_of(source).storage.version();
  if (!is_repeatable_) return;
  view_.emplace(instruction.sources[0].slot, array_of(source), array_of(result));
}

void Prepared::prepare_write(const Instruction& instruction, const Run& run,
                             const Arguments& arguments) {
  is_repeatable_ = false;
  const py::handle x = arguments.values[0];
  const py::handle value = arguments.values[arguments.values.size() - 1];
  const bool is_scalar = instruction.sources.size() == 1;
  const bool has_plain_value = is_scalar ? scalar_category(value).has_value() : run.is_plain(value);
  if (run.is_observed || !run.is_plain(x) || !has_plain_value) return;
  const bool has_key = arguments.values.size() > 2;
  const Array target = has_key ? index_view(array_of(x), arguments.values[1]) : array_of(x);
  call_ = call_of_write(*instruction.writes_with, target, x, value);
  if (!call_) return;
  view_.emplace(instruction.sources[0].slot, array_of(x), target);
  inputs_.clear();
  kernel_ = nullptr;
  choose_kernel(instruction, run);
  // Any other kernel would need its operands to be copied first.
  is_repeatable_ = kernel_ != nullptr && kernel_->is_strided() &&
                   (call_->device->is_host() || kernel_->takes_host_scalars() || !is_scalar);
  if (!has_key) inputs_.push_back({0, instruction.sources[0].slot, Layout(target), false});
  if (!is_scalar) {
    const size_t last = call_->operands.size() - 1;
    inputs_.push_back({last, instruction.sources[1].slot, Layout(array_of(value)), false});
  }
  is_repeatable_ &= let_go(run);
}

// Follows a launch, which has brought the operands into the form that the kernel takes.
void Prepared::choose_kernel(const Instruction& instruction, const Run& run) {
  const Call& call = *call_;
  choice_ = borrow(run.state.choice().ptr());
  generation_ = routes_generation();
  if (element_count(call.shape) == 0 || is_thin_gather(call)) return;
  const Kernel* kernel = find_routed_kernel(call, run.state);
  if (kernel == nullptr || !kernel->fills_output() ||
      kernel->runs_on_host != call.device->is_host())
    return;
  kernel_ = kernel;
  if (!call.op.shape->is_elementwise || (kernel->native.flags & OARLOCK_KERNEL_IN_PLACE) == 0)
    return;
  for (Input& input : inputs_) {
    const Array& given = array_of(slot_at(run.slots, input.slot));
    input.may_be_overwritten =
        std::count(instruction.released.begin(), instruction.released.end(), input.slot) > 0 &&
        given.dtype == call.result_dtype && given.shape == call.shape &&
        given.strides == contiguous_strides(call.shape);
  }
}

// An operand that nothing else refers to, and that can take the result. It is still in the cache.
py::handle Prepared::dying_input(const Run& run) const {
  for (const Input& input : inputs_) {
    if (!input.may_be_overwritten) continue;
    const py::handle value = slot_at(run.slots, input.slot);
    const bool would_escape =
        array_of(value).storage.is_transient() && !Storage::allocates_transients;
    if (!would_escape && is_disposable(value)) return value;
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
  if (suits_launch_) {
    if (!launch_) launch_ = std::make_unique<Launch>(call);
    py::object result = target ? borrow(target.ptr()) : tensor_for_result();
    launch_->descriptors.readdress(call, array_of(result).data);
    run_native_kernel(*kernel_, call, launch_->descriptors);
    array_of(result).storage.note_write();
    return result;
  }
  if (target) {
    fill_outputs(*kernel_, call, &array_of(target));
    array_of(target).storage.note_write();
    return borrow(target.ptr());
  }
  Array output = Array::allocate(call.output_shape(), call.result_dtype, *call.device);
  fill_outputs(*kernel_, call, &output);
  if (call.kernel_shape) output.try_reshape(call.shape);
  return make_tensor(std::move(output));
}

py::object Prepared::tensor_for_result() {
  Launch& launch = *launch_;
  if (launch.spare && is_disposable(launch.spare)) {
    const Array& held = array_of(launch.spare);
    const bool is_as_made = held.data == launch.result.data && held.dtype == launch.result.dtype &&
                            held.shape == launch.result.shape &&
                            held.strides == launch.result.strides && !held.read_only;
    if (is_as_made) return launch.spare;
  }
  Array array = launch.result;
  array.storage = Storage::allocate(launch.bytes, array.data, host_device);
  launch.result.data = array.data;
  py::object result = make_tensor(std::move(array));
  if (Storage::allocates_transients && launch.bytes <= kLargestSpare) launch.spare = result;
  return result;
}

py::object Prepared::write_to(const Array& target, const Run& run) {
  Call& call = *call_;
  // The write-back that ends `x[i] += y`.
  if (call.op.object.is(hooks.clone) && call.array(0).has_same_elements(target)) return py::none();
  if (!run.is_observed && can_write_to(*kernel_, call, target)) {
    fill_outputs(*kernel_, call, &target);
  } else {
    execute(call, &target);
  }
  target.storage.note_write();
  return py::none();
}

bool Prepared::let_go(const Run& run) {
  bool is_unchanged = true;
  for (Input& input : inputs_) {
    Array& operand = call_->array(input.operand);
    is_unchanged &= operand.storage.is(array_of(slot_at(run.slots, input.slot)).storage);
    operand.storage = Storage();
    input.kept = nullptr;
  }
  return is_unchanged;
}

}  // namespace oarlock
