// Caps each allocation of a fuzzer, so that a huge size fails at once, as it does on a full machine.
#include <cstdlib>
#include <new>

// NOLINTNEXTLINE(*-reserved-identifier,*-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=32:hard_rss_limit_mb=4096:alloc_dealloc_"
         "mismatch=0";
}

// The sanitizer's own would end the process instead of throwing.
[[gnu::visibility("default")]] void* operator new(size_t bytes) {
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::visibility("default")]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::visibility("default")]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
