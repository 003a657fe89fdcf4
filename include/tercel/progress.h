#pragma once

#include <functional>
#include <string_view>

#include "tercel/error.h"

namespace tercel {

/// Is told on the calling thread that `done` of a stage's `total` parts are. It may throw to end the work.
using Progress = std::function<void(std::string_view stage, size_t done, size_t total)>;

/// Draws a bar on the standard error, if that is a terminal. The bar is wiped when its last copy is
/// destroyed.
TERCEL_API Progress progress_bar();

}  // namespace tercel
