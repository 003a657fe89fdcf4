#include "providers/cpu/conv/winograd.simd.h"

#include "providers/cpu/gemm/int8.simd.h"
#include "providers/cpu/simd/activation.h"
#include "providers/cpu/simd/bytes.h"

namespace tercel::cpu {
namespace {

TERCEL_INLINE Floats fma(float factor, Floats a, Floats b) { return fma(splat(factor), a, b); }

/// The identity, for an axis that is not transformed.
struct OneOutput {
  static constexpr WinogradAxis kAxis = {1, 1, 1, 1, 1};
  static constexpr uint32_t kFactors[] = {1};

  TERCEL_INLINE static void weights(const auto* g, auto* u) { u[0] = g[0]; }
  TERCEL_INLINE static void input(const auto* d, auto* v) { v[0] = d[0]; }
  TERCEL_INLINE static void output(const auto* m, auto* y) { y[0] = m[0]; }
};

/// F(2, 3), at the points 0, 1, -1 and infinity.
struct TwoOutputs {
  static constexpr WinogradAxis kAxis = {3, 1, 2, 4, 4};

  TERCEL_INLINE static void weights(const Floats* g, Floats* u) {
    const Floats even = g[0] + g[2];
    u[0] = -g[0], u[1] = (even + g[1]) * 0.5F, u[2] = (even - g[1]) * 0.5F, u[3] = g[2];
  }

  TERCEL_INLINE static void input(const auto* d, auto* v) {
    v[0] = d[2] - d[0], v[1] = d[2] + d[1], v[2] = d[2] - d[1], v[3] = d[3] - d[1];
  }

  TERCEL_INLINE static void output(const auto* m, auto* y) {
    y[0] = m[0] + m[1] + m[2], y[1] = m[1] - m[2] + m[3];
  }
};

/// F(4, kTaps), at 0, at pairs of opposite points, and for an odd number of taps at infinity.
template <int kTaps>
struct FourOutputs {
  static constexpr WinogradAxis kAxis = {kTaps, 1, 4, kTaps + 3, kTaps + 3};
  static constexpr int kPairs = kTaps / 2 + 1, kLast = kTaps + 2;
  /// The points are reciprocals, or nearly so. For three taps, the error is a third of that with 1 and 2.
  static constexpr float kPoints[3] = {kPairs == 2 ? 0.625F : 0.5F, kPairs == 2 ? 1.5F : 2, 1};

  /// Row i is the product of z - p^2 over all points p but the ith, lowest power first.
  struct Polynomials {
    float rows[kPairs + 1][kPairs + 1];
  };
  static constexpr Polynomials kProducts = [] {
    Polynomials products = {};
    for (int i = 0; i <= kPairs; ++i) {
      float* row = products.rows[i];
      row[0] = 1;
      for (int j = 0; j < kPairs; ++j) {
        for (int k = kPairs; k >= 0 && j != i; --k)
          row[k] = (k > 0 ? row[k - 1] : 0) - kPoints[j] * kPoints[j] * row[k];
      }
    }
    return products;
  }();

  /// Evaluates one of those polynomials, with values[2 * k] in place of z^k.
  TERCEL_INLINE static Floats product(int row, const Floats* values) {
    const int degree = row == kPairs ? kPairs : kPairs - 1;
    Floats sum = values[2 * degree];
    TERCEL_UNROLL for (int k = degree - 1; k >= 0; --k) sum = fma(kProducts.rows[row][k], values[2 * k], sum);
    return sum;
  }

  TERCEL_INLINE static void weights(const Floats* g, Floats* u) {
    u[0] = g[0] / kProducts.rows[kPairs][0];
    TERCEL_UNROLL for (int i = 0; i < 2 * kPairs; ++i) {
      const float p = i % 2 == 0 ? kPoints[i / 2] : -kPoints[i / 2];
      float divisor = 0;
      TERCEL_UNROLL for (int k = kPairs; k >= 0; --k) divisor = divisor * p * p + kProducts.rows[i / 2][k];
      Floats value = g[kTaps - 1];
      TERCEL_UNROLL for (int k = kTaps - 2; k >= 0; --k) value = fma(p, value, g[k]);
      u[i + 1] = value / (2 * p * p * divisor);
    }
    if constexpr (kTaps % 2 == 1) u[kLast] = g[kTaps - 1];
  }

