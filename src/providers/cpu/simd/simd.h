// Vectors as wide as the instruction set that this file is compiled for. Only kernels include it.
//
// Arithmetic, comparisons and `mask ? a : b` come from the compiler's vector extensions. Each set's header
// adds the few operations that those cannot express. Everything is in an unnamed namespace, so that no two
// sets share code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "providers/cpu/machine/isa.h"

#define TERCEL_INLINE [[gnu::always_inline]] inline
/// The same for a lambda, after its parameters.
#define TERCEL_INLINED __attribute__((always_inline))
#define TERCEL_UNROLL _Pragma("GCC unroll 64")

namespace tercel::cpu {
namespace {

constexpr Isa kIsa = Isa::TERCEL_ISA;

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kVectorBytes = 4 * kLanes;

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(kVectorBytes)));
/// Also what comparing Floats gives: all ones where true.
using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using Int16s = int16_t __attribute__((vector_size(kVectorBytes)));

template <class To, class From>
TERCEL_INLINE To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

/// Loads from an address of any alignment.
template <class Vector = Floats>
TERCEL_INLINE Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
TERCEL_INLINE void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

TERCEL_INLINE Floats splat(float value) { return value - Floats{}; }
TERCEL_INLINE Ints splat(int32_t value) { return value - Ints{}; }

/// These give `b` if either is NaN, as x86 does: put the value whose NaN must survive last.
template <class T>
TERCEL_INLINE constexpr T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
TERCEL_INLINE constexpr T max(T a, T b) {
  return a > b ? a : b;
}

/// Has the value computed here, in order with other such values. On x86, what the compiler would move or
/// regroup spills a kernel's sums.
template <class Vector>
TERCEL_INLINE void settle([[maybe_unused]] Vector& value) {
#ifdef __x86_64__
  asm volatile("" : "+v"(value));
#endif
}

TERCEL_INLINE Floats abs(Floats x) { return bits_as<Floats>(bits_as<Ints>(x) & INT32_MAX); }
TERCEL_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

/// Lane i of the result is lane index(i) of `a` followed by `b`.
template <class Vector, class Index>
TERCEL_INLINE Vector shuffle(Vector a, Vector b, Index /*index*/) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, Index{}(kLane)...);
  }(std::make_integer_sequence<int, sizeof a / sizeof a[0]>{});
}

/// Lane i of the result is lane `i ^ kDistance`.
template <int kDistance, class Vector>
TERCEL_INLINE Vector swap_lanes(Vector x) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(x, x, (kLane ^ kDistance)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

/// Combines all lanes, leaving the result in each.
template <int kDistance = kLanes / 2, class Vector, class Combine>
TERCEL_INLINE Vector fold_lanes(Vector x, Combine combine) {
  x = combine(x, swap_lanes<kDistance>(x));
  if constexpr (kDistance > 1) x = fold_lanes<kDistance / 2>(x, combine);
  return x;
}

template <class Vector>
TERCEL_INLINE auto sum_of_lanes(Vector x) {
  return fold_lanes(x, [](Vector a, Vector b) { return a + b; })[0];
}

template <class Vector>
TERCEL_INLINE auto max_of_lanes(Vector x) {
  return fold_lanes(x, [](Vector a, Vector b) { return max(a, b); })[0];
}

/// 0, 1, 2, ...
TERCEL_INLINE Ints lane_indices() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Ints{kLane...};
  }(std::make_integer_sequence<int, kLanes>{});
}

/// Lane r of the result combines all the lanes of vector r % kCount. The vectors share most of the shuffles.
template <int kBit = 1, int kCount, class Vector, class Combine>
TERCEL_INLINE Vector fold_each(const Vector (&vectors)[kCount], Combine combine) {
  if constexpr (kBit == kLanes) {
    return vectors[0];
  } else {
    constexpr auto kBlend = [](int lane) { return lane + (lane & kBit ? kLanes : 0); };
    Vector merged[(kCount + 1) / 2];
    TERCEL_UNROLL for (int i = 0; i < kCount; i += 2) {
      const Vector a = vectors[i], b = vectors[(i + 1) % kCount];
      merged[i / 2] = combine(shuffle(a, b, kBlend), swap_lanes<kBit>(shuffle(b, a, kBlend)));
    }
    return fold_each<2 * kBit>(merged, combine);
  }
}

[[maybe_unused]] constexpr auto kAdd = [](auto a, auto b) { return a + b; };

}  // namespace
}  // namespace tercel::cpu

// Each of these defines:
//   fma(a, b, c)              a * b + c, rounded once where the set can
//   sqrt(x)
//   round_to_ints(x)          to nearest, ties to even; x must fit
//   any(mask)
//   lane_bits(mask)           a bit for each lane
//   load_part(from, count)    the first `count` lanes, then zeros; 0 < count < kLanes, and no more is touched
//   store_part(to, x, count)
//   dot_int16(sums, a, b)     adds to each lane the two products of its 16-bit halves
//   pack_int16(a, b)          the lanes of a, then of b; they must fit
#ifdef __x86_64__
#include "providers/cpu/simd/x86.h"
#elif defined(__wasm_simd128__)
#include "providers/cpu/simd/wasm.h"
#else
#include "providers/cpu/simd/portable.h"
#endif

namespace tercel::cpu {
namespace {

/// For the tail of a row: `count` is positive, and may be more than a vector.
TERCEL_INLINE Floats load_some(const float* from, int64_t count) {
  return count >= kLanes ? load(from) : load_part(from, static_cast<int>(count));
}

TERCEL_INLINE void store_some(float* to, Floats x, int64_t count) {
  count >= kLanes ? store(to, x) : store_part(to, x, static_cast<int>(count));
}

/// Calls body(index, count) along a row. `count` is the constant kWidth but for a last, shorter piece.
template <int kWidth, class Body>
TERCEL_INLINE void for_pieces(int64_t length, const Body& body) {
  int64_t index = 0;
  for (; index + kWidth <= length; index += kWidth) body(index, std::integral_constant<int64_t, kWidth>{});
  if (index < length) body(index, (length - index) & (kWidth - 1));
}

/// Calls body(row, vector) for a tile of registers.
template <int kRows, int kVectors>
TERCEL_INLINE void each_vector(const auto& body) {
  TERCEL_UNROLL for (int i = 0; i < kRows * kVectors; ++i) body(i / kVectors, i % kVectors);
}

TERCEL_INLINE void for_vectors(int64_t length, const auto& body) { for_pieces<kLanes>(length, body); }

}  // namespace
}  // namespace tercel::cpu
