#include "providers/cpu/kernels/blend.h"

#include "providers/cpu/simd/simd.h"

namespace tercel::cpu {
namespace {

template <int kVectors>
TERCEL_INLINE void blend_channels(const BlendLine& line, int64_t x, int64_t first, int64_t count) {
  Floats sums[kVectors];
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
    sums[v] = line.bias ? load_some(line.bias + first + v * kLanes, count) : Floats{};
  }
  for (const Term* down = line.down; down != line.down + line.down_count; ++down) {
    for (int64_t term = line.starts[x]; term < line.starts[x + 1]; ++term) {
      const float* from = line.input + down->offset + line.across[term].offset + first;
      const Floats weight = splat(down->weight * line.across[term].weight);
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = fma(load_some(from + v * kLanes, count), weight, sums[v]);
      }
    }
  }
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
    store_some(line.output.at(x, first + v * kLanes), sums[v], count);
  }
}

void blend(const BlendLine& given) {
  const BlendLine line = given;
  for (int64_t x = 0; x < line.pixels; ++x) {
    int64_t c = 0;
    for (; c + 4 * kLanes <= line.channels; c += 4 * kLanes) blend_channels<4>(line, x, c, kLanes);
    for (; c + 2 * kLanes <= line.channels; c += 2 * kLanes) blend_channels<2>(line, x, c, kLanes);
    for (; c < line.channels; c += kLanes) blend_channels<1>(line, x, c, line.channels - c);
  }
}

}  // namespace

template <>
const BlendKernels& compiled<BlendKernels, kIsa>() {
  static constexpr BlendKernels table = {blend};
  return table;
}

}  // namespace tercel::cpu
