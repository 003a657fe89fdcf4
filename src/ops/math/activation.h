#pragma once

#include "graph/graph.h"

namespace tercel {

/// The attributes of a unary operator, with their defaults. Selu's `gamma` is `beta` here; Shrink's `lambd`
/// and `bias` are `alpha` and `beta`; and `alpha` is 1 for the tanh form of Gelu and GeGLU.
struct Coefficients {
  float alpha = 0;
  float beta = 0;
};

Coefficients coefficients_of(const Node& node);

}  // namespace tercel
