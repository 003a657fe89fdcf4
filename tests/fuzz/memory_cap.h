#pragma once

namespace tercel {

/// While one lives, a large allocation fails at once, as it does on a full machine.
struct MemoryCap {
  MemoryCap();
  ~MemoryCap();
};

}  // namespace tercel
