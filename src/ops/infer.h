// Running shape rules at load.
#pragma once

#include "ops/op.h"

namespace tercel {

/// Runs the node's rule on the context, as far as it gets.
void apply_rule(InferContext& context);

/// Sets the types and tracked elements of the node's outputs from its inputs. Errors name the node.
void infer_types(Node& node);
/// The same for every node. The rule of a node with subgraphs sets their input types and calls this on them.
void infer_types(Graph& graph);

}  // namespace tercel
