// What the library exports: its kernels and place to oarlock, and a few calls to oarlock_cuda.
#include <cstdio>

#include "ops/families.h"
#include "runtime/graph.h"
#include "runtime/services.h"

namespace oarlock_cuda {
namespace {

// Never destroyed: a kernel may still be launched from a daemon thread at exit.
const Table& the_table() {
  static const Table* table = [] {
    auto* built = new Table;
    for (const auto add_family :
         {add_attention, add_channel_norms, add_convolution, add_creation, add_elementwise,
          add_few_bits, add_fusion, add_indexing, add_integers, add_linear, add_matmul,
          add_normalisation, add_pooling, add_reductions, add_resizing, add_rotary, add_sorting,
          add_training}) {
      add_family(*built);
    }
    return built;
  }();
  return *table;
}

template <class Body>
int32_t reporting_to(OarlockError* error, Body body) {
  return reporting(body, [&](int32_t status, const char* message) {
    std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  });
}

template <class Body>
int32_t on_gpu(int32_t index, OarlockError* error, Body body) {
  return reporting_to(error, [&] {
    Gpu& gpu = Gpu::at(index);
    const Entered entered(gpu);
    body(gpu);
  });
}

constexpr OarlockPlace gpu_place() {
  OarlockPlace place{};
  place.size = sizeof place;
  place.device_type = OARLOCK_DEVICE_CUDA;
  place.open = [](void*, int32_t index, void** stream, OarlockError* error) {
    return reporting_to(error, [&] { *stream = Gpu::open(index).stream; });
  };
  place.allocate = [](void*, int32_t index, size_t bytes, void** data, OarlockError* error) {
    return on_gpu(index, error, [&](Gpu& gpu) { *data = gpu.memory->allocate(bytes); });
  };
  place.free = [](void*, int32_t index, void* data, size_t bytes) {
    OarlockError ignored;
    on_gpu(index, &ignored, [&](Gpu& gpu) { gpu.memory->free(data, bytes); });
  };
  place.upload = [](void*, int32_t index, void* target, const void* source, size_t bytes,
                    OarlockError* error) {
    return on_gpu(index, error, [&](Gpu& gpu) { gpu.memory->upload(target, source, bytes); });
  };
  place.download = [](void*, int32_t index, void* target, const void* source, size_t bytes,
                      OarlockError* error) {
    return on_gpu(index, error, [&](Gpu& gpu) { gpu.memory->download(target, source, bytes); });
  };
  place.synchronize = [](void*, int32_t index, OarlockError* error) {
    return on_gpu(index, error, [](Gpu& gpu) { gpu.synchronize(); });
  };
  place.check = [](void*, int32_t index, OarlockError* error) {
    return on_gpu(index, error, [](Gpu& gpu) {
      if (const Fault fault = gpu.take_fault(); fault.kind != Fault::kNone)
        the_table().raise(fault);
    });
  };
  place.lead = [](void*, int32_t index, void* stream, OarlockError* error) {
    return on_gpu(index, error, [&](Gpu& gpu) { gpu.lead(stream); });
  };
  place.capture = [](void*, int32_t index, OarlockQueue queue, void* context, void** graph,
                     OarlockError* error) {
    return on_gpu(index, error, [&](Gpu& gpu) { *graph = new Graph(gpu, queue, context); });
  };
  place.replay = [](void*, int32_t index, void* graph, OarlockError* error) {
    return on_gpu(index, error, [&](Gpu&) { static_cast<Graph*>(graph)->launch(); });
  };
  place.discard = [](void*, int32_t index, void* graph) {
    OarlockError ignored;
    on_gpu(index, &ignored, [&](Gpu&) { delete static_cast<Graph*>(graph); });
  };
  return place;
}

}  // namespace
}  // namespace oarlock_cuda

using namespace oarlock_cuda;

extern "C" {

const OarlockLibrary* oarlock_library() {
  static constexpr OarlockPlace kPlace = gpu_place();
  const std::vector<OarlockKernel>& kernels = the_table().kernels();
  static const OarlockLibrary library{sizeof(OarlockLibrary), OARLOCK_ABI_VERSION,
                                      int32_t(kernels.size()), kernels.data(), &kPlace};
  return &library;
}

// Leaves in `text` the names of the GPUs or, if it returns an error, why none can be used.
OARLOCK_EXPORT int32_t oarlock_cuda_connect(Service compile, Service find_library, int cuda_version,
                                            OarlockError* text) {
  services = {compile, find_library, cuda_version};
  return reporting_to(text, [&] {
    connect_driver();
    std::snprintf(text->message, sizeof text->message, "%s", Gpu::names().c_str());
  });
}

OARLOCK_EXPORT void oarlock_cuda_reply(void* reply, const char* bytes, size_t count) {
  static_cast<std::string*>(reply)->assign(bytes, count);
}

OARLOCK_EXPORT const char* oarlock_cuda_sources() {
  the_table();
  thread_local std::string sources;
  sources = Function::all_sources();
  return sources.c_str();
}
}
