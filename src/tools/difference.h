#pragma once

#include "tercel/compare.h"

namespace tercel {

/// How far `actual` is from `expected`. Numbers of different types can be compared.
Difference difference(const Value& expected, const Value& actual);

}  // namespace tercel
