#include "dispatch/mirror.h"

#include "python/interpreter.h"

namespace oarlock {

Array mirror(const Array& source, const Device& device) {
  if (source.size() == 0) return Array::allocate(source.shape, source.dtype, device);
  const Device& origin = source.storage.device();
  if (!origin.is_host() && !device.is_host()) return mirror(mirror(source, host_device), device);
  const Array::Span span = source.span();
  char* first = nullptr;
  Array copy = source;
  copy.storage = Storage::allocate(span.bytes, first, device);
  copy.data = first + (source.data - span.first);
  copy.read_only = false;
  const WithoutGil released;
  if (device.is_host()) {
    origin.download(first, span.first, span.bytes);
  } else {
    device.upload(first, span.first, span.bytes);
  }
  return copy;
}

void mirror_back(const Array& target, const Array& source) {
  const Array::Span span = target.span();
  const WithoutGil released;
  target.storage.device().upload(span.first, source.span().first, span.bytes);
}

}  // namespace oarlock
