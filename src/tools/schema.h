// What the specification allows of each standard operator, in each opset.
#pragma once

#include "format/onnx_reader.h"

namespace tercel {

struct Schema {
  struct Parameter {
    /// The parameters of one letter have one type; '_' binds nothing.
    char variable;
    /// '!' for one value, '?' for at most one, '*' for the rest.
    char count;
    /// A bit for each DType of a tensor; 61 for a sequence, 62 for a map and 63 for an optional.
    uint64_t types;

    /// True of a type that is not known.
    bool allows(const Type& type) const;
  };
  struct AttributeRule {
    std::string_view name;
    /// ONNX's number for its type.
    int type;
    bool is_required;
  };

  std::string_view domain, name;
  int since;
  bool is_deprecated;
  std::vector<Parameter> inputs, outputs;
  std::vector<AttributeRule> attributes;

  /// Null if there are too few.
  static const Parameter* at(const std::vector<Parameter>& parameters, size_t index);
};

inline bool is_standard(const Node& node) { return node.domain.empty() || node.domain == "ai.onnx.ml"; }
/// The one in force in the node's opset, or null.
const Schema* find_schema(const Node& node);

/// Checks that a standard operator is in the node's opset, and the node's counts and attributes.
void check_form(const Node& node, const FaultSink& faults);
/// Checks the types of a node's inputs and outputs, as far as they are known.
void check_types(const Node& node, const FaultSink& faults);

}  // namespace tercel
