// Elementary functions on vectors, good to a few units in the last place. NaN gives NaN. The coefficients are
// minimax fits on the ranges stated.
#pragma once

#include <initializer_list>

#include "providers/cpu/simd/simd.h"

namespace tercel::cpu {
namespace {

constexpr float kLog2E = 1.44269504F;
constexpr float kInfinity = __builtin_inff();

/// Evaluates a polynomial by Horner's rule. The highest power comes first.
template <class... Coefficients>
TERCEL_INLINE Floats polynomial(Floats x, float highest, Coefficients... lower) {
  Floats sum = splat(highest);
  ((sum = fma(sum, x, splat(lower))), ...);
  return sum;
}

TERCEL_INLINE Floats clamp(Floats x, float low, float high) { return min(splat(high), max(splat(low), x)); }

TERCEL_INLINE Ints is_nan(Floats x) { return x != x; }  // NOLINT(misc-redundant-expression)
TERCEL_INLINE Floats max_or_nan(Floats a, Floats b) { return is_nan(a) ? a : max(a, b); }

TERCEL_INLINE Floats with_sign_of(Floats magnitude, Floats x) {
  return bits_as<Floats>(bits_as<Ints>(magnitude) | (bits_as<Ints>(x) & INT32_MIN));
}

/// Adding this to a small float leaves the nearest integer in the low bits.
constexpr float kRounder = 0x1.8p23F;

/// Rounds to the nearest integer, with ties to even.
TERCEL_INLINE Floats nearest_whole(Floats x) {
  constexpr float kAllWhole = 0x1p23F;
  return abs(x) < kAllWhole ? with_sign_of(abs(x) + kAllWhole - kAllWhole, x) : x;
}

TERCEL_INLINE Floats whole_below(Floats x) {
  const Floats nearest = nearest_whole(x);
  return nearest > x ? nearest - 1.0F : nearest;
}

/// kFactor * 2^fraction, for |fraction| <= 1/2. kFactor is a power of two.
template <int kFactor = 1>
TERCEL_INLINE Floats exp2_of_fraction(Floats fraction) {
  return polynomial(fraction, kFactor * 0.00132647269F, kFactor * 0.00967151299F, kFactor * 0.0555073375F,
                    kFactor * 0.240222421F, kFactor * 0.693146978F, kFactor * 1.0F);
}

/// Beyond this, e^x is zero or infinite.
constexpr float kExpRange = 110;

TERCEL_INLINE Floats exp(Floats x) {
  // ln 2 in two parts, of which the first has exact multiples.
  x = clamp(x, -kExpRange, kExpRange);
  const Floats rounded = fma(x, splat(kLog2E), splat(kRounder));
  const Floats whole = rounded - kRounder;
  const Floats power =
      exp2_of_fraction(fma(whole, splat(2.12194440e-4F), fma(whole, splat(-0.693359375F), x)) * kLog2E);
#ifdef __AVX512F__
  return _mm512_scalef_ps(power, whole);
#else
  // In two factors, so that the result can underflow and overflow as it should.
  const Ints exponent = bits_as<Ints>(rounded) - bits_as<int32_t>(kRounder);
  const Ints half = exponent >> 1;
  return power * bits_as<Floats>((half + 127) << 23) * bits_as<Floats>((exponent - half + 127) << 23);
#endif
}

#ifdef __AVX512F__
/// 2^x + offset.
TERCEL_INLINE Floats exp2_plus(Floats x, float offset) {
  // A table covers the first five bits after the point, so a quadratic suffices for the rest. Its entries are
  // 2^(i/32) times the quadratic's leading coefficient, which turns one multiply-add into an addition.
  alignas(64) static constexpr float kRoots[32] = {
      0.24265265F, 0.24796605F, 0.2533958F,  0.25894445F, 0.26461458F, 0.2704089F,  0.27633008F, 0.28238094F,
      0.28856426F, 0.29488298F, 0.3013401F,  0.30793858F, 0.31468156F, 0.32157218F, 0.3286137F,  0.3358094F,
      0.3431627F,  0.35067695F, 0.3583558F,  0.36620274F, 0.37422153F, 0.38241592F, 0.39078975F, 0.39934692F,
      0.4080915F,  0.41702753F, 0.42615923F, 0.4354909F,  0.44502693F, 0.45477176F, 0.46472996F, 0.4749062F};
  constexpr int kRoundDown = 9;
  const Floats rest = _mm512_reduce_ps(x, 5 << 4 | kRoundDown);
  const Floats index = _mm512_add_round_ps(x, splat(kRounder / 32), kRoundDown);
  const Floats coarse =
      _mm512_scalef_ps(_mm512_permutex2var_ps(load(kRoots), native(index), load(kRoots + kLanes)), x);
  return fma(coarse, fma(rest + 2.8564441F, rest, splat(4.121117F)), splat(offset));
}
#endif

TERCEL_INLINE Floats expm1(Floats x) {
  const Floats near_zero =  // |x| < 0.5
      fma(x * x,
          polynomial(x, 0.000199928948F, 0.00139974568F, 0.00833307301F, 0.0416653155F, 0.16666668F, 0.5F),
          x);
  return abs(x) < 0.5F ? near_zero : exp(x) - 1.0F;
}

struct Split {
  Floats exponent, fraction;
};

/// Splits a finite |x| into a power of two and a fraction between sqrt(1/2) and sqrt(2).
TERCEL_INLINE Split split_near_one(Floats x) {
  const Ints is_subnormal = abs(x) < 0x1p-126F;
  const Ints bits = bits_as<Ints>(abs(is_subnormal ? x * 0x1p24F : x));
  const Ints power = (bits - bits_as<int32_t>(0.707106781F)) >> 23;
  return {to_floats(power - (is_subnormal & 24)), bits_as<Floats>(bits - power * (1 << 23))};
}

TERCEL_INLINE Floats log(Floats x) {
  const auto [exponent, fraction] = split_near_one(x);
  const Floats ratio = (fraction - 1.0F) / (fraction + 1.0F);
  const Floats result = fma(exponent, splat(0.693147181F),
                            ratio * polynomial(ratio * ratio, 0.29872157F, 0.399775269F, 0.666667765F, 2.0F));
  return x > 0 ? (x < kInfinity ? result : x) : x == 0 ? splat(-kInfinity) : splat(__builtin_nanf(""));
}

TERCEL_INLINE Floats softplus(Floats x) {
  // The second term makes up for what rounding the sum lost.
  const Floats small = exp(-abs(x));
  const Floats sum = 1.0F + small;
  return max(Floats{}, x) + (log(sum) + (small - (sum - 1.0F)) / sum);
}

TERCEL_INLINE Floats mish(Floats x) {
  // tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2).
  const Floats power = exp(min(splat(20.0F), x));
  const Floats n = power * (power + 2.0F);
  return x * (n / (n + 2.0F));
}

template <bool kCosine>
[[gnu::noinline]] Floats sine_by_lanes(Floats x) {
  for (int i = 0; i < kLanes; ++i) x[i] = kCosine ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
  return x;
}

template <bool kCosine>
TERCEL_INLINE Floats sine(Floats x) {
  // Pi is split into parts whose multiples up to here are exact.
  constexpr float kRange = 6000;
  const Floats rounded = (kCosine ? fma(x, splat(0.318309886F), splat(0.5F)) : x * 0.318309886F) + kRounder;
  const Floats turns = rounded - kRounder - (kCosine ? 0.5F : 0.0F);
  Floats rest = x;
  for (const float part : {0x1.92p1F, 0x1.fb4p-11F, 0x1.444p-23F, 0x1.68c234p-38F})
    rest = fma(turns, splat(-part), rest);
  const Floats value =  // |rest| < 1.58
      rest * polynomial(rest * rest, 2.60402337e-06F, -0.000198088473F, 0.00833305654F, -0.166666592F, 1.0F);
  const Floats result = (bits_as<Ints>(rounded) & 1) != 0 ? -value : value;
  const Ints is_far = abs(x) > kRange;
  return !any(is_far) ? result : is_far ? sine_by_lanes<kCosine>(x) : result;
}

#if defined(__AVX2__) && !defined(__AVX512F__)
/// Computes scale * (1 + 2^-x), and leaves as much as it can to the adders, so that it takes few turns from a
/// GEMM's multiply-adds. A table covers two bits of x after the point, and a cubic the rest, within 4.1e-7.
struct SigmoidDivisor {
  /// Those that gain most from a register come first.
  enum Constant : uint8_t { kRounding, kRoots, kLow, kHigh, kSquare, kLinear, kOffset, kScale, kCount };

