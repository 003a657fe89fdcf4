// The providers by name, and their plug-ins.
#pragma once

#include "providers/gpu/device.h"
#include "runtime/partition.h"
#include "tercel/session.h"

namespace tercel {

/// Makes `open` stand in for the plug-in of the GPU provider `name`, where no library can be loaded. Call it
/// before any session is made.
void build_in_device(std::string_view name, gpu::OpenDevice* open);

/// Checks every name, and opens those that come before the CPU.
Accelerators open_accelerators(const SessionOptions& options);

}  // namespace tercel
