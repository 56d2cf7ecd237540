#include "ops/families.h"

namespace oarlock_cuda {

void add_blocks(Table& /*table*/) {}

}  // namespace oarlock_cuda
