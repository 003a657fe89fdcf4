#pragma once

#include <functional>

namespace tercel::ort {

/// Runs `job`, which must not throw, on another thread. Jobs start in order, about one for each core at a
/// time.
void run_in_background(std::function<void()> job);

}  // namespace tercel::ort
