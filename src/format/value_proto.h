// The .pb files of ONNX's test data: a TensorProto, SequenceProto, MapProto or OptionalProto.
#pragma once

#include "format/message.h"
#include "graph/type.h"

namespace tercel {

// Such a file does not say which message it holds, so `kind` does. Unknown means a tensor.
std::pair<std::string, Value> read_value_proto(const std::string& path, Type::Kind kind);
Message encode_value(const Value& value, std::string_view name, Type::Kind kind);

}  // namespace tercel
