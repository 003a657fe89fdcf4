// Arithmetic on sizes, axes and strides.
#pragma once

#include <span>

#include "core/check.h"

namespace tercel {

inline constexpr int kMaxRank = 32;

/// For a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// These fail on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);

/// The product of the sizes; fails on a negative size or overflow.
int64_t element_count(std::span<const int64_t> shape);
/// The product of shape[begin, end).
inline int64_t element_count(const Shape& shape, int begin, int end) {
  return element_count(std::span(shape).subspan(begin, end - begin));
}

/// Maps an axis in [-rank, rank) to [0, rank), or fails.
int normalize_axis(int64_t axis, int rank);
/// Row-major strides.
Shape dense_strides(const Shape& shape);
/// NumPy's broadcasting; fails if the shapes do not fit.
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// The strides that read `tensor` as if it were broadcast to `shape`; fails if it cannot be.
Shape broadcast_strides(const Tensor& tensor, const Shape& shape);

/// Steps a row-major multi-index; false once it has wrapped round to zeros.
inline bool next_index(std::span<int64_t> index, std::span<const int64_t> shape) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace tercel
