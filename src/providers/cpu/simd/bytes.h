// Vectors of bytes: partial access, narrowing, interleaving and tables.
#pragma once

#include "providers/cpu/simd/simd.h"

namespace tercel::cpu {
namespace {

using Bytes = uint8_t __attribute__((vector_size(kVectorBytes)));
using Words = uint32_t __attribute__((vector_size(kVectorBytes)));

/// Copies fewer than kWidth bytes, without a call to memcpy.
template <int kWidth>
TERCEL_INLINE void copy_few(uint8_t* to, const uint8_t* from, int64_t count) {
  TERCEL_UNROLL for (int piece = 16; piece > 0; piece /= 2) {
    if (piece >= kWidth || !(count & piece)) continue;
    std::memcpy(to, from, piece);
    to += piece;
    from += piece;
  }
}

/// Puts `count` bytes and then zeros into piece number `index` of `x`.
template <int kWidth = kVectorBytes>
TERCEL_INLINE Bytes load_bytes(const uint8_t* from, int64_t count, int index = 0, Bytes x = Bytes{}) {
  uint8_t* piece = reinterpret_cast<uint8_t*>(&x) + index * kWidth;
#ifdef __AVX512F__
  const uint64_t mask = _bzhi_u64(~0ULL, count);
  if constexpr (kWidth == 16) store(piece, _mm_maskz_loadu_epi8(mask, from));
  if constexpr (kWidth == 32) store(piece, _mm256_maskz_loadu_epi8(mask, from));
  if constexpr (kWidth > 32) store(piece, _mm512_maskz_loadu_epi8(mask, from));
#else
  uint8_t padded[kWidth] = {};
  if (count >= kWidth) {
    std::memcpy(padded, from, kWidth);
  } else if (kWidth == 32 && count % 4 == 0) {
    return bits_as<Bytes>(load_part(reinterpret_cast<const float*>(from), static_cast<int>(count / 4)));
#ifdef __AVX2__
  } else if (kWidth == 16 && count % 4 == 0) {
    const __m128i mask =
        _mm_cmpgt_epi32(_mm_set1_epi32(static_cast<int>(count)), _mm_setr_epi32(0, 4, 8, 12));
    store(padded, _mm_maskload_epi32(reinterpret_cast<const int*>(from), mask));
#endif
  } else {
    copy_few<kWidth>(padded, from, count);
  }
  std::memcpy(piece, padded, kWidth);
#endif
  return x;
}

/// Stores the first `count` bytes of piece number `index`.
template <int kWidth = kVectorBytes>
TERCEL_INLINE void store_bytes(uint8_t* to, Bytes x, int64_t count, int index = 0) {
  const uint8_t* piece = reinterpret_cast<const uint8_t*>(&x) + index * kWidth;
#ifdef __AVX512F__
  const uint64_t mask = _bzhi_u64(~0ULL, count);
  if constexpr (kWidth == 16) _mm_mask_storeu_epi8(to, mask, load<__m128i>(piece));
  if constexpr (kWidth == 32) _mm256_mask_storeu_epi8(to, mask, load<__m256i>(piece));
  if constexpr (kWidth > 32) _mm512_mask_storeu_epi8(to, mask, native(x));
#else
  if (count >= kWidth) {
    std::memcpy(to, piece, kWidth);
  } else {
    uint8_t copy[kWidth];
    std::memcpy(copy, piece, kWidth);
    copy_few<kWidth>(to, copy, count);
  }
#endif
}

/// Loads up to half a vector of bytes as int16, and fills the other lanes with zeros.
TERCEL_INLINE Int16s load_widened(const uint8_t* from, int64_t count) {
  using Half = uint8_t __attribute__((vector_size(kVectorBytes / 2)));
  const Bytes bytes = load_bytes<sizeof(Half)>(from, count);
  return __builtin_convertvector(load<Half>(&bytes), Int16s);
}

TERCEL_INLINE void for_byte_vectors(int64_t length, const auto& body) {
  for_pieces<kVectorBytes>(length, body);
}

/// Adds `zero` and saturates. Each 128 bits of the result hold the same 128 bits of the four parts in turn.
TERCEL_INLINE Bytes pack_uint8_blocks(const Ints (&parts)[4], int zero) {
#if defined(__x86_64__)
  const auto half = [&](int i) {
    return TERCEL_X86(adds_epi16)(TERCEL_X86(packs_epi32)(native(parts[i]), native(parts[i + 1])),
                                  TERCEL_X86(set1_epi16)(static_cast<int16_t>(zero)));
  };
  return bits_as<Bytes>(TERCEL_X86(packus_epi16)(half(0), half(2)));
#elif defined(__aarch64__)
  const auto half = [&](int i) {
    return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(parts[i]), parts[i + 1]), vdupq_n_s16(zero));
  };
  return vqmovun_high_s16(vqmovun_s16(half(0)), half(2));
#elif defined(__wasm_simd128__)
  const auto half = [&](int i) {
    return wasm_i16x8_add_sat(wasm_i16x8_narrow_i32x4(parts[i], parts[i + 1]),
                              wasm_i16x8_splat(static_cast<int16_t>(zero)));
  };
  return bits_as<Bytes>(wasm_u8x16_narrow_i16x8(half(0), half(2)));
#else
  Bytes result;
  for (int i = 0; i < kVectorBytes; ++i) result[i] = min(max(parts[i / 4][i % 4], -zero), 255 - zero) + zero;
  return result;
#endif
}

