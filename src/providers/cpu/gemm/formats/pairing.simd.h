// Winograd's inner product: a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1.
//
// It trades a multiplication for two additions. On CPUs with separate adders, that keeps four pipes busy
// instead of two. The sum of b0 b1 is part of a column's `initial`, and the sum of a0 a1 is stored before
// each row.
#pragma once

#include "providers/cpu/gemm/tile.simd.h"

namespace tercel::cpu {
namespace {

/// With 16 registers a panel has only two vectors, which take turns at being paired, so that no sum waits on
/// two multiply-adds in every step.
constexpr bool kTakesTurns = kRegisters < 32;
/// For each pair of words in a step, a bit for each vector that is paired. With five of the eight paired, the
/// multiply-adds take no longer than the loads.
constexpr int kTurns[] = {0b11, 0b10, 0b01, 0b01};

/// Whether vector v of so many is paired in that pair of words. Without turns it is two vectors in three,
/// which keeps adders and multipliers equally busy.
constexpr bool is_paired(int vectors, int v, int64_t pair) {
  return kTakesTurns ? vectors == 2 && (kTurns[pair % 4] >> v & 1) : v < vectors * 2 / 3;
}

/// The lanes of a vector of consecutive words that are paired for vector v of two.
TERCEL_INLINE Ints paired_lanes(int v) {
  Ints mask = {};
  TERCEL_UNROLL for (int lane = 0; lane < kLanes; ++lane) mask[lane] = is_paired(2, v, lane / 2) ? -1 : 0;
  return mask;
}

#if defined(__AVX2__) && !defined(__AVX512F__)
// These multiply two floats of a row by two vectors. All 16 registers are in use, and Clang spills unless it
// is told which the additions overwrite.

/// Vector number `v` is paired.
TERCEL_INLINE void pair_one(Floats (&sums)[2], const float& a0, const float& a1, const Floats (&b)[2][2],
                            int v) {
  Floats first, second;
  asm volatile(
      "vbroadcastss %[a0], %[first]\n"
      "vbroadcastss %[a1], %[second]\n"
      "vfmadd231ps %[first], %[plain0], %[plain]\n"
      "vfmadd231ps %[second], %[plain1], %[plain]\n"
      "vaddps %[first], %[paired1], %[first]\n"
      "vaddps %[second], %[paired0], %[second]\n"
      "vfmadd231ps %[first], %[second], %[paired]"
      : [paired] "+x"(sums[v]), [plain] "+x"(sums[1 - v]), [first] "=&x"(first), [second] "=&x"(second)
      : [a0] "m"(a0), [a1] "m"(a1), [paired0] "x"(b[0][v]), [paired1] "x"(b[1][v]), [plain0] "x"(b[0][1 - v]),
        [plain1] "x"(b[1][1 - v]));
}

/// Pairs both vectors. No register is free to keep the row's floats, so the second vector is given as its
/// difference from the first, which is added to the first's operands.
TERCEL_INLINE void pair_both(Floats (&sums)[2], const float& a0, const float& a1, const Floats (&b)[2][2]) {
  Floats first, second;
  asm volatile(
      "vbroadcastss %[a0], %[first]\n"
      "vbroadcastss %[a1], %[second]\n"
      "vaddps %[first], %[b1], %[first]\n"
      "vaddps %[second], %[b0], %[second]\n"
      "vfmadd231ps %[first], %[second], %[sum]\n"
      "vaddps %[first], %[more1], %[first]\n"
      "vaddps %[second], %[more0], %[second]\n"
      "vfmadd231ps %[first], %[second], %[next]"
      : [sum] "+x"(sums[0]), [next] "+x"(sums[1]), [first] "=&x"(first), [second] "=&x"(second)
      : [a0] "m"(a0), [a1] "m"(a1), [b0] "x"(b[0][0]), [b1] "x"(b[1][0]), [more0] "x"(b[0][1]),
        [more1] "x"(b[1][1]));
}
#endif

template <class Math, int kVectors>
struct Paired : Math {
  using Sums = typename Math::Sums;
  using Words = typename Math::Words;
  static constexpr int kStep = kTakesTurns ? 8 : 2;

  TERCEL_INLINE static Sums start(Sums initial, const std::byte* row, int v) {
    if (!is_paired(kVectors, v, 0)) return initial;
    return initial - bits_as<Sums>(Math::spread(row - 4 - (kTakesTurns ? 4 * v : 0)));
  }

  template <int kRows>
  TERCEL_INLINE static void step(Sums (&sums)[kRows][kVectors], const std::byte* const* rows, int64_t offset,
                                 const std::byte*& panel, int64_t word_pitch = 4) {
    TERCEL_UNROLL for (int pair = 0; pair < kStep / 2;
                       ++pair, panel += 2 * kVectors * kVectorBytes, offset += 2 * word_pitch) {
      Words b[2][kVectors];
      TERCEL_UNROLL for (int i = 0; i < 2 * kVectors; ++i) b[i / kVectors][i % kVectors] =
          reinterpret_cast<const Words*>(panel)[i];
#if defined(__AVX2__) && !defined(__AVX512F__)
      const bool are_both = kTurns[pair] == 0b11;
      if (are_both) b[0][1] -= b[0][0], b[1][1] -= b[1][0];
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        const auto &a0 = *reinterpret_cast<const float*>(rows[r] + offset),
                   &a1 = *reinterpret_cast<const float*>(rows[r] + offset + word_pitch);
        are_both ? pair_both(sums[r], a0, a1, b) : pair_one(sums[r], a0, a1, b, kTurns[pair] >> 1);
      }
#else
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Words first = Math::spread(rows[r] + offset),
                    second = Math::spread(rows[r] + offset + word_pitch);
        TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
          Sums& sum = sums[r][v];
          sum = is_paired(kVectors, v, pair)
                    ? Math::add_products(sum, first + b[1][v], second + b[0][v])
                    : Math::add_products(Math::add_products(sum, first, b[0][v]), second, b[1][v]);
        }
      }
#endif
    }
  }
};

/// A panel of one vector is not paired. The other tiles leave registers for two words of the panel and of a
/// row.
template <class Math>
constexpr TileSet paired_tiles() {
  TileSet tiles;
  add_tiles<Math, 1, kMostTileRows>(tiles);
  add_tiles<Paired<Math, 2>, 2, kTakesTurns ? 5 : kMostTileRows>(tiles);
  if constexpr (!kTakesTurns) add_tiles<Paired<Math, 3>, 3, 7>(tiles);
  return tiles;
}

inline Cycles paired_cycles(const PackedView& matrix) {
  // A paired vector saves half its multiply-adds on paper, and this much as measured on Zen 5.
  constexpr double kSaving = kTakesTurns ? 0.3 : 0.45;
  const auto share =
      static_cast<double>(matrix.vectors - matrix.panel_count) / static_cast<double>(matrix.vectors);
  return one_step_per_word(matrix) * (1 - kSaving * share);
}

}  // namespace
}  // namespace tercel::cpu
