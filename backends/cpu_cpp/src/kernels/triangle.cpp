#include "kernels/families.h"
#include "support/call.h"
#include "support/copy_bytes.h"

namespace oarlock_cpu {
namespace {

int32_t triangle(const OarlockCall* call) {
  const OarlockTensor& x = *call->inputs[0];
  const int64_t rows = x.shape[x.ndim - 2];
  const int64_t columns = x.shape[x.ndim - 1];
  const int64_t k = std::clamp(attribute(call, "k").integer, -rows, columns);
  const bool is_upper = attribute(call, "upper").integer != 0;
  const int64_t width = columns * itemsize_of(x);
  parallel_each(call, size_of(x) / columns, 32 + width / 4, [&](int64_t line, int /*worker*/) {
    const int64_t edge = line % rows + k + (is_upper ? 0 : 1);
    const int64_t cut = std::clamp<int64_t>(edge, 0, columns) * itemsize_of(x);
    const int64_t kept = line * width + (is_upper ? cut : 0);
    char* const output = data_of<char>(call->outputs[0]);
    copy_bytes(output + kept, data_of<char>(&x) + kept, is_upper ? width - cut : cut);
    std::memset(output + line * width + (is_upper ? 0 : cut), 0, is_upper ? cut : width - cut);
  });
  return OARLOCK_OK;
}

}  // namespace

void add_triangle(KernelTable& table) { table.add_for_all("triangle", 0, triangle); }

}  // namespace oarlock_cpu
