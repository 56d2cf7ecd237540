#include "runtime/sealed.h"

#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "runtime/allocator.h"

namespace oarlock {
namespace {

constexpr int64_t kFewestSealedBytes = 64 << 10;

struct Seals {
  std::mutex mutex;
};

std::unique_lock<std::mutex> lock_of_seals() {
  return std::unique_lock(locked_across_forks<Seals>().mutex);
}

Array::Span whole_pages_of(Array::Span span) {
  const auto page = size_t(sysconf(_SC_PAGESIZE));
  const size_t lead = std::min(-reinterpret_cast<uintptr_t>(span.first) % page, span.bytes);
  return {span.first + lead, (span.bytes - lead) / page * page};
}

}  // namespace

void Sealed::seal(Array& array) {
  const Storage& storage = array.storage;
  // The runtime itself reads these two dtypes, as indices and as bytes to normalise.
  if (array.dtype == DType::Int64 || array.dtype == DType::Bool || !storage.device().is_host() ||
      !storage.is_unique() || of(storage) != nullptr || !array.is_contiguous() ||
      array.size() * itemsize(array.dtype) < kFewestSealedBytes) {
    return;
  }
  array.storage = Storage::adopt(new Sealed(array), destroy);
}

Sealed::Sealed(const Array& array)
    : memory_(array.storage), elements_(array.span()), pages_(whole_pages_of(elements_)) {}

Sealed::~Sealed() {
  // If this fails, the memory must never be used again.
  if (is_absent_ && mprotect(pages_.first, pages_.bytes, PROT_READ | PROT_WRITE) != 0) {
    std::ignore = new (std::nothrow) Storage(memory_);
  }
}

void Sealed::destroy(void* sealed) { delete static_cast<Sealed*>(sealed); }

void Sealed::begin(Reader reader) {
  const auto lock = lock_of_seals();
  const bool will_ask = packing_ && packing_->reader == reader;
  if (packing_ && !will_ask && !restore_locked(true)) throw std::bad_alloc();
  ++kernels_;
}

void Sealed::end() {
  if (--kernels_ > 0) return;
  const auto lock = lock_of_seals();
  if (!packing_ || stays_ || is_absent_) return;
  // A kernel that forgot to ask would otherwise read zeros.
  is_absent_ = mprotect(pages_.first, pages_.bytes, PROT_NONE) == 0;
  if (is_absent_) madvise(pages_.first, pages_.bytes, MADV_DONTNEED);
}

bool Sealed::restore(bool for_good) {
  const auto lock = lock_of_seals();
  return restore_locked(for_good);
}

bool Sealed::restore_locked(bool for_good) {
  if (is_absent_ && packing_) {
    if (mprotect(pages_.first, pages_.bytes, PROT_READ | PROT_WRITE) != 0) return false;
    const Array& view = packing_->view;
    const OarlockTensor target{view.data,
                               host_device.id,
                               int32_t(view.rank()),
                               info(view.dtype).abi,
                               view.shape.data(),
                               view.strides.data(),
                               0};
    packing_->unpack(&target, packing_->form.get());
    is_absent_ = false;
  }
  stays_ |= for_good;
  return true;
}

void Sealed::offer(Reader reader, const Array& view, std::shared_ptr<void> form,
                   OarlockUnpack unpack) {
  const auto lock = lock_of_seals();
  if (stays_ || packing_) return;
  const Array::Span span = view.span();
  const bool is_whole = span.first == elements_.first && span.bytes == elements_.bytes &&
                        size_t(view.size() * itemsize(view.dtype)) == span.bytes &&
                        !view.repeats_elements();
  if (!is_whole) return;
  packing_ = {reader,
              {{}, view.data, view.dtype, false, view.shape, view.strides},
              std::move(form),
              unpack};
}

}  // namespace oarlock
