// Conversions to and from float32, and between layouts.
#pragma once

#include "core/transposer.h"
#include "tercel/dtype.h"

namespace tercel::cpu {

struct ConvertKernels {
  /// As tercel::convert(), for the pairs of types that gain by this set. Returns false for the others.
  bool (*convert)(const void* from, DType from_type, void* to, DType to_type, int64_t count);
  /// Null where vectors are no wider than the baseline's.
  Transposer transpose;
};

}  // namespace tercel::cpu
