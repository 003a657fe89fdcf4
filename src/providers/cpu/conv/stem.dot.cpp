#include "providers/cpu/conv/stem.simd.h"

#include "providers/cpu/simd/activation.h"
#include "providers/cpu/simd/bytes.h"
#include "providers/cpu/simd/slide.h"

namespace tercel::cpu {
namespace {

constexpr int kLineFloats = 64 / 4;

/// The rows of one term: one for each plane, or one for all if they are interleaved.
TERCEL_INLINE int64_t rows_per_term(const StemLines& lines) {
  return lines.pixel_stride == 1 ? lines.planes : 1;
}

template <class T>
TERCEL_INLINE const T* line_of(const StemLines& lines, int64_t y, int64_t plane) {
  return static_cast<const T*>(lines.image) + y * lines.line_stride + plane * lines.plane_stride;
}

/// Statistics of the magnitudes in the terms' rows.
struct Sizes {
  float largest, total;
  /// The least of the planes' totals over the terms that go to both lines.
  float least_shared;
};

/// Writes each term's rows.
template <bool kFindsLargest>
[[gnu::noinline]] Sizes mix_lines(const StemLines& given, const StemForm& form) {
  const StemLines lines = given;
  Floats largest = {}, total = {}, shared[kMostStemPlanes] = {};
  float* row = lines.rows + lines.lead;
  for (int64_t t = 0; t < form.ends[kLowerLine]; ++t) {
    const StemTerm term = form.terms[t];
    for (int64_t plane = 0; plane < rows_per_term(lines); ++plane, row += lines.row_floats) {
      const auto line_at = [&](int64_t y) {
        return y >= 0 && y < lines.height ? line_of<float>(lines, y, plane) : lines.zeros;
      };
      const float* first = line_at(lines.top + term.first);
      const float* second = term.sign != 0 ? line_at(lines.top + term.second) : lines.zeros;
      Floats sum = {}, peak = {};
      for_vectors(lines.width * lines.pixel_stride, [&](int64_t x, auto count) TERCEL_INLINED {
        const Floats value = fma(load_some(second + x, count), splat(term.sign), load_some(first + x, count));
        store(row + x, value);
        sum += abs(value);
        if (kFindsLargest) peak = max(abs(value), peak);
      });
      largest = max(peak * form.balance[plane], largest);
      total = fma(sum, splat(form.balance[plane]), total);
      if (kFindsLargest && t < form.ends[kBothLines]) shared[plane] += sum;
    }
  }
  float least_shared = kInfinity;
  for (int64_t plane = 0; kFindsLargest && plane < lines.planes; ++plane)
    least_shared = min(least_shared, sum_of_lanes(shared[plane]) * form.balance[plane]);
  return {max_of_lanes(largest), sum_of_lanes(total), least_shared};
}

[[gnu::noinline]] void round_rows(const StemLines& given, const StemForm& form, float factor) {
  const StemLines lines = given;
  const float* row = lines.rows;
  for (int64_t t = 0; t < form.ends[kLowerLine]; ++t) {
    for (int64_t plane = 0; plane < lines.planes; ++plane, row += lines.row_floats) {
      const Floats scale = splat(factor * form.balance[plane]);
      for (int64_t x = 0; x < lines.row_floats; x += 2 * kLanes) {
        store(
            lines.int16_rows + (row - lines.rows) + x,
            pack_int16(round_to_ints(load(row + x) * scale), round_to_ints(load(row + x + kLanes) * scale)));
      }
    }
  }
}

/// Writes each term's rows in int16, from a uint8 image.
[[gnu::noinline]] void mix_int8_lines(const StemLines& given, const StemForm& form) {
  const StemLines lines = given;
  int16_t* row = lines.int16_rows + lines.lead;
  for (int64_t t = 0; t < form.ends[kLowerLine]; ++t) {
    const StemTerm term = form.terms[t];
    const auto sign = static_cast<int16_t>(term.sign);
    for (int64_t plane = 0; plane < lines.planes; ++plane, row += lines.row_floats) {
      const auto line_at = [&](int64_t y) {
        return y >= 0 && y < lines.height ? line_of<uint8_t>(lines, y, plane) : nullptr;
      };
      const uint8_t *first = line_at(lines.top + term.first),
                    *second = sign != 0 ? line_at(lines.top + term.second) : nullptr;
      for_pieces<2 * kLanes>(lines.width, [&](int64_t x, auto count) TERCEL_INLINED {
        const auto pixels = [&](const uint8_t* line) TERCEL_INLINED {
          return line ? load_widened(line + x, count) - lines.zero : Int16s{};
        };
        store(row + x, pixels(first) + pixels(second) * sign);
      });
      // The last vector may have run over into the padding, which must be zero.
      store(row + lines.width, Int16s{});
    }
  }
}

/// An image comes from main memory, in more lines at once than the hardware prefetcher follows.
TERCEL_INLINE void fetch_ahead(const StemLines& lines, int64_t first_pixel, int64_t end_pixel) {
  const int64_t end = min(end_pixel, lines.width) * lines.pixel_stride;
  for (int64_t y = lines.ahead_begin; y < lines.ahead_end; ++y) {
    for (int64_t plane = 0; plane < rows_per_term(lines); ++plane) {
      const float* line = line_of<float>(lines, y, plane);
      for (int64_t x = first_pixel * lines.pixel_stride; x < end; x += kLineFloats)
        __builtin_prefetch(line + x);
    }
  }
}

/// A strip whose SiLU is deferred to the multiply-adds that follow.
template <int kStrip>
class DeferredStrip {
 public:
  TERCEL_INLINE DeferredStrip(Floats (&memory)[kStrip], int64_t pitch)
      : next_(memory + kStrip), end_(next_), pitch_(bytes_of(pitch)) {}

