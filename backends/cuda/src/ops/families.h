#pragma once

#include "launch/table.h"

namespace oarlock_cuda {

void add_attention(Table& table);
void add_channel_norms(Table& table);
void add_convolution(Table& table);
void add_creation(Table& table);
void add_elementwise(Table& table);
void add_few_bits(Table& table);
void add_fusion(Table& table);
void add_indexing(Table& table);
void add_integers(Table& table);
void add_linear(Table& table);
void add_matmul(Table& table);
void add_normalisation(Table& table);
void add_pooling(Table& table);
void add_reductions(Table& table);
void add_resizing(Table& table);
void add_rotary(Table& table);
void add_sorting(Table& table);
void add_training(Table& table);

}  // namespace oarlock_cuda
