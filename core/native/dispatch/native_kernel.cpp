// The host's side of the C ABI.
#include <atomic>
#include <cstdio>

#include "dispatch/kernel.h"
#include "dispatch/transcript.h"
#include "runtime/allocator.h"
#include "runtime/sealed.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace oarlock {
namespace {

// An OarlockCall, and what the host functions keep for it. Its maker adds the arguments.
class Frame : public OarlockCall {
 public:
  // `operands` is null if none of them is kept.
  Frame(const Kernel& kernel, const Device& device, const Operand* operands)
      : OarlockCall{}, kernel_(kernel), device_(device), operands_(operands) {
    size = sizeof(OarlockCall);
    host = &kHostFunctions;
    user_data = kernel.native.user_data;
    stream = device.stream;
    num_threads = thread_count();
  }

  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  ~Frame() {
    for (Scratch* scratch = scratch_; scratch != nullptr;) {
      Scratch* next = scratch->next;
      free_transient(scratch, scratch->bytes);
      scratch = next;
    }
  }

  void capture_on(void* captured_stream) {
    stream = captured_stream;
    is_captured_ = true;
  }

  int32_t status_after(int32_t returned) const {
    return returned != OARLOCK_OK ? returned : +status_;
  }

  void throw_if_failed(int32_t returned) const {
    if (status_ == OARLOCK_OK && returned == OARLOCK_OK) return;
    if (status_ == OARLOCK_OK) {
      oarlock::fail(ErrorKind::Runtime, "the ", kernel_.backend, " kernel returned status ",
                    returned);
    }
    const ErrorKind kind = kind_of_status(status_);
    if (kind != ErrorKind::Runtime) oarlock::fail(kind, message_);
    oarlock::fail(kind, "the ", kernel_.backend, " kernel failed: ", message_);
  }

 private:
  struct alignas(kAlignment) Scratch {
    Scratch* next;
    size_t bytes;
  };

  static Frame& of(const OarlockCall* call) {
    return *static_cast<Frame*>(const_cast<OarlockCall*>(call));
  }

  static void host_parallel_for(const OarlockCall* call, int64_t count, int64_t grain,
                                OarlockLoopBody body, void* context) {
    parallel_for(call->num_threads, count, grain, body, context);
  }

  static void* host_scratch(const OarlockCall* call, size_t bytes) {
    const size_t total = sizeof(Scratch) + bytes;
    void* block = total >= bytes ? allocate_transient(total) : nullptr;
    if (block == nullptr) {
      host_fail(call, OARLOCK_MEMORY_ERROR, "cannot allocate the kernel's working memory");
      return nullptr;
    }
    auto* scratch = new (block) Scratch{nullptr, total};
    scratch->next = of(call).scratch_.exchange(scratch);
    return scratch + 1;
  }

  static int32_t host_fail(const OarlockCall* call, int32_t kind, const char* message) {
    Frame& frame = of(call);
    int32_t none = OARLOCK_OK;
    if (frame.status_.compare_exchange_strong(none, kind)) {
      std::snprintf(frame.message_, sizeof frame.message_, "%s", message ? message : "");
    }
    return kind;
  }

  // Null if there is no such operand.
  static const Operand* operand_of(const OarlockCall* call, int32_t input) {
    const Operand* operands = of(call).operands_;
    return operands != nullptr && input >= 0 && input < call->num_inputs ? operands + input
                                                                         : nullptr;
  }

  static bool has_elements(const Operand* operand, bool for_good) {
    Sealed* const sealed = operand != nullptr ? Sealed::of(operand->array.storage) : nullptr;
    return sealed == nullptr || sealed->restore(for_good);
  }

  template <bool kOnDevice>
  static const void* host_kept(const OarlockCall* call, int32_t input, const char* tag,
                               size_t bytes, OarlockFill fill, void* context) {
    const Operand* const operand = operand_of(call, input);
    if (operand == nullptr || operand->kept == nullptr) return nullptr;
    const Device* device = kOnDevice ? &of(call).device_ : &host_device;
    const Kept::Key key{of(call).kernel_.backend, tag, bytes, device};
    if (const void* found = operand->kept->find(key)) return found;
    if (of(call).is_captured_) return nullptr;  // The work of `fill` would not be done.
    return has_elements(operand, false) ? operand->kept->filled(key, fill, context) : nullptr;
  }

