#pragma once

#include "graph/graph.h"

namespace tercel {

/// Checks the IR's invariants, in subgraphs too. A failure is a fault in Tercel, not in the model.
void verify(const Graph& graph);

}  // namespace tercel
