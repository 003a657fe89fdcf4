#include "providers/cpu/conv/depthwise.simd.h"

#include "providers/cpu/ops/blend.simd.h"
#include "providers/cpu/simd/activation.h"
#include "providers/cpu/simd/slide.h"

namespace tercel::cpu {
namespace {

/// Prefetches one cache line of each pixel in the strip below. `input` is the centre of this strip's first
/// window, in its top line.
template <int kStride, int kStrip>
TERCEL_INLINE void prefetch_below([[maybe_unused]] const DepthwiseLine& line,
                                  [[maybe_unused]] const float* input, [[maybe_unused]] const float* output) {
#ifndef __wasm__
  const int64_t input_bytes = bytes_of(line.input_pitch), output_bytes = bytes_of(line.output.pitch);
  for (int y = 0; y < kStride; ++y) {
    const float* pixel = input + (line.line_count + y) * line.line_step;
    TERCEL_UNROLL for (int i = 0; i < kStrip * kStride; ++i, advance(pixel, input_bytes))
        __builtin_prefetch(pixel);
  }
  output += line.prefetched_pixel * line.output.pitch;
  TERCEL_UNROLL for (int i = 0; i < kStrip; ++i, advance(output, output_bytes)) prefetch_to_write(output);
#endif
}

/// Computes the pixels [begin, end), kStrip at a time. If kKernel and kStride are 0, it handles any geometry.
/// kWhole promises at least one whole strip and vector, and no more padding than half a kernel. kDefers
/// is for a SiLU that is deferred to the next strip.
template <int kKernel, int kStride, int kStrip, bool kWhole, bool kDefers = false>
void convolve_strips(const DepthwiseLine& job, int64_t begin, int64_t end) {
  const DepthwiseLine line = job;
  const int64_t pixel_bytes = bytes_of(line.input_pitch);
  const int64_t lanes = kWhole ? kLanes : line.channels;
  // The sums, a line of taps and one input leave these of 16 registers.
  const DeferredSilu<kDefers ? 15 - kStrip - kKernel : 0> deferred_silu;
  Floats deferred[kStrip];
  float* deferred_output = nullptr;
  const int64_t output_bytes = bytes_of(line.output.pitch);
  for (int64_t next_pixel = begin; next_pixel < end; next_pixel += kStrip) {
    // The last strip overlaps the one before.
    const int64_t first = kWhole ? min(next_pixel, end - kStrip) : next_pixel;
    const int64_t start = first * line.stride - line.pad;
    const auto is_inside = [&](int64_t x) {
      if (kWhole && x >= kKernel / 2 && x <= (kStrip - 1) * kStride + kKernel / 2) return true;
      return static_cast<uint64_t>(start + x) < static_cast<uint64_t>(line.input_width);
    };
    const float* filters = line.filters;
    for (int64_t next = 0; next < line.channels; next += kLanes, filters += line.filter_floats) {
      const int64_t c = max<int64_t>(min(next, line.channels - kLanes), 0);
      Floats sums[kStrip];
      TERCEL_UNROLL for (Floats& sum : sums) sum = load(filters);
      const float* weights = filters + (1 + line.first_tap) * kLanes;
      const float* input = line.input + start * line.input_pitch + c;
      if (kWhole && __builtin_expect(job.prefetched_pixel != 0, 0) &&
          (next % (64 / 4) == 0 || next + kLanes >= line.channels))
        prefetch_below<kStride, kStrip>(job, input + kKernel / 2 * line.input_pitch,
                                        line.output.at(first, c));
      const auto add_taps = [&]<int kTaps, int kStep>(int64_t first_tap) __attribute__((always_inline)) {
        Floats taps[kTaps];
        TERCEL_UNROLL for (int k = 0; k < kTaps; ++k, weights += kLanes) taps[k] = load(weights);
        const float* pixel = input + first_tap * line.input_pitch;
        slide<kStep, 1>(sums, taps, [&](int x, const auto& use) __attribute__((always_inline)) {
          if (is_inside(first_tap + x)) use(load_some(pixel, lanes));
          advance(pixel, pixel_bytes);
        });
        return first_tap + kTaps;
      };
      if constexpr (kDefers) {
        TERCEL_UNROLL for (int y = 0; y < kKernel; ++y, input += line.line_step) {
          if (y < line.line_count) add_taps.template operator()<kKernel, kStride>(0);
          if (!deferred_output) continue;
          TERCEL_UNROLL for (int i = y * kStrip / kKernel; i < (y + 1) * kStrip / kKernel; ++i) {
            store(deferred_output, deferred_silu(deferred[i]));
            advance(deferred_output, output_bytes);
          }
        }
        TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) deferred[i] = sums[i];
        deferred_output = line.output.at(first, c);
        continue;
      } else if constexpr (kKernel > 0) {
        for (int64_t y = 0; y < line.line_count; ++y, input += line.line_step)
          add_taps.template operator()<kKernel, kStride>(0);
      } else {
        Floats totals[kStrip] = {};
        for (int64_t y = 0, summed = 0; y < line.line_count; ++y, input += line.line_step) {
          for (int64_t k = 0; k < line.kernel;) {
            const int64_t last = min(k + kLongestSum, line.kernel);
            summed += last - k;
            if (line.stride == 1 && line.dilation == 1) {
              // Groups of five and four taps add up to any long kernel except one of eleven.
              while (last - k >= 5 && (last - k) % 4 != 0) k = add_taps.template operator()<5, 1>(k);
              while (last - k >= 4) k = add_taps.template operator()<4, 1>(k);
            }
            for (; k < last; ++k, weights += kLanes) {
              const Floats tap = load(weights);
              TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) {
                const int64_t x = i * line.stride + k * line.dilation;
                if (is_inside(x)) sums[i] = fma(load_some(input + x * line.input_pitch, lanes), tap, sums[i]);
              }
            }
            if (summed < kLongestSum) continue;
            summed = 0;
            TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) totals[i] += std::exchange(sums[i], Floats{});
          }
        }
        TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) sums[i] = totals[i] + sums[i];
      }
      activate(line.activation, sums);
      store_strip(sums, {line.output.at(first, c), line.output.pitch}, kWhole ? kStrip : end - first, lanes);
    }
  }
  if constexpr (kDefers) {
    for (const Floats& sum : deferred) {
      store(deferred_output, deferred_silu(sum));
      advance(deferred_output, output_bytes);
    }
  }
}

