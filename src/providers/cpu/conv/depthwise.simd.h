// Convolution with one filter for each channel, by sliding along lines.
#pragma once

#include "providers/cpu/gemm/epilogue.simd.h"

namespace tercel::cpu {

struct DepthwiseLine {
  /// Pixel 0 of the first input line that the kernel reaches, and the distance to the next such line.
  const float* input;
  int64_t line_step;
  int64_t line_count;
  int64_t input_pitch;
  int64_t input_width;
  /// For each vector of channels, `filter_floats` apart: the bias, then the taps line by line. The last
  /// vector overlaps the one before, unless there is only one. A single channel is in every lane.
  const float* filters;
  int64_t filter_floats;
  /// The index of the first tap that applies to `input`.
  int64_t first_tap;
  int64_t channels;
  // The window along the line.
  int64_t kernel, stride, dilation, pad;
  /// How many pixels to compute at once: 7 or 8.
  int64_t strip;
  /// Pixel 0 of the output line.
  Pitched<float> output;
  Activation activation;
  /// If not 0, the next output line is prefetched, with the input lines that it adds. It starts this many
  /// pixels further on.
  int64_t prefetched_pixel;
};

struct DepthwiseKernels {
  /// Computes the output pixels [begin, end).
  void (*convolve_line)(const DepthwiseLine& line, int64_t begin, int64_t end);
};

}  // namespace tercel::cpu
