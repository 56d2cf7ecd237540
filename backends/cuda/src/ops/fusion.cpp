#include "ops/families.h"

namespace oarlock_cuda {

void add_fusion(Table& /*table*/) {}

}  // namespace oarlock_cuda
