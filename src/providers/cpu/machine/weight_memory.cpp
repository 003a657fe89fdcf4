#include "providers/cpu/machine/weight_memory.h"

#include <utility>

#include "core/shape.h"

namespace tercel::cpu {

Tensor WeightMemory::allocate(DType dtype, Shape shape) {
  // A small model does not pay for a huge page.
  constexpr size_t kSmallModel = size_t{256} << 10;
  // Pages that are never touched cost nothing, so blocks can be large. With 32-bit pointers they do cost.
  constexpr size_t kBlockBytes = size_t{64} << 20,
                   kMostExpected = (sizeof(void*) == 8 ? 16 : 1) * kBlockBytes;
  const size_t bytes = round_up(Tensor(dtype, shape, nullptr).bytes(), kAlignment);
  total_ += bytes;
  if (total_ < kSmallModel) return Tensor::empty(dtype, std::move(shape));
  const size_t to_come = expected_ - std::min(total_, expected_);
  if (!block_ || used_ + bytes > block_->size()) {
    // The eighth is for padding, and for the terms that follow each matrix.
    const size_t expected = std::min((bytes + to_come) / 8 * 9, kMostExpected);
    block_ = std::make_shared<Block>(
        std::max({bytes, expected, std::clamp(2 * total_, kLargeBlock, kBlockBytes)}));
    used_ = touched_ = 0;
  }
  if (used_ + bytes > touched_) {
    // Pages are faulted in a little ahead of need, so that there are several to share among the threads.
    constexpr size_t kMostAhead = size_t{6} << 20;
    const size_t ahead = std::min({to_come, total_, kMostAhead});
    const size_t end = std::min<size_t>(round_up(used_ + bytes + ahead, kHugePage), block_->size());
    touch_pages({block_->data() + touched_, end - touched_});
    touched_ = end;
  }
  return {dtype, std::move(shape), block_->data() + std::exchange(used_, used_ + bytes), block_};
}

void* WeightMemory::spare(size_t bytes) {
  if (!spare_ || spare_->size() < bytes) {
    spare_.reset();
    spare_ = std::make_unique<Block>(bytes);
  }
  return spare_->data();
}

}  // namespace tercel::cpu
