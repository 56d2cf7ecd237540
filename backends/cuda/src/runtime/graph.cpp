#include "runtime/graph.h"

#include <cstdlib>

#include "runtime/services.h"

namespace oarlock_cuda {

// NOLINTNEXTLINE(bugprone-exception-escape): only a forked child throws, and it discards no graph.
GraphScratch::~GraphScratch() {
  for (const auto& [bytes, block] : blocks_) memory_.free(block.data, bytes);
}

void* GraphScratch::allocate(size_t bytes) {
  auto entry = blocks_.lower_bound(bytes);
  while (entry != blocks_.end() && entry->second.is_taken) ++entry;
  if (entry == blocks_.end()) entry = blocks_.insert({bytes, {memory_.allocate(bytes), false}});
  entry->second.is_taken = true;
  return entry->second.data;
}

void GraphScratch::free(void* data, size_t /*bytes*/) {
  for (auto& [bytes, block] : blocks_) block.is_taken &= block.data != data;
}

Graph::Graph(Gpu& gpu, OarlockQueue queue, void* context) : gpu_(gpu), scratch_(*gpu.memory) {
  if (std::getenv("OARLOCK_CUDA_NO_GRAPHS") != nullptr)
    throw Failure(OARLOCK_RUNTIME_ERROR, "graphs are turned off");
  const std::lock_guard lock(gpu.capture_lock);
  Gpu& twin = *gpu.twin;
  twin.scratch = &scratch_;
  // A stricter mode would forbid allocating scratch memory on the device's own stream.
  check(driver().begin_capture(twin.stream, Driver::kRelaxedCapture), "begin a capture");
  is_capturing = true;
  const int32_t queued = queue(context, twin.stream);
  is_capturing = false;
  may_fault_ = twin.may_have_fault.exchange(false);
  Handle captured = nullptr;
  check(driver().end_capture(twin.stream, &captured), "end a capture");
  const std::unique_ptr<void, int (*)(Handle)> graph(captured, driver().destroy_graph);
  if (queued != OARLOCK_OK) throw Failure(queued, "a kernel failed to be captured");
  check(driver().instantiate(&executable_, graph.get(), 0), "prepare a graph");
}

void Graph::launch() {
  check(driver().launch_graph(executable_, gpu_.stream), "launch a graph");
  if (may_fault_) gpu_.may_have_fault = true;
}

}  // namespace oarlock_cuda