  TERCEL_INLINE void defer(const Floats (&values)[kStrip], float* output) {
    finish();
    next_ = end_ - kStrip;
    output_ = output;
    TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) next_[i] = values[i];
  }

  /// Takes a sixth of the strip or more, since the next strip of a colour image has at least six rows of
  /// taps.
  TERCEL_INLINE void store_next() {
    if (next_ == end_) return;
    TERCEL_UNROLL for (int i = 0; i < (kStrip > 12 ? 4 : 2); ++i, advance(output_, pitch_))
        store(output_, silu_(*next_++));
  }

  TERCEL_INLINE void finish() {
    while (next_ != end_) store_next();
  }

 private:
  Floats *next_, *end_;
  float* output_ = nullptr;
  int64_t pitch_;
  DeferredSilu<0> silu_;
};

template <int kTaps, int kStride, bool kInt16, int kStrip>
TERCEL_INLINE void convolve_strip(const StemLines& lines, const StemForm& form, float row_scale,
                                  int64_t first, int64_t filter, DeferredStrip<kStrip>& deferred) {
  constexpr bool kDefers = kDefersSilu && !kInt16;
  using Sums = std::conditional_t<kInt16, Ints, Floats>;
  using Taps = std::conditional_t<kInt16, Int16s, Floats>;
  constexpr int kPerWord = kInt16 ? 2 : 1;
  constexpr int kWords = (kTaps + kPerWord - 1) / kPerWord;
  constexpr int64_t kBytes = 4 / kPerWord;
  const int64_t pixel_bytes = kInt16 ? kBytes : bytes_of(lines.pixel_stride);
  const int64_t plane_bytes = kBytes * (lines.pixel_stride == 1 ? lines.row_floats : 1);
  const int64_t term_bytes = kBytes * lines.row_floats * rows_per_term(lines);
  const auto* weights = static_cast<const Taps*>(form.weights) +
                        filter / kLanes * form.ends[kLowerLine] * lines.planes * kWords;
  const std::byte* row =
      (kInt16 ? reinterpret_cast<std::byte*>(lines.int16_rows) : reinterpret_cast<std::byte*>(lines.rows)) +
      kBytes * lines.lead + (first * kStride - lines.pad) * pixel_bytes;

  Sums sums[kStrip], kept[kStrip];
  TERCEL_UNROLL for (Sums& sum : sums) sum = kInt16 ? Sums{} : load<Sums>(form.bias + filter);
  int64_t term = 0;
  _Pragma("GCC unroll 1") for (int share = 0; share < kStemShares; ++share) {
    const bool has_terms = term < form.ends[share];
    if (share % 2 == 0 && lines.outputs[share / 2]) {
      // Prefetch the next strip's output, so that the wait overlaps with the multiplications.
      const float* to = lines.outputs[share / 2] + (first + kStrip) * lines.output_pitch + filter;
      TERCEL_UNROLL for (int i = 0; i < kStrip; ++i, advance(to, 4 * lines.output_pitch))
          prefetch_to_write(to);
    }
    for (; term < form.ends[share]; ++term, row += term_bytes) {
      for (int64_t plane = 0; plane < lines.planes; ++plane) {
        Taps taps[kWords];
        TERCEL_UNROLL for (Taps& tap : taps) tap = *weights++;
        const std::byte* pixel = row + plane * plane_bytes;
        slide<kStride, kPerWord>(sums, taps, [&](int /*x*/, const auto& use) TERCEL_INLINED {
          use(bits_as<Taps>(splat(load<float>(pixel))));
          if constexpr (kInt16) {
            pixel += kBytes;
          } else {
            advance(pixel, pixel_bytes);
          }
        });
        if (kDefers) deferred.store_next();
      }
    }
    // The lower line's sums wait in memory, which leaves the registers to a long strip.
    Sums* lower = kept;
    asm("" : "+r"(lower));
    if (share == kBothLines) {
      TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) lower[i] = sums[i];
      if (term < form.ends[kOpposedLines]) {
        TERCEL_UNROLL for (Sums& sum : sums) sum = Sums{};
      }
    } else if (share == kOpposedLines) {
      if (!has_terms) continue;
      TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) {
        const Sums both = lower[i];
        lower[i] = both - sums[i];
        sums[i] += both;
      }
    } else {
      if (float* to = lines.outputs[share - kUpperLine]) {
        Floats values[kStrip];
        TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) values[i] = bits_as<Floats>(sums[i]);
        if constexpr (kInt16) {
          if (lines.initial) {
            const auto start = load<Words>(lines.initial + filter);
            TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) values[i] =
                bits_as<Floats>(start + bits_as<Words>(sums[i] >> 1));
          } else {
            const Floats scale = load(form.scales + filter) * row_scale, bias = load(form.bias + filter);
            TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) values[i] = fma(to_floats(sums[i]), scale, bias);
          }
        }
        to += first * lines.output_pitch + filter;
        const int64_t pixels = lines.output_width - first, lanes = lines.filters - filter;
        if (kDefers && can_defer(lines.activation) && pixels >= kStrip && lanes >= kLanes) {
          deferred.defer(values, to);
        } else {
          activate<true>(lines.activation, values);
          store_strip(values, {to, lines.output_pitch}, pixels, lanes);
        }
      }
      TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) sums[i] = lower[i];
    }
  }
}

