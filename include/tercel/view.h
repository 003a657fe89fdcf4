#pragma once

#include "tercel/inputs.h"

namespace tercel {

/// One HTML page of the model's graph, which needs nothing else. Given inputs to `profile`, it runs the model
/// with `options`, and shows what was fused and where the time goes.
TERCEL_API std::string view_model(const std::string& path, const std::optional<Inputs>& profile = {},
                                  const SessionOptions& options = {});

}  // namespace tercel
