#pragma once

#include "graph/dim.h"
#include "tercel/value.h"

namespace tercel {

/// What is known of a value before it exists.
struct Type {
  enum class Kind : uint8_t { Unknown, Tensor, Sequence, Map, Optional, SparseTensor };

  Kind kind = Kind::Unknown;
  /// Of a tensor's elements or a map's keys; Undefined if not known.
  DType dtype = DType::Undefined;
  /// Absent if even the rank is not known.
  std::optional<Dims> shape;
  /// What a sequence, an optional or a map holds.
  std::shared_ptr<const Type> element;

  static Type tensor(DType dtype, std::optional<Dims> shape = std::nullopt) {
    return {Kind::Tensor, dtype, std::move(shape), nullptr};
  }
  static Type holding(Kind kind, Type element, DType key = DType::Undefined) {
    return {kind, key, std::nullopt, std::make_shared<const Type>(std::move(element))};
  }
  /// A sequence's type does not include the shapes of its items.
  static Type of(const Value& value);

  bool is_tensor() const { return kind == Kind::Tensor; }
  /// -1 if not known.
  int rank() const { return shape ? static_cast<int>(shape->size()) : -1; }
};

/// "float32[batch,3,?,?]", "sequence of int64[...]"
std::string to_string(const Type& type);

}  // namespace tercel
