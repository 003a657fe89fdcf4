#pragma once

#include "providers/gpu/storage.h"

namespace tercel::gpu {

/// With `fast_precision`, the weights of products are rounded to float16 where the device has it, and
/// its libraries take and give float16.
std::unique_ptr<Accelerator> make_accelerator(std::shared_ptr<Device> device, bool fast_precision);

}  // namespace tercel::gpu
