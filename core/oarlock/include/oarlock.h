/* The C ABI between oarlock and native kernels. Compiles as C99 and as C++.
 *
 * A kernel library exports `oarlock_library` and links against nothing: all that it needs from
 * oarlock arrives in the call. Structs that begin with `size` only ever grow, so compare `size`
 * with `offsetof` before reading a field that a later ABI added. The other structs never change.
 */
#ifndef OARLOCK_H
#define OARLOCK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OARLOCK_ABI_VERSION 1
#define OARLOCK_MAX_RANK 64
#define OARLOCK_EXPORT __attribute__((visibility("default")))

/* Tensors. These structs and codes are laid out as DLPack's DLDevice, DLDataType and DLTensor. */

enum { OARLOCK_DEVICE_CPU = 1, OARLOCK_DEVICE_CUDA = 2, OARLOCK_DEVICE_OTHER = 12 };

enum {
  OARLOCK_TYPE_INT = 0,
  OARLOCK_TYPE_UINT = 1,
  OARLOCK_TYPE_FLOAT = 2,
  OARLOCK_TYPE_BFLOAT = 4,
  OARLOCK_TYPE_COMPLEX = 5,
  OARLOCK_TYPE_BOOL = 6
};

typedef struct OarlockDevice {
  int32_t type;
  int32_t index;
} OarlockDevice;

typedef struct OarlockDType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes; /* Always 1. */
} OarlockDType;

typedef struct OarlockTensor {
  void* data; /* The element at index zero. Aligned for the dtype, and no further. */
  OarlockDevice device;
  int32_t ndim; /* 0 to OARLOCK_MAX_RANK. */
  OarlockDType dtype;
  const int64_t* shape;
  const int64_t* strides; /* In elements, never NULL. May be negative or zero. */
  uint64_t byte_offset;   /* Always 0 in a call. */
} OarlockTensor;

/* Attributes: the arguments of an op that are not tensors. */

enum {
  OARLOCK_ATTRIBUTE_NONE = 0,
  OARLOCK_ATTRIBUTE_BOOL = 1,  /* `integer` is 0 or 1. */
  OARLOCK_ATTRIBUTE_INT = 2,   /* `integer`; `real` holds the nearest double. */
  OARLOCK_ATTRIBUTE_FLOAT = 3, /* `real`. */
  OARLOCK_ATTRIBUTE_INTS = 4,  /* `integers[0]` to `integers[count - 1]`. */
  OARLOCK_ATTRIBUTE_DTYPE = 5, /* `dtype`. */
  OARLOCK_ATTRIBUTE_STRING = 6 /* `string`: `count` bytes of UTF-8, none zero, and then a zero. */
};

typedef struct OarlockAttribute {
  size_t size;
  const char* name;
  int32_t kind;
  OarlockDType dtype;
  int64_t integer;
  double real;
  const int64_t* integers;
  int64_t count;
  const char* string; /* Read it only if `kind` is OARLOCK_ATTRIBUTE_STRING. */
} OarlockAttribute;

/* Calls. */

/* Each kind raises the Python exception of the same name. */
enum {
  OARLOCK_OK = 0,
  OARLOCK_RUNTIME_ERROR = 1,
  OARLOCK_VALUE_ERROR = 2,
  OARLOCK_INDEX_ERROR = 3,
  OARLOCK_ZERO_DIVISION_ERROR = 4,
  OARLOCK_MEMORY_ERROR = 5,
  OARLOCK_LINALG_ERROR = 6 /* NumPy's LinAlgError. */
};

typedef struct OarlockCall OarlockCall;

/* Handles items `begin` to `end - 1`. `worker` is below the call's `num_threads`, and no two
 * bodies of one loop run at once with the same value, so it can index scratch memory. */
typedef void (*OarlockLoopBody)(void* context, int64_t begin, int64_t end, int32_t worker);

typedef void (*OarlockFill)(void* context, void* memory);

/* Writes every element of `input` again, from what `fill` made of them. */
typedef void (*OarlockUnpack)(const OarlockTensor* input, const void* form);

