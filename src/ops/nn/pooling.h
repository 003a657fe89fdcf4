// What the pools mean beyond their window. MaxPool passes over NaN, and gives the type's lowest value (minus
// infinity for floats) where a window holds nothing else.
#pragma once

#include "ops/nn/window.h"

namespace tercel {

/// For each output of one plane, how many elements AveragePool divides by. At least 1.
std::vector<double> average_divisors(const Window& window, const Attributes& attributes);

}  // namespace tercel
