// Convolution by sliding along lines: depthwise, or of a picture, whose few channels all go to every filter.
#pragma once

#include "providers/cpu/kernels/finish.h"

namespace tercel::cpu {

struct DepthwiseLine {
  /// Pixel 0 of the first input line that the kernel reaches, and the distance to the next such line.
  const float* input;
  int64_t line_step;
  int64_t line_count;
  int64_t input_pitch;
  int64_t input_width;
  /// A picture's channels and the distance between them; none for a depthwise layer.
  int64_t planes, plane_step;
  /// For that first line on: [line][plane][tap][weight_pitch], padded to whole vectors, as the bias is.
  const float* weights;
  int64_t weight_pitch;
  const float* bias;
  int64_t channels;
  // Along the line.
  int64_t kernel, stride, dilation, pad;
  /// How many pixels of a depthwise layer to compute at once: 7 or 8.
  int64_t strip;
  /// Pixel 0 of the output line.
  Pitched<float> output;
  Activation activation;
};

struct Slide {
  int kernel, stride;
};
/// What pictures have kernels for. They need a whole vector of filters and a common activation.
inline constexpr Slide kPictureSlides[] = {{3, 1}, {3, 2}, {5, 2}, {6, 2}, {7, 2}};

struct DepthwiseKernels {
  /// Computes the output pixels [begin, end).
  void (*convolve_line)(const DepthwiseLine& line, int64_t begin, int64_t end);
  /// The same for a picture. Null where vectors are narrower than a cache line: filters then fill several,
  /// and the dot kernel is faster.
  void (*convolve_picture)(const DepthwiseLine& line, int64_t begin, int64_t end);
};

}  // namespace tercel::cpu
