// Everything that Tercel asks of the operating system. Paths are UTF-8.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "tercel/tensor.h"

namespace tercel::os {

/// Bytes and what keeps them alive.
struct Bytes {
  std::span<const std::byte> data;
  std::shared_ptr<const Buffer> owner;
};

/// Maps a regular file read-only.
Bytes map_file(const std::string& path);

/// Zeroed, page-aligned memory, or null.
void* allocate_pages(size_t bytes);
void free_pages(void* pages, size_t bytes);

/// How many threads can run at once, given the affinity mask and the cgroup's quota.
int available_cores();
/// The core that this thread is on, or -1 where the system does not say.
int current_core();
/// Moves this thread to another core that it may use, if there is one. It is not pinned there.
void leave_core();
/// Has `handler` called in the child of every later fork.
void on_fork_child(void (*handler)());
/// A monotonic clock.
int64_t nanoseconds();

}  // namespace tercel::os
