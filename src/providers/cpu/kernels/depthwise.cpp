#include "providers/cpu/kernels/depthwise.h"

#include "providers/cpu/simd/activation.h"

namespace tercel::cpu {
namespace {

/// Computes `count` pixels from `first`, at most kStrip. With zeros for kKernel and kStride, any geometry
/// goes. kInside says that no padding is in reach.
template <int kKernel, int kStride, int kStrip, bool kPicture, bool kInside>
void convolve_strip(const DepthwiseLine& job, int64_t first, int64_t count) {
  const DepthwiseLine line = job;
  const int64_t start = first * line.stride - line.pad;
  const auto is_inside = [&](int64_t x) {
    return kInside || static_cast<uint64_t>(start + x) < static_cast<uint64_t>(line.input_width);
  };
  for (int64_t next = 0; next < line.channels; next += kLanes) {
    // The last vector overlaps the one before, unless there is only one.
    const int64_t c = max<int64_t>(min(next, line.channels - kLanes), 0);
    const int64_t lanes = kKernel > 0 ? kLanes : line.channels;
    Floats sums[kStrip];
    TERCEL_UNROLL for (Floats& sum : sums) sum = load(line.bias + c);
    const float* weights = line.weights + c;
    const float* input = line.input + start * line.input_pitch + (kPicture ? 0 : c);
    // Adds kTaps taps from tap `first_tap` on, loading each input once for all of them.
    const auto slide = [&]<int kTaps, int kStep>(int64_t first_tap) __attribute__((always_inline)) {
      Floats taps[kTaps];
      TERCEL_UNROLL for (int k = 0; k < kTaps; ++k, weights += line.weight_pitch) taps[k] = load(weights);
      const float* pixel = input + first_tap * line.input_pitch;
      TERCEL_UNROLL for (int x = 0; x < (kStrip - 1) * kStep + kTaps; ++x, pixel += line.input_pitch) {
        // Hiding the pointer stops the compiler from keeping an offset for each pixel on the stack.
        asm("" : "+r"(pixel));
        if (!is_inside(first_tap + x)) continue;
        const Floats value = kPicture ? splat(*pixel) : load(pixel);
        TERCEL_UNROLL for (int k = 0; k < kTaps; ++k) {
          if (x >= k && (x - k) % kStep == 0 && (x - k) / kStep < kStrip) {
            sums[(x - k) / kStep] = fma(value, taps[k], sums[(x - k) / kStep]);
          }
        }
      }
      return first_tap + kTaps;
    };
    for (int64_t y = 0; y < line.line_count; ++y, input += line.line_step) {
      if constexpr (kPicture) {
        const float* const first_plane = input;
        for (int64_t plane = 0; plane < line.planes; ++plane, input += line.plane_step) {
          // A picture comes from far memory, in too many lines at once for the hardware to fetch.
          TERCEL_UNROLL for (int x = 0; x < kStrip * kStride; x += 16)
              __builtin_prefetch(input + kStride * line.line_step + x * line.input_pitch);
          slide.template operator()<kKernel, kStride>(0);
        }
        input = first_plane;
      } else if constexpr (kKernel > 0) {
        slide.template operator()<kKernel, kStride>(0);
      } else {
        int64_t k = 0;
        if (line.stride == 1 && line.dilation == 1 && lanes >= kLanes) {
          // Fives and fours make up any long kernel but one of eleven.
          while (line.kernel - k >= 5 && (line.kernel - k) % 4 != 0) k = slide.template operator()<5, 1>(k);
          while (line.kernel - k >= 4) k = slide.template operator()<4, 1>(k);
        }
        for (; k < line.kernel; ++k, weights += line.weight_pitch) {
          const Floats tap = load(weights);
          TERCEL_UNROLL for (int i = 0; i < kStrip; ++i) {
            const int64_t x = i * line.stride + k * line.dilation;
            if (is_inside(x)) sums[i] = fma(load_some(input + x * line.input_pitch, lanes), tap, sums[i]);
          }
        }
      }
    }
    activate<kPicture>(line.activation, sums);
    float* output = line.output.at(first, c);
    TERCEL_UNROLL for (int i = 0; i < kStrip; ++i, output += line.output.pitch) {
      if (kInside || i < count) store_some(output, sums[i], lanes);
    }
  }
}

template <int kKernel, int kStride, int kStrip, bool kPicture = false>
void convolve_strips(const DepthwiseLine& line, int64_t begin, int64_t end) {
  const int64_t reach = (kStrip - 1) * line.stride + (line.kernel - 1) * line.dilation;
  for (int64_t first = begin; first < end; first += kStrip) {
    const int64_t start = first * line.stride - line.pad;
    const bool inside = first + kStrip <= end && start >= 0 && start + reach < line.input_width;
    (inside ? convolve_strip<kKernel, kStride, kStrip, kPicture, true>
            : convolve_strip<kKernel, kStride, kStrip, kPicture, false>)(line, first, end - first);
  }
}

template <int kKernel, int kStride>
bool try_geometry(const DepthwiseLine& line, int64_t begin, int64_t end) {
  if (line.kernel != kKernel || line.stride != kStride || line.dilation != 1 || line.channels < kLanes)
    return false;
  (line.strip == 7 ? convolve_strips<kKernel, kStride, 7> : convolve_strips<kKernel, kStride, 8>)(line, begin,
                                                                                                  end);
  return true;
}

template <size_t kIndex = 0>
void convolve_picture(const DepthwiseLine& line, int64_t begin, int64_t end) {
  constexpr Slide kSlide = kPictureSlides[kIndex];
  if constexpr (kLanes == 16) {
    if (line.kernel == kSlide.kernel && line.stride == kSlide.stride)
      return convolve_strips<kSlide.kernel, kSlide.stride, 16, true>(line, begin, end);
  }
  if constexpr (kIndex + 1 < std::extent_v<decltype(kPictureSlides)>)
    convolve_picture<kIndex + 1>(line, begin, end);
}

void convolve_line(const DepthwiseLine& line, int64_t begin, int64_t end) {
  // Outputs that lie one dilation apart are a plain convolution of inputs that do too.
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
  convolve_strips<0, 0, 8>(line, begin, end);
}

}  // namespace

template <>
const DepthwiseKernels& compiled<DepthwiseKernels, kIsa>() {
  static constexpr DepthwiseKernels table = {convolve_line, kLanes == 16 ? convolve_picture<> : nullptr};
  return table;
}

}  // namespace tercel::cpu
