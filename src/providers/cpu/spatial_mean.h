#pragma once

#include "providers/cpu/lowering.h"

namespace tercel::cpu {

/// Fills the dense `output` with the mean of each channel of input 0, a float32 image that is not empty.
Work bind_spatial_mean(BindContext& context, const Tensor& output);

}  // namespace tercel::cpu