typedef struct OarlockHost {
  size_t size;
  /* Covers 0 to `count - 1` with ranges that start at multiples of `grain`, and returns when all
   * have run. They may run on any thread, in any order, or as one range. */
  void (*parallel_for)(const OarlockCall* call, int64_t count, int64_t grain, OarlockLoopBody body,
                       void* context);
  /* Host memory, aligned to 64 bytes, that lives until the kernel returns. NULL if there is none,
   * in which case the call has failed with OARLOCK_MEMORY_ERROR. */
  void* (*scratch)(const OarlockCall* call, size_t bytes);
  /* Fails the call and returns `kind`. The message is copied, and the first failure wins. */
  int32_t (*fail)(const OarlockCall* call, int32_t kind, const char* message);
  /* What a kernel works out from one input alone, such as packed weights, kept from call to call
   * while that input is unchanged. `tag` names the form: one of your choice for each way of filling
   * it. `fill` gets host memory, aligned to 64 bytes, and runs only if none is kept yet. NULL, with
   * no failure, unless the input is a constant or a weight of a plan. Not for a loop body. */
  const void* (*kept)(const OarlockCall* call, int32_t input, const char* tag, size_t bytes,
                      OarlockFill fill, void* context);
  /* As `kept`, in the memory of the call's device, where `fill` may queue its work. Also NULL if
   * the device is full. Check that `size` reaches past it: the first release's does not. */
  const void* (*kept_on_device)(const OarlockCall* call, int32_t input, const char* tag,
                                size_t bytes, OarlockFill fill, void* context);
  /* As `kept`, for a form that holds all of the input. If only plans can reach that input, its own
   * memory is then given up, and `unpack` runs, on any thread, if it is needed again. So a kernel
   * that ever calls this for an input must, in all its calls, call `restore` before it reads that
   * input anywhere but in a `fill`. Check that `size` reaches past these two. */
  const void* (*packed)(const OarlockCall* call, int32_t input, const char* tag, size_t bytes,
                        OarlockFill fill, void* context, OarlockUnpack unpack);
  /* Returns OARLOCK_OK, or else the call has failed with OARLOCK_MEMORY_ERROR. */
  int32_t (*restore)(const OarlockCall* call, int32_t input);
} OarlockHost; /* A loop body may call the first three. */

/* Arguments arrive validated, promoted and broadcast, in the order of the op's declaration, with
 * axes made non-negative. An operand that is declared to keep its own dtype is not converted.
 * Outputs are allocated, not empty, and C-contiguous unless a flag says otherwise; inputs may be
 * empty. Of an op's several outputs, all but one may be empty.
 * Kernels may run on several threads at once, with or without the GIL. A kernel for a device
 * queues its work on `stream` and need not wait for it. */
struct OarlockCall {
  size_t size;
  const OarlockHost* host;
  const void* user_data; /* From the kernel's OarlockKernel. */
  void* stream;          /* What the place's `open` or `capture` gave. NULL on the CPU. */
  /* Read-only. An omitted operand is NULL; a list of tensors takes one entry for each. */
  const OarlockTensor* const* inputs;
  const OarlockTensor* const* outputs;
  const OarlockAttribute* const* attributes;
  int32_t num_inputs;
  int32_t num_outputs;
  int32_t num_attributes;
  int32_t num_threads;
};

/* Registration. */

enum {
  /* Inputs may have any strides, and may overlap each other. Without this flag they are made
   * C-contiguous first. A `clone` kernel with it must also honour the strides of its output. */
  OARLOCK_KERNEL_STRIDED = 1,
  /* The output may be the very memory of an input, element for element, as in `x += y`. Only for
   * kernels that allow for that, as elementwise ones do, and cannot fail once they have begun to
   * write. */
  OARLOCK_KERNEL_IN_PLACE = 2,
  /* For a device: an input that was a Python scalar may stay in host memory, as one element whose
   * `device` is the CPU. Read it before returning. Without this flag it is uploaded first. */
  OARLOCK_KERNEL_HOST_SCALARS = 4,
  /* Bool inputs may hold any nonzero byte for true. Without this flag they hold only 0 and 1, for
   * which memory that another library shares is scanned first. Either way, write only 0 and 1. */
  OARLOCK_KERNEL_BOOL_BYTES = 8,
  /* For a device that can `capture`: all that the kernel does is to queue work on the call's
   * `stream`, and that work depends only on the call's shapes, addresses, attributes and host
   * scalars. So doing the work again is as good as calling the kernel again. */
  OARLOCK_KERNEL_REPLAYABLE = 16,
  /* With OARLOCK_KERNEL_IN_PLACE: the output may have any strides, as that of `clone` may. So a
   * write to a view needs no copy. */
  OARLOCK_KERNEL_STRIDED_OUTPUT = 32
};

