// What the kernels that take a softmax share.
#pragma once

#include "providers/cpu/simd/math.h"

namespace tercel::cpu {
namespace {

/// e^x for x <= 0. Subnormal results become zero, since they would make later multiplications very slow.
TERCEL_INLINE Floats power_of(Floats x) {
#ifdef __AVX512F__
  constexpr float kLeastNormal = -87;
  return x < kLeastNormal ? Floats{} : exp2_plus(x * kLog2E, -0.0F);
#else
  // The low bits of `rounded` are the exponent field of half the nearest power of two. At the smallest normal
  // power, 2^-126, that field is 0, so the result is zero.
  constexpr float kBiased = kRounder + 126;
  x = max(splat(-126 / kLog2E), x);
  const Floats rounded = fma(x, splat(kLog2E), splat(kBiased));
  return exp2_of_fraction<2>(fma(x, splat(kLog2E), kBiased - rounded)) *
         bits_as<Floats>(bits_as<Ints>(rounded) << 23);
#endif
}

}  // namespace
}  // namespace tercel::cpu