/// Writes each term's rows. Returns the factor for their sums, or 0 if the lines do not suit the form.
template <bool kInt16>
float prepare_lines(const StemLines& lines, const StemForm& form) {
  if (lines.initial) {
    mix_int8_lines(lines, form);
    return 1;
  }
  // Within this range, neither sums of lines nor scales overflow.
  constexpr float kHuge = 1e18F;
  // The largest element sets the scale, so a typical one loses at most four of its bits to it.
  constexpr float kMostOverMean = 16;
  const auto [largest, total, least_shared] = mix_lines<kInt16>(lines, form);
  if (form.ends[kBothLines] > 0 && !(total < kHuge)) return 0;
  if (!kInt16) return 1;
  const float mean = least_shared / static_cast<float>(form.ends[kBothLines] * lines.width);
  if (!(mean > 1 / kHuge && largest < kMostOverMean * mean)) return 0;
  round_rows(lines, form, kLargestStemInt16 / largest);
  return largest / kLargestStemInt16;
}

template <int kTaps, int kStride, bool kInt16>
bool convolve_lines(const StemLines& given, const StemForm& given_form) {
  // The sums, a line of taps and one input fill the registers.
  constexpr int kStrip = kRegisters >= 32 ? kLongestStemStrip : kTaps == 3 ? 12 : 8;
  const float scale = prepare_lines<kInt16>(given, given_form);
  if (scale == 0) return false;
  const StemLines lines = given;
  const StemForm form = given_form;
  Floats waiting[kStrip];
  DeferredStrip<kStrip> deferred(waiting, lines.output_pitch);
  for (int64_t first = 0; first < lines.output_width; first += kStrip) {
    if (!lines.initial) fetch_ahead(lines, first * kStride, (first + kStrip) * kStride);
    for (int64_t filter = 0; filter < lines.filters; filter += kLanes)
      convolve_strip<kTaps, kStride, kInt16, kStrip>(lines, form, scale, first, filter, deferred);
  }
  deferred.finish();
  return true;
}

template <int kTaps, int kStride>
constexpr StemKernel kSlide = {kTaps, kStride, convolve_lines<kTaps, kStride, false>,
                               convolve_lines<kTaps, kStride, true>};

}  // namespace

template <>
const StemKernels& compiled<StemKernels, kIsa>() {
  static constexpr StemKernels table = {{kSlide<3, 1>, kSlide<3, 2>, kSlide<4, 4>, kSlide<5, 1>, kSlide<5, 2>,
                                         kSlide<6, 2>, kSlide<7, 1>, kSlide<7, 2>, kSlide<7, 4>}};
  return table;
}

}  // namespace tercel::cpu
