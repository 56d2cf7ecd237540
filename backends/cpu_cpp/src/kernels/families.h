#pragma once

#include "support/kernel_table.h"

namespace oarlock_cpu {

void add_arithmetic(KernelTable& table);
void add_attention(KernelTable& table);
void add_attention_gradient(KernelTable& table);
void add_batch_norm(KernelTable& table);
void add_complex_maths(KernelTable& table);
void add_conversion(KernelTable& table);
void add_convolution(KernelTable& table);
void add_creation(KernelTable& table);
void add_fourier(KernelTable& table);
void add_gathering(KernelTable& table);
void add_indexing(KernelTable& table);
void add_logic(KernelTable& table);
void add_maths(KernelTable& table);
void add_matmul(KernelTable& table);
void add_normalisation(KernelTable& table);
void add_padding(KernelTable& table);
void add_pooling(KernelTable& table);
void add_quantized(KernelTable& table);
void add_random(KernelTable& table);
void add_ranking(KernelTable& table);
void add_recurrence(KernelTable& table);
void add_reductions(KernelTable& table);
void add_resampling(KernelTable& table);
void add_rotary(KernelTable& table);
void add_scans(KernelTable& table);
void add_searching(KernelTable& table);
void add_sorting(KernelTable& table);
void add_training(KernelTable& table);
void add_triangle(KernelTable& table);

// Builds on the real kernels of `matmul`.
void add_complex_matmul(KernelTable& table);
// Keeps a pointer to the table, in which it finds the kernels of its stages.
void add_fused_map(KernelTable& table);
// Must come last: it builds on the others' float32 kernels, and keeps pointers to them.
void add_half_precision(KernelTable& table);

}  // namespace oarlock_cpu
