// Convolution along a line, with a strip of outputs in registers.
#pragma once

#include "providers/cpu/gemm/epilogue.simd.h"
#include "providers/cpu/simd/simd.h"

namespace tercel::cpu {
namespace {

TERCEL_INLINE Floats add_products(Floats sums, Floats a, Floats b) { return fma(a, b, sums); }
TERCEL_INLINE Ints add_products(Ints sums, Int16s a, Int16s b) { return dot_int16(sums, a, b); }

/// Advances a pointer by bytes. The empty asm stops the compiler from keeping an offset for each pixel on the
/// stack.
template <class T>
TERCEL_INLINE void advance(T*& pointer, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
  pointer = reinterpret_cast<T*>(reinterpret_cast<Byte*>(pointer) + bytes);
  asm volatile("" : "+r"(pointer));
}

/// Converts floats to bytes. The empty asm makes the compiler add the result as it is, which takes half as
/// long as a scaled addition.
TERCEL_INLINE int64_t bytes_of(int64_t floats) {
  int64_t bytes = 4 * floats;
  asm("" : "+r"(bytes));
  return bytes;
}

/// Output i gains tap k times input i * kStride + k * kTapStride. Each input is asked for once, in order:
/// with_input(x, use) calls use(value), unless x is padding.
template <int kStride, int kTapStride, class Sums, int kStrip, class Words, int kTaps, class Source>
TERCEL_INLINE void slide(Sums (&sums)[kStrip], const Words (&taps)[kTaps], const Source& with_input) {
  _Pragma("GCC unroll 128") for (int x = 0; x <= (kStrip - 1) * kStride + (kTaps - 1) * kTapStride; ++x) {
    with_input(x, [&](Words value) __attribute__((always_inline)) {
      TERCEL_UNROLL for (int k = 0; k < kTaps; ++k) {
        const int start = x - k * kTapStride;
        if (start >= 0 && start % kStride == 0 && start / kStride < kStrip)
          settle(sums[start / kStride] = add_products(sums[start / kStride], value, taps[k]));
      }
    });
  }
}

/// Stores the first `lanes` of the first `pixels`; either may be more than there are.
template <int kStrip>
TERCEL_INLINE void store_strip(const Floats (&values)[kStrip], Pitched<float> output, int64_t pixels,
                               int64_t lanes) {
  const int64_t pitch = bytes_of(output.pitch);
  const auto store_each = [&](int64_t count, int64_t some) __attribute__((always_inline)) {
    float* to = output.data;
    TERCEL_UNROLL for (int i = 0; i < kStrip; ++i, advance(to, pitch)) {
      if (i < count) store_some(to, values[i], some);
    }
  };
  pixels >= kStrip&& lanes >= kLanes ? store_each(kStrip, kLanes) : store_each(pixels, lanes);
}

}  // namespace
}  // namespace tercel::cpu
