#include "ops/families.h"

namespace oarlock_cuda {

void add_training(Table& /*table*/) {}

}  // namespace oarlock_cuda
