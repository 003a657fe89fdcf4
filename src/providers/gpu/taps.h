// Reading an image through a sliding window.
#pragma once

#include "ops/nn/window.h"
#include "providers/gpu/shader.h"

namespace tercel::gpu {

/// The element of a plane that tap number `tap` of output `position` meets, or `padding`. `plane` is the
/// offset of that plane of `image`, which is [N, C, spatial...].
inline Code read_tap(Shader& shader, const Array& image, const Window& window, bool is_transposed,
                     const Code& plane, Code position, Code tap, float padding) {
  Code offset = plane;
  Code inside = "true";
  for (size_t i = window.size(); i-- > 0;) {
    const WindowAxis& axis = window[i];
    shader.integer(checked_add(checked_mul(axis.output, axis.stride), axis.extent()));  // Checks the range.
    const Code outputs = shader.integer(axis.output);
    const Code stride = shader.integer(axis.stride);
    const Code output = i == 0 ? position : shader.let("{} % {}", position, outputs);
    // The kernel's size is written out, which makes these divisions cheap.
    const Code reach = shader.let("{} % {} * {} - {}", tap, axis.kernel, shader.integer(axis.dilation),
                                  shader.integer(axis.pad_begin));
    Code source = is_transposed ? shader.let("{} - {}", output, reach)
                                : shader.let("{} * {} + {}", output, stride, reach);
    inside += format(" && ({} >= 0)", source);
    if (is_transposed) {
      inside += format(" && ({} % {} == 0)", source, stride);
      source = shader.let("{} / {}", source, stride);
    }
    inside += format(" && ({} < {})", source, shader.integer(image.shape[i + 2]));
    offset += format(" + {} * {}", source, shader.integer(image.strides[i + 2]));
    if (i == 0) break;
    position = shader.let("{} / {}", position, outputs);
    tap = shader.let("{} / {}", tap, axis.kernel);
  }
  inside = shader.let("{}", inside);
  const Code value = shader.load(image.storage, format("select(0, {}, {})", offset, inside));
  return shader.let("select({}, {}, {})", shader.number(padding), value, inside);
}

}  // namespace tercel::gpu
