// Quantizing rows for the micro-kernels of blocks.dot.cpp.
#pragma once

#include "providers/cpu/gemm/blocks.simd.h"
#include "providers/cpu/simd/bytes.h"

namespace tercel::cpu {
namespace {

/// Arm's `sdot` takes only signed bytes, so 128 is subtracted from 8-bit codes.
template <int kBits>
constexpr bool kCentresCodes = kBits == 8 && (kIsa == Isa::NeonDot || kIsa == Isa::NeonI8mm);

/// Without VNNI, x86 adds products of bytes in int16. Over kInt16Depth 4-bit codes, each of a lane's two
/// int16 gets 16 products. They fit, since 16 * 15 * 127 < 2^15, so the sums are widened only after that
/// many.
template <int kBits>
constexpr bool kSumsInInt16 = kBits == 4 && (kIsa == Isa::Avx2 || kIsa == Isa::Avx512);
constexpr int64_t kInt16Depth = 32;
constexpr int32_t kBothHalves = 0x10001;

/// The size of one digit of a row's group. The group's other digits follow it.
TERCEL_INLINE int64_t digit_bytes(const BlockLayout& layout) {
  return sizeof(GroupHeader) + layout.group_size;
}

/// Whether a group is shorter than two vectors. That happens only to groups of 16 with 16 lanes.
TERCEL_INLINE bool is_short(int64_t group_size) { return kLanes == 16 && group_size == 16; }

/// Stores the low byte of each lane. With `kSplit`, the even ones of each eight come before the odd ones, to
/// match the low and high nibbles of a word of 4-bit codes.
template <bool kSplit, int... kByte>
TERCEL_INLINE void store_codes(std::byte* to, const Ints (&codes)[2], int64_t group_size,
                               std::integer_sequence<int, kByte...>) {
  using Codes = int8_t __attribute__((vector_size(2 * kLanes)));
  const Codes bytes = __builtin_convertvector(pack_int16(codes[0], codes[1]), Codes);
  const Codes ordered = __builtin_shufflevector(
      bytes, bytes, (kSplit ? kByte / 8 * 8 + kByte % 4 * 2 + kByte / 4 % 2 : kByte)...);
  is_short(group_size) ? static_cast<void>(std::memcpy(to, &ordered, kLanes)) : store(to, ordered);
}

/// GroupHeader's `start`, for groups with these sums.
template <int kBits>
TERCEL_INLINE Ints starts_of(const BlockLayout& layout, Ints sums, Ints multiples) {
  const int centre = (layout.zero_vectors == 0 ? 1 << (kBits - 1) : 0) - (kCentresCodes<kBits> ? 128 : 0);
  if (!kSumsInInt16<kBits> || layout.group_size > kInt16Depth) return sums * multiples * -centre;
  // Each int16 of a lane starts from half. With its own 16 products added, it stays within 16 * (11 + 4) *
  // 128.
  const Ints half = sums * (-centre / 2);
  return (half & 0xFFFF) | half << 16;
}

/// Widening int16 sums multiplies them by an int16 at no cost. If a row's scales are all rounded up to
/// multiples of one power of two, that saves a multiplication in each group. Returns that power, or 0 if the
/// row is of extreme size, or if a scale would grow by more than an eighth.
TERCEL_INLINE float common_unit(const float* peaks, int64_t groups) {
  // Magnitudes are compared as integers. Less one and unsigned, zero is the largest, and so never the least.
  Ints most = {};
  Words least = ~Words{};
  for_vectors(groups, [&](int64_t g, auto count) {
    const Floats some = load_some(peaks + g, count);
    most = max(most, bits_as<Ints>(some));
    least = min(least, bits_as<Words>(some) - 1);
  });
  const auto peak = bits_as<float>(max_of_lanes(most));
  // The largest scale is then above 2^13 and at most 2^14 units.
  const auto unit = bits_as<float>((bits_as<uint32_t>(peak / (127 << 14)) + 0x7FFFFF) & 0x7F800000);
  const bool is_even = bits_as<float>(~max_of_lanes(~least) + 1) >= 8 * 127 * unit;
  return peak > 1e-10F && peak < 1e10F && is_even ? unit : 0;
}

/// Quantizes a row to integers of kDigits int8 digits, the highest first, with a scale for each group. It
/// pads the last group with zeros. `row_peaks` is working memory, for a float of each group and a vector
/// more.
template <int kBits, int kDigits>
void quantize_row(const BlockLayout layout, const float* row, int64_t depth, std::byte* out,
                  float* row_peaks) {
  constexpr float kLargest = 127 << 8 * (kDigits - 1);
  // Below this the scale's reciprocal would overflow; such a group rounds to zeros.
  constexpr float kSmallestPeak = kLargest * 1e-38F;
  // This many groups share one division, and the shuffles that find their peaks and sums.
  constexpr int kTogether = 4;
  const int64_t size = layout.group_size, digit_pitch = digit_bytes(layout);
  const int64_t whole = depth / size;
  float padded[kLargestGroup];
  for (int64_t k = 0, left = depth - whole * size; left > 0 && k < size; k += kLanes)
    store(padded + k, k < left ? load_some(row + whole * size + k, left - k) : Floats{});
  const float* from[kTogether];
  std::byte* to[kTogether];
  const auto point_at = [&](int64_t first) TERCEL_INLINED {
    TERCEL_UNROLL for (int g = 0; g < kTogether; ++g) {
      // The last group stands in for those that are missing.
      const int64_t group = min(first + g, layout.groups - 1);
      from[g] = group < whole ? row + group * size : padded;
      to[g] = out + group * kDigits * digit_pitch;
    }
  };
  for (int64_t first = 0; first < layout.groups; first += kTogether) {
    point_at(first);
    // Compared as integers, NaN is the largest magnitude. It then reaches every sum through the scale.
    Ints largest[kTogether] = {};
    for (int64_t k = 0; k < size; k += kLanes) {
      TERCEL_UNROLL for (int g = 0; g < kTogether; ++g) largest[g] =
          max(largest[g], bits_as<Ints>(abs(load(from[g] + k))));
    }
    store(row_peaks + first, fold_each(largest, [](Ints a, Ints b) { return max(a, b); }));
  }
  const float unit =
      kDigits == 1 && kSumsInInt16<kBits> && size == kInt16Depth ? common_unit(row_peaks, layout.groups) : 0;
  for (int64_t first = 0; first < layout.groups; first += kTogether) {
    point_at(first);
    const Floats peaks = load(row_peaks + first);
    Floats factors = peaks > kSmallestPeak ? kLargest / peaks : Floats{};
    // The integers of a group with an infinity mean nothing, so it gives NaN, and not an infinity of either
    // sign.
    Floats scales = peaks < __builtin_inff() ? peaks / kLargest : splat(__builtin_nanf(""));
    Ints units = splat(1);
    if (unit > 0) {
      // A group of zeros takes 2, since 1 would say that the scales differ.
      units = max(round_to_ints(peaks * (1 / (kLargest * unit)) + 0.5F), splat(2));
      factors = 1 / (to_floats(units) * unit);
      scales = splat(unit);
    }
    Ints parts[kDigits][kTogether] = {};
    for (int64_t k = 0; k < size; k += 2 * kLanes) {
      TERCEL_UNROLL for (int g = 0; g < kTogether; ++g) {
        Ints rest[2] = {round_to_ints(load(from[g] + k) * factors[g]),
                        is_short(size) ? Ints{} : round_to_ints(load(from[g] + k + kLanes) * factors[g])};
        TERCEL_UNROLL for (int d = kDigits - 1; d >= 0; --d) {
          Ints digits[2];
          TERCEL_UNROLL for (int i = 0; i < 2; ++i) {
            digits[i] = d == 0 ? rest[i] : rest[i] << 24 >> 24;
            rest[i] = (rest[i] - digits[i]) >> 8;
          }
          parts[d][g] += digits[0] + digits[1];
          store_codes<kBits == 4>(to[g] + d * digit_pitch + sizeof(GroupHeader) + k, digits, size,
                                  std::make_integer_sequence<int, 2 * kLanes>{});
        }
      }
    }
    TERCEL_UNROLL for (int d = 0; d < kDigits; ++d) {
      const Ints multiples = kSumsInInt16<kBits> && d + 1 < kDigits ? splat(256) : units;
      const Ints sums = fold_each(parts[d], kAdd), starts = starts_of<kBits>(layout, sums, multiples);
      const Floats minus_sums = to_floats(-sums * multiples);
      TERCEL_UNROLL for (int g = 0; g < kTogether; ++g)
          store(to[g] + d * digit_pitch,
                GroupHeader{scales[g], starts[g], minus_sums[g], multiples[g] * kBothHalves});
    }
  }
}

/// With kDigits == 0, the rows stay floats.
template <int kBits, int kDigits>
void prepare_rows(const PackedView& matrix, Rows& rows, std::byte* prepared, int64_t pitch, void* /*terms*/,
                  float* spare) {
  const auto& layout = *static_cast<const BlockLayout*>(matrix.parameters);
  for (int64_t r = 0; r < rows.count; ++r, prepared += pitch) {
    const auto* row = reinterpret_cast<const float*>(rows.pointers[r]);
    if constexpr (kDigits > 0) {
      quantize_row<kBits, kDigits>(layout, row, matrix.depth, prepared, spare);
    } else {
      std::memcpy(prepared, row, matrix.depth * sizeof(float));
      std::memset(prepared + matrix.depth * sizeof(float), 0,
                  (layout.groups * layout.group_size - matrix.depth) * sizeof(float));
    }
  }
}

}  // namespace
}  // namespace tercel::cpu
