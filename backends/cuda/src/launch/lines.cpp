#include "launch/lines.h"

namespace oarlock_cuda {
namespace {

constexpr int kBlocksPerMultiprocessor = 16;
// A second launch costs as much as a lane takes for this many rounds of loads.
constexpr int kRoundsWorthALaunch = 4;

}  // namespace

Lines lines_for(LineLayout layout, int itemsize, int per_lane) {
  const auto [outer, length, inner] = layout.shape;
  Cleared<Lines> lines;
  lines.count = outer * inner;
  lines.length = lines.chunk_length = length;
  lines.inner = divisor_for(inner);
  lines.outer_stride = layout.outer_stride;
  lines.inner_stride = layout.inner_stride;
  lines.step = layout.step;
  lines.chunks = 1;
  lines.lane_bits = std::min(ceil_log2(ceil_div(length, per_lane)), kThreadBits);
  // Neighbouring threads take neighbouring elements: of one line, or else of neighbouring lines.
  const i64 between_lines = std::abs(inner > 1 ? layout.inner_stride : layout.outer_stride);
  if (lines.count > 1 && between_lines < std::abs(layout.step)) {
    constexpr int kCacheLine = 128;
    const i64 side_by_side = std::min<i64>(lines.count, std::max(kCacheLine / itemsize, 32));
    lines.lane_bits = std::min(lines.lane_bits, kThreadBits - ceil_log2(side_by_side));
    lines.lane_shift = kThreadBits - lines.lane_bits;
  }
  return lines;
}

void cut_into_chunks(Lines& lines, const Gpu& gpu, int per_lane) {
  const i64 round = i64{per_lane} << lines.lane_bits;
  const i64 rounds = ceil_div(lines.length, round);
  const i64 blocks = blocks_for(lines);
  const i64 wanted = std::min(rounds, i64{gpu.multiprocessors} * kBlocksPerMultiprocessor / blocks);
  if (rounds <= kRoundsWorthALaunch || wanted < 2) return;
  lines.chunk_length = ceil_div(rounds, wanted) * round;
  lines.chunks = u32(ceil_div(lines.length, lines.chunk_length));
  lines.blocks_per_chunk = u32(blocks);
}

}  // namespace oarlock_cuda
