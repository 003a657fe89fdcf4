#include "providers/cpu/kernels/byte_pair.h"
#include "providers/cpu/simd/activation.h"

namespace tercel::cpu {
namespace {

/// The SumScaling of one vector of columns.
struct Columns {
  Columns() = default;
  TERCEL_INLINE Columns(const SumScaling& scaling, int64_t column)
      : zeros(scaling.weight_zeros ? load<Ints>(scaling.weight_zeros + column) : Ints{}),
        scales(load(scaling.scales + column) * scaling.factor),
        bias(load(scaling.bias + column)) {}

  TERCEL_INLINE Ints exact(const TileSums& tile, int64_t row, int64_t vector) const {
    const Words sums = static_cast<const Words*>(tile.sums)[row * tile.vectors + vector];
    return bits_as<Ints>(tile.row_sums ? sums - bits_as<Words>(zeros) * tile.row_sums[row] : sums);
  }
  TERCEL_INLINE Floats scaled(const TileSums& tile, int64_t row, int64_t vector) const {
    return fma(to_floats(exact(tile, row, vector)), scales, bias);
  }

  Ints zeros;
  Floats scales, bias;
};

/// Works on as many rows at once as fill a vector of bytes. `count` is a constant if it is the tile's width.
template <int kVectors, bool kRowSums, class Count>
TERCEL_INLINE void requantize(TileSums tile, const SumScaling& scaling, const ByteFinish finish, int64_t row,
                              int64_t column, Count count) {
  constexpr int kRows = 4 / kVectors;
  constexpr int kWidth = kVectors * kLanes;
  tile.vectors = kVectors;
  if (!kRowSums) tile.row_sums = nullptr;
  Columns columns[kVectors];
  TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = Columns(scaling, column + v * kLanes);
  for (int64_t first = 0; first < tile.rows; first += kRows) {
    // The last row stands in for those beyond it.
    const auto row_at = [&](int r) { return r == 0 ? first : min(first + r, tile.rows - 1); };
    Ints steps[4] = {};
    TERCEL_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
      const Floats value = columns[i % kVectors].scaled(tile, row_at(i / kVectors), i % kVectors);
      steps[i] = round_to_ints(min(value, splat(256.0F)));
    }
    Bytes bytes = narrow(steps, finish.zero);
    if (finish.table) bytes = look_up(finish.table, bytes);
    if (finish.operand.data) {
      Bytes operand = {};
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        operand = load_bytes(finish.operand.at(row + row_at(r), column), count, r * kWidth, operand);
      }
      bytes = combine_pair(finish.pair, bytes, operand);
      if (finish.last_table) bytes = look_up(finish.last_table, bytes);
    }
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
      store_bytes(finish.output.at(row + row_at(r), column), bytes, count, r * kWidth);
    }
  }
}

template <int kVectors>
void finish_bytes(const TileSums& tile, const SumScaling& scaling, const ByteFinish& finish, int64_t row,
                  int64_t column) {
  constexpr std::integral_constant<int64_t, kVectors * kLanes> kWidth;
  if (tile.columns == kWidth && !tile.row_sums)
    return requantize<kVectors, false>(tile, scaling, finish, row, column, kWidth);
  requantize<kVectors, true>(tile, scaling, finish, row, column, tile.columns);
}

template <class Function>
TERCEL_INLINE void finish_columns(const TileSums tile, const SumScaling& scaling, const Finish finish,
                                  const Function& activation, int64_t row, int64_t column) {
  for_vectors(tile.columns, [&](int64_t offset, auto count) {
    const Columns columns(scaling, column + offset);
    for (int64_t r = 0; r < tile.rows; ++r)
      finish_vector(finish, activation, columns.scaled(tile, r, offset / kLanes), row + r, column + offset,
                    count);
  });
}

void finish_floats(const TileSums& tile, const SumScaling& scaling, const Finish& finish, int64_t row,
                   int64_t column) {
  with_activation(finish.activation, [&](const auto& activation) {
    finish_columns(tile, scaling, finish, activation, row, column);
  });
}

void finish_integers(const TileSums& tile, const SumScaling& scaling, Pitched<int32_t> output, int64_t row,
                     int64_t column) {
  for_vectors(tile.columns, [&](int64_t offset, auto count) {
    const Columns columns(scaling, column + offset);
    for (int64_t r = 0; r < tile.rows; ++r) {
      store_some(reinterpret_cast<float*>(output.at(row + r, column + offset)),
                 bits_as<Floats>(columns.exact(tile, r, offset / kLanes)), count);
    }
  });
}

}  // namespace

template <>
const ByteFinishKernels& compiled<ByteFinishKernels, kIsa>() {
  static constexpr ByteFinishKernels table = {
      {nullptr, finish_bytes<1>, finish_bytes<2>, finish_bytes<3>, finish_bytes<4>},
      finish_floats,
      finish_integers};
  return table;
}

}  // namespace tercel::cpu