  consteval explicit SigmoidDivisor(float scale)
      : constants{Floats{} + kRounder / 4,
                  Floats{root(0, scale), root(1, scale), root(2, scale), root(3, scale), root(0, scale),
                         root(1, scale), root(2, scale), root(3, scale)},
                  // At one end of the range the result is infinite, and at the other it is the scale.
                  Floats{} - 129, Floats{} + 30, Floats{} - 4.332788F, Floats{} + 12.495319F,
                  Floats{} - 18.02692F, Floats{} + scale} {}

  /// 2^(i/4) times the cubic's leading coefficient, less the bits of i that come along with the exponent's.
  static consteval float root(int i, float scale) {
    constexpr float kEntries[] = {0.05547259F, 0.0659684F, 0.07845009F, 0.093293406F};
    return __builtin_bit_cast(float, __builtin_bit_cast(int32_t, kEntries[i] * scale) - (i << 21));
  }

  /// `constant(i)` gives constants[i].
  TERCEL_INLINE static Floats of(Floats x, const auto& constant) {
    x = min(constant(kHigh), max(constant(kLow), x));
    const Floats rounded = constant(kRounding) - x, rest = x + (rounded - constant(kRounding));
    const Ints coarse = bits_as<Ints>(_mm256_permutevar_ps(constant(kRoots), native(rounded))) +
                        (bits_as<Ints>(rounded) << 21);
    const Floats cubic = fma(fma(rest + constant(kSquare), rest, constant(kLinear)), rest, constant(kOffset));
    return fma(-cubic, bits_as<Floats>(coarse), constant(kScale));
  }
  TERCEL_INLINE Floats operator()(Floats x) const {
    return of(x, [&](int i) { return constants[i]; });
  }

