// Reading image files from memory.
#pragma once

#include <span>

#include "core/check.h"

namespace tercel {

enum class DecodedChannels : uint8_t { Rgb, Bgr, Gray };

/// Decodes a JPEG, PNG, BMP or PNM file to uint8[height,width,channels]. Transparency is dropped and Exif
/// orientation is not applied. Fails with InvalidFile on damaged or unknown bytes, and with Unsupported on a
/// kind of image that this build cannot read.
Tensor decode_image(std::span<const uint8_t> file, DecodedChannels format = DecodedChannels::Rgb);

}  // namespace tercel
