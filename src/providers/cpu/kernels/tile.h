// The dot kernel's inner loop, written once over the kind of arithmetic. That is a struct with:
//   Sums, Words           vector types
//   spread(pointer)       one word in every lane
//   add_products(sums, a, b)
#pragma once

#include "providers/cpu/kernels/dot.h"
#include "providers/cpu/simd/simd.h"

namespace tercel::cpu {
namespace {

template <class Arithmetic, bool kPaired, int kVectors, int kRows>
void multiply_tile(const TileJob& job, const std::byte* const* row_pointers, void* destination) {
  using Sums = typename Arithmetic::Sums;
  using Words = typename Arithmetic::Words;
  constexpr int kPairedVectors = kPaired ? paired_vectors(kVectors) : 0;
  constexpr int kStep = kPairedVectors > 0 ? 2 : 1;

  const std::byte* rows[kRows];
  Sums sums[kRows][kVectors];
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = row_pointers[r];
  if (job.initial) {
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Sums initial = static_cast<const Sums*>(job.initial)[v];
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r][v] = v < kPairedVectors ? initial - bits_as<Sums>(Arithmetic::spread(rows[r] - 4)) : initial;
      }
    }
  } else {
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
          static_cast<Sums*>(destination)[r * kVectors + v];
    }
  }

  const auto* panel = reinterpret_cast<const Words*>(job.panel);
  const std::byte* prefetch = job.prefetch;
  for (const int64_t *run = job.runs, *last = run + job.run_count; run != last; ++run) {
    int64_t offset = *run;
    const int64_t end = offset + 4 * job.run_words;
    _Pragma("GCC unroll 1") do {
      Words b[kStep][kVectors];
      TERCEL_UNROLL for (int i = 0; i < kStep * kVectors; ++i) b[i / kVectors][i % kVectors] = panel[i];
      panel += kStep * kVectors;
      __builtin_prefetch(prefetch, 0, 2);
      prefetch += kStep * job.prefetch_step;
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Words first = Arithmetic::spread(rows[r] + offset);
        const Words second = Arithmetic::spread(rows[r] + offset + 4 * (kStep - 1));
        TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) {
          Sums& sum = sums[r][v];
          if (v < kPairedVectors) {
            sum = Arithmetic::add_products(sum, first + b[kStep - 1][v], second + b[0][v]);
          } else {
            sum = Arithmetic::add_products(sum, first, b[0][v]);
            if (kStep == 2) sum = Arithmetic::add_products(sum, second, b[kStep - 1][v]);
          }
        }
      }
      offset += 4 * kStep;
    }
    while (offset != end);
  }

  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) static_cast<Sums*>(destination)[r * kVectors + v] =
        sums[r][v];
  }
}

/// As many rows as leave registers for the panel's vectors, the rows' words and `spare` temporaries.
constexpr int tallest_tile(bool paired, int vectors, int spare) {
  const int others = paired ? 2 * vectors + 4 : vectors + 1 + spare;
  const int rows = (kRegisters - others) / vectors;
  return rows < kMostTileRows ? rows : kMostTileRows;
}

/// `kSpare` is how many registers add_products() needs.
template <class Arithmetic, bool kPaired, int kSpare = 0>
constexpr TileSet make_tiles() {
  TileSet tiles;
  if constexpr (!kPaired || kRegisters >= 32) {
    constexpr int kWidest = kRegisters < 32 ? 2 : kPaired ? 3 : 4;
    tiles.paired = kPaired;
    tiles.widest = kWidest;
    const auto add = [&]<int kVectors, int kRows>() {
      constexpr bool kPairs = kPaired && paired_vectors(kVectors) > 0;
      if constexpr (kRows <= tallest_tile(kPairs, kVectors, kSpare)) {
        tiles.kernel[kVectors][kRows] = multiply_tile<Arithmetic, kPairs, kVectors, kRows>;
        tiles.tallest[kVectors] = kRows;
      }
    };
    [&]<int... kTile>(std::integer_sequence<int, kTile...>) {
      (add.template operator()<kTile / kMostTileRows + 1, kTile % kMostTileRows + 1>(), ...);
    }(std::make_integer_sequence<int, kWidest * kMostTileRows>{});
  }
  return tiles;
}

}  // namespace
}  // namespace tercel::cpu
