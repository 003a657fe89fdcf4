// Decoding TypeProto and ValueInfoProto.
#pragma once

#include "graph/type.h"

namespace tercel {

/// How deep subgraphs, and types, may nest. ORT's protobuf parser stops at 33 subgraphs.
inline constexpr int kMaxNesting = 64;

struct NamedType {
  std::string_view name;
  Type type;
  /// The fields other than the name and the type; and the type too, if it says more than a Type holds.
  std::string extra;
};

Type read_type(std::string_view message);
NamedType read_value_info(std::string_view message);

}  // namespace tercel