  TERCEL_INLINE static void input(const Floats* d, Floats* v) {
    v[0] = product(kPairs, d);
    TERCEL_UNROLL for (int i = 0; i < kPairs; ++i) {
      const Floats even = product(i, d + 2), odd = product(i, d + 1);
      v[2 * i + 1] = fma(kPoints[i], odd, even), v[2 * i + 2] = fma(-kPoints[i], odd, even);
    }
    if constexpr (kTaps % 2 == 1) v[kLast] = product(kPairs, d + 1);
  }

  TERCEL_INLINE static void output(const Floats* m, Floats* y) {
    // The compiler can drop the addition of a negative zero.
    y[0] = m[0], y[1] = y[2] = -Floats{}, y[3] = kTaps % 2 == 1 ? m[kLast] : -Floats{};
    TERCEL_UNROLL for (int i = 0; i < kPairs; ++i) {
      const float p = kPoints[i];
      const Floats even = m[2 * i + 1] + m[2 * i + 2], odd = m[2 * i + 1] - m[2 * i + 2];
      y[0] += even, y[1] = fma(p, odd, y[1]), y[2] = fma(p * p, even, y[2]), y[3] = fma(p * p * p, odd, y[3]);
    }
  }
};

/// Two outputs at stride 2. The even inputs use the points 0, 1 and infinity.
struct TwoStridedOutputs {
  static constexpr WinogradAxis kAxis = {3, 2, 2, 5, 4};
  static constexpr uint32_t kFactors[] = {1, 1};

  TERCEL_INLINE static void weights(const auto* g, auto* u) {
    u[0] = g[0], u[1] = g[0] + g[2], u[2] = g[2], u[3] = g[1];
  }

  TERCEL_INLINE static void input(const auto* d, auto* v) {
    v[0] = d[0] - d[2], v[1] = d[2], v[2] = d[4] - d[2], v[3] = d[1], v[4] = d[3];
  }

  TERCEL_INLINE static void output(const auto* m, auto* y) {
    y[0] = m[0] + m[1] + m[3], y[1] = m[2] + m[1] + m[4];
  }
};

/// Four outputs at stride 2. The even inputs use the points a, -a, b, -b and infinity. Among short fractions,
/// these a and b give the least rounding error.
struct FourStridedOutputs {
  static constexpr WinogradAxis kAxis = {3, 2, 4, 9, 6};
  static constexpr float kA = 0.375F, kB = 1.25F, kAA = kA * kA, kBB = kB * kB;

  TERCEL_INLINE static void weights(const Floats* g, Floats* u) {
    u[0] = fma(kA, g[2], g[0]) / (2 * kA * (kAA - kBB));
    u[1] = fma(-kA, g[2], g[0]) / (2 * kA * (kBB - kAA));
    u[2] = fma(kB, g[2], g[0]) / (2 * kB * (kBB - kAA));
    u[3] = fma(-kB, g[2], g[0]) / (2 * kB * (kAA - kBB));
    u[4] = g[2], u[5] = g[1];
  }

  TERCEL_INLINE static void input(const Floats* d, Floats* v) {
    const Floats even_a = fma(-kBB, d[0], d[4]), odd_a = fma(-kBB, d[2], d[6]);
    const Floats even_b = fma(-kAA, d[0], d[4]), odd_b = fma(-kAA, d[2], d[6]);
    v[0] = fma(kA, even_a, odd_a), v[1] = fma(-kA, even_a, odd_a);
    v[2] = fma(kB, even_b, odd_b), v[3] = fma(-kB, even_b, odd_b);
    v[4] = fma(kAA * kBB, d[0], fma(-kAA - kBB, d[4], d[8]));
    v[5] = d[1], v[6] = d[3], v[7] = d[5], v[8] = d[7];
  }

