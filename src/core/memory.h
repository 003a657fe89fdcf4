#pragma once

#include "tercel/tensor.h"

namespace tercel {

/// Every allocation starts on a cache line and is followed by this many spare bytes.
inline constexpr size_t kAlignment = 64;
inline constexpr size_t kHugePage = size_t{2} << 20;
/// From this size up, faulting in huge pages costs less than the reuse that malloc offers saves.
inline constexpr size_t kLargeBlock = size_t{4} << 20;

/// Uninitialized, aligned memory. Large blocks come straight from the system, in huge pages where it has
/// them.
class Block final : public Buffer {
 public:
  explicit Block(size_t bytes);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() override;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  size_t size_;
  void* allocation_;
  std::byte* data_;
};

/// Has each thread fault in different huge pages of fresh memory. Threads that fill one page together would
/// all wait for it, which in a virtual machine can take milliseconds.
void touch_pages(std::span<std::byte> fresh);

}  // namespace tercel
