// What only the operating system can tell of the CPU.
#pragma once

#include <cstdint>

namespace tercel::os {

enum class ArmFeature : uint8_t { DotProduct, ByteMatrices };

/// False on other CPUs, and on systems that do not say.
bool has_arm_feature(ArmFeature feature);

}  // namespace tercel::os
