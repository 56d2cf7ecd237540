#include "kernels/families.h"

const OarlockLibrary* oarlock_library() {
  using namespace oarlock_cpu;
  // Never destroyed: a kernel may still be running on a daemon thread at exit.
  static const OarlockLibrary library = [] {
    auto* table = new KernelTable;
    for (const auto add_family : {add_arithmetic,  add_attention,     add_attention_gradient,
                                  add_batch_norm,  add_complex_maths, add_conversion,
                                  add_convolution, add_creation,      add_fourier,
                                  add_gathering,   add_indexing,      add_logic,
                                  add_maths,       add_matmul,        add_normalisation,
                                  add_padding,     add_pooling,       add_quantized,
                                  add_random,      add_ranking,       add_recurrence,
                                  add_reductions,  add_resampling,    add_rotary,
                                  add_scans,       add_searching,     add_sorting,
                                  add_training,    add_triangle,      add_complex_matmul,
                                  add_fused_map,   add_half_precision}) {
      add_family(*table);
    }
    return OarlockLibrary{sizeof(OarlockLibrary), OARLOCK_ABI_VERSION,
                          int32_t(table->kernels.size()), table->kernels.data(), nullptr};
  }();
  return &library;
}
