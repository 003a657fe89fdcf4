#include "passes/passes.h"

namespace tercel {

void optimize(Graph& graph) { graph.prune(); }

}  // namespace tercel
