// The families of kernels that rearrange or transform whole arrays.
#pragma once

#include "support/kernel_table.h"

namespace oarlock_cpu {

void add_fourier(KernelTable& table);
void add_gathering(KernelTable& table);
void add_triangle(KernelTable& table);

}  // namespace oarlock_cpu
