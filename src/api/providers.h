// The providers by name, and their plug-ins.
#pragma once

#include "runtime/partition.h"
#include "tercel/session.h"

namespace tercel {

/// Checks every name, and opens those that come before the CPU.
Accelerators open_accelerators(const SessionOptions& options);

}  // namespace tercel
