// Scaling for the paired and 16-bit formats, which are accurate only if all operands have similar magnitudes.
//
// Each depth has a `balance`, a signed power of two or zero, that multiplies the rows and divides the
// columns. Each row and each column also has a scale, which the epilogue undoes.
#pragma once

#include "providers/cpu/gemm/formats/pairing.simd.h"

namespace tercel::cpu {
namespace {

/// Arm multiplies float16 at twice the rate of float32, and 16-bit integers no faster, so there the 16-bit
/// numbers are float16.
#ifdef __aarch64__
constexpr bool kInFloat16 = true;
#else
constexpr bool kInFloat16 = false;
#endif

TERCEL_INLINE const float* balance_of(const PackedView& matrix) {
  return static_cast<float*>(matrix.depth_terms);
}

/// Paired products add two elements, and that sum must fit int16.
constexpr float kLargestInt16 = 16383;
/// Magnitudes below this or above its inverse are not scaled, since their squares could underflow or
/// overflow.
constexpr float kSmallest = 1e-30F;

/// By Cauchy-Schwarz, the dot product of vectors with norms below 2^15.5 fits int32. Rounding can add
/// sqrt(depth) / 2 to a norm. For float16 the limit is 2^8, less a margin for the rounding of its sums.
inline float largest_norm(int64_t depth) {
  return kInFloat16 ? 240 : 46300 - 0.5F * __builtin_sqrtf(static_cast<float>(depth));
}

/// The lanes of a, then of b.
TERCEL_INLINE Int16s to_int16(Floats a, Floats b) {
#ifdef __aarch64__
  return bits_as<Int16s>(vcvt_high_f16_f32(vcvt_f16_f32(a), b));
#else
  return pack_int16(round_to_ints(a), round_to_ints(b));
#endif
}

/// Each lane of `even` and of `odd`, rounded to int16, in one word.
TERCEL_INLINE Floats to_int16_words(Floats even, Floats odd) {
  return bits_as<Floats>((round_to_ints(even) & 0xFFFF) | round_to_ints(odd) << 16);
}

/// The same in the 16-bit numbers of this CPU.
TERCEL_INLINE Ints to_words(Floats even, Floats odd) {
#ifdef __aarch64__
  return bits_as<Ints>(to_int16(vzip1q_f32(even, odd), vzip2q_f32(even, odd)));
#else
  return bits_as<Ints>(to_int16_words(even, odd));
#endif
}

/// Regroups the words of each pair of vectors by depth: see Float16Math in int16.dot.cpp.
inline void split_words([[maybe_unused]] Int16s* panel, [[maybe_unused]] int vectors,
                        [[maybe_unused]] int64_t words) {
#ifdef __aarch64__
  for (int64_t w = 0; w < words; ++w, panel += vectors) {
    for (int v = 0; v + 1 < vectors; v += 2) store(panel + v, vuzpq_s16(panel[v], panel[v + 1]));
  }
#endif
}

/// The power of two within a factor of 1.42 of x.
TERCEL_INLINE Floats nearest_power(Floats x) {
  return bits_as<Floats>(bits_as<Ints>(x * 1.41421356F) & 0x7F800000);
}

/// The largest factors that keep both the norm and the largest element within the 16-bit limits.
TERCEL_INLINE Floats int16_factors(int64_t depth, Floats squares, Floats largest) {
  return min(largest_norm(depth) / sqrt(squares), kLargestInt16 / largest);
}

/// The largest magnitude in each column. They are compared as integers, so that NaN is the largest of all.
inline Floats largest_sizes(const Floats* column, int vectors, int64_t depth) {
  Ints largest = {};
  for (int64_t k = 0; k < depth; ++k) largest = max(largest, bits_as<Ints>(abs(column[k * vectors])));
  return bits_as<Floats>(largest);
}

/// Balances and scales a panel, and gives each column its scale and the sum to start from.
template <bool kInt16, bool kPairs>
void scale_panel(const PackedView& given, const Panel& panel, void* plain) {
  const PackedView matrix = given;
  const int vectors = panel.vectors;
  // The bits of a power of two and of its inverse add up to those of 1 twice over, whatever its sign.
  const auto unbalance = [&](int64_t k) {
    const auto power = load<uint32_t>(balance_of(matrix) + k);
    return bits_as<float>(power << 1 == 0 ? 0 : 2 * bits_as<uint32_t>(1.0F) - power);
  };
  for (int v = 0; v < vectors; ++v) {
    Floats* column = static_cast<Floats*>(plain) + v;
    const Floats rough =
        nearest_power(1.0F / max(largest_sizes(column, vectors, matrix.depth), splat(kSmallest)));
    Floats squares = {};
    Floats largest = {};
    for (int64_t k = 0; k < matrix.depth; ++k) {
      // One factor at a time: for a dead column at a dead depth, their product overflows.
      const Floats value = column[k * vectors] = column[k * vectors] * rough * unbalance(k);
      squares += value * value;  // A multiply-add would make the loop wait twice as long.
      largest = max(largest, abs(value));
    }
    const Floats wanted = kInt16 ? int16_factors(matrix.depth, squares, largest)
                                 : nearest_power(sqrt(static_cast<float>(matrix.depth) / squares));
    const Floats fine = squares > kSmallest ? wanted : splat(1.0F);
    // A column that is not finite gives NaN.
    store(matrix.column_scales + panel.column + v * kLanes, is_nan(squares) ? squares
                                                            : largest > 0   ? 1.0F / rough / fine
                                                                            : Floats{});
    const auto scaled = [&](int64_t k) { return k < matrix.depth ? column[k * vectors] * fine : Floats{}; };
    const auto word = [&](int64_t w) { return to_words(scaled(2 * w), scaled(2 * w + 1)); };
    Ints* to = reinterpret_cast<Ints*>(panel.data) + v;
    Ints pairs = {};
    for (int64_t w = 0; w < matrix.words; w += 2) {
      const Ints first = kInt16 ? word(w) : bits_as<Ints>(scaled(w));
      const Ints second = kInt16 ? word(w + 1) : bits_as<Ints>(scaled(w + 1));
      to[w * vectors] = first;
      to[(w + 1) * vectors] = second;
      if (!kPairs || !is_paired(vectors, v, w / 2)) continue;
      pairs =
          kInt16
              ? dot_int16(pairs, bits_as<Int16s>(first), bits_as<Int16s>(second))
              : bits_as<Ints>(fma(bits_as<Floats>(first), bits_as<Floats>(second), bits_as<Floats>(pairs)));
    }
    store(static_cast<float*>(matrix.initial) + panel.column + v * kLanes,
          kInt16 ? -pairs : bits_as<Ints>(0 - bits_as<Floats>(pairs)));
  }
  if (kInt16) split_words(reinterpret_cast<Int16s*>(panel.data), vectors, matrix.words);
}

/// Lane r belongs to row r.
struct RowScales {
  Floats factors;
  /// What scale_rows() reports.
  Floats inverses;
};

/// The 16-bit formats cannot fall back on plain sums. So a row of extreme size has its norm bounded from its
/// largest element, and a row that is not finite gets the scale NaN.
TERCEL_INLINE RowScales int16_scales(int64_t depth, Floats squares, Floats largest) {
  Floats factors = int16_factors(depth, squares, largest);
  const Ints is_regular = (squares > kSmallest) & (squares < 1 / kSmallest);
  if (!any(~is_regular)) return {factors, 1.0F / factors};
  const float bound = largest_norm(depth) / __builtin_sqrtf(static_cast<float>(depth));
  factors = is_regular ? factors : min(bound, kLargestInt16) / max(largest, splat(kSmallest));
  factors = (~is_nan(squares) & (largest < kInfinity)) ? factors : splat(__builtin_nanf(""));
  return {factors, ((largest == 0) & (squares == 0)) ? Floats{} : 1.0F / factors};
}

/// Halving a float's bits halves its exponent, so the power of two needs neither a root nor a division.
TERCEL_INLINE RowScales float_scales(int64_t depth, Floats squares) {
  constexpr int32_t kOne = 127 << 23;
  const Ints mean = bits_as<Ints>(squares * (1 / static_cast<float>(depth)));
  const Ints power = ((mean >> 1) + (kOne + (1 << 23)) / 2) & 0x7F800000;
  const Ints is_regular = (squares > kSmallest) & (squares < 1 / kSmallest);
  // Small weights have been scaled up to about 1, so the magnitudes in a column can add up to 1.42 *
  // kMostScaledDepth < 2^15. A huge row is scaled down by more than that, or its plain sums could overflow.
  const Ints is_huge = squares >= 1 / kSmallest;
  const Floats plain_factors = is_huge ? splat(0x1p-16F) : splat(1.0F);
  const Floats plain_inverses = is_huge ? splat(0x1p16F) : splat(1.0F);
  return {is_regular ? bits_as<Floats>(2 * kOne - power) : plain_factors,
          is_regular ? bits_as<Floats>(power) : -plain_inverses};
}

[[gnu::noinline]] inline bool is_zero(const float* row, int64_t length) {
  Ints found = {};
  for (int64_t k = 0; k < length; k += kLanes) found |= load(row + k) != 0;
  return !any(found);
}

/// The two passes of scale_rows() over 1 to kRows rows. The last row stands in for those that are missing.
template <bool kInt16, bool kPairs, int kRows>
struct RowGroup {
  static constexpr int kFloatsAtOnce = kInt16 ? 2 * kLanes : kLanes;

