// Reading a small table of 32-bit entries, a vector of indices at a time.
#pragma once

#include "providers/cpu/simd/simd.h"

namespace tercel::cpu {
namespace {

// The entries that one permute chooses among, and the most for which a tree of permutes beats loading each
// lane.
#if defined(__AVX512F__)
constexpr int kPermutedEntries = 32;
constexpr int kMostPermutedEntries = 256;
#elif defined(__AVX2__)
constexpr int kPermutedEntries = 8;
constexpr int kMostPermutedEntries = 64;
#else
constexpr int kPermutedEntries = 1;
constexpr int kMostPermutedEntries = 4;
#endif

/// Lane i is entry `index[i] % kEntries`. kEntries is a power of two, and the table has at least
/// kPermutedEntries.
template <int kEntries, class Entry>
TERCEL_INLINE Ints lookup(const Entry* table, Ints index) {
  if constexpr (kEntries > kMostPermutedEntries) {
    Ints entries;
    TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) entries[i] =
        static_cast<int32_t>(table[index[i] & (kEntries - 1)]);
    return entries;
  } else if constexpr (kEntries > kPermutedEntries) {
    constexpr int kHalf = kEntries / 2;
    const Ints low = lookup<kHalf>(table, index);
    const Ints high = lookup<kHalf>(table + kHalf, index);
    return (index & kHalf) != 0 ? high : low;
  } else {
    index &= kEntries < kPermutedEntries ? kEntries - 1 : -1;
#if defined(__AVX512F__)
    if (kEntries == kLanes)
      return bits_as<Ints>(_mm512_permutexvar_epi32(native(index), load<Native>(table)));
    return bits_as<Ints>(
        _mm512_permutex2var_epi32(load<Native>(table), native(index), load<Native>(table + kLanes)));
#elif defined(__AVX2__)
    return bits_as<Ints>(_mm256_permutevar8x32_epi32(load<Native>(table), native(index)));
#else
    return splat(static_cast<int32_t>(table[0]));
#endif
  }
}

/// Stops the compiler from gathering a loop's scalar loads into vectors, which is slower.
TERCEL_INLINE void keep_scalar([[maybe_unused]] uint64_t& value) {
#ifdef __x86_64__
  asm("" : "+r"(value));
#endif
}

}  // namespace
}  // namespace tercel::cpu
