#pragma once

#include "tercel/photo.h"

namespace tercel {

/// Borrows dense uint8[height,width,3].
inline Picture picture_of(const Tensor& rgb) {
  return {rgb.data<uint8_t>(), static_cast<int>(rgb.dim(1)), static_cast<int>(rgb.dim(0))};
}

/// Draws the boxes, keypoints and captions of a report on the picture that it is of.
void draw_answers(const PhotoReport& report, const Tensor& rgb);

}  // namespace tercel