  int count;
  /// The length and pitch of the balanced rows, which are padded with zeros. A vector of their factors
  /// follows them.
  int64_t length, pitch;
  float* balanced;

  template <class Body>
  TERCEL_INLINE void for_rows(int64_t k, const Body& body) const {
    float* at = balanced + k;
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r, at += pitch) {
      asm("" : "+r"(at));
      body(r, at);
    }
  }

  TERCEL_INLINE void measure(const std::byte* const* rows, const Stencil& stencil, const PackedView& matrix,
                             float* scales) const {
    const std::byte* from[kRows];
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) from[r] = rows[r < count ? r : count - 1];
    Floats squares[kRows] = {};
    Floats largest[kRows] = {};
    for (int64_t run = 0, start = 0; run < stencil.run_count; ++run, start += stencil.run_length) {
      const int64_t offset = stencil.runs[run];
      for_vectors(stencil.run_length, [&](int64_t k, auto some) __attribute__((always_inline)) {
        const Floats balance = load(balance_of(matrix) + start + k);
        int64_t index = offset + 4 * k;
        asm("" : "+r"(index));
        for_rows(start + k, [&](int r, float* to) __attribute__((always_inline)) {
          const Floats value = load_some(reinterpret_cast<const float*>(from[r] + index), some) * balance;
          store(to, value);
          squares[r] = fma(value, value, squares[r]);
          if (kInt16) largest[r] = max(largest[r], abs(value));
        });
      });
    }
    // The last partial vector has already written zeros, unless several runs have left it unaligned.
    const bool is_aligned = stencil.run_count == 1;
    for (int64_t k = is_aligned ? (matrix.depth + kLanes - 1) & -kLanes : matrix.depth; k < length;
         k += kLanes)
      for_rows(k, [](int, float* to) { store(to, Floats{}); });
    const RowScales found =
        kInt16 ? int16_scales(matrix.depth, fold_each(squares, kAdd),
                              fold_each(largest, [](Floats a, Floats b) { return max(a, b); }))
               : float_scales(matrix.depth, fold_each(squares, kAdd));
    store(balanced + kRows * pitch, found.factors);
    store_some(scales, found.inverses, count);
  }

