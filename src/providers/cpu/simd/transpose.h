#pragma once

#include "providers/cpu/simd/simd.h"

namespace tercel::cpu {
namespace {

/// Alternates the lanes of a and b, from their low halves or their high ones.
template <int kHalf>
TERCEL_INLINE Floats zip(Floats a, Floats b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

TERCEL_INLINE void transpose(Floats (&rows)[kLanes]) {
  TERCEL_UNROLL for (int round = 1; round < kLanes; round *= 2) {
    Floats zipped[kLanes];
    TERCEL_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = zip<0>(rows[i], rows[i + kLanes / 2]);
      zipped[2 * i + 1] = zip<1>(rows[i], rows[i + kLanes / 2]);
    }
    TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

}  // namespace
}  // namespace tercel::cpu
