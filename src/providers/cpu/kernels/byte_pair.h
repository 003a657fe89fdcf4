#pragma once

#include "providers/cpu/kernels/bytes.h"
#include "providers/cpu/simd/bytes.h"

namespace tercel::cpu {
namespace {

TERCEL_INLINE Bytes combine_pair(const BytePair& pair, Bytes a, Bytes b) {
  Ints steps[4];
  const auto by_phases = [&](const auto& join) {
    TERCEL_UNROLL for (int phase = 0; phase < 4; ++phase) {
      const Floats first = fma(to_floats(phase_of(a, phase)), splat(pair.a_factor), splat(pair.offset));
      steps[phase] = round_to_ints(join(first, to_floats(phase_of(b, phase))));
    }
  };
  if (pair.multiplies) {
    by_phases([&](Floats first, Floats second) { return first * (second + pair.b_term); });
  } else {
    by_phases([&](Floats first, Floats second) { return fma(second, splat(pair.b_term), first); });
  }
  return narrow_phases(steps, pair.zero);
}

}  // namespace
}  // namespace tercel::cpu
