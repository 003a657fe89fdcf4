// Joining tensors that are made one at a time, and taking them apart.
#pragma once

#include "graph/graph.h"

namespace tercel {

class RunContext;

/// The slice at `index` of an axis, without that axis. It shares memory.
Tensor slice_at(const Tensor& tensor, int axis, int64_t index);

/// Joins tensors along `axis` of the result, which is either one of theirs or a new one. Needs at least one.
Tensor join_tensors(std::span<const Value> items, int64_t axis, bool is_new_axis);

/// One scan output of a loop's body. It knows the shape to give when there were no trips.
class ScanOutput {
 public:
  /// `index` counts the outputs of the node's "body".
  ScanOutput(const Node& node, int index);

  Tensor stack(const RunContext& context, std::span<const Value> items, int64_t axis) const;

 private:
  /// A constant; or, if `input` is not negative, that input's size along `axis`.
  struct Size {
    int64_t constant = 0;
    int input = -1;
    int axis = 0;
  };
  static Size locate(const Node& node, const Dim& size);

  DType dtype_;
  std::vector<Size> sizes_;
};

}  // namespace tercel
