// Loops on the process's one thread pool.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/function_ref.h"

namespace tercel {

/// Sets how many threads the loops of this thread may use while it lives. Outside any scope they use one.
class ThreadScope {
 public:
  /// 0 means as many as the process may run at once.
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  int outer_;
};

/// The threads that a loop started here may use: 1 inside another loop.
int thread_count();

/// Runs task(0) to task(count - 1). Each thread starts on its own contiguous share, so that consecutive loops
/// over the same rows find them in that core's cache, and then helps the others. Rethrows a task's exception.
void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> task);

/// Covers [0, count) with calls of body(begin, end), using no more threads than have `grain` items each.
void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

/// Aligned memory of this thread, valid until its next call for the same `slot` (0 to 3).
void* thread_scratch(size_t bytes, int slot = 0);

}  // namespace tercel

#if SIZE_MAX == UINT32_MAX
namespace tercel {

/// Callers compute sizes in 64 bits. One that does not fit must fail, not wrap around.
template <class Size, class = std::enable_if_t<sizeof(Size) == 8>>
void* thread_scratch(Size bytes, int slot = 0) {
  return thread_scratch(static_cast<size_t>(bytes < PTRDIFF_MAX ? bytes : PTRDIFF_MAX), slot);
}

}  // namespace tercel
#endif
