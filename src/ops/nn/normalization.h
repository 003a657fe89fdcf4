// Reading normalization nodes.
#pragma once

#include "graph/graph.h"

namespace tercel {

inline float norm_epsilon(const Node& node) { return node.attributes.number("epsilon", 1e-5F); }

/// LayerNormalization, RMSNormalization and SimplifiedLayerNormalization work on all axes from this one on.
inline int layer_norm_axis(const Node& node, int rank) {
  return normalize_axis(node.attributes.integer("axis", -1), rank);
}

/// Whether a BatchNormalization uses the batch's own statistics. Old opsets say so by asking for them.
inline bool is_training_batch_norm(const Node& node) {
  if (node.opset >= 14) return node.attributes.flag("training_mode");
  return node.output(1) || node.output(2) || node.output(3) || node.output(4);
}

}  // namespace tercel
