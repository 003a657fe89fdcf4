#include "providers/cpu/kernels/operands.h"

#include "providers/cpu/kernels/halves.h"
#include "providers/cpu/simd/math.h"
#include "providers/cpu/simd/transpose.h"

namespace tercel::cpu {
namespace {

/// Two elements must add up within int16.
constexpr float kLargestShort = 16383;
/// Magnitudes outside this range and its inverse are left unscaled, lest their squares leave float32.
constexpr float kSmallest = 1e-30F;

/// By Cauchy-Schwarz, vectors whose norms are below 2^15.5 have a product within int32. Rounding adds to a
/// norm. For float16 the limit is 2^8, less room for the rounding of its sums.
float largest_norm(int64_t depth) {
  return kShortsAreHalves ? 240 : 46300 - 0.5F * __builtin_sqrtf(static_cast<float>(depth));
}

/// The lanes of a, then of b.
TERCEL_INLINE Shorts to_shorts(Floats a, Floats b) {
#ifdef __aarch64__
  return bits_as<Shorts>(vcvt_high_f16_f32(vcvt_f16_f32(a), b));
#else
  return pack_shorts(round_to_ints(a), round_to_ints(b));
#endif
}

/// Each lane of `even` and of `odd` in one word.
TERCEL_INLINE Ints to_words(Floats even, Floats odd) {
#ifdef __aarch64__
  return bits_as<Ints>(to_shorts(vzip1q_f32(even, odd), vzip2q_f32(even, odd)));
#else
  return (round_to_ints(even) & 0xFFFF) | round_to_ints(odd) << 16;
#endif
}

/// Regroups the words of each pair of vectors by depth: see HalfArithmetic.
void split_words([[maybe_unused]] Shorts* panel, [[maybe_unused]] int vectors,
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

/// What takes elements with this sum of squares, and this largest size, to the size that the arithmetic
/// wants.
TERCEL_INLINE Floats scale_for(const Scaling& scaling, Floats squares, Floats largest) {
  if (scaling.to_shorts) return min(largest_norm(scaling.depth) / sqrt(squares), kLargestShort / largest);
  return nearest_power(sqrt(static_cast<float>(scaling.depth) / squares));
}

void pack_vector(const MatrixView& source, const float* from, int64_t count, Floats factors, int vectors,
                 Floats* to) {
  const int64_t channels = source.depth / source.taps;
  int64_t tap = 0;
  int64_t channel = 0;
  const auto put = [&](Floats values) {
    to[(tap * channels + channel) * vectors] = values * factors;
    if (++tap == source.taps) tap = 0, ++channel;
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

void pack_panel(const MatrixView& source, const float* factors, int vectors, float* panel) {
  for (int v = 0; v < vectors; ++v) {
    const int64_t count = min<int64_t>(kLanes, source.columns - v * kLanes);
    pack_vector(source, source.data + v * kLanes * source.column_stride, count,
                factors ? load_some(factors + v * kLanes, count) : splat(1.0F), vectors,
                reinterpret_cast<Floats*>(panel) + v);
  }
}

/// Compared as integers, so that a NaN is the largest of all.
Floats largest_sizes(const Floats* column, int vectors, int64_t depth) {
  Ints largest = {};
  for (int64_t k = 0; k < depth; ++k) largest = max(largest, bits_as<Ints>(abs(column[k * vectors])));
  return bits_as<Floats>(largest);
}

int64_t survey_panel(const float* panel, int vectors, int64_t depth, float* peaks) {
  int64_t most = 0;
  for (int v = 0; v < vectors; ++v) {
    const Floats* column = reinterpret_cast<const Floats*>(panel) + v;
    const Floats largest = largest_sizes(column, vectors, depth);
    if (any(~(largest < 1 / kSmallest))) return depth;
    const Floats inverse = 1.0F / max(largest, splat(kSmallest));
    Ints near_zero = {};
    Ints differs = {};
    for (int64_t k = 0; k < depth; ++k) {
      const Floats size = abs(column[k * vectors]) * inverse;
      near_zero -= size < kNearZero;
      differs |= column[k * vectors] != swap_lanes<1>(column[k * vectors]);
      store(peaks + k * kLanes, max(size, load(peaks + k * kLanes)));
    }
    if (any(~differs & (largest > kSmallest))) return depth;
    most = max<int64_t>(most, max_of_lanes(near_zero & (largest > kSmallest)));
  }
  return most;
}

void fold_peaks(float* peaks, int64_t depth) {
  for (int64_t k = 0; k < depth; ++k) peaks[k] = max_of_lanes(load(peaks + k * kLanes));
}

void scale_panel(float* panel, int vectors, int paired, const Scaling& scaling, void* packed, float* scales,
                 void* initial) {
  for (int v = 0; v < vectors; ++v) {
    Floats* column = reinterpret_cast<Floats*>(panel) + v;
    const Floats rough =
        nearest_power(1.0F / max(largest_sizes(column, vectors, scaling.depth), splat(kSmallest)));
    Floats squares = {};
    Floats largest = {};
    for (int64_t k = 0; k < scaling.depth; ++k) {
      // One factor at a time: for a dead column at a dead depth, their product overflows.
      const Floats value = column[k * vectors] =
          column[k * vectors] * rough * (scaling.balance[k] == 0 ? 0 : 1 / scaling.balance[k]);
      squares = fma(value, value, squares);
      largest = max(largest, abs(value));
    }
    const Floats fine = squares > kSmallest ? scale_for(scaling, squares, largest) : splat(1.0F);
    store(scales + v * kLanes, largest > 0 ? 1.0F / rough / fine : Floats{});
    const auto scaled = [&](int64_t k) { return k < scaling.depth ? column[k * vectors] * fine : Floats{}; };
    const auto word = [&](int64_t w) { return to_words(scaled(2 * w), scaled(2 * w + 1)); };
    Ints* to = static_cast<Ints*>(packed) + v;
    Ints pairs = {};
    for (int64_t w = 0; w < scaling.words; w += 2) {
      const Ints first = scaling.to_shorts ? word(w) : bits_as<Ints>(scaled(w));
      const Ints second = scaling.to_shorts ? word(w + 1) : bits_as<Ints>(scaled(w + 1));
      to[w * vectors] = first;
      to[(w + 1) * vectors] = second;
      pairs =
          scaling.to_shorts
              ? dot_shorts(pairs, bits_as<Shorts>(first), bits_as<Shorts>(second))
              : bits_as<Ints>(fma(bits_as<Floats>(first), bits_as<Floats>(second), bits_as<Floats>(pairs)));
    }
    static_cast<Ints*>(initial)[v] = v >= paired ? Ints{} : scaling.to_shorts ? -pairs : pairs ^ INT32_MIN;
  }
  if (scaling.to_shorts) split_words(static_cast<Shorts*>(packed), vectors, scaling.words);
}

struct RowSize {
  Floats squares;
  Floats largest;
};

/// Leaves the balanced row in `to`, followed by zeros.
TERCEL_INLINE RowSize gather_row(const std::byte* row, const Stencil& stencil, const float* balance,
                                 float* to) {
  Floats squares[2] = {};
  Floats largest = {};
  for (int64_t run = 0; run < stencil.run_count;
       ++run, to += stencil.run_length, balance += stencil.run_length) {
    const auto* from = reinterpret_cast<const float*>(row + stencil.runs[run]);
    for_vectors(stencil.run_length, [&](int64_t k, auto count) {
      const Floats value = load_some(from + k, count) * load(balance + k);
      store(to + k, value);
      squares[0] = std::exchange(squares[1], fma(value, value, squares[0]));
      largest = max(largest, abs(value));
    });
  }
  store(to, Floats{});
  store(to + kLanes, Floats{});
  return {squares[0] + squares[1], largest};
}

/// Lane r of the result combines all the lanes of vector r % 4. The vectors share most of the shuffles.
template <class Vector, class Combine>
TERCEL_INLINE Vector fold_each(const Vector (&vectors)[kRowsAtOnce], Combine combine) {
  const auto merge = [&]<int kBit>(Vector a, Vector b) {
    const Ints takes_a = (lane_indices() & kBit) == 0;
    return combine(takes_a ? a : b, swap_lanes<kBit>(takes_a ? b : a));
  };
  Vector folded = merge.template operator()<2>(merge.template operator()<1>(vectors[0], vectors[1]),
                                               merge.template operator()<1>(vectors[2], vectors[3]));
  if constexpr (kLanes >= 8) folded = combine(folded, swap_lanes<4 % kLanes>(folded));
  if constexpr (kLanes >= 16) folded = combine(folded, swap_lanes<8 % kLanes>(folded));
  return folded;
}

template <bool kShorts>
bool scale_rows_as(const std::byte* const* rows, int64_t count, const Stencil stencil, const Scaling scaling,
                   std::byte* prepared, int64_t pitch, float* scales, float* spare) {
  const int64_t spare_pitch = (scaling.depth + 3 * kLanes - 1) / kLanes * kLanes;
  bool irregular = false;
  for (int64_t first = 0; first < count; first += kRowsAtOnce) {
    const int some = static_cast<int>(min<int64_t>(kRowsAtOnce, count - first));
    Floats row_squares[kRowsAtOnce] = {};
    Floats row_largest[kRowsAtOnce] = {};
    TERCEL_UNROLL for (int r = 0; r < kRowsAtOnce; ++r) {
      if (r >= some) break;
      const RowSize size = gather_row(rows[first + r], stencil, scaling.balance, spare + r * spare_pitch);
      row_squares[r] = size.squares;
      row_largest[r] = size.largest;
    }
    Floats squares = fold_each(row_squares, [](Floats a, Floats b) { return a + b; });
    const Floats largest = fold_each(row_largest, [](Floats a, Floats b) { return max(a, b); });
    const Ints is_zero = (largest == 0) & (squares == 0);
    Ints regular = (squares > kSmallest) & (squares < 1 / kSmallest);
    if (kShorts) {
      // With no plain form to fall back on, bound the norm by the largest element, and spoil what is not
      // finite.
      const Floats bound =
          splat(largest_norm(scaling.depth) / __builtin_sqrtf(static_cast<float>(scaling.depth)));
      const Floats factor = regular ? scale_for(scaling, squares, largest)
                                    : min(bound, splat(kLargestShort)) / max(largest, splat(kSmallest));
      squares = (~is_nan(squares) & (largest < kInfinity)) ? factor : splat(__builtin_nanf(""));
    } else {
      squares = regular ? scale_for(scaling, squares, largest) : splat(1.0F);
      irregular |= any(~(regular | is_zero));
    }
    float factors[kLanes];
    store(factors, squares);
    store_some(scales + first,
               is_zero                     ? Floats{}
               : (regular | -int{kShorts}) ? 1.0F / squares
                                           : splat(-1.0F),
               some);
    for (int r = 0; r < some; ++r) {
      const float* from = spare + r * spare_pitch;
      std::byte* to = prepared + (first + r) * pitch;
      const float factor = factors[r];
      // Each product is counted in both of its lanes.
      std::conditional_t<kShorts, Ints, Floats> pairs[2] = {};
      for (int64_t w = 0; w < scaling.words; w += kLanes) {
        if constexpr (kShorts) {
          const Shorts words = to_shorts(load(from + 2 * w) * factor, load(from + 2 * w + kLanes) * factor);
          store(to + 4 * w, words);
          if (kShortsAreHalves) continue;
          pairs[0] = dot_shorts(pairs[0], words, bits_as<Shorts>(swap_lanes<1>(bits_as<Ints>(words))));
        } else {
          const Floats words = load(from + w) * factor;
          store(to + 4 * w, words);
          pairs[0] = std::exchange(pairs[1], fma(words, swap_lanes<1>(words), pairs[0]));
        }
      }
      store(to - 4, sum_of_lanes((lane_indices() & 1) == 0 ? pairs[0] + pairs[1] : 0));
    }
  }
  return irregular;
}

bool scale_rows(const std::byte* const* rows, int64_t count, const Stencil& stencil, const Scaling& scaling,
                std::byte* prepared, int64_t pitch, float* scales, float* spare) {
  return (scaling.to_shorts ? scale_rows_as<true> : scale_rows_as<false>)(rows, count, stencil, scaling,
                                                                          prepared, pitch, scales, spare);
}

}  // namespace

template <>
const OperandKernels& compiled<OperandKernels, kIsa>() {
  static constexpr OperandKernels table = {pack_panel, survey_panel, fold_peaks, scale_panel, scale_rows};
  return table;
}

}  // namespace tercel::cpu