  TERCEL_INLINE static void output(const Floats* m, Floats* y) {
    const Floats even_a = m[0] + m[1], odd_a = m[0] - m[1];
    const Floats even_b = m[2] + m[3], odd_b = m[2] - m[3];
    y[0] = even_a + even_b + m[5];
    y[1] = fma(kA, odd_a, fma(kB, odd_b, m[6]));
    y[2] = fma(kAA, even_a, fma(kBB, even_b, m[7]));
    y[3] = fma(kA * kAA, odd_a, fma(kB * kBB, odd_b, m[4] + m[8]));
  }
};

struct ExactTwoOutputs : TwoOutputs {
  static constexpr WinogradAxis kAxis = {3, 1, 2, 4, 4, 1};
  static constexpr uint32_t kFactors[] = {2, 2};

  TERCEL_INLINE static void weights(const Int16s* g, Int16s* u) {
    u[0] = -2 * g[0], u[1] = g[0] + g[2] + g[1], u[2] = g[0] + g[2] - g[1], u[3] = 2 * g[2];
  }
};

/// F(4, 3) in integers, at 0, 1, -1, 2, -2 and infinity, with the fractions multiplied out. Over two axes,
/// weights grow by at most 49 times and inputs by 100 times, so 9-bit values still fit in int16.
struct ExactFourOutputs {
  static constexpr WinogradAxis kAxis = {3, 1, 4, 6, 6, 3};
  /// Each output comes out multiplied by its factor.
  static constexpr uint32_t kFactors[] = {24, 12, 6, 6};

  TERCEL_INLINE static void weights(const Int16s* g, Int16s* u) {
    u[0] = 6 * g[0], u[1] = -g[0] - g[2] - g[1], u[2] = g[1] - g[0] - g[2];
    u[3] = g[0] + 4 * g[2] + 2 * g[1], u[4] = g[0] + 4 * g[2] - 2 * g[1], u[5] = 6 * g[2];
  }

  TERCEL_INLINE static void input(const Int16s* d, Int16s* v) {
    const Int16s even_one = d[4] - 4 * d[2], odd_one = d[3] - 4 * d[1], even_two = d[4] - d[2],
                 odd_two = d[3] - d[1];
    v[0] = 4 * (d[0] - d[2]) + even_two, v[1] = even_one + odd_one, v[2] = even_one - odd_one;
    v[3] = even_two + 2 * odd_two, v[4] = even_two - 2 * odd_two, v[5] = d[5] - d[3] - 4 * odd_two;
  }

  TERCEL_INLINE static void output(const Words* m, Words* y) {
    const Words even_one = m[1] + m[2], odd_one = m[1] - m[2], even_two = m[3] + m[4], odd_two = m[3] - m[4];
    y[0] = m[0] + 4 * even_one + even_two, y[1] = 2 * odd_one + odd_two;
    y[2] = even_one + even_two, y[3] = odd_one + 2 * odd_two + m[5];
  }
};

/// F(4, 4) in integers, at 0, 1, -1, 2, -2, 1/2 and -1/2. Weights grow by at most 90 times and inputs by 50
/// times, so it can transform only one axis.
struct ExactFourTaps {
  static constexpr WinogradAxis kAxis = {4, 1, 4, 7, 7, 3};
  static constexpr uint32_t kFactors[] = {360, 360, 360, 360};

  TERCEL_INLINE static void weights(const Int16s* g, Int16s* u) {
    const Int16s even[] = {-20 * (g[0] + g[2]), g[0] + 4 * g[2], 16 * g[0] + 4 * g[2]};
    const Int16s odd[] = {-20 * (g[1] + g[3]), 2 * g[1] + 8 * g[3], 8 * g[1] + 2 * g[3]};
    u[0] = -90 * g[0];
    TERCEL_UNROLL for (int i = 0; i < 3; ++i) {
      u[2 * i + 1] = even[i] + odd[i], u[2 * i + 2] = even[i] - odd[i];
    }
  }

