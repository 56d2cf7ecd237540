#include "dispatch/guard.h"

#include <cstring>

#include "dispatch/execute.h"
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

std::vector<Array> run_guarded(const Kernel& kernel, const Call& call,
                               const std::vector<Result>& results) {
  std::vector<Array> blocks;
  std::vector<Array> outputs;
  for (const auto& [dtype, shape] : results) {
    const int64_t bytes = element_count(shape) * itemsize(dtype);
    Array& block = blocks.emplace_back(Array::allocate({bytes + 2 * kMargin}, DType::UInt8));
    std::memset(block.data, kPattern, block.size());
    if (!call.device->is_host()) block = mirror(block, *call.device);
    outputs.push_back(
        {block.storage, block.data + kMargin, dtype, false, shape, contiguous_strides(shape)});
  }
  fill_outputs(kernel, call, outputs.data());
  for (const Array& block : blocks) {
    const bool is_clean_before = holds_pattern(block, 0);
    if (!is_clean_before || !holds_pattern(block, block.size() - kMargin)) {
      fail(ErrorKind::Runtime, "the ", kernel.backend, " kernel wrote ",
           is_clean_before ? "past the end" : "before the start", " of its output");
    }
  }
  return outputs;
}

}  // namespace oarlock
