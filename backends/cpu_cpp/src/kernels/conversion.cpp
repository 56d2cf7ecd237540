#include "loops/conversion.h"

#include "kernels/families.h"

namespace oarlock_cpu {
namespace {

int32_t clone(const OarlockCall* call) {
  copy_tensor(call, *call->outputs[0], *call->inputs[0]);
  return OARLOCK_OK;
}

int32_t astype(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const OarlockTensor& output = *call->outputs[0];
  if (is_same_dtype(x.dtype, output.dtype)) {
    copy_values(call, output, x);
  } else {
    run_map(call, conversion_map(x.dtype, output.dtype), output, {&x});
  }
  return OARLOCK_OK;
}

}  // namespace

void add_conversion(KernelTable& table) {
  table.add_for_all("clone", OARLOCK_KERNEL_STRIDED, clone);
  table.add_for_all("astype", OARLOCK_KERNEL_STRIDED | OARLOCK_KERNEL_BOOL_BYTES, astype);
}

}  // namespace oarlock_cpu
