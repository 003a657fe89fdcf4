#pragma once

#include "ops/op.h"

namespace tercel {

/// Checks that two inputs multiply as in MatMul, and returns the shape of the product.
Dims matmul_shape(const InferContext& context, int left, int right);

}  // namespace tercel
