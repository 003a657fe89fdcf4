// Between the graph's types and the public ones.
#pragma once

#include "graph/type.h"
#include "tercel/value_type.h"

namespace tercel {

ValueType to_value_type(const Type& type);
/// A size that may vary becomes a new nameless symbol: a name from outside proves no equality.
Type to_graph_type(const ValueType& type);

/// Whether a value is of a type, as far as that is known. The items of a sequence may have any shape.
bool conforms(const Value& value, const ValueType& type);

}  // namespace tercel
