// Saving a model's file again. Builds without the tools of optimize.h have this too.
#pragma once

#include <string>

#include "tercel/error.h"

namespace tercel {

/// Saves the model at `from` as `to`, which may be the same path, atomically and losing nothing. Above 2 GB
/// the weights go into a new file beside it.
TERCEL_API void repack(const std::string& from, const std::string& to);

}  // namespace tercel
