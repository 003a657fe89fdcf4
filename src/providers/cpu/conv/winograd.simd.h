// The transforms of Winograd's minimal filtering. Along one axis, F(m, r) computes a tile of m outputs of an
// r-tap filter from products at m + r - 1 interpolation points. At stride 2, the outer two of three taps form
// a 2-tap filter on the even inputs, and the middle tap is applied directly, which makes 2m + 1 points.
//
// The forms for 8-bit layers are exact. Each 32-bit word that would hold a float holds instead two int16
// weights or inputs, or one int32 sum.
#pragma once

#include <cstddef>

#include "providers/cpu/gemm/epilogue.simd.h"

namespace tercel::cpu {

/// The transform along one axis. A tile has as many inputs as points.
struct WinogradAxis {
  int taps, stride, outputs, points;
  /// The number of points that have their own weights. The remaining points share those of the last one.
  int weight_points;
  /// An integer transform scales the outputs by a factor, which shifts up to this many bits out of an int32.
  int lost_bits = 0;
};

/// Consecutive tiles along a line. Counted from the first tile's corner, the inputs in [top, bottom) x [left,
/// right) exist, and the rest are padding.
struct InputTiles {
  const std::byte* corner;
  /// In bytes.
  int64_t line_stride, pixel_stride;
  int64_t top, bottom, left, right;
  int64_t count, channels;
};

/// The outputs of such tiles, cut off at the image's edges. Pixel (y, x) is in row
/// `row + y * line_step + x * pixel_step`.
struct OutputTiles {
  int64_t row, line_step, pixel_step;
  int64_t height, width;
  int64_t column, columns;
  /// The bias of those columns, padded to whole vectors. An 8-bit layer has its bias in the epilogue instead.
  const float* bias;
};

/// Holds a matrix for each point, with a row for each tile.
struct PointRows {
  float* data;
  int64_t pitch, point_stride;
};

/// The three transforms for one tile shape. A form for a single axis has just one point `down`.
struct WinogradForm {
  WinogradAxis down, along;
  /// Transforms the taps of one vector of filters into a vector for each point. Along a line, the taps from
  /// `taps_along` on count as zeros.
  void (*weights)(const float* taps, int64_t line_stride, int64_t tap_stride, int64_t taps_along,
                  float* points, int64_t point_stride);
  /// `epilogue` only supplies the zero point of an 8-bit input.
  void (*input)(InputTiles tiles, PointRows points, const EpilogueArgs& epilogue);
  /// Also applies the epilogue, and returns the number of tiles written. It stops at a tile whose outputs are
  /// not finite, or so uneven that the rounding errors of the large ones may have swamped the small ones.
  int64_t (*output)(PointRows points, const OutputTiles& tiles, const EpilogueArgs& epilogue);
};

struct WinogradKernels {
  WinogradForm float_forms[7], int8_forms[5];
};

}  // namespace tercel::cpu
