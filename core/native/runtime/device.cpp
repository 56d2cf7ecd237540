#include "runtime/device.h"

#include "runtime/error.h"

namespace oarlock {
namespace {

template <class Function, class... Arguments>
void ask(const OarlockPlace& place, Function function, int32_t index, Arguments... arguments) {
  OarlockError error;
  error.message[0] = '\0';
  const int32_t status = function(place.user_data, index, arguments..., &error);
  if (status == OARLOCK_OK) return;
  error.message[sizeof error.message - 1] = '\0';
  fail(kind_of_status(status), error.message);
}

}  // namespace

Device* Device::open(const OarlockPlace& place, int32_t index, std::string name) {
  void* stream = nullptr;
  ask(place, place.open, index, &stream);
  any_device_is_open = true;
  return new Device{&place, {place.device_type, index}, stream, std::move(name), nullptr};
}

void* Device::allocate(size_t bytes) const {
  void* data = nullptr;
  if (bytes > 0) ask(*place, place->allocate, id.index, bytes, &data);
  return data;
}

void Device::free(void* data, size_t bytes) const {
  if (bytes > 0) place->free(place->user_data, id.index, data, bytes);
}

void Device::upload(void* target, const void* source, size_t bytes) const {
  ask(*place, place->upload, id.index, target, source, bytes);
}

void Device::download(void* target, const void* source, size_t bytes) const {
  ask(*place, place->download, id.index, target, source, bytes);
  if (place->check != nullptr) ask(*place, place->check, id.index);
}

void Device::synchronize() const {
  ask(*place, place->synchronize, id.index);
  if (place->check != nullptr) ask(*place, place->check, id.index);
}

void Device::drain() const {
  OarlockError ignored;
  place->synchronize(place->user_data, id.index, &ignored);
}

void Device::lead(void* other_stream) const {
  if (place->lead == nullptr) return ask(*place, place->synchronize, id.index);
  ask(*place, place->lead, id.index, other_stream);
}

Device::Graph Device::capture(OarlockQueue queue, void* context) const {
  void* graph = nullptr;
  ask(*place, place->capture, id.index, queue, context, &graph);
  return {graph, [this](void* made) { place->discard(place->user_data, id.index, made); }};
}

void Device::replay(const Graph& graph) const { ask(*place, place->replay, id.index, graph.get()); }

}  // namespace oarlock
