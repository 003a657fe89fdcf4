// Float32 weights with few columns, which hold two depths in each vector. Widths such as 8, 24 and 40 then
// fill all of 16 lanes, and the rows take half as many loads.
#include "providers/cpu/gemm/tile.simd.h"
#include "providers/cpu/simd/transpose.h"

namespace tercel::cpu {
namespace {

constexpr int kMostHalves = 5;

/// The number of half vectors that the columns take.
int halves_of(int64_t columns) { return static_cast<int>((2 * columns + kLanes - 1) / kLanes); }

/// A word is two neighbouring floats.
struct TwoDepths {
  using Sums = Floats;
  using Words = Floats;
  [[maybe_unused]] static constexpr int kWordBytes = 8;
  TERCEL_INLINE static Floats spread(const std::byte* word) {
    using Pairs = int64_t __attribute__((vector_size(kVectorBytes)));
    return bits_as<Floats>(load<int64_t>(word) + Pairs{});
  }
  TERCEL_INLINE static Floats add_products(Floats sums, Floats a, Floats b) { return fma(a, b, sums); }
};

template <int kHalves>
struct Folded : FloatMath {};

/// This format takes at most kMostPieceWords, so there are never earlier pieces to add.
template <int kHalves, int kVectors, int kRows>
struct Tile<Folded<kHalves>, kVectors, kRows> : Tile<FloatMath, kVectors, kRows> {
  static constexpr bool kCanDefer = false;

  TERCEL_INLINE void multiply(const TileJob& job, const std::byte* const* rows, const Floats* /*earlier*/,
                              const std::byte*& prefetch) {
    Tile<TwoDepths, kHalves, kRows> halves = {};
    halves.accumulate(
        {job.runs, job.run_words >> 1, 0, job.words >> 1, job.panel, nullptr, nullptr, 2 * job.prefetch_step},
        rows, prefetch);
    this->each([&](Floats& sum, int r, int v) {
      const Floats low = halves.sums[r][2 * v], high = halves.sums[r][min(2 * v + 1, kHalves - 1)];
      sum = unzip<0>(low, high) + unzip<1>(low, high) + static_cast<const Floats*>(job.initial)[v];
    });
  }
};

void fold(const PackedView& matrix, const Panel& panel, void* plain) {
  const int halves = halves_of(matrix.columns), vectors = panel.vectors;
  auto* to = reinterpret_cast<Floats*>(panel.data);
  for (int64_t k = 0; k < matrix.depth; k += 2) {
    Floats both[kMostHalves + 1];
    std::memcpy(both, static_cast<Floats*>(plain) + k * vectors, 2 * vectors * sizeof(Floats));
    for (int h = 0; h < halves; ++h) {
      const Floats even = both[h / 2], odd = both[vectors + h / 2];
      *to++ = h % 2 == 0 ? zip<0>(even, odd) : zip<1>(even, odd);
    }
  }
}

template <int... kHalves>
WeightFormat folded_format() {
  WeightFormat format = *plain_format();
  format.suffix = " folded";
  format.tiles = {};
  format.multiply_sparse = nullptr;
  if constexpr (kLanes >= 8)
    (add_tiles<Folded<kHalves>, (kHalves + 1) / 2, tallest_tile<TwoDepths>(kHalves, 0)>(format.tiles), ...);
  format.row_cycles = [](const PackedView& matrix) {
    // Below this depth, adding up the two depths' sums costs more than the format saves.
    constexpr int64_t kLeastDepth = 8;
    const int halves = halves_of(matrix.columns);
    const bool suits = ((halves == kHalves) || ...) && matrix.depth % 2 == 0 && matrix.depth >= kLeastDepth &&
                       matrix.depth <= kMostPieceWords;
    return suits ? machine().multiply_adds(static_cast<double>(matrix.depth * halves * kLanes) / 2) : kNever;
  };
  format.encode = fold;
  format.scale_depths = [](const PackedView& matrix, const Panel& panel, const float* factors, void* to) {
    scale_depths<TwoDepths, 2>(panel.data, matrix.depth, halves_of(matrix.columns), factors, to);
  };
  format.needs_even_runs = true;
  return format;
}

}  // namespace

// Widths of one and of two half vectors both make a tile of one vector, so they need separate TileSets.
using Format = SimdFormat<struct FoldedWeights>;
using VectorFormat = SimdFormat<struct FoldedVectorWeights>;

template <>
const Format& compiled<Format, kIsa>() {
  // With 16 registers, wider tiles have so few rows that they were measured to lose.
  static const Format format = {kRegisters < 32 ? folded_format<1>() : folded_format<1, 3, 5>()};
  return format;
}

template <>
const VectorFormat& compiled<VectorFormat, kIsa>() {
  static const VectorFormat format = {folded_format<2>()};
  return format;
}

}  // namespace tercel::cpu
