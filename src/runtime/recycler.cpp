#include "runtime/recycler.h"

#include <atomic>

#include "core/shape.h"

namespace tercel {

struct Recycler::Shelf {
  std::atomic<Block*> block = nullptr;

  ~Shelf() { swap(nullptr); }
  std::unique_ptr<Block> swap(std::unique_ptr<Block> other) {
    return std::unique_ptr<Block>(block.exchange(other.release()));
  }
};

class Recycler::Loan final : public Buffer {
 public:
  Loan(std::unique_ptr<Block> block, std::weak_ptr<Shelf> shelf)
      : block_(std::move(block)), shelf_(std::move(shelf)) {}
  ~Loan() override {
    if (const auto shelf = shelf_.lock()) shelf->swap(std::move(block_));
  }

 private:
  std::unique_ptr<Block> block_;
  std::weak_ptr<Shelf> shelf_;
};

Tensor Recycler::allocate(DType dtype, const Shape& shape) {
  // Below this, malloc reuses memory itself.
  constexpr size_t kLeastBytes = 128 << 10;
  const size_t bytes = checked_mul(element_count(shape), static_cast<int64_t>(size_of(dtype)));
  if (bytes < kLeastBytes || dtype == DType::String) {
    shelf_.reset();
    return Tensor::empty(dtype, shape);
  }
  if (!shelf_) shelf_ = std::make_shared<Shelf>();
  std::unique_ptr<Block> block = shelf_->swap(nullptr);
  // A little room lets a result that grows, such as a cache, fit for several runs.
  if (!block || block->size() < bytes || block->size() > 2 * bytes) {
    const bool has_grown = block && block->size() < bytes;
    block.reset();
    block = std::make_unique<Block>(has_grown ? bytes + bytes / 8 : bytes);
  }
  void* data = block->data();
  return {dtype, shape, data, std::make_shared<Loan>(std::move(block), shelf_)};
}

}  // namespace tercel
