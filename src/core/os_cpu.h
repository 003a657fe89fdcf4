// What only the operating system can tell of the CPU.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tercel::os {

enum class ArmFeature : uint8_t { Halves, DotProduct, ByteMatrices };

/// False on other CPUs, and on systems that do not say.
bool has_arm_feature(ArmFeature feature);

#ifdef __linux__
/// How many of these cores are worth a thread, by the capacities in `folder`, which is laid out as
/// /sys/devices/system/cpu. Threads get equal shares of a loop, so the slowest one sets the pace of all.
int worthwhile_cores(const std::string& folder, std::span<const int> cores);

// `root` holds /proc and /sys.
/// The tightest quota of this process's cgroups and their ancestors, of either version, rounded up.
int64_t quota_in_cores(const std::string& root);
int available_cores(const std::string& root);
#endif

}  // namespace tercel::os
