// Products with weights of a few bits, which are read as they are stored.
#pragma once

#include "loops/gemm.h"

namespace oarlock_cpu {

// The operands of `dequantize_groups`, all contiguous.
struct FewBits {
  int64_t padded_width() const { return groups * group_size; }
  int64_t row_bytes() const { return padded_width() * bits / 8; }
  int middle() const { return 1 << (bits - 1); }

  FewBits from(int64_t row) const {
    FewBits rest = *this;
    rest.codes += row * row_bytes();
    rest.first_group += row * groups;
    rest.rows -= row;
    return rest;
  }

  // Writes the scales of `count` groups, after `skipped`, and prefetches as many again.
  void read_scales(float* target, int64_t count, int64_t skipped = 0) const;
  int zero_point(int64_t group) const {
    return zero_points != nullptr ? zero_points[first_group + group] : middle();
  }
  // Writes the first `count` rows, each with its padding.
  void dequantize(float* target, int64_t count) const;

  const uint8_t* codes;
  const OarlockTensor* scales;
  const uint8_t* zero_points;  // Or null.
  int64_t first_group;         // In the scales and the zero points.
  int64_t rows;
  int64_t groups;
  int64_t group_size;
  int bits;
};

// The weight gives some columns of the output of `product`, whose `b` is not read.
struct FewBitProduct {
  FewBits weight;
  Product<float> product;
};

// The products share their `a`, which is contiguous. With `rounds_a` they may take it as int16.
int32_t multiply_few_bits(const OarlockCall* call, const FewBitProduct* products, int64_t count,
                          bool rounds_a);

// Each row of `a` as int16, padded with zeros, and the size of its steps.
struct RoundedRows {
  const int16_t* codes;
  const float* steps;
};

// The part of `multiply_few_bits` that is for a few rows, where memory sets the pace.
int32_t multiply_few_rows(const OarlockCall* call, const FewBitProduct* products, int64_t count,
                          RoundedRows a);

// Calls `visit(std::integral_constant<int, bits>())`.
template <class Visit>
auto with_bits(int bits, Visit visit) {
  if (bits == 8) return visit(std::integral_constant<int, 8>());
  if (bits == 4) return visit(std::integral_constant<int, 4>());
  return visit(std::integral_constant<int, 2>());
}

// Runs `body(product, block, worker)` for as many blocks of `columns` as each has, in one loop.
template <class Body>
void for_each_block(const OarlockCall* call, const FewBitProduct* products, int64_t count,
                    int64_t columns, int64_t work, Body body) {
  const auto blocks_of = [&](int64_t i) { return ceil_div(products[i].weight.rows, columns); };
  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i) total += blocks_of(i);
  parallel_each(call, total, work, [&](int64_t block, int worker) {
    int64_t i = 0;
    for (; block >= blocks_of(i); ++i) block -= blocks_of(i);
    body(products[i], block, worker);
  });
}

}  // namespace oarlock_cpu
