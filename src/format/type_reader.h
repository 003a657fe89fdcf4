// Decoding TypeProto and ValueInfoProto.
#pragma once

#include "graph/type.h"

#include "graph/nesting.h"

namespace tercel {

struct NamedType {
  std::string_view name;
  Type type;
  /// The fields other than the name and the type; and the type too, if it says more than a Type holds.
  std::string extra;
};

Type read_type(std::string_view message);
NamedType read_value_info(std::string_view message);

}  // namespace tercel
