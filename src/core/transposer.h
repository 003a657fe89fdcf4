#pragma once

#include <cstdint>

namespace tercel {

/// to[i * to_stride + j] = from[j * from_stride + i], for elements of four bytes at any alignment.
using Transposer = void (*)(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
                            int64_t columns);

/// Lends copy() a transposer on wider vectors than this layer is compiled for.
void use_transposer(Transposer transposer);

}  // namespace tercel
