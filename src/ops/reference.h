// Running one node on the reference path.
#pragma once

#include "ops/op.h"

namespace tercel {

/// The shape of an output that can be allocated before its kernel runs.
inline std::optional<Shape> known_shape(const Type& type) {
  return type.is_tensor() && type.shape ? to_shape(*type.shape) : std::nullopt;
}

/// The node's `run` or prepared kernel, behind the conversions that its Widen asks for. Empty if it has
/// neither.
ReferenceKernel reference_kernel(const Node& node);

/// Runs a node that has no subgraphs; `inputs` has an entry for each of its inputs, None where one is left
/// out. The results own their memory, which they may share with the inputs.
std::vector<Value> evaluate(const Node& node, std::span<const Value> inputs);

/// Runs a built-in operator on tensors, so that one kernel can call another. `name` is as for
/// Builder::node().
Tensor evaluate(std::string_view name, const std::vector<Value>& inputs, Attributes attributes = {});

}  // namespace tercel
