// Where an engine's own rewrites and narrow integers would change a result.
#pragma once

#include "runtime/accelerator.h"

namespace tercel::handover {

/// Why an engine might compute the node otherwise than ONNX says, though it has the operator; or nothing.
std::string_view hazard(const Node& node);

/// Writes each exact float32 Gelu in a form whose negative tail does not drown in the rounding of 1 + Erf.
void spell_out_gelu(Graph& graph);

}  // namespace tercel::handover
