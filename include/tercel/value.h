#pragma once

#include <memory>
#include <vector>

#include "tercel/tensor.h"

namespace tercel {

/// What a model takes and gives: a tensor, a sequence, a map, or nothing. An ONNX optional is either None or
/// the value that it holds. Sequences and maps are immutable and own their contents.
class TERCEL_API Value {
 public:
  enum class Kind : uint8_t { None, Tensor, Sequence, Map };

  Value() = default;
  Value(Tensor tensor) : kind_(Kind::Tensor), tensor_(std::move(tensor)) {}  // NOLINT(*-explicit-*)
  static Value sequence(std::vector<Value> items);
  /// `keys` and `values` are vectors of one length.
  static Value map(const Tensor& keys, const Tensor& values);

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::None; }
  bool is_tensor() const { return kind_ == Kind::Tensor; }

  // Each accessor throws if the value is of another kind.
  const Tensor& tensor() const {
    if (!is_tensor()) wrong_kind(Kind::Tensor);
    return tensor_;
  }
  Tensor& tensor() {
    if (!is_tensor()) wrong_kind(Kind::Tensor);
    return tensor_;
  }
  const std::vector<Value>& items() const;
  const Tensor& keys() const;
  const Tensor& values() const;

  /// This value if it owns its memory, else a copy that does.
  Value owned() const { return is_tensor() ? Value(tensor_.owned()) : *this; }

 private:
  [[noreturn]] void wrong_kind(Kind wanted) const;

  Kind kind_ = Kind::None;
  Tensor tensor_;
  std::shared_ptr<const std::vector<Value>> items_;
};

TERCEL_API std::string to_string(const Value& value);

}  // namespace tercel