  TERCEL_INLINE static void input(const Int16s* d, Int16s* v) {
    const auto one = [](const Int16s* x) { return 4 * (x[0] + x[4]) - 17 * x[2]; };
    const auto two = [](const Int16s* x) { return x[0] - 5 * x[2] + 4 * x[4]; };
    const auto half = [](const Int16s* x) { return 4 * x[0] - 5 * x[2] + x[4]; };
    v[0] = 4 * (d[6] - d[0]) + 21 * (d[2] - d[4]);
    v[1] = one(d + 2) + one(d + 1), v[2] = one(d + 2) - one(d + 1);
    v[3] = two(d + 2) + 2 * two(d + 1), v[4] = two(d + 2) - 2 * two(d + 1);
    v[5] = 2 * half(d + 2) + half(d + 1), v[6] = 2 * half(d + 2) - half(d + 1);
  }

  TERCEL_INLINE static void output(const Words* m, Words* y) {
    const Words even[] = {m[1] + m[2], m[3] + m[4], m[5] + m[6]},
                odd[] = {m[1] - m[2], m[3] - m[4], m[5] - m[6]};
    y[0] = m[0] + even[0] + even[1] + 8 * even[2], y[1] = odd[0] + 2 * odd[1] + 4 * odd[2];
    y[2] = even[0] + 4 * even[1] + 2 * even[2], y[3] = odd[0] + 8 * odd[1] + odd[2];
  }
};

template <class Axis>
struct OfWeights {
  static constexpr int kFrom = Axis::kAxis.taps, kTo = Axis::kAxis.weight_points;
  TERCEL_INLINE static void apply(const auto* from, auto* to) { Axis::weights(from, to); }
};
template <class Axis>
struct OfInput {
  static constexpr int kFrom = Axis::kAxis.points, kTo = kFrom;
  TERCEL_INLINE static void apply(const auto* from, auto* to) { Axis::input(from, to); }
};
template <class Axis>
struct OfOutput {
  static constexpr int kFrom = Axis::kAxis.points, kTo = Axis::kAxis.outputs;
  TERCEL_INLINE static void apply(const auto* from, auto* to) { Axis::output(from, to); }
};

/// Applies a transform along each axis. get(i, j) gives the elements, with j running fastest, and
/// put(i, j, value) takes the results, with i running fastest.
template <class OverI, class OverJ, class Get, class Put>
TERCEL_INLINE void transform(const Get& get, const Put& put) {
  using Vector = decltype(get(0, 0));
  Vector half[OverJ::kTo][OverI::kFrom];
  TERCEL_UNROLL for (int i = 0; i < OverI::kFrom; ++i) {
    Vector from[OverJ::kFrom], to[OverJ::kTo];
    TERCEL_UNROLL for (int j = 0; j < OverJ::kFrom; ++j) from[j] = get(i, j);
    OverJ::apply(from, to);
    TERCEL_UNROLL for (int j = 0; j < OverJ::kTo; ++j) half[j][i] = to[j];
  }
  TERCEL_UNROLL for (int j = 0; j < OverJ::kTo; ++j) {
    Vector to[OverI::kTo];
    OverI::apply(half[j], to);
    TERCEL_UNROLL for (int i = 0; i < OverI::kTo; ++i) put(i, j, to[i]);
  }
}

/// Walks memory in equal steps. The pointer is hidden from the compiler, which would otherwise keep an offset
/// for each step on the stack.
template <class T>
struct Cursor {
  T* pointer;
  int64_t step;

