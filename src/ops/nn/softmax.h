#pragma once

#include "graph/graph.h"

namespace tercel {

struct AxisRange {
  int begin, end;
};

/// The axes that a Softmax, LogSoftmax or Hardmax normalises together: before opset 13, all from `axis` on.
inline AxisRange softmax_axes(const Node& node, int rank) {
  const bool flattens = node.opset < 13;
  const int64_t axis = node.attributes.integer("axis", flattens ? 1 : -1);
  // The first opsets set no bound on the axis, and flatten a vector to one column by default.
  if (node.opset < 11 && axis == rank) return {rank, rank};
  const int begin = normalize_axis(axis, rank);
  return {begin, flattens ? rank : begin + 1};
}

}  // namespace tercel
