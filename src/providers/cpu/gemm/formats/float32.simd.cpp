// Plain float32 weights. The other float formats reuse this one's gather() and epilogue.
#include "providers/cpu/gemm/sparse_tile.simd.h"
#include "providers/cpu/simd/transpose.h"

namespace tercel::cpu {
namespace {

void gather_vector(const MatrixView source, const float* from, int64_t count, Floats factors, int vectors,
                   Floats* to) {
  const int64_t channels = source.depth / source.taps;
  Floats* next = to;
  int64_t tap = 0;
  const auto put = [&](Floats values) {
    *next = values * factors;
    next += channels * vectors;
    if (++tap == source.taps) tap = 0, next = to += vectors;
  };
  if (source.column_stride == 1 || count == 1) {
    for (int64_t k = 0; k < source.depth; ++k) put(load_some(from + k * source.depth_stride, count));
  } else if (source.depth_stride == 1) {
    for_vectors(source.depth, [&](int64_t k, auto some) {
      Floats block[kLanes];
      TERCEL_UNROLL for (int n = 0; n < kLanes; ++n) {
        block[n] = n < count ? load_some(from + n * source.column_stride + k, some) : Floats{};
      }
      transpose(block);
      TERCEL_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < some) put(block[i]);
      }
    });
  } else {
    for (int64_t k = 0; k < source.depth; ++k) {
      float values[kLanes] = {};
      for (int n = 0; n < count; ++n)
        values[n] = load<float>(from + k * source.depth_stride + n * source.column_stride);
      put(load(values));
    }
  }
}

void gather(const PackedView& matrix, const Panel& panel, const MatrixView& given, void* plain) {
  const MatrixView source = given;
  const float* first = static_cast<const float*>(source.data) + panel.column * source.column_stride;
  // A scaled format adds its bias after the sums.
  float* bias = matrix.bias ? matrix.bias : static_cast<float*>(matrix.initial);
  Floats factors[kMostTileVectors];
  for_vectors(panel.columns, [&](int64_t n, auto some) {
    const int64_t column = panel.column + n;
    factors[n / kLanes] = source.factors ? load_some(source.factors + column, some) : splat(1.0F);
    if (bias) store(bias + column, source.bias ? load_some(source.bias + column, some) : Floats{});
  });
  auto* to = static_cast<Floats*>(plain);
  const int64_t columns = panel.columns;
  if (source.column_stride == 1 && source.taps == 1) {
    // Row by row, so that each line of the source is read once.
    for (int64_t k = 0; k < source.depth; ++k, first += source.depth_stride) {
      // The rows take turns at prefetching for the next four panels, since memory is faster in longer runs.
      if ((k + panel.column / (panel.vectors * kLanes)) % 4 == 0) {
        for (int64_t n = 2 * columns; n < 6 * columns; n += 64 / 4) __builtin_prefetch(first + n, 0, 2);
      }
      for_vectors(columns,
                  [&](int64_t n, auto some) { *to++ = load_some(first + n, some) * factors[n / kLanes]; });
    }
    return;
  }
  for (int v = 0; v < panel.vectors; ++v) {
    gather_vector(source, first + v * kLanes * source.column_stride,
                  min<int64_t>(kLanes, columns - v * kLanes), factors[v], panel.vectors, to + v);
  }
}

/// Applies the epilogue to a vector of columns in up to kRows rows. The last row stands in for those that are
/// missing.
template <int kRows, class Count>
TERCEL_INLINE void apply_to_rows(const TileSums& tile, const EpilogueArgs& epilogue, int64_t first,
                                 int64_t offset, Count count, int64_t row, int64_t column) {
  Floats values[kRows];
  const auto each = [&](const auto& body) __attribute__((always_inline)) {
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) body(values[r], min(first + r, tile.rows - 1));
  };
  each([&](Floats& value, int64_t r) {
    value = static_cast<const Floats*>(tile.sums)[r * tile.vectors + offset / kLanes];
  });
  if (tile.are_integers) each([](Floats& value, int64_t) { value = to_floats(bits_as<Ints>(value)); });
  if (tile.row_scales) {
    each([&](Floats& value, int64_t r) {
      value = fma(value, load(tile.column_scales + offset) * tile.row_scales[r], load(tile.bias + offset));
    });
  }
  if (epilogue.before.data)
    each([&](Floats& value, int64_t r) { value += load_some(epilogue.before.at(row + r, column), count); });
  activate(epilogue.activation, values);
  if (epilogue.after.data) {
    each([&](Floats& value, int64_t r) {
      const Floats operand = load_some(epilogue.after.at(row + r, column), count);
      value = epilogue.after_multiplies ? value * operand : value + operand;
    });
  }
  each([&](Floats& value, int64_t r) { store_some(epilogue.output.at(row + r, column), value, count); });
}

void apply_to_tile(const TileSums& given, const EpilogueArgs& steps, int64_t row, int64_t column) {
  constexpr int kRows = 4;
  const TileSums tile = given;
  const EpilogueArgs epilogue = steps;
  for_vectors(tile.columns, [&](int64_t offset, auto count) {
    if (tile.rows == 1) return apply_to_rows<1>(tile, epilogue, 0, offset, count, row, column + offset);
    for (int64_t r = 0; r < tile.rows; r += kRows)
      apply_to_rows<kRows>(tile, epilogue, r, offset, count, row, column + offset);
  });
}

// Without FMA, a product needs a register.
constexpr TileSet kTiles = make_tiles<FloatMath, kIsa == Isa::Baseline && kRegisters == 16 ? 1 : 0>();

}  // namespace

using Format = SimdFormat<struct Float32Weights>;

template <>
const Format& compiled<Format, kIsa>() {
  static constexpr Format kFormat = {{
      .tiles = with_wide_tiles<FloatMath, kTiles.widest>(kTiles),
      .epilogue = apply_to_tile,
      .multiply_sparse = multiply_sparse<FloatMath>,
      .row_cycles = one_step_per_word,
      .gather = gather,
      .scale_depths =
          [](const PackedView& matrix, const Panel& panel, const float* factors, void* to) {
            scale_depths<FloatMath, 1>(panel.data, matrix.depth, panel.vectors, factors, to);
          },
  }};
  return kFormat;
}

}  // namespace tercel::cpu
