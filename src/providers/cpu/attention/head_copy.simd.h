// Copying a head's keys and values for prompt.dot.cpp, and preparing them for products in int16 or in pairs.
#pragma once

#include "providers/cpu/attention/prompt.simd.h"
#include "providers/cpu/gemm/formats/scaling.simd.h"

namespace tercel::cpu {
namespace {

/// The floats in a cache line, which is a multiple of both kLanes and kMostTileKeys.
constexpr int64_t kLine = 16;

TERCEL_INLINE int64_t whole_lines(int64_t floats) { return (floats + kLine - 1) / kLine * kLine; }

/// The size of the fewest chunks that hold `count` keys. Only the last may be shorter.
TERCEL_INLINE int64_t chunk_for(int64_t count, int64_t most_keys) {
  if (count <= most_keys) return most_keys;
  const int64_t chunks = (count + most_keys - 1) / most_keys;
  return ((count + chunks - 1) / chunks + kMostTileKeys - 1) / kMostTileKeys * kMostTileKeys;
}

inline float copy_rows(Pitched<const float> from, int64_t rows, int64_t length, float factor,
                       Pitched<float> to) {
  // As integers, magnitudes keep their order and NaN is the largest.
  Ints peak = {};
  for (int64_t row = 0; row < rows; ++row) {
    for_vectors(length, [&](int64_t i, auto count) {
      const Floats values = load_some(from.at(row, i), count);
      peak = max(peak, bits_as<Ints>(abs(values)));
      store(to.at(row, i), values * factor);
    });
    for (int64_t i = (length + kLanes - 1) / kLanes * kLanes; i % kLine != 0; i += kLanes)
      store(to.at(row, i), Floats{});
  }
  return bits_as<float>(max_of_lanes(peak));
}

// The norms that vectors are scaled to for int16. A dot product is at most the product of two norms, so it
// stays within int32. The first norm also keeps each element within int16.
constexpr float kShortNorm = 32000, kLongNorm = 65000;
/// Keeps a norm above whatever its sum of squares lost to underflow.
constexpr float kLeastSquare = 1e-30F;

inline void round_keys(Pitched<float> keys, int64_t count, int64_t depth, float* units) {
  for (int64_t key = 0; key < count; ++key) {
    float* row = keys.at(key);
    Floats squares = {};
    for (int64_t d = 0; d < depth; d += kLanes) squares = fma(load(row + d), load(row + d), squares);
    units[key] = __builtin_sqrtf(sum_of_lanes(squares) + kLeastSquare) / kShortNorm;
    const float factor = 1 / units[key];
    const auto rounded = [&](int64_t d) {
      return d < depth ? round_to_ints(load(row + d) * factor) : Ints{};
    };
    for (int64_t d = 0; d < depth; d += 2 * kLanes)
      store(row + d / 2, pack_int16(rounded(d), rounded(d + kLanes)));
  }
  for (int r = 0; r < kMostTileKeys; ++r) units[count + r] = 0;
}

inline void round_values(Pitched<float> values, int64_t count, int64_t width, int64_t chunk, float* units) {
  for (int64_t d = 0; d < whole_lines(width); d += kLanes) {
    Floats peak = splat(kLeastSquare);
    for (int64_t key = 0; key < count; ++key) peak = max(abs(load(values.at(key, d))), peak);
    const Floats unit = peak * (__builtin_sqrtf(static_cast<float>(chunk)) / kLongNorm), factor = 1 / unit;
    store(units + d, unit);
    const auto scaled = [&](int64_t key) {
      return key < count ? load(values.at(key, d)) * factor : Floats{};
    };
    for (int64_t key = 0; key < count; key += 2)
      store(values.at(key / 2, d), to_int16_words(scaled(key), scaled(key + 1)));
  }
}

constexpr bool kPairs = kLanes >= 8;
/// The size of a paired tile, which must leave registers for the additions.
constexpr int kPairedVectors = kTakesTurns ? 2 : kQueryVectors, kPairedRows = kTakesTurns ? 5 : 4;
/// Vectors that take turns at being paired each need their own sums of the products within pairs.
constexpr int kPairTerms = kTakesTurns ? 2 : 1;

inline float pair_keys(Pitched<float> keys, int64_t count, int64_t depth, float* sums) {
  float most = 0;
  for (int64_t key = 0; key < count; ++key) {
    Floats squares = {}, pairs = {};
    for (int64_t d = 0; d < depth; d += kLanes) {
      const Floats x = load(keys.at(key, d));
      squares = fma(x, x, squares);
      pairs = fma(x, swap_lanes<1>(x), pairs);
    }
    Floats terms[kPairTerms + 1];
    TERCEL_UNROLL for (int v = 0; v < kPairTerms; ++v) terms[v] = paired_lanes(v) ? pairs : Floats{};
    terms[kPairTerms] = squares;
    const Floats totals = fold_each(terms, kAdd);
    most = max(totals[kPairTerms], most);
    // Each product was counted in both of its lanes.
    TERCEL_UNROLL for (int v = 0; v < kPairTerms; ++v) sums[key * kPairTerms + v] = totals[v] / 2;
  }
  for (int r = 0; r < kPairedRows * kPairTerms; ++r) sums[count * kPairTerms + r] = 0;
  return __builtin_sqrtf(most);
}

/// Calls body(key, index, sign) for the pairs of a chunk's keys, in whole steps of a paired tile. `index`
/// counts the pairs of a step. Weights are positive and neighbouring values are often alike, so the second
/// key's weight and values are multiplied by the sign, which keeps the sums of the pairs' products small.
TERCEL_INLINE void for_key_pairs(int64_t count, const auto& body) {
  float sign = 1;
  for (int64_t key = 0; key < count; key += kMostTileKeys, sign = -sign) {
    TERCEL_UNROLL for (int i = 0; i < kMostTileKeys / 2; ++i) body(key + 2 * i, i, sign);
  }
}

inline bool pair_values(Pitched<float> values, int64_t count, int64_t width, int64_t most_keys, float* units,
                        float* sums) {
  // A column's errors follow its root mean square, so that must not be far above its typical magnitude.
  constexpr float kMostOverMean = 4;
  const int64_t chunk = chunk_for(count, most_keys), columns = whole_lines(width);
  const auto keys = static_cast<float>(count);
  // What the root mean square is scaled to. If it is larger, the products of values with each other set the
  // error, which grows with the keys. If it is smaller, those of weights near 1 do.
  const float wanted = 1 / __builtin_sqrtf(__builtin_sqrtf(keys));
  for (int64_t d = 0; d < columns; d += kLanes) {
    Floats squares = {}, sizes = {};
    for (int64_t key = 0; key < count; ++key) {
      const Floats x = load(values.at(key, d));
      squares = fma(x, x, squares);
      sizes += abs(x);
    }
    const Floats size = sqrt(squares / keys);
    if (any((sizes > 0) & ~((squares > kLeastSquare) & (size * keys < kMostOverMean * sizes)))) return false;
    store(units + d, nearest_power(size / wanted));
  }
  // The last step runs on into zeros.
  std::memset(values.at(count), 0, kMostTileKeys * values.pitch * sizeof(float));
  for (int64_t first = 0; first < count; first += chunk, sums += kPairTerms * columns) {
    for (int64_t d = 0; d < columns; d += kLanes) {
      const Floats unit = load(units + d), factor = unit > 0 ? 1 / unit : Floats{};
      Floats pairs[kPairTerms] = {};
      const auto pair = [&](int64_t key, int index, float sign) {
        float *even = values.at(first + key, d), *odd = even + values.pitch;
        const Floats a = load(even) * factor, b = load(odd) * (factor * sign);
        store(even, a);
        store(odd, b);
        TERCEL_UNROLL for (int v = 0; v < kPairTerms; ++v) {
          if (is_paired(kPairedVectors, v, index)) pairs[v] = fma(a, b, pairs[v]);
        }
      };
      for_key_pairs(min(chunk, count - first), pair);
      TERCEL_UNROLL for (int v = 0; v < kPairTerms; ++v) store(sums + v * columns + d, pairs[v]);
    }
  }
  return true;
}

}  // namespace
}  // namespace tercel::cpu
