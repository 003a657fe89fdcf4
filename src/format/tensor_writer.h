// Encoding TensorProto.
#pragma once

#include "format/message.h"

namespace tercel {

/// A TensorProto with a shape and a type but no elements.
Message tensor_header(const Tensor& tensor, std::string_view name);
/// A dense tensor whose bytes are the elements as a file has them. Not for strings.
Tensor packed_elements(const Tensor& tensor);
Message encode_tensor(const Tensor& tensor, std::string_view name = {});

}  // namespace tercel
