#include "python/dlpack.h"

#include <cstring>
#include <memory>

#include "runtime/sealed.h"

namespace oarlock {
namespace {

constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint64_t kCopiedFlag = 2;

constexpr int32_t kCudaPinned = 3;
constexpr int32_t kRocmPinned = 11;
constexpr int32_t kCudaManaged = 13;

struct Unversioned {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";
  OarlockTensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  OarlockTensor tensor;
};

template <class Managed>
struct Export {
  Export(Managed header, const Array& source)
      : managed(header), array(source), loan(source.storage) {}
  Managed managed;
  Array array;
  Loan loan;
};

// A consumer may let go on any thread, or after the interpreter is gone.
template <class Managed>
void delete_export(Managed* managed) {
  if (!Py_IsInitialized()) return;
  const PyGILState_STATE state = parked_at_exit(PyGILState_Ensure);
  delete static_cast<Export<Managed>*>(managed->context);
  PyGILState_Release(state);
}

template <class Managed>
void release(void* pointer) {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

template <class Managed>
py::object export_as(Managed header, const Array& array) {
  require_elements(array);
  auto owner = std::make_unique<Export<Managed>>(header, array);
  Managed& managed = owner->managed;
  managed.tensor = owner->array.descriptor();
  managed.deleter = delete_export<Managed>;
  py::object capsule = own(PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::kName)) {
      release<Managed>(PyCapsule_GetPointer(self, Managed::kName));
    }
  }));
  managed.context = owner.release();
  return capsule;
}

bool is_readable_by(const Device& device, const OarlockTensor& tensor) {
  const int32_t type = tensor.device.type;
  if (!device.is_host()) return type == device.id.type && tensor.device.index == device.id.index;
  return type == device.id.type || type == kCudaPinned || type == kRocmPinned ||
         type == kCudaManaged;
}

// Only on the host may the result be misaligned.
Array view_of(const OarlockTensor& tensor, const Device& device) {
  if (!is_readable_by(device, tensor)) {
    fail(ErrorKind::Buffer,
         "x must be in host memory or on one of oarlock's places, got DLPack device (",
         tensor.device.type, ", ", tensor.device.index, ")");
  }
  const std::optional<DType> dtype = find_dtype(tensor.dtype);
  if (!dtype) {
    fail(ErrorKind::Buffer, "x has a dtype that oarlock lacks: DLPack code ",
         int(tensor.dtype.code), " with ", int(tensor.dtype.bits), " bits and ", tensor.dtype.lanes,
         " lanes");
  }
  if (tensor.ndim < 0 || tensor.ndim > OARLOCK_MAX_RANK) {
    fail(ErrorKind::Buffer, "x must have 0 to ", OARLOCK_MAX_RANK, " axes, got ", tensor.ndim);
  }
  Array array;
  array.dtype = *dtype;
  array.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  array.shape = Dims(tensor.shape, tensor.shape + tensor.ndim);
  check_shape(array.shape, itemsize(*dtype));
  array.strides = tensor.strides != nullptr ? Dims(tensor.strides, tensor.strides + tensor.ndim)
                                            : contiguous_strides(array.shape);
  if (!device.is_host() && !is_aligned(array.data, *dtype)) {
    fail(ErrorKind::Buffer, "x must be aligned for ", *dtype, " to be read on its device");
  }
  return array;
}

// For host memory of any alignment, which no kernel may be given.
Array copy_by_bytes(const Array& source) {
  Array result = Array::allocate(source.shape, source.dtype);
  const auto bytes = int64_t(itemsize(source.dtype));
  const int64_t count = source.size();
  const int64_t run = source.is_contiguous() ? count : 1;
  for (int64_t position = 0; position < count; position += run) {
    int64_t offset = 0;
    int64_t rest = position;
    for (size_t axis = source.rank(); axis-- > 0; rest /= source.shape[axis]) {
      offset += rest % source.shape[axis] * source.strides[axis];
    }
    std::memcpy(result.data + position * bytes, source.data + offset * bytes, run * bytes);
  }
  return result;
}

// Until the capsule is renamed its own destructor frees the tensor, so refusing it leaks nothing.
template <class Managed>
Array import_from(py::handle capsule, Managed* managed, const Device& device, bool read_only) {
  Array array = view_of(managed->tensor, device);
  array.read_only = read_only;
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  array.storage = Storage::adopt(managed, release<Managed>, device);
  return is_aligned(array.data, array.dtype) ? array : copy_by_bytes(array);
}

template <class Managed>
Managed* contents(py::handle capsule) {
  if (!PyCapsule_IsValid(capsule.ptr(), Managed::kName)) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
}

Versioned* versioned_contents(py::handle capsule) {
  auto* managed = contents<Versioned>(capsule);
  if (managed == nullptr) {
    fail(ErrorKind::Buffer, "__dlpack__ must return an unused DLPack capsule, got ",
         describe(capsule));
  }
  if (managed->major != 1) {
    fail(ErrorKind::Buffer, "x must use DLPack 1.x, got ", managed->major, ".", managed->minor);
  }
  return managed;
}

}  // namespace

py::object to_dlpack(const Array& array, bool versioned, bool copied) {
  if (versioned) {
    const uint64_t flags = (array.read_only ? kReadOnlyFlag : 0) | (copied ? kCopiedFlag : 0);
    return export_as(Versioned{1, 0, nullptr, nullptr, flags, {}}, array);
  }
  if (array.read_only) {
    fail(ErrorKind::Buffer, "a read-only tensor needs max_version=(1, 0) or later, or copy=True");
  }
  return export_as(Unversioned{}, array);
}

Array from_dlpack(py::handle capsule, const Device& device) {
  if (auto* managed = contents<Unversioned>(capsule)) {
    return import_from(capsule, managed, device, false);
  }
  auto* managed = versioned_contents(capsule);
  const bool is_copy = (managed->flags & kCopiedFlag) != 0;
  Array array = import_from(capsule, managed, device, (managed->flags & kReadOnlyFlag) != 0);
  // Whoever asked for a copy expects to write to it.
  return is_copy && array.read_only && device.is_host() ? copy_by_bytes(array) : array;
}

bool dlpack_gives_copy(py::handle capsule, const Device& device) {
  const auto is_misaligned = [&](const OarlockTensor& tensor) {
    const Array array = view_of(tensor, device);
    return !is_aligned(array.data, array.dtype);
  };
  if (auto* managed = contents<Unversioned>(capsule)) return is_misaligned(managed->tensor);
  auto* managed = versioned_contents(capsule);
  return is_misaligned(managed->tensor) || (managed->flags & kCopiedFlag) != 0;
}

}  // namespace oarlock
