#include "dispatch/guard.h"

#include <cstring>

#include "dispatch/mirror.h"

namespace oarlock {
namespace {

constexpr int64_t kMargin = 256;
constexpr char kPattern = char(0xA5);

bool holds_pattern(Array block, int64_t start) {
  block.data += start;
  block.shape = {kMargin};
  if (!block.storage.device().is_host()) block = mirror(block, host_device);
  return std::all_of(block.data, block.data + kMargin, [](char byte) { return byte == kPattern; });
}

}  // namespace

Array run_guarded(const Kernel& kernel, const Call& call) {
  const Dims& shape = call.output_shape();
  const int64_t bytes = element_count(shape) * itemsize(call.result_dtype);
  Array block = Array::allocate({bytes + 2 * kMargin}, DType::UInt8);
  std::memset(block.data, kPattern, block.size());
  if (!call.device->is_host()) block = mirror(block, *call.device);
  Array output{block.storage, block.data + kMargin,     call.result_dtype, false,
               shape,         contiguous_strides(shape)};
  run_native_kernel(kernel, call, output);
  const bool is_clean_before = holds_pattern(block, 0);
  if (!is_clean_before || !holds_pattern(block, kMargin + bytes)) {
    fail(ErrorKind::Runtime, "the ", kernel.backend, " kernel wrote ",
         is_clean_before ? "past the end" : "before the start", " of its output");
  }
  return output;
}

}  // namespace oarlock
