// Finding the host's build of a kernel, or making one.
//
// STANDIN_KERNELS lists libraries of kernels; the first that has one is used. Any other kernel is
// compiled by the command STANDIN_COMPILER, and kept under STANDIN_BUILT in its header's folder.
#pragma once

#include "block.h"

// `launcher` is any address in the backend's launch library, which knows the kernel's source.
// Null if there is no such kernel, or it does not compile.
const HostKernel* find_kernel(const char* name, const void* launcher);