template <int kKernel, int kStride>
bool try_geometry(const DepthwiseLine& line, int64_t begin, int64_t end) {
  if (line.kernel != kKernel || line.stride != kStride || line.dilation != 1 ||
      kKernel * line.line_count >= kLongestSum)
    return false;
  const bool is_whole = end - begin >= line.strip && line.channels >= kLanes &&
                        begin * kStride - line.pad + kKernel / 2 >= 0 &&
                        (end - 1) * kStride - line.pad + kKernel / 2 < line.input_width;
  if constexpr (kDefersSilu && (kKernel == 3 || kKernel == 5)) {
    if (is_whole && can_defer(line.activation) && line.line_count <= kKernel) {
      (line.strip == 7 ? convolve_strips<kKernel, kStride, 7, true, true>
                       : convolve_strips<kKernel, kStride, 8, true, true>)(line, begin, end);
      return true;
    }
  }
  (!is_whole         ? convolve_strips<kKernel, kStride, 7, false>
   : line.strip == 7 ? convolve_strips<kKernel, kStride, 7, true>
                     : convolve_strips<kKernel, kStride, 8, true>)(line, begin, end);
  return true;
}

void convolve_line(const DepthwiseLine& line, int64_t begin, int64_t end) {
  // In a single channel, neighbouring pixels fill the lanes wherever no padding is in reach.
  const int64_t first = max(begin, line.pad);
  const int64_t vectors =
      (min(end, line.input_width + line.pad - (line.kernel - 1) * line.dilation) - first) / kLanes;
  if (line.channels == 1 && line.input_pitch == 1 && line.output.pitch == 1 && line.stride == 1 &&
      vectors > 0) {
    DepthwiseLine inner = line;
    inner.pad -= first;
    inner.input_width -= kLanes - 1;
    inner.stride = inner.channels = kLanes;
    inner.output = {line.output.at(first), kLanes};
    convolve_strips<0, 0, 8, false>(inner, 0, vectors);
    convolve_line(line, begin, first);
    return convolve_line(line, first + vectors * kLanes, end);
  }
  // The outputs that lie one dilation apart form an undilated convolution.
  if (const int64_t gap = line.dilation; gap > 1 && line.stride == 1 && end - begin >= 4 * gap) {
    for (int64_t x = begin; x < begin + gap; ++x) {
      const int64_t phase = ((x - line.pad) % gap + gap) % gap;
      DepthwiseLine part = line;
      part.input += phase * line.input_pitch;
      part.input_pitch *= gap;
      part.input_width = (line.input_width - phase + gap - 1) / gap;
      part.dilation = 1;
      part.pad = (line.pad + phase - x) / gap;
      part.output = {line.output.at(x), line.output.pitch * gap};
      convolve_line(part, 0, (end - x + gap - 1) / gap);
    }
    return;
  }
  if (try_geometry<1, 1>(line, begin, end) || try_geometry<3, 1>(line, begin, end) ||
      try_geometry<3, 2>(line, begin, end) || try_geometry<5, 1>(line, begin, end) ||
      try_geometry<5, 2>(line, begin, end) || try_geometry<7, 1>(line, begin, end)) {
    return;
  }
  convolve_strips<0, 0, 8, false>(line, begin, end);
}

}  // namespace

template <>
const DepthwiseKernels& compiled<DepthwiseKernels, kIsa>() {
  static constexpr DepthwiseKernels table = {convolve_line};
  return table;
}

}  // namespace tercel::cpu