typedef struct OarlockKernel {
  size_t size;
  const char* op;    /* Such as "add". */
  const char* dtype; /* Such as "float32": the dtype of the promoted operands. */
  uint32_t flags;
  /* Returns OARLOCK_OK, or what `fail` returned. */
  int32_t (*run)(const OarlockCall* call);
  /* Optional. Returns NULL to take the call, or a static string that says why not. It sees shapes,
   * strides, dtypes and attributes; every `data` is NULL. */
  const char* (*decline)(const OarlockCall* call);
  const void* user_data;
} OarlockKernel;

typedef struct OarlockError {
  char message[512];
} OarlockError;

/* Calls kernels with the given `stream`. Returns OARLOCK_OK, or the status of one that failed. */
typedef int32_t (*OarlockQueue)(void* context, void* stream);

/* A kind of memory other than the host's. Each function takes `user_data` and a device's number,
 * and returns OARLOCK_OK or else a kind of error, with a message in `error`. They may run on
 * several threads at once, with or without the GIL. Work on one device runs in the order of these
 * calls and its kernels'. `bytes` is never 0. */
typedef struct OarlockPlace {
  size_t size;
  int32_t device_type; /* DLPack's number for it, or OARLOCK_DEVICE_OTHER. */
  void* user_data;
  /* Comes before any other use of a device, and may come again. OARLOCK_VALUE_ERROR means that
   * there is no such device. */
  int32_t (*open)(void* user_data, int32_t device, void** stream, OarlockError* error);
  /* Gives an address that is aligned to 16 bytes. oarlock adds offsets, and never reads it. */
  int32_t (*allocate)(void* user_data, int32_t device, size_t bytes, void** data,
                      OarlockError* error);
  /* Queued work may still use the memory. */
  void (*free)(void* user_data, int32_t device, void* data, size_t bytes);
  /* Each has finished with the host's memory when it returns. */
  int32_t (*upload)(void* user_data, int32_t device, void* target, const void* source, size_t bytes,
                    OarlockError* error);
  int32_t (*download)(void* user_data, int32_t device, void* target, const void* source,
                      size_t bytes, OarlockError* error);
  /* Waits for all work on the device, other libraries' included. */
  int32_t (*synchronize)(void* user_data, int32_t device, OarlockError* error);
  /* Optional. Follows `download` and `synchronize`, to report what a queued kernel found wrong. */
  int32_t (*check)(void* user_data, int32_t device, OarlockError* error);
  /* Optional. Makes the `stream` given to `__dlpack__` wait for the work queued so far. Without
   * it, an export synchronizes. */
  int32_t (*lead)(void* user_data, int32_t device, void* stream, OarlockError* error);
  /* Optional, with the next two. Calls `queue` once, on this thread and without the GIL, and gives
   * a `graph` of the work that it queued, none of which runs yet. If either fails, the device must
   * be left as it was: the plan then goes on calling its kernels. */
  int32_t (*capture)(void* user_data, int32_t device, OarlockQueue queue, void* context,
                     void** graph, OarlockError* error);
  /* Queues all the work of a graph. */
  int32_t (*replay)(void* user_data, int32_t device, void* graph, OarlockError* error);
  /* A replay of it may still be queued. */
  void (*discard)(void* user_data, int32_t device, void* graph);
} OarlockPlace;

typedef struct OarlockLibrary {
  size_t size;
  int32_t abi_version; /* OARLOCK_ABI_VERSION. */
  int32_t num_kernels;
  const OarlockKernel* kernels; /* An array that outlives every call. */
  const OarlockPlace* place;    /* Set if the library provides its backend's kind of place. */
} OarlockLibrary;

OARLOCK_EXPORT const OarlockLibrary* oarlock_library(void);

#ifdef __cplusplus
}
#endif

#endif /* OARLOCK_H */