  TERCEL_INLINE void write(std::byte* prepared, int64_t prepared_pitch) const {
    std::byte* to[kRows];
    Floats factors[kRows];
    TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
      to[r] = r == 0 ? prepared : to[r - 1] + (r < count ? prepared_pitch : 0);
      factors[r] = splat(balanced[kRows * pitch + r]);
    }
    // Each product is counted in both of its lanes.
    std::conditional_t<kInt16, Ints, Floats> pairs[kRows] = {};
    for (int64_t k = 0, index = 0; k < length; k += kFloatsAtOnce, index += kVectorBytes) {
      asm("" : "+r"(index));
      for_rows(k, [&](int r, const float* at) __attribute__((always_inline)) {
        if constexpr (kInt16) {
          const Int16s words = to_int16(load(at) * factors[r], load(at + kLanes) * factors[r]);
          store(to[r] + index, words);
          if (kPairs)
            pairs[r] = dot_int16(pairs[r], words, bits_as<Int16s>(swap_lanes<1>(bits_as<Ints>(words))));
        } else {
          const Floats words = load(at) * factors[r];
          store(to[r] + index, words);
          pairs[r] = fma(words, swap_lanes<1>(words), pairs[r]);
        }
      });
    }
    if constexpr (kPairs) {
      // Two rows share a vector, one in its even lanes and one in its odd ones. Where the panel's vectors
      // take turns, each needs the sum of its own pairs.
      constexpr int kTerms = kTakesTurns ? 2 : 1;
      using Sums = std::conditional_t<kInt16, Ints, Floats>;
      Sums shared[kRows / 2 * kTerms];
      TERCEL_UNROLL for (int i = 0; i < kRows / 2 * kTerms; ++i) {
        const Sums both = (lane_indices() & 1) == 0 ? pairs[i / kTerms * 2] : pairs[i / kTerms * 2 + 1];
        shared[i] = paired_lanes(i % kTerms) ? both : Sums{};
      }
      Ints leading = bits_as<Ints>(fold_each<2>(shared, kAdd));
      asm("" : "+m"(leading));
      TERCEL_UNROLL for (int r = 0; r < kRows; ++r) {
        TERCEL_UNROLL for (int v = 0; v < kTerms; ++v)
            store(to[r] - 4 - 4 * v, leading[(r / 2 * kTerms + v) * 2 + r % 2]);
      }
    }
  }
};

