// Reading the axes that an operator works along.
#pragma once

#include "graph/graph.h"

namespace tercel {

/// A dense tensor seen as [outer, length, inner].
struct Slab {
  int64_t outer;
  int64_t length;
  int64_t inner;

  /// The middle is axes [begin, end) of `shape`.
  static Slab of(const Shape& shape, int begin, int end) {
    return {element_count(shape, 0, begin), element_count(shape, begin, end),
            element_count(shape, end, static_cast<int>(shape.size()))};
  }
  static Slab of(const Shape& shape, int axis) { return of(shape, axis, axis + 1); }
};

/// The most columns of a Strip.
inline constexpr int64_t kStripWidth = 256;

/// `width` neighbouring columns of one [length, inner] matrix of a Slab.
struct Strip {
  /// Of its first element.
  int64_t offset;
  /// Of its first column in [outer, inner].
  int64_t column;
  int64_t width;
};

/// Covers the slab with strips, on several threads if it is large.
void for_strips(const Slab& slab, FunctionRef<void(const Strip&)> body);

/// For each axis, whether a Reduce operator with these attributes and `axes` removes it.
std::vector<bool> reduced_axes(const Attributes& attributes, const Shape& axes, int rank);

}  // namespace tercel
