#include "providers/cpu/kernels/rows.h"

#include "providers/cpu/simd/math.h"

namespace tercel::cpu {
namespace {

/// Rows go through each pass a few at a time, so that one's reductions overlap with another's work.
constexpr int kGroup = 4;

template <class Count>
TERCEL_INLINE Floats or_else(Floats values, Count count, float filler) {
  return count >= kLanes ? values : lane_indices() < static_cast<int32_t>(count) ? values : splat(filler);
}

/// Calls body(size, first) for groups of rows; `size` is a constant.
template <class Body>
TERCEL_INLINE void for_groups(int64_t rows, const Body& body) {
  int64_t first = 0;
  for (; first + kGroup <= rows; first += kGroup) body(std::integral_constant<int, kGroup>{}, first);
  for (; first < rows; ++first) body(std::integral_constant<int, 1>{}, first);
}

/// Sums term(r, index, count) along each of kRows rows, in stretches so that rounding does not grow with the
/// length.
template <int kRows, class Term>
TERCEL_INLINE void sum_rows(int64_t length, float (&sums)[kRows], const Term& term) {
  constexpr int64_t kStretch = 256 * kLanes;
  Floats totals[kRows] = {};
  for (int64_t start = 0; start < length; start += kStretch) {
    Floats parts[kRows] = {};
    for_vectors(min(kStretch, length - start), [&](int64_t i, auto count) __attribute__((always_inline)) {
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) parts[r] += or_else(term(r, start + i, count), count, 0);
    });
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) totals[r] += parts[r];
  }
  TERCEL_UNROLL for (int r = 0; r < kRows; ++r) sums[r] = sum_of_lanes(totals[r]);
}

void softmax(Pitched<const float> input, Pitched<float> output, int64_t rows, int64_t length,
             bool zero_if_masked) {
  for_groups(rows, [&]<int kRows>(std::integral_constant<int, kRows>, int64_t first) {
    Floats peaks[kRows];
    TERCEL_UNROLL for (Floats& peak : peaks) peak = splat(-kInfinity);
    for_vectors(length, [&](int64_t i, auto count) {
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        peaks[r] = max(or_else(load_some(input.at(first + r, i), count), count, -kInfinity), peaks[r]);
      }
    });
    TERCEL_UNROLL for (Floats& peak : peaks) {
      const float largest = max_of_lanes(peak);
      peak = splat(zero_if_masked && largest == -kInfinity ? 0 : largest);
    }
    float sums[kRows];
    sum_rows(length, sums, [&](int r, int64_t i, auto count) __attribute__((always_inline)) {
      // What would be subnormal becomes zero, since later products would crawl on it.
      constexpr float kLeastNormal = -87;
      const Floats shifted = load_some(input.at(first + r, i), count) - peaks[r];
      const Floats power = shifted < kLeastNormal ? Floats{} : exp2(shifted * kLog2E);
      store_some(output.at(first + r, i), power, count);
      return power;
    });
    TERCEL_UNROLL for (float& sum : sums) sum = sum == 0 ? 0 : 1 / sum;
    for_vectors(length, [&](int64_t i, auto count) {
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r)
          store_some(output.at(first + r, i), load_some(output.at(first + r, i), count) * sums[r], count);
    });
  });
}

void log_softmax(const float* input, float* output, int64_t length) {
  Floats peak = splat(-kInfinity);
  for_vectors(length, [&](int64_t i, auto count) {
    peak = max(or_else(load_some(input + i, count), count, -kInfinity), peak);
  });
  peak = splat(max_of_lanes(peak));
  // The largest terms are counted apart, so that they do not swamp the rest.
  Ints ones = {};
  float rest[1];
  sum_rows(length, rest, [&](int, int64_t i, auto count) __attribute__((always_inline)) {
    const Floats shifted = or_else(load_some(input + i, count) - peak, count, -1);
    ones -= shifted == 0;
    return shifted == 0 ? Floats{} : exp(shifted);
  });
  const float shift = __builtin_log1pf(rest[0] + static_cast<float>(sum_of_lanes(ones) - 1));
  for_vectors(length, [&](int64_t i, auto count) {
    store_some(output + i, load_some(input + i, count) - peak - shift, count);
  });
}

void normalize(Pitched<const float> input, Pitched<float> output, int64_t rows, int64_t length,
               const RowNorm& settings) {
  const RowNorm norm = settings;
  const auto size = static_cast<float>(length);
  for_groups(rows, [&]<int kRows>(std::integral_constant<int, kRows>, int64_t first) {
    // Measured from the first element, a large mean costs no accuracy.
    float origins[kRows] = {};
    float means[kRows] = {};
    const auto centred = [&](int r, int64_t i, auto count) {
      return load_some(input.at(first + r, i), count) - origins[r] - means[r];
    };
    if (norm.centres) {
      float sums[kRows];
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) origins[r] = *input.at(first + r);
      sum_rows(length, sums, centred);
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        // The mean, as its nearest float and what that leaves over.
        const float mean = origins[r] + sums[r] / size;
        means[r] = sums[r] / size - (mean - origins[r]);
        origins[r] = mean;
      }
    }
    float scales[kRows];
    sum_rows(length, scales, [&](int r, int64_t i, auto count) {
      const Floats value = centred(r, i, count);
      return value * value;
    });
    TERCEL_UNROLL for (float& scale : scales) scale = 1 / __builtin_sqrtf(scale / size + norm.epsilon);
    for_vectors(length, [&](int64_t i, auto count) {
      const Floats gain = load_some(norm.gain + i, count);
      const Floats bias = norm.bias ? load_some(norm.bias + i, count) : Floats{};
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r)
          store_some(output.at(first + r, i), fma(centred(r, i, count) * scales[r], gain, bias), count);
    });
  });
}

template <class Combine>
TERCEL_INLINE void combine_rows(RowSet rows, int64_t channels, float start, float factor, float* output,
                                const Combine& combine) {
  const auto run = [&]<int kVectors>(std::integral_constant<int, kVectors>, int64_t c, auto count) {
    Floats results[kVectors];
    TERCEL_UNROLL for (Floats& result : results) result = splat(start);
    const float* row = rows.first + c;
    for (int64_t r = 0; r < rows.count; ++r, row += rows.step) {
      TERCEL_UNROLL for (int v = 0; v < kVectors; ++v) results[v] =
          combine(load_some(row + v * kLanes, count), results[v]);
    }
    TERCEL_UNROLL for (int v = 0; v < kVectors; ++v)
        store_some(output + c + v * kLanes, results[v] * factor, count);
  };
  for_groups(channels / kLanes, [&](auto vectors, int64_t first) { run(vectors, first * kLanes, kLanes); });
  if (channels % kLanes != 0)
    run(std::integral_constant<int, 1>{}, channels / kLanes * kLanes, channels % kLanes);
}

void largest(RowSet rows, int64_t channels, float* output) {
  combine_rows(rows, channels, -kInfinity, 1, output,
               [](Floats value, Floats most) { return max(value, most); });
}

void sum(RowSet rows, int64_t channels, float factor, float* output) {
  combine_rows(rows, channels, 0, factor, output, [](Floats value, Floats total) { return value + total; });
}

}  // namespace

template <>
const RowKernels& compiled<RowKernels, kIsa>() {
  static constexpr RowKernels table = {softmax, log_softmax, normalize, largest, sum};
  return table;
}

}  // namespace tercel::cpu