/// The lanes of the parts in order, plus `zero`, saturated.
TERCEL_INLINE Bytes pack_uint8(const Ints (&parts)[4], int zero) {
  const auto blocks = bits_as<Ints>(pack_uint8_blocks(parts, zero));
  return bits_as<Bytes>(
      shuffle(blocks, blocks, [](int i) { return i % (kLanes / 4) * 4 + i / (kLanes / 4); }));
}

/// Byte `phase` of each word.
TERCEL_INLINE Ints phase_of(Bytes x, int phase) {
  return bits_as<Ints>(bits_as<Words>(x) >> 8 * phase & 0xFF);
}

/// Like pack_uint8(), but part i gives byte i of each word.
TERCEL_INLINE Bytes pack_uint8_phases(const Ints (&phases)[4], int zero) {
  const Bytes blocks = pack_uint8_blocks(phases, zero);
  return shuffle(blocks, blocks, [](int i) { return i / 16 * 16 + i % 4 * 4 + i % 16 / 4; });
}

/// Alternates the lanes of a and b, from the low or the high half of each 128 bits.
template <int kHalf, class Vector>
TERCEL_INLINE Vector zip_blocks(Vector a, Vector b) {
  return shuffle(a, b, [](int i) {
    constexpr int kBlock = 16 / sizeof(Vector{}[0]);
    return i / kBlock * kBlock + kHalf * kBlock / 2 + i % kBlock / 2 + i % 2 * kBlock * kLanes / 4;
  });
}

/// Word i of the result has byte i of each of the four inputs.
TERCEL_INLINE void interleave(const Bytes (&inputs)[4], Ints (&words)[4]) {
  Bytes x[4];
  TERCEL_UNROLL for (int i = 0; i < 4; ++i) {
    const auto given = bits_as<Ints>(inputs[i]);
    x[i] = bits_as<Bytes>(shuffle(given, given, [](int lane) { return lane % 4 * (kLanes / 4) + lane / 4; }));
  }
  const auto join = [&](int half, Bytes low, Bytes high) {
    words[2 * half] = bits_as<Ints>(zip_blocks<0>(bits_as<Int16s>(low), bits_as<Int16s>(high)));
    words[2 * half + 1] = bits_as<Ints>(zip_blocks<1>(bits_as<Int16s>(low), bits_as<Int16s>(high)));
  };
  join(0, zip_blocks<0>(x[0], x[1]), zip_blocks<0>(x[2], x[3]));
  join(1, zip_blocks<1>(x[0], x[1]), zip_blocks<1>(x[2], x[3]));
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD) || \
    defined(TERCEL_WASM_VNNI)
#define TERCEL_DOT_BYTES
/// Adds to each lane the four products of its bytes. Those of `b` are signed; those of `a` only on Arm.
TERCEL_INLINE Ints dot_int8(Ints sums, Ints a, Ints b) {
#if defined(__AVX512VNNI__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(__AVXVNNI__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#elif defined(TERCEL_WASM_VNNI)
  sums = wasm_i32x4_relaxed_dot_i8x16_i7x16_add(b, a, sums);
#else
  sums = vdotq_s32(sums, bits_as<int8x16_t>(b), bits_as<int8x16_t>(a));
#endif
  return sums;
}
#endif

