#pragma once

#include "core/os.h"
#include "graph/model.h"

namespace tercel {

/// Maps the file, and any external data beside it. Large weights point into the mappings.
Model read_model(const std::string& path);
/// Large weights point into `bytes` and share its owner; with none, they are borrowed from the caller.
/// External data is looked for in `folder`, and refused if that is empty.
Model read_model(const os::Bytes& bytes, const std::string& folder = {});

}  // namespace tercel
