#pragma once

#include <string>
#include <vector>

namespace tercel {

/// Where one node runs, and why. Nodes are those that a provider was offered: after rewrites, before its own
/// fusions.
struct NodePlacement {
  std::string node;
  std::string op_type;
  /// The file's nodes that it came from.
  std::vector<std::string> origins;
  /// Such as "WebGpuExecutionProvider" or "CPUExecutionProvider".
  std::string provider;
  /// The hardware, in words.
  std::string device;
  /// Nodes of one piece run as one step, and number it from 0. It is -1 on the CPU.
  int piece = -1;
  /// Why each provider that was preferred to this one left it. Empty if there is none.
  std::string reason;
};

}  // namespace tercel
