// The kernel that skips zeros, written once over a format's Math: see sparse_rows.h and tile.simd.h.
#pragma once

#include "providers/cpu/gemm/sparse_rows.simd.h"
#include "providers/cpu/gemm/tile.simd.h"

namespace tercel::cpu {
namespace {

/// Removes the lowest bit that is set, and gives its index.
TERCEL_INLINE int64_t take_bit(uint64_t& bits) {
  return __builtin_ctzll(std::exchange(bits, bits & (bits - 1)));
}

template <class Math>
struct SparseTile : Tile<Math, kStripVectors, 1> {
  using Base = Tile<Math, kStripVectors, 1>;
  using Sums = typename Math::Sums;
  using Words = typename Math::Words;
  /// One slice of one strip.
  using Weights = Words[kMostSliceWords][kStripVectors];

  static void gather(const Strip& strip, const Slice& slice, Weights& weights) {
    for (uint64_t left = slice.needed; left != 0;) {
      const int64_t k = take_bit(left);
      TERCEL_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const std::byte* from = strip.data[v] + (slice.first_word + k) * strip.stride[v];
        weights[k][v] = Base::next(from);
      }
    }
  }

  /// Prefetches the weights for up to `count` of the words in `left`, and removes those from it.
  TERCEL_INLINE static void fetch(const Strip* strip, const Slice& slice, uint64_t& left, int64_t count) {
    constexpr int kVectorsInLine = 64 / kVectorBytes;
    for (; left != 0 && count > 0; --count) {
      const int64_t word = slice.first_word + take_bit(left);
      TERCEL_UNROLL for (int v = 0; v < kStripVectors; v += kVectorsInLine)
          __builtin_prefetch(strip->data[v] + word * strip->stride[v], 0, 2);
    }
  }

  TERCEL_INLINE static void fetch_row(const std::byte* row) {
    TERCEL_UNROLL for (int at = 0; at < 4 * kMostSliceWords; at += 64) __builtin_prefetch(row + at);
  }

  TERCEL_INLINE void accumulate(const std::byte* row, uint64_t nonzero, const Weights& weights) {
    _Pragma("GCC unroll 1") while (nonzero != 0) {
      const int64_t k = take_bit(nonzero);
      const Words a = Math::spread(row + 4 * k);
      // The empty asm avoids indexed addresses, which Intel's cores split into two micro-operations.
      const Words* b = weights[k];
      asm("" : "+r"(b));
      this->each([&](Sums& sum, int, int v) { sum = Math::add_products(sum, a, b[v]); });
    }
  }
};

/// Each slice is summed from zero, so rounding grows no faster than in the dense kernels.
template <class Math>
void multiply_sparse(const SparseJob& job, const EpilogueArgs& epilogue, int64_t first_row,
                     int64_t first_column) {
  using Tile = SparseTile<Math>;
  using Sums = typename Math::Sums;
  const PackedView& matrix = job.matrix;
  const Rows rows = job.rows;
  alignas(64) typename Tile::Weights weights;
  for (const Strip* strip = job.strips; strip != job.strips_end; ++strip) {
    const int64_t column = first_column + strip->column;
    const bool is_fused = can_fuse(epilogue) && strip->columns > (kStripVectors - 1) * kLanes;
    TileSums done = sums_of(matrix, rows, strip->column, strip->columns, kStripVectors);
    // A scaled format starts from zero: its `initial` serves only paired products, and the epilogue adds its
    // bias.
    Sums initial[kStripVectors] = {};
    for (int v = 0; !rows.scales && v * kLanes < strip->columns; ++v)
      initial[v] = load<Sums>(static_cast<const float*>(matrix.initial) + strip->column + v * kLanes);

    for (const Slice* slice = job.slices; slice != job.slices_end; ++slice) {
      Tile::gather(*strip, *slice, weights);
      const bool is_last = slice + 1 == job.slices_end;
      const Slice* next = is_last ? job.slices : slice + 1;
      const Strip* next_strip = strip + is_last;
      uint64_t unfetched = next_strip == job.strips_end ? 0 : next->needed;
      const int64_t fetches = (__builtin_popcountll(unfetched) + rows.count - 1) / rows.count;
      auto* sums = static_cast<Sums*>(job.sums);
      for (int64_t i = 0; i < rows.count; ++i, sums += kStripVectors) {
        const int64_t row = first_row + i + (rows.gaps ? rows.gaps[i] : 0);
        if (is_last && is_fused) prefetch_operands<1, kStripVectors>(epilogue, row, column);
        Tile::fetch(next_strip, *next, unfetched, fetches);
        Tile::fetch_row(rows.pointers[min(i + 2, rows.count - 1)] + slice->offset);
        Tile tile = {};
        tile.accumulate(rows.pointers[i] + slice->offset, slice->nonzero[i], weights);
        const Sums* earlier = slice == job.slices ? initial : sums;
        tile.each([&](Sums& sum, int, int v) { sum += earlier[v]; });
        if (is_last && is_fused) {
          tile_epilogue(tile, done, epilogue, i, row, column);
          continue;
        }
        tile.each([&](Sums sum, int, int v) { sums[v] = sum; });
      }
    }
    if (is_fused) continue;
    done.sums = job.sums;
    rows_epilogue(matrix, rows, done, epilogue, first_row, column);
  }
}

}  // namespace
}  // namespace tercel::cpu
