// NumPy's .npy format.
#pragma once

#include "core/function_ref.h"
#include "core/os.h"

namespace tercel {

/// The result is dense and aligned; a large one may share `bytes`.
Tensor decode_npy(const os::Bytes& bytes);
void encode_npy(const Tensor& tensor, FunctionRef<void(std::string_view)> sink);

}  // namespace tercel
