#include "memory_cap.h"

#include <cstdlib>
#include <new>

#include "core/memory.h"

namespace {

/// Filling large tensors would take most of a fuzzer's time. The fuzzer's own tables are larger than this.
constexpr size_t kMostBytes = tercel::kLargeBlock * 5 / 4;
bool is_capped = false;

}  // namespace

tercel::MemoryCap::MemoryCap() { is_capped = true; }
tercel::MemoryCap::~MemoryCap() { is_capped = false; }

// NOLINTBEGIN(*-reserved-identifier,*-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "allocator_may_return_null=1:hard_rss_limit_mb=4096:alloc_dealloc_mismatch=0:malloc_context_size=8";
}

// The linker puts one in the other's place.
extern "C" void* __real_malloc(size_t bytes);
extern "C" void* __wrap_malloc(size_t bytes) {
  return is_capped && bytes > kMostBytes ? nullptr : __real_malloc(bytes);
}
// NOLINTEND(*-reserved-identifier,*-identifier-naming)

// The sanitizer's own would end the process instead of throwing.
[[gnu::visibility("default")]] void* operator new(size_t bytes) {
  if (void* memory = __wrap_malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::visibility("default")]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::visibility("default")]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
