#include "core/memory.h"

#include <cstdlib>

#include "core/check.h"
#include "core/os.h"

namespace tercel {

Buffer::~Buffer() = default;

Block::Block(size_t bytes)
    : size_(bytes),
      allocation_(bytes >= kLargeBlock ? os::allocate_pages(bytes + kAlignment)
                                       : std::malloc(bytes + 2 * kAlignment)) {
  TERCEL_CHECK(allocation_ != nullptr, ErrorCode::OutOfMemory, "out of memory: could not allocate {} bytes",
               bytes);
  data_ = static_cast<std::byte*>(allocation_) + (0 - reinterpret_cast<uintptr_t>(allocation_)) % kAlignment;
}

Block::~Block() {
  if (size_ >= kLargeBlock) {
    os::free_pages(allocation_, size_ + kAlignment);
  } else {
    std::free(allocation_);
  }
}

}  // namespace tercel