  TERCEL_INLINE T* next() {
    T* here = pointer;
    pointer += step;
    asm("" : "+r"(pointer));
    return here;
  }
};

template <class T>
Cursor(T*, int64_t) -> Cursor<T>;

// The points are stored in the order that transform() makes them: [along][down].

template <class Vector, class Down, class Along>
void transform_weights(const float* taps, int64_t line_stride, int64_t tap_stride, int64_t taps_along,
                       float* points, int64_t point_stride) {
  Cursor<float> to = {points, point_stride};
  transform<OfWeights<Down>, OfWeights<Along>>(
      [&](int i, int j) {
        return j < taps_along ? load<Vector>(taps + i * line_stride + j * tap_stride) : Vector{};
      },
      [&](int, int, Vector value) { store(to.next(), value); });
}

/// Loads up to a vector of a pixel's channels: floats, or uint8 minus the zero point as int16.
template <class Vector>
TERCEL_INLINE Vector load_channels(const std::byte* pixel, int64_t count, uint8_t zero) {
  if constexpr (std::is_same_v<Vector, Floats>) {
    return load_some(reinterpret_cast<const float*>(pixel), count);
  } else {
    return load_widened(reinterpret_cast<const uint8_t*>(pixel), count) - zero;
  }
}

template <class Vector, class Down, class Along>
void transform_input(InputTiles tiles, PointRows points, const EpilogueArgs& args) {
  constexpr int kStep = Along::kAxis.outputs * Along::kAxis.stride;
  constexpr int kPerWord = 4 / sizeof(Vector{}[0]), kInputBytes = kPerWord == 1 ? 4 : 1;
  const uint8_t zero = kPerWord == 1 ? 0 : static_cast<const Int8EpilogueArgs&>(args).input_zero;
  // With four lanes a partial vector is rare, so only the code for edges has one. That keeps WebAssembly
  // small.
  constexpr int64_t kWholeChannels = kLanes == 4 ? -kPerWord * kLanes : -1;
  const auto run = [&](auto is_whole) TERCEL_INLINED {
    const int64_t channels = is_whole ? tiles.channels & kWholeChannels : tiles.channels;
    for_pieces<kPerWord * kLanes>(channels, [&](int64_t c, auto count) TERCEL_INLINED {
      Cursor<float> to = {points.data + c / kPerWord, points.point_stride};
      Cursor<const std::byte> lines = {tiles.corner + c * kInputBytes, tiles.line_stride};
      Cursor<const std::byte> pixels = {nullptr, tiles.pixel_stride};
      transform<OfInput<Down>, OfInput<Along>>(
          [&](int i, int j) TERCEL_INLINED {
            if (j == 0) pixels.pointer = lines.next();
            const std::byte* pixel = pixels.next();
            return is_whole || (i >= tiles.top && i < tiles.bottom && j >= tiles.left && j < tiles.right)
                       ? load_channels<Vector>(pixel, count, zero)
                       : Vector{};
          },
          [&](int, int, Vector value) TERCEL_INLINED {
            // Over two axes, a row of int16 has neither segments nor further taps, and is padded to whole
            // vectors.
            constexpr bool kIsPadded = kPerWord == 2 && Down::kAxis.taps > 1;
            store_some(to.next(), bits_as<Floats>(value),
                       kIsPadded ? kLanes : (count + kPerWord - 1) / kPerWord);
          });
    });
  };
  for (; tiles.count > 0; --tiles.count, tiles.left -= kStep, tiles.right -= kStep) {
    const bool is_whole = tiles.top <= 0 && tiles.left <= 0 && Down::kAxis.points <= tiles.bottom &&
                          Along::kAxis.points <= tiles.right && (tiles.channels & ~kWholeChannels) == 0;
    is_whole ? run(std::true_type{}) : run(std::false_type{});
    tiles.corner += kStep * tiles.pixel_stride;
    points.data += points.pitch;
  }
}

/// Whether a tile is accurate enough: each of its pixels must, in some channel, exceed a fixed share of the
/// tile's `size`. The shares keep the error within the bound in docs/reference/precision.md.
template <int kHeight, int kWidth>
TERCEL_INLINE bool is_even(const Floats (&y)[kHeight][kWidth], Floats size, int64_t height, int64_t width) {
  constexpr float kLeastShare = kHeight == 1 ? 0x1p-6F : 0x1p-7F / kWidth;
  if (any(~(size < 1e30F))) return false;
  const Floats floor = size * kLeastShare;
  // Nearly always one channel is enough for all the pixels.
  Floats least = abs(y[0][0]);
  TERCEL_UNROLL for (int i = 1; i < kHeight * kWidth; ++i) least = min(least, abs(y[i / kWidth][i % kWidth]));
  if (any(least > floor)) return true;
  bool even = true;
  TERCEL_UNROLL for (int i = 0; i < kHeight * kWidth; ++i) {
    even &= any(abs(y[i / kWidth][i % kWidth]) > floor) | (i / kWidth >= height) | (i % kWidth >= width);
  }
  return even || !any(size > 0);
}

template <class Down, class Along>
int64_t transform_output(PointRows points, const OutputTiles& given, const EpilogueArgs& args) {
  constexpr int kHeight = Down::kAxis.outputs, kWidth = Along::kAxis.outputs;
  OutputTiles tiles = given;
  const EpilogueArgs epilogue = args;
  int64_t done = 0;
  for (; tiles.width > 0; ++done, tiles.width -= kWidth, tiles.row += kWidth * tiles.pixel_step) {
    for (int64_t c = 0; c < tiles.columns; c += kLanes) {
      Floats y[kHeight][kWidth], sizes[kWidth] = {};
      Cursor<const float> from = {points.data + done * points.pitch + c, points.point_stride};
      transform<OfOutput<Along>, OfOutput<Down>>(
          [&](int i, int) TERCEL_INLINED {
            const Floats point = load(from.next());
            // A filter that is padded with zeros lets inputs into the points that reach no output.
            if (kHeight == 1) sizes[i % 2] += abs(point);
            return point;
          },
          [&](int i, int j, Floats value) TERCEL_INLINED { y[j][i] = value; });
      // Dense weights spread any input to every channel, so it is enough to check the first vector.
      if (c == 0) {
        TERCEL_UNROLL for (int i = 0; kHeight > 1 && i < kHeight * kWidth; ++i) sizes[i % kWidth] +=
            abs(y[i / kWidth][i % kWidth]);
        TERCEL_UNROLL for (int i = 1; i < (kHeight == 1 ? 2 : kWidth); ++i) sizes[0] += sizes[i];
        if (!is_even(y, sizes[0], tiles.height, tiles.width)) return done;
      }
      const auto over = [&](auto rows, const auto& body) TERCEL_INLINED {
        TERCEL_UNROLL for (int i = 0; i < kHeight; ++i) {
          Cursor pixels = {rows.at(tiles.row + i * tiles.line_step, tiles.column + c),
                           rows.pitch * tiles.pixel_step};
          TERCEL_UNROLL for (int j = 0; j < kWidth; ++j) {
            if ((i == 0 || i < tiles.height) && j < tiles.width) body(y[i][j], pixels.next());
          }
        }
      };
      const int64_t count = tiles.columns - c;
      const Floats bias = load(tiles.bias + c);
      TERCEL_UNROLL for (int i = 0; i < kHeight * kWidth; ++i) y[i / kWidth][i % kWidth] += bias;
      if (epilogue.before.data)
        over(epilogue.before, [&](Floats& value, const float* at) { value += load_some(at, count); });
      activate(epilogue.activation, y);
      if (epilogue.after.data) {
        over(epilogue.after, [&](Floats& value, const float* at) {
          value = epilogue.after_multiplies ? value * load_some(at, count) : value + load_some(at, count);
        });
      }
      over(epilogue.output, [&](Floats& value, float* at) { store_some(at, value, count); });
    }
  }
  return done;
}

/// Divides exact multiples of `factor`. They may have wrapped around, since an odd number has an inverse
/// modulo 2^32. The quotient, shifted left by the factor's trailing zeros, must fit in int32.
TERCEL_INLINE Words exact_quotients(Words multiples, uint32_t factor) {
  const int shift = __builtin_ctz(factor);
  // An odd number is its own inverse to three bits, and each Newton step doubles the correct bits.
  uint32_t inverse = factor >> shift;
  TERCEL_UNROLL for (int step = 0; step < 4; ++step) inverse *= 2 - (factor >> shift) * inverse;
  return bits_as<Words>(bits_as<Ints>(multiples * inverse) >> shift);
}

/// Transforms a few tiles at a time into lines of int32 sums, and passes those to the usual 8-bit epilogue.
template <class Down, class Along>
int64_t transform_int8_output(PointRows points, const OutputTiles& tiles, const EpilogueArgs& args) {
  constexpr int kHeight = Down::kAxis.outputs, kWidth = Along::kAxis.outputs, kMostPixels = 32;
  const auto* initial = static_cast<const Int8EpilogueArgs&>(args).initial.data + tiles.column;
  const auto vectors = static_cast<int>(points.pitch / kLanes);
  Words lines[kHeight][kMostPixels * (kRegisters / 8)];
  for (int64_t first = 0; first < tiles.width; first += kMostPixels) {
    const int64_t pixels = min<int64_t>(tiles.width - first, kMostPixels);
    for (int64_t x = 0; x < pixels; x += kWidth, points.data += points.pitch) {
      for (int v = 0; v < vectors; ++v) {
        Cursor<const float> from = {points.data + v * kLanes, points.point_stride};
        const auto start = load<Words>(initial + v * kLanes);
        transform<OfOutput<Along>, OfOutput<Down>>(
            [&](int, int) TERCEL_INLINED { return load<Words>(from.next()); },
            [&](int j, int i, Words sums) TERCEL_INLINED {
              lines[i][(x + j) * vectors + v] =
                  start + exact_quotients(sums, Down::kFactors[i] * Along::kFactors[j]);
            });
      }
    }
    // The epilogue takes only consecutive rows of the output.
    const int64_t together = tiles.pixel_step == 1 ? pixels : 1;
    for (int64_t y = 0; y < min<int64_t>(tiles.height, kHeight); ++y) {
      for (int64_t x = 0; x < pixels; x += together) {
        kernels<RequantizeKernels>().apply({lines[y] + x * vectors, vectors, together, tiles.columns}, args,
                                           tiles.row + y * tiles.line_step + (first + x) * tiles.pixel_step,
                                           tiles.column);
      }
    }
  }
  return (tiles.width + kWidth - 1) / kWidth;
}

template <class Along, class Down = Along>
constexpr WinogradForm kForm = {Down::kAxis, Along::kAxis, transform_weights<Floats, Down, Along>,
                                transform_input<Floats, Down, Along>, transform_output<Down, Along>};
template <class Along, class Down = Along>
constexpr WinogradForm kInt8Form = {Down::kAxis, Along::kAxis, transform_weights<Int16s, Down, Along>,
                                    transform_input<Int16s, Down, Along>, transform_int8_output<Down, Along>};

}  // namespace

template <>
const WinogradKernels& compiled<WinogradKernels, kIsa>() {
  static constexpr WinogradKernels table = {
      {kForm<TwoOutputs>, kForm<FourOutputs<3>>, kForm<TwoStridedOutputs>, kForm<FourStridedOutputs>,
       kForm<FourOutputs<3>, OneOutput>, kForm<FourOutputs<4>, OneOutput>, kForm<FourOutputs<5>, OneOutput>},
      {kInt8Form<ExactTwoOutputs>, kInt8Form<ExactFourOutputs>, kInt8Form<TwoStridedOutputs>,
       kInt8Form<ExactFourOutputs, OneOutput>, kInt8Form<ExactFourTaps, OneOutput>}};
  return table;
}

}  // namespace tercel::cpu
