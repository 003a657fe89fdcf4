// Weights and rows that are scaled and rounded to 16 bits: integers, or float16 on Arm.
#include "providers/cpu/gemm/formats/scaling.simd.h"
#include "providers/cpu/gemm/sparse_tile.simd.h"

namespace tercel::cpu {
namespace {

#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC

/// Two float16 a word. Of a pair of vectors, the first holds the even depth of all eight columns and the
/// second the odd one, so that each is multiplied by a single lane. A last vector on its own holds words.
struct Float16Math {
  using Sums = float16x8_t;
  using Words = float16x8_t;
  TERCEL_INLINE static Words spread(const std::byte* word) {
    return bits_as<Words>(splat(load<int32_t>(word)));
  }
  TERCEL_INLINE static Words lane(Words row, int word, int v, int vectors) {
    if ((v | 1) == vectors) return bits_as<Words>(splat(bits_as<Ints>(row)[word]));
    return vdupq_n_f16(row[2 * word + v % 2]);
  }
  TERCEL_INLINE static Sums add_products(Sums sums, Words a, Words b) { return vfmaq_f16(sums, b, a); }
  template <int kVectors, int kRows>
  static void multiply_tile(const TileJob& given, const std::byte* const* rows, void* destination);
};

/// Rounding in float16 grows with the length of a sum, so after this many words it moves to float32.
constexpr int64_t kWordsInFloat16 = 32;

/// Rows are prepared, and so lie in one run.
template <int kVectors, int kRows>
void Float16Math::multiply_tile(const TileJob& given, const std::byte* const* rows, void* destination) {
  auto* totals = static_cast<Floats*>(destination);
  if (given.initial) {
    TERCEL_UNROLL for (int i = 0; i < kRows * kVectors; ++i) totals[i] =
        static_cast<const Floats*>(given.initial)[i % kVectors];
  }
  const std::byte* prefetch = given.prefetch;
  for (int64_t word = 0; word < given.words; word += kWordsInFloat16) {
    TileJob job = given;
    job.skipped += word;
    job.words = min(kWordsInFloat16, given.words - word);
    job.panel += word * kVectors * kVectorBytes;
    Tile<Float16Math, kVectors, kRows> tile = {};
    tile.accumulate(job, rows, prefetch);
    tile.each([&](float16x8_t sum, int r, int v) {
      if (v % 2 == 1) return;
      const float16x8_t both = v + 1 < kVectors ? sum + tile.sums[r][v + 1] : vpaddq_f16(sum, sum);
      totals[r * kVectors + v] += vcvt_f32_f16(vget_low_f16(both));
      if (v + 1 < kVectors) totals[r * kVectors + v + 1] += vcvt_high_f32_f16(both);
    });
  }
}

WeightFormat int16_format() {
  return scaled_format<true, false>(" float16", Rounding::Float16, make_tiles<Float16Math, 6>());
}

#elif defined(__aarch64__)

WeightFormat int16_format() { return {}; }

#else

/// Paired products are exact as long as the sum of two elements fits int16.
struct ScaledMath : Int16Math {
  TERCEL_INLINE static Floats to_floats(Ints sums) { return cpu::to_floats(sums); }
};

WeightFormat int16_format() {
#ifdef __AVX512F__
  if (machine().has_spare_adders) {
    constexpr TileSet kPaired = paired_tiles<ScaledMath>();
    return scaled_format<true, true>(" int16", Rounding::Int16,
                                     with_wide_tiles<ScaledMath, kPaired.widest>(kPaired),
                                     multiply_sparse<ScaledMath>);
  }
#endif
  constexpr TileSet kTiles = make_tiles<ScaledMath, 1>();
  return scaled_format<true, false>(" int16", Rounding::Int16,
                                    with_wide_tiles<ScaledMath, kTiles.widest>(kTiles),
                                    multiply_sparse<ScaledMath>);
}

#endif

}  // namespace

using Format = DotFormat<struct Int16Weights>;

template <>
const Format& compiled<Format, kIsa>() {
  static const Format format = {int16_format()};
  return format;
}

}  // namespace tercel::cpu
