#include "core/scratch.h"

#include "core/memory.h"
#include "core/sanitizer.h"

namespace tercel {

struct Scratch::Stack {
  static Stack& of_thread() {
    thread_local Stack stack;
    return stack;
  }

  int64_t capacity() const { return block ? static_cast<int64_t>(block->size()) : 0; }

  std::unique_ptr<Block> block;
  /// Allocations that did not fit in the block, which can grow only while nothing points into it.
  std::vector<std::unique_ptr<Block>> overflow;
  /// Both count the overflow too.
  int64_t used = 0, most_used = 0;
};

Scratch::Scratch()
    : stack_(Stack::of_thread()), start_(stack_.used), first_overflow_(stack_.overflow.size()) {}

Scratch::~Scratch() {
  if (start_ < stack_.capacity())
    forbid_access(stack_.block->data() + start_, std::min(stack_.used, stack_.capacity()) - start_);
  stack_.overflow.resize(first_overflow_);
  stack_.used = start_;
}

void* Scratch::take_bytes(int64_t bytes) {
  TERCEL_CHECK(bytes >= 0 && bytes < PTRDIFF_MAX / 2, ErrorCode::OutOfMemory,
               "out of memory: could not allocate {} bytes", bytes);
  // Pages cost nothing until they are touched, whereas a block that grows must fault all of its pages in
  // again.
  constexpr int64_t kLeastBytes = 2 << 20;
  const int64_t start = stack_.used, end = start + round_up(bytes, kAlignment) + int64_t{kAlignment};
  if (const int64_t wanted = std::max(end, stack_.most_used); start == 0 && wanted > stack_.capacity()) {
    stack_.block.reset();
    stack_.most_used = 0;  // Forget the size first, in case the allocation fails.
    stack_.block = std::make_unique<Block>(std::max(wanted + wanted / 4, kLeastBytes));
    forbid_access(stack_.block->data(), stack_.block->size());
  }
  std::byte* memory = end <= stack_.capacity()
                          ? stack_.block->data() + start
                          : stack_.overflow.emplace_back(std::make_unique<Block>(bytes))->data();
  allow_access(memory, bytes);
  stack_.used = end;
  stack_.most_used = std::max(stack_.most_used, end);
  return memory;
}

void Scratch::trim() {
  // A kernel that needs more than this runs long enough to pay for fresh pages.
  constexpr int64_t kMostKept = 32 << 20;
  Stack& stack = Stack::of_thread();
  if (stack.used == 0 && stack.most_used > kMostKept) stack = {};
}

}  // namespace tercel
