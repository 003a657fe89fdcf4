// Vectors of float16 in memory, on the sets that convert them.
#pragma once

#include "providers/cpu/simd/simd.h"

namespace tercel::cpu {
namespace {

#if defined(__F16C__) || defined(__aarch64__)
#define TERCEL_CONVERTS_FLOAT16

using Halves = uint16_t __attribute__((vector_size(kVectorBytes / 2)));

#ifdef __aarch64__
TERCEL_INLINE Floats to_floats(Halves x) { return vcvt_f32_f16(bits_as<float16x4_t>(x)); }
TERCEL_INLINE Halves to_halves(Floats x) { return bits_as<Halves>(vcvt_f16_f32(x)); }
#else
using NativeHalves = long long __attribute__((vector_size(sizeof(Halves))));
TERCEL_INLINE Floats to_floats(Halves x) { return TERCEL_X86(cvtph_ps)(bits_as<NativeHalves>(x)); }
TERCEL_INLINE Halves to_halves(Floats x) { return bits_as<Halves>(TERCEL_X86(cvtps_ph)(x, 0)); }
#endif

#endif

}  // namespace
}  // namespace tercel::cpu
