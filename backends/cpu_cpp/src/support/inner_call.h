// Running one kernel from inside another, on other tensors.
#pragma once

#include <vector>

#include "support/call.h"

namespace oarlock_cpu {
namespace detail {

// The host knows only the call that it made, so its functions are given that one.
struct InnerCall : OarlockCall {
  const OarlockCall* outer;
};

inline const OarlockCall* outer_of(const OarlockCall* call) {
  return static_cast<const InnerCall*>(call)->outer;
}

// An inner call's inputs are not the ones that a plan holds.
inline const void* keep_nothing(const OarlockCall*, int32_t, const char*, size_t, OarlockFill,
                                void*) {
  return nullptr;
}

inline constexpr OarlockHost kForwardingHost = {
    sizeof(OarlockHost),
    [](const OarlockCall* call, int64_t count, int64_t grain, OarlockLoopBody body, void* context) {
      if (call->num_threads == 1) return count > 0 ? body(context, 0, count, 0) : void();
      outer_of(call)->host->parallel_for(outer_of(call), count, grain, body, context);
    },
    [](const OarlockCall* call, size_t bytes) {
      return outer_of(call)->host->scratch(outer_of(call), bytes);
    },
    [](const OarlockCall* call, int32_t kind, const char* message) {
      return outer_of(call)->host->fail(outer_of(call), kind, message);
    },
    keep_nothing,
    keep_nothing,
    [](const OarlockCall*, int32_t, const char*, size_t, OarlockFill, void*,
       OarlockUnpack) -> const void* { return nullptr; },
    [](const OarlockCall*, int32_t) -> int32_t { return OARLOCK_OK; }};

inline InnerCall inner_call(const OarlockCall* call, const OarlockKernel& kernel,
                            const OarlockTensor* const* inputs, int32_t num_inputs,
                            const OarlockTensor* const* outputs) {
  InnerCall inner{*call, call};
  inner.host = &kForwardingHost;
  inner.user_data = kernel.user_data;
  inner.inputs = inputs;
  inner.num_inputs = num_inputs;
  inner.outputs = outputs;
  return inner;
}

}  // namespace detail

// The kernel sees the attributes of `call`.
inline int32_t run_inner(const OarlockCall* call, const OarlockKernel& kernel,
                         const OarlockTensor* const* inputs, int32_t num_inputs,
                         const OarlockTensor* const* outputs) {
  const detail::InnerCall inner = detail::inner_call(call, kernel, inputs, num_inputs, outputs);
  return kernel.run(&inner);
}

// For a loop body. The kernel stays on this thread, and sees `attributes`.
inline int32_t run_inner_serially(const OarlockCall* call, const OarlockKernel& kernel,
                                  const OarlockTensor* const* inputs, int32_t num_inputs,
                                  const OarlockTensor* const* outputs,
                                  const std::vector<const OarlockAttribute*>& attributes) {
  detail::InnerCall inner = detail::inner_call(call, kernel, inputs, num_inputs, outputs);
  inner.num_threads = 1;
  inner.attributes = attributes.data();
  inner.num_attributes = int32_t(attributes.size());
  return kernel.run(&inner);
}

}  // namespace oarlock_cpu
