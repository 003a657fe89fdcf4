#include "providers/cpu/kernels/tile.h"

namespace tercel::cpu {
namespace {

/// Two 16-bit integers a word. Sums wrap, so the paired form is exact as long as two elements add up within
/// int16.
struct ShortArithmetic {
  using Sums = Ints;
  using Words = Shorts;
  TERCEL_INLINE static Shorts spread(const std::byte* word) {
    return bits_as<Shorts>(splat(load<int32_t>(word)));
  }
  TERCEL_INLINE static Ints add_products(Ints sums, Shorts a, Shorts b) { return dot_shorts(sums, a, b); }
  TERCEL_INLINE static Floats to_floats(Ints sums) { return cpu::to_floats(sums); }
};

}  // namespace

template <>
const ShortDotKernels& compiled<ShortDotKernels, kIsa>() {
#ifdef __aarch64__
  constexpr bool kFast = false;
#else
  constexpr bool kFast = true;
#endif
  static constexpr ShortDotKernels table = {make_tiles<ShortArithmetic, false, 1>(),
                                            make_tiles<ShortArithmetic, true>(), kFast};
  return table;
}

}  // namespace tercel::cpu
