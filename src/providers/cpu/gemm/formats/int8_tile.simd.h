// The epilogue in registers that the int8 formats share.
#pragma once

#include "providers/cpu/gemm/requantize.simd.h"
#include "providers/cpu/gemm/tile.simd.h"

namespace tercel::cpu {
namespace {

/// The base of an int8 format's Math.
template <class Math>
struct FusesInt8 {
  using Sums = Ints;
  using Words = Ints;

  template <int kRows, int kVectors>
  TERCEL_INLINE static void correct(Ints (&sums)[kRows][kVectors], const TileSums& block,
                                    const SumScaling& scaling, int64_t row, int64_t column) {
    if (!block.row_sums) return;
    each_vector<kRows, kVectors>([&](int r, int v) TERCEL_INLINED {
      sums[r][v] = less_zero_points(sums[r][v], scaling, block.row_sums[row + r], column + v * kLanes);
    });
  }

  template <int kRows, int kVectors>
  TERCEL_INLINE static void convert(Ints (&sums)[kRows][kVectors], Floats (&values)[kRows][kVectors],
                                    const TileSums& block, const EpilogueArgs& epilogue, int64_t row,
                                    int64_t column) {
    const SumScaling& scaling = static_cast<const Int8EpilogueArgs&>(epilogue).scaling;
    correct(sums, block, scaling, row, column);
    each_vector<kRows, kVectors>([&](int r, int v) TERCEL_INLINED {
      values[r][v] = scaled(sums[r][v], scaling, column + v * kLanes);
    });
  }

  template <int kVectors, int kRows>
  static bool fused(const TileJob& job, const std::byte* const* rows, const TileSums& block,
                    const EpilogueArgs& args, int64_t row, int64_t column) {
    const auto& epilogue = static_cast<const Int8EpilogueArgs&>(args);
    if (!epilogue.only_requantizes())
      return epilogue.output.data &&
             multiply_fused<Math, kVectors, kRows>(job, rows, block, args, row, column);
    const std::byte* prefetch = job.prefetch;
    for (int64_t done = 0; done < block.rows; done += kRows) {
      Tile<Math, kVectors, kRows> tile;
      tile.multiply(job, rows + done, static_cast<const Ints*>(block.sums) + done * kVectors, prefetch);
      correct(tile.sums, block, epilogue.scaling, done, column);
      round_to_steps(tile.sums, epilogue.scaling, column);
      store_steps(tile.sums, epilogue.int8, row + done, column, kRows, block.columns);
    }
    return true;
  }

 private:
  FusesInt8() = default;
  friend Math;
};

}  // namespace
}  // namespace tercel::cpu
