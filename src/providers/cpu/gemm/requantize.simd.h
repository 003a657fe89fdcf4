// Dequantizes a block of int32 sums in registers, and requantizes it to uint8.
#pragma once

#include "providers/cpu/gemm/int8.simd.h"
#include "providers/cpu/simd/bytes.h"

namespace tercel::cpu {
namespace {

/// Leaves the results in `a`.
template <int kCount>
TERCEL_INLINE void combine_pairs(const Int8Pair& pair, Bytes (&a)[kCount], const Bytes (&b)[kCount]) {
  const auto by_phases = [&](const auto& join) TERCEL_INLINED {
    TERCEL_UNROLL for (int i = 0; i < kCount; ++i) {
      Ints steps[4];
      TERCEL_UNROLL for (int phase = 0; phase < 4; ++phase) {
        const Floats first = fma(to_floats(phase_of(a[i], phase)), splat(pair.a_factor), splat(pair.offset));
        steps[phase] = round_to_ints(join(first, to_floats(phase_of(b[i], phase))));
      }
      a[i] = pack_uint8_phases(steps, pair.zero);
    }
  };
  if (pair.multiplies)
    return by_phases([&](Floats first, Floats second) { return first * (second + pair.b_term); });
  by_phases([&](Floats first, Floats second) { return fma(second, splat(pair.b_term), first); });
}

template <int kCount>
TERCEL_INLINE void look_up(const uint8_t* table, Bytes (&vectors)[kCount]) {
#ifdef __AVX512F__
  if (has_byte_permutes) {
    TERCEL_UNROLL for (Bytes& x : vectors) x = permute_bytes(table, x);
    return;
  }
#endif
  TERCEL_UNROLL for (Bytes& x : vectors) x = look_up_vector(table, x);
}

TERCEL_INLINE Ints less_zero_points(Ints sums, const SumScaling& scaling, uint32_t row_sum, int64_t column) {
  return bits_as<Ints>(bits_as<Words>(sums) - load<Words>(scaling.weight_zeros + column) * row_sum);
}

TERCEL_INLINE Floats scaled(Ints sums, const SumScaling& scaling, int64_t column) {
  return fma(to_floats(sums), load(scaling.scales + column), load(scaling.bias + column));
}

template <int kRows, int kVectors>
TERCEL_INLINE void round_to_steps(Ints (&sums)[kRows][kVectors], const SumScaling& scaling, int64_t column) {
  each_vector<kRows, kVectors>([&](int r, int v) TERCEL_INLINED {
    sums[r][v] = round_to_ints(scaled(sums[r][v], scaling, column + v * kLanes));
  });
}

/// Stores the first `rows` and `columns` of a block as uint8. Each stage runs on the whole block before the
/// next, since the chain from a sum to its byte is long, and only independent work hides its latency.
template <int kRows, int kVectors>
TERCEL_INLINE void store_steps(const Ints (&given)[kRows][kVectors], const Requantization& epilogue,
                               int64_t row, int64_t column, int64_t rows, int64_t columns) {
  constexpr int kTogether = 4 / kVectors;
  constexpr int kGroups = (kRows + kTogether - 1) / kTogether;
  constexpr int kWidth = kVectors * kLanes;

  Ints steps[kGroups][4] = {};
  each_vector<kRows, kVectors>(
      [&](int r, int v) TERCEL_INLINED { steps[r / kTogether][r % kTogether * kVectors + v] = given[r][v]; });
  Bytes bytes[kGroups];
  TERCEL_UNROLL for (int g = 0; g < kGroups; ++g) bytes[g] = pack_uint8(steps[g], epilogue.zero);
  if (epilogue.table) look_up(epilogue.table, bytes);
  if (epilogue.operand.data) {
    Bytes operands[kGroups] = {};
    const uint8_t* from = epilogue.operand.at(row, column);
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r, from += epilogue.operand.pitch) {
      if (r < rows)
        operands[r / kTogether] = load_bytes<kWidth>(from, columns, r % kTogether, operands[r / kTogether]);
    }
    combine_pairs(epilogue.pair, bytes, operands);
    if (epilogue.last_table) look_up(epilogue.last_table, bytes);
  }
  const int64_t pitch = epilogue.output.pitch;
  uint8_t* to = epilogue.output.at(row, column);
  if (kTogether > 1 && kRows % kTogether == 0 && pitch == kWidth && columns == kWidth && rows >= kRows) {
    TERCEL_UNROLL for (int g = 0; g < kGroups; ++g) store(to + g * kVectorBytes, bytes[g]);
    return;
  }
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r, to += pitch) {
    if (r < rows) store_bytes<kWidth>(to, bytes[r / kTogether], columns, r % kTogether);
  }
}

}  // namespace
}  // namespace tercel::cpu
