#pragma once

#include "core/memory.h"

namespace tercel::cpu {

/// Hands out memory for packed weights, back to back in large blocks: huge pages make loading and running
/// faster.
class WeightMemory {
 public:
  /// `expected` is about how many bytes will be asked for.
  explicit WeightMemory(size_t expected = 0) : expected_(expected) {}

  /// Aligned, uninitialized, and kept alive by the tensor.
  Tensor allocate(DType dtype, Shape shape);
  /// Memory to work in while packing, valid until the next call.
  void* spare(size_t bytes);

 private:
  size_t expected_;
  std::unique_ptr<Block> spare_;
  std::shared_ptr<Block> block_;
  size_t used_ = 0;
  size_t touched_ = 0;
  size_t total_ = 0;
};

}  // namespace tercel::cpu
