#include "products/bfloats.h"

#include <atomic>

#include "products/word_gemm.h"

namespace oarlock_cpu {
namespace {

// With fewer, memory sets the pace.
constexpr int64_t kFewestRows = 16;

// Returns whether nothing was lost.
bool narrow_row(uint16_t* __restrict target, const float* __restrict row, int64_t length) {
  uint32_t lost = 0;
  for (int64_t k = 0; k < length; ++k) {
    const auto bits = bit_cast<uint32_t>(row[k]);
    lost |= bits & ((bits & 0x7f800000) != 0 ? 0xffff : 0x7fffff);
    target[k] = uint16_t(bits >> 16);
  }
  if (length % 2 != 0) target[length] = 0;
  return lost == 0;
}

}  // namespace

std::optional<int32_t> try_as_bfloats(const OarlockCall* call, const Product<float>* products,
                                      int32_t count) {
  const Product<float>& first = *products;
  const auto suits = [](const Product<float>& product) {
    return product.half_b.is_bfloat && product.columns >= kWordPanel;
  };
  if (!std::all_of(products, products + count, suits) || first.rows < kFewestRows ||
      first.depth == 0 || first.a.column_stride != 1 || bfloat16_loop() == nullptr) {
    return std::nullopt;
  }
  const int64_t depth = ceil_div(first.depth, 2);
  auto* const a = scratch<int32_t>(call, first.rows * depth);
  if (a == nullptr) return OARLOCK_MEMORY_ERROR;
  std::atomic<bool> is_exact = true;
  parallel_each(call, first.rows, first.depth, [&](int64_t row, int /*worker*/) {
    auto* const target = reinterpret_cast<uint16_t*>(a + row * depth);
    if (is_exact && !narrow_row(target, first.a.at(row, 0), first.depth)) is_exact = false;
  });
  if (!is_exact) return std::nullopt;

  int32_t status = OARLOCK_OK;
  for (int32_t i = 0; i < count && status == OARLOCK_OK; ++i) {
    const Product<float>& product = products[i];
    const auto panel_at = [&](int64_t column, int32_t* room) {
      pack_words(room, product.half_b.bits.from(0, column), product.depth,
                 std::min(kWordPanel, product.columns - column));
      return WordPanel{room};
    };
    const auto results_at = [](int64_t /*column*/, auto /*at*/) {
      return [](int64_t /*row*/, Words totals) { return as_floats(totals); };
    };
    status = multiply_words(call, product, bfloat16_loop(), a, depth, depth * kWordPanel, panel_at,
                            results_at);
  }
  return status;
}

}  // namespace oarlock_cpu