  static const void* host_packed(const OarlockCall* call, int32_t input, const char* tag,
                                 size_t bytes, OarlockFill fill, void* context,
                                 OarlockUnpack unpack) {
    const void* const form = host_kept<false>(call, input, tag, bytes, fill, context);
    if (form == nullptr || unpack == nullptr) return form;
    const Kernel& kernel = of(call).kernel_;
    const Operand& operand = *operand_of(call, input);
    if (Sealed* const sealed = Sealed::of(operand.array.storage)) {
      sealed->offer({&kernel, input}, operand.array,
                    operand.kept->shared({kernel.backend, tag, bytes, &host_device}), unpack);
    }
    return form;
  }

  static int32_t host_restore(const OarlockCall* call, int32_t input) {
    if (has_elements(operand_of(call, input), true)) return OARLOCK_OK;
    return host_fail(call, OARLOCK_MEMORY_ERROR, "cannot allocate memory to unpack a weight");
  }

  static constexpr OarlockHost kHostFunctions{
      sizeof(OarlockHost), host_parallel_for, host_scratch, host_fail,
      host_kept<false>,    host_kept<true>,   host_packed,  host_restore};

  const Kernel& kernel_;
  const Device& device_;
  const Operand* operands_;
  bool is_captured_ = false;
  std::atomic<Scratch*> scratch_{nullptr};
  std::atomic<int32_t> status_{OARLOCK_OK};
  char message_[512];
};

// The sealed operands of a kernel that is running.
class Readings {
 public:
  Readings() = default;
  Readings(const Readings&) = delete;
  Readings& operator=(const Readings&) = delete;
  ~Readings() {
    for (Sealed* sealed : open_) sealed->end();
  }

  void begin(const Kernel& kernel, const Call& call) {
    for (size_t input = 0; input < call.operands.size(); ++input) {
      Sealed* const sealed = Sealed::of(call.operands[input].array.storage);
      if (sealed == nullptr) continue;
      open_.reserve(open_.size() + 1);
      // With nothing kept for it, the kernel will find no packed form.
      sealed->begin({call.operands[input].kept != nullptr ? &kernel : nullptr, int32_t(input)});
      open_.push_back(sealed);
    }
  }

 private:
  SmallVector<Sealed*, 4> open_;
};

}  // namespace

py::object ask_native_predicate(const Kernel& kernel, const Call& call) {
  SmallVector<Array, 1> outputs;
  const auto describe_output = [&](const Result& result) {
    outputs.push_back(
        {{}, nullptr, result.dtype, false, result.shape, contiguous_strides(result.shape)});
  };
  if (call.results.empty()) describe_output(call.output());
  std::for_each(call.results.begin(), call.results.end(), describe_output);
  Descriptors descriptors(call, outputs.data());
  descriptors.hide_data();
  Frame frame(kernel, *call.device, call.operands.data());
  descriptors.give_to(frame);
  const char* reason = kernel.native.decline(&frame);
  return reason != nullptr ? py::object(py::str(reason)) : py::none();
}

void run_native_kernel(const Kernel& kernel, const OarlockTensor* const* inputs, size_t count,
                       const OarlockTensor& output) {
  const OarlockTensor* const outputs[] = {&output};
  Frame frame(kernel, host_device, nullptr);
  frame.inputs = inputs;
  frame.outputs = outputs;
  frame.num_inputs = int32_t(count);
  frame.num_outputs = 1;
  frame.throw_if_failed(kernel.native.run(&frame));
}

void run_native_kernel(const Kernel& kernel, const Call& call, const Array* outputs) {
  require_elements(*outputs);
  if (Transcript* transcript = Transcript::current()) transcript->note_call(kernel, call, outputs);
  run_native_kernel(kernel, call, Descriptors(call, outputs));
}

void run_native_kernel(const Kernel& kernel, const Call& call, const Descriptors& descriptors) {
  Frame frame(kernel, *call.device, call.operands.data());
  descriptors.give_to(frame);
  Readings readings;
  readings.begin(kernel, call);
  const int32_t status = [&] {
    const WithoutGil released(descriptors.elements() > kReleaseGilAbove);
    return kernel.native.run(&frame);
  }();
  frame.throw_if_failed(status);
}

int32_t capture_native_kernel(const Kernel& kernel, const Call& call, const Array* outputs,
                              void* stream) {
  const Descriptors descriptors(call, outputs);
  Frame frame(kernel, *call.device, call.operands.data());
  descriptors.give_to(frame);
  frame.capture_on(stream);
  return frame.status_after(kernel.native.run(&frame));
}

}  // namespace oarlock
