// Shows AddressSanitizer the bounds inside memory that Tercel divides up itself. Free in other builds.
#pragma once

#include <cstddef>

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define TERCEL_ADDRESS_SANITIZER
#endif
#endif

namespace tercel {

#ifdef TERCEL_ADDRESS_SANITIZER
inline constexpr bool kAddressSanitizer = true;
inline void forbid_access(const void* start, size_t bytes) { __asan_poison_memory_region(start, bytes); }
inline void allow_access(const void* start, size_t bytes) { __asan_unpoison_memory_region(start, bytes); }
#else
inline constexpr bool kAddressSanitizer = false;
inline void forbid_access(const void* /*start*/, size_t /*bytes*/) {}
inline void allow_access(const void* /*start*/, size_t /*bytes*/) {}
#endif

}  // namespace tercel
