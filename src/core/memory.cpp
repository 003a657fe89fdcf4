#include "core/memory.h"

#include <cstdlib>

#include "core/check.h"
#include "core/os.h"
#include "core/sanitizer.h"

namespace tercel {
namespace {

bool takes_pages(size_t bytes) { return bytes >= kLargeBlock && !kAddressSanitizer; }

}  // namespace

Buffer::~Buffer() = default;

Block::Block(size_t bytes)
    : size_(bytes),
      allocation_(bytes > PTRDIFF_MAX  ? nullptr
                  : takes_pages(bytes) ? os::allocate_pages(bytes + kAlignment)
                                       : std::malloc(bytes + 2 * kAlignment)) {
  TERCEL_CHECK(allocation_ != nullptr, ErrorCode::OutOfMemory, "out of memory: could not allocate {} bytes",
               bytes);
  data_ = static_cast<std::byte*>(allocation_) + (0 - reinterpret_cast<uintptr_t>(allocation_)) % kAlignment;
  forbid_access(allocation_, bytes + 2 * kAlignment);
  allow_access(data_, bytes);
}

Block::~Block() {
  if (takes_pages(size_)) {
    os::free_pages(allocation_, size_ + kAlignment);
  } else {
    std::free(allocation_);
  }
}

}  // namespace tercel
