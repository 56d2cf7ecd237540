#include "dispatch/mirror.h"

#include "dispatch/bool_bytes.h"
#include "dispatch/guard.h"
#include "dispatch/transcript.h"
#include "python/interpreter.h"
#include "runtime/sealed.h"

namespace oarlock {

Array mirror(const Array& source, const Device& device) {
  if (source.size() == 0) return Array::allocate(source.shape, source.dtype, device);
  const Device& origin = source.storage.device();
  require_elements(source);
  if (!origin.is_host() && !device.is_host()) return mirror(mirror(source, host_device), device);
  // Bools are normalised once, on their way to a device. The kit's are not, to test its kernels.
  const bool keeps_any_bytes = is_shared_bool(source) && (device.is_host() || outputs_are_guarded);
  if (is_shared_bool(source) && !keeps_any_bytes && !holds_only_0_and_1(source)) {
    return mirror(normalised_bools(source), device);
  }
  const Array::Span span = source.span();
  char* first = nullptr;
  Array copy = source;
  copy.storage = Storage::allocate(span.bytes, first, device);
  copy.data = first + (source.data - span.first);
  copy.read_only = false;
  if (keeps_any_bytes) copy.storage.disown();
  if (Transcript* transcript = Transcript::current()) transcript->note_transfer(copy.storage);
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
  Transcript::spoil_current();
  const WithoutGil released;
  target.storage.device().upload(span.first, source.span().first, span.bytes);
}

}  // namespace oarlock
