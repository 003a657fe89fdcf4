// The input of any model that takes one picture, whatever it gives.
#pragma once

#include "tercel/vision.h"

namespace tercel {

/// That of VisionModel; for a model of no known family, the whole picture as RGB from 0 to 1.
Preprocessing assumed_preprocessing(const Session& session);
Tensor picture_input(const Session& session, const Picture& picture, const Preprocessing& preprocessing);

}  // namespace tercel
