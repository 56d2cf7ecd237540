#include "ops/families.h"

namespace oarlock_cuda {

void add_images(Table& /*table*/) {}

}  // namespace oarlock_cuda