#ifdef __AVX2__
/// In each int16, the sum of two products of unsigned bytes with signed ones. It saturates.
TERCEL_INLINE Int16s pair_products(Ints a, Ints b) {
  return bits_as<Int16s>(TERCEL_X86(maddubs_epi16)(native(a), native(b)));
}
#endif

/// Adds up all the bytes of `x` into some lanes of `sums`.
TERCEL_INLINE Ints add_bytes(Ints sums, Bytes x) {
#if defined(__x86_64__)
  return sums + bits_as<Ints>(TERCEL_X86(sad_epu8)(native(x), Native{}));
#elif defined(__aarch64__)
  return bits_as<Ints>(vpadalq_u16(bits_as<Words>(sums), vpaddlq_u8(x)));
#elif defined(__wasm_simd128__)
  return sums + wasm_i32x4_extadd_pairwise_i16x8(wasm_u16x8_extadd_pairwise_u8x16(native(x)));
#else
  return sums + phase_of(x, 0) + phase_of(x, 1) + phase_of(x, 2) + phase_of(x, 3);
#endif
}

#ifdef __AVX512F__
/// A faster look_up_vector() for CPUs with VBMI: see has_byte_permutes.
TERCEL_INLINE Bytes permute_bytes(const uint8_t* table, Bytes x) {
  const auto half = [&](const uint8_t* first) {
    Native entries = native(x);
    asm volatile("vpermi2b %2, %1, %0"
                 : "+v"(entries)
                 : "v"(load<Native>(first)), "v"(load<Native>(first + 64)));
    return entries;
  };
  return bits_as<Bytes>(
      _mm512_mask_blend_epi8(_mm512_movepi8_mask(native(x)), half(table), half(table + 128)));
}
#endif

/// Replaces each byte by its entry in a table of 256.
TERCEL_INLINE Bytes look_up_vector(const uint8_t* table, Bytes x) {
#if defined(__AVX512F__)
  const auto quarter = [&](int i) { return load<Native>(table + 64 * i); };
  // Looks up the pair of entries that the high byte of each 16 bits is in, and leaves its own in the low
  // byte.
  const auto entries = [&](Native high) {
    const Native pair = _mm512_srli_epi16(high, 9);
    const Native both = _mm512_mask_blend_epi16(_mm512_movepi16_mask(high),
                                                _mm512_permutex2var_epi16(quarter(0), pair, quarter(1)),
                                                _mm512_permutex2var_epi16(quarter(2), pair, quarter(3)));
    return bits_as<Int16s>(
        _mm512_mask_srli_epi16(both, _mm512_test_epi16_mask(high, _mm512_set1_epi16(0x100)), both, 8));
  };
  return bits_as<Bytes>((entries(_mm512_slli_epi16(native(x), 8)) & 0xFF) | entries(native(x)) << 8);
#elif defined(__AVX2__)
  // A shuffle reads the low four bits, and gives zero where the top bit is set. The other three bits choose
  // among its results.
  const auto row = [&](int first, Bytes index) TERCEL_INLINED {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table + first)), native(index));
  };
  const auto choose = [&](int bit, const auto& entries) TERCEL_INLINED {
    return [=](int first) TERCEL_INLINED {
      const Native clear = entries(first), set = entries(first + (1 << bit));
      Native chosen = _mm256_blendv_epi8(clear, set, _mm256_slli_epi16(native(x), 7 - bit));
      settle(chosen);
      return chosen;
    };
  };
  const auto rows = [&](int first) TERCEL_INLINED { return row(first, x) | row(first + 128, x ^ 0x80); };
  return bits_as<Bytes>(choose(6, choose(5, choose(4, rows)))(0));
#elif defined(__aarch64__)
  Bytes result = {};
  TERCEL_UNROLL for (int row = 0; row < 256; row += 64, x -= 64) result |=
      vqtbl4q_u8(vld1q_u8_x4(table + row), x);
  return result;
#else
  uint8_t entries[kVectorBytes];
  store(entries, x);
  for (uint8_t& entry : entries) entry = table[entry];
  return load<Bytes>(entries);
#endif
}

}  // namespace
}  // namespace tercel::cpu
