#pragma once

#include "support/kernel_table.h"

namespace oarlock_cpu::channels_last {

void add_kernels(KernelTable& table);

}  // namespace oarlock_cpu::channels_last
