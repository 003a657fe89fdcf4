#pragma once

#include "providers/handover/engine.h"
#include "runtime/accelerator.h"

namespace tercel::handover {

/// Writes each piece as an ONNX model of one opset, for `engine` to compile.
std::unique_ptr<Accelerator> make_accelerator(std::shared_ptr<const Engine> engine);

}  // namespace tercel::handover
