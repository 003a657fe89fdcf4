#include "providers/cpu/kernels/tile.h"
#include "providers/cpu/simd/activation.h"

namespace tercel::cpu {
namespace {

struct FloatArithmetic {
  using Sums = Floats;
  using Words = Floats;
  TERCEL_INLINE static Floats spread(const std::byte* word) { return splat(load<float>(word)); }
#ifdef __aarch64__
  TERCEL_INLINE static Floats lane(Floats row, int word, int /*v*/, int /*vectors*/) {
    return splat(row[word]);
  }
#endif
  TERCEL_INLINE static Floats add_products(Floats sums, Floats a, Floats b) { return fma(a, b, sums); }
  TERCEL_INLINE static Floats to_floats(Floats sums) { return sums; }
};

template <bool kScaled, bool kOperands, class Function>
TERCEL_INLINE void finish_columns(const TileSums tile, const Finish finish, const Function& activation,
                                  int64_t row, int64_t column) {
  for_vectors(tile.columns, [&](int64_t offset, auto count) {
    const auto* sums = static_cast<const Floats*>(tile.sums) + offset / kLanes;
    const Floats scales = kScaled ? load(tile.column_scales + offset) : Floats{};
    const Floats bias = kScaled ? load(tile.bias + offset) : Floats{};
    for (int64_t r = 0; r < tile.rows; ++r, sums += tile.vectors) {
      Floats sum = *sums;
      if (kScaled)
        sum = fma(tile.are_integers ? to_floats(bits_as<Ints>(sum)) : sum, scales * tile.row_scales[r], bias);
      finish_vector<kOperands>(finish, activation, sum, row + r, column + offset, count);
    }
  });
}

void finish_tile(const TileSums& tile, const Finish& finish, int64_t row, int64_t column) {
  const bool has_operands = finish.before.data || finish.after.data;
  with_activation(finish.activation, [&](const auto& activation) {
    if (tile.row_scales) return finish_columns<true, true>(tile, finish, activation, row, column);
    if (has_operands) return finish_columns<false, true>(tile, finish, activation, row, column);
    finish_columns<false, false>(tile, finish, activation, row, column);
  });
}

double exercise_multipliers(int64_t rounds) {
  constexpr int kChains = kRegisters - 4;
  Floats sums[kChains];
  TERCEL_UNROLL for (int i = 0; i < kChains; ++i) sums[i] = splat(static_cast<float>(rounds + i));
  for (int64_t round = 0; round < rounds; ++round) {
    TERCEL_UNROLL for (Floats& sum : sums) sum = fma(sum, splat(0.5F), splat(1.0F));
  }
  TERCEL_UNROLL for (int i = 1; i < kChains; ++i) sums[0] += sums[i];
  return sum_of_lanes(sums[0]) > 0 ? 2.0 * kLanes * kChains * static_cast<double>(rounds) : 0;
}

float sum_of(const float* values, int64_t count) {
  Floats sum = {};
  for_vectors(count, [&](int64_t i, auto some) { sum += load_some(values + i, some); });
  return sum_of_lanes(sum);
}

}  // namespace

template <>
const DotKernels& compiled<DotKernels, kIsa>() {
  constexpr int kSpare = kIsa == Isa::Baseline && kRegisters == 16 ? 1 : 0;
  static constexpr DotKernels table = {kLanes,
                                       make_tiles<FloatArithmetic, false, kSpare>(),
                                       make_tiles<FloatArithmetic, true>(),
                                       finish_tile,
                                       exercise_multipliers,
                                       sum_of};
  return table;
}

}  // namespace tercel::cpu