template <bool kInt16, bool kPairs, int kRows>
bool scale_groups(const std::byte* const* rows, int64_t count, const Stencil stencil, const PackedView matrix,
                  std::byte* prepared, int64_t pitch, float* scales, float* spare) {
  using Group = RowGroup<kInt16, kPairs, kRows>;
  const int64_t length = (matrix.words + kLanes - 1) / kLanes * Group::kFloatsAtOnce;
  const int64_t spare_pitch = length + kLanes;
  // Short rows are written one iteration after they are measured, which hides the latency of their scales.
  const int64_t lag = kRows == kMostRowsAtOnce ? kRows : 0;
  const auto group = [&](int64_t first) {
    return Group{static_cast<int>(min<int64_t>(kRows, count - first)), length, spare_pitch,
                 spare + (first & lag ? kRows * spare_pitch + kLanes : 0)};
  };
  bool has_unscaled = false;
  for (int64_t next = 0; next < count + lag; next += kRows) {
    if (next < count) group(next).measure(rows + next, stencil, matrix, scales + next);
    const int64_t first = next - lag;
    if (first < 0) continue;
    const Group ready = group(first);
    ready.write(prepared + first * pitch, pitch);
    for (int r = 0; r < ready.count && !kInt16; ++r) {
      if (scales[first + r] > 0) continue;
      if (is_zero(ready.balanced + r * spare_pitch, length)) scales[first + r] = 0;
      has_unscaled |= scales[first + r] < 0;
    }
  }
  return has_unscaled;
}

/// A float row that cannot be scaled for paired products gets a negative scale: see Rows::scales.
template <bool kInt16, bool kPairs>
void scale_rows(const PackedView& matrix, Rows& rows, std::byte* prepared, int64_t pitch, void* terms,
                float* spare) {
  auto scale = scale_groups<kInt16, kPairs, kMostRowsAtOnce / 2>;
  if constexpr (kLanes == 16) {
    // Eight rows of this depth, twice over and with their sources, fit any first-level cache.
    constexpr int64_t kShallow = 256;
    if (matrix.depth <= kShallow && rows.count > kMostRowsAtOnce / 2)
      scale = scale_groups<kInt16, kPairs, kMostRowsAtOnce>;
  }
  auto* scales = static_cast<float*>(terms);
  rows.has_unscaled = scale(rows.pointers, rows.count, rows.stencil, matrix, prepared, pitch, scales, spare);
  rows.scales = scales;
}

template <bool kInt16, bool kPairs>
WeightFormat scaled_format(const char* suffix, Rounding rounding, const TileSet& tiles,
                           decltype(WeightFormat::multiply_sparse) multiply_sparse = nullptr) {
  constexpr int kPerWord = kInt16 ? 2 : 1;
  return {.suffix = suffix,
          .rounding = rounding,
          .tiles = tiles,
          .epilogue = plain_format()->epilogue,
          .multiply_sparse = multiply_sparse,
          .has_integer_sums = rounding == Rounding::Int16,
          .row_cycles = kPairs ? paired_cycles : one_step_per_word,
          // Both passes together were measured at 3.5 cycles for each vector.
          .prepare_cycles = 3.5 / kLanes,
          .depth_multiple = (kPairs && kTakesTurns ? 8 : 2) * kPerWord,
          .depths_per_word = kPerWord,
          .gather = plain_format()->gather,
          .encode = scale_panel<kInt16, kPairs>,
          .row_word_bytes = 4,
          .prepare_rows = scale_rows<kInt16, kPairs>};
}

}  // namespace
}  // namespace tercel::cpu
