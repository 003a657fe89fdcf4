// Encoding TypeProto and ValueInfoProto.
#pragma once

#include "format/message.h"
#include "graph/type.h"

namespace tercel {

Message encode_type(const Type& type);
/// `extra` is that of read_value_info(). A type in it is kept if it still describes `type`.
Message encode_value_info(std::string_view name, const Type& type, std::string_view extra = {});

}  // namespace tercel