  Floats constants[kCount];
};
constexpr SigmoidDivisor kSigmoid(1), kScaledSigmoid(kLog2E);
#endif

/// numerator / (1 + e^-x).
TERCEL_INLINE Floats times_sigmoid(Floats numerator, Floats x) {
#ifdef __AVX512F__
  return numerator / exp2_plus(x * -kLog2E, 1);
#elif defined(__AVX2__)
  return numerator / kSigmoid(x * kLog2E);
#else
  // 2^f is p(f) / p(-f) within 4.4e-7, for a quadratic p and |f| <= 1/2. That quotient shares the division
  // below. At one end of the range the divisor is infinite, and at the other it is p(-f).
  constexpr float kLinear = 8.6778388F, kOffset = 25.039107F;
  // The low bits of the rounded sum are then the exponent of a float.
  constexpr float kRounding = kRounder + 127;
  const Floats inside = clamp(x, -88.7F, 20), rounded = fma(inside, splat(-kLog2E), splat(kRounding));
  const Floats power = bits_as<Floats>(bits_as<Ints>(rounded) << 23),
               f = fma(inside, splat(-kLog2E), -(rounded - kRounding));
  const Floats rising = fma(f + kLinear, f, splat(kOffset)), falling = fma(f - kLinear, f, splat(kOffset));
  return falling / fma(rising, power, falling) * numerator;
#endif
}

/// A rational fit for |x| < 8.4. It passes 1 before |x| reaches 9.4, so the ends are exact.
TERCEL_INLINE Floats tanh(Floats x) {
  x = clamp(x, -9.4F, 9.4F);
  const Floats square = x * x;
  return clamp(x * polynomial(square, 1.44577735e-08F, 2.13797154e-05F, 0.00354161381F, 0.134195767F, 1.0F) /
                   polynomial(square, 8.21992826e-07F, 0.000336142137F, 0.0260514258F, 0.467529005F, 1.0F),
               -1, 1);
}

/// Where normal_tail() ends: the tail is below 1e-8 there.
constexpr float kNormalRange = 6;

/// The chance that a standard normal variable exceeds x, for 0 <= x <= kNormalRange, within 2.7e-7 / (1 + x).
/// Its eighth root is smooth enough for a short polynomial, which saves an exponential.
TERCEL_INLINE Floats normal_tail(Floats x) {
  Floats tail = polynomial(x, -2.88391874e-07F, 7.37004711e-06F, -5.96099417e-05F, 3.22945052e-05F,
                           0.00150783663F, -0.00067535456F, -0.0319263041F, -0.0914578438F, 0.917004049F);
  TERCEL_UNROLL for (int i = 0; i < 3; ++i) tail *= tail;
  return tail;
}

TERCEL_INLINE Floats erf(Floats x) {
  const Floats square = x * x;
  const Floats near_zero =  // |x| < 0.9
      x * polynomial(square, -0.000609040739F, 0.00501197361F, -0.0267789179F, 0.112821411F, -0.376125233F,
                     1.12837915F);
  const Floats size = min(splat(kNormalRange), abs(x) * 1.41421356F);
  const Floats far = fma(normal_tail(size), splat(-2.0F), splat(1.0F));
  return square < 0.81F ? near_zero : with_sign_of(far, x);
}

TERCEL_INLINE Floats gelu(Floats x) {
  const Floats tail = abs(x) < kNormalRange ? normal_tail(abs(x)) : Floats{};
  return x * (x > 0 ? 1 - tail : tail);
}

template <int kCount>
TERCEL_INLINE void gelu_each(Floats* values) {
  TERCEL_UNROLL for (int i = 0; i < kCount; ++i) values[i] = gelu(values[i]);
}

TERCEL_INLINE Floats gelu_tanh(Floats x) {
  // (1 + tanh(y)) / 2 is the sigmoid of 2y.
  return times_sigmoid(x, x * fma(x * x, splat(1.59576912F * 0.044715F), splat(1.59576912F)));
}

}  // namespace
}  // namespace tercel::cpu
