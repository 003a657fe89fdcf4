#include "tercel/value.h"

#include "core/check.h"

namespace tercel {

Value Value::sequence(std::vector<Value> items) {
  for (Value& item : items) {
    if (item.is_tensor() && !(item.tensor_.owner() && item.tensor_.is_dense()))
      item.tensor_ = item.tensor_.clone();
  }
  Value value;
  value.kind_ = Kind::Sequence;
  value.items_ = std::make_shared<const std::vector<Value>>(std::move(items));
  return value;
}

// A map holds its keys as its one item and its values as its tensor. Given a matrix of values, this makes a
// sequence with a map for each row, all of which share the keys and the matrix.
Value Value::map(const Tensor& keys, const Tensor& values) {
  TERCEL_CHECK(
      keys.rank() == 1 && (values.rank() == 1 || values.rank() == 2) && values.dim(-1) == keys.size(),
      "a map cannot pair keys {} with values {}", keys, values);
  const Tensor kept = values.owner() && values.is_dense() ? values : values.clone();
  const auto shared_keys = sequence({keys}).items_;
  std::vector<Value> maps(values.rank() == 1 ? 1 : values.dim(0));
  for (int64_t row = 0; row < std::ssize(maps); ++row) {
    maps[row].kind_ = Kind::Map;
    maps[row].items_ = shared_keys;
    maps[row].tensor_ = kept.view(keys.shape(), {1}, row * keys.size());
  }
  return values.rank() == 1 ? std::move(maps[0]) : sequence(std::move(maps));
}

const std::vector<Value>& Value::items() const {
  if (kind_ != Kind::Sequence) wrong_kind(Kind::Sequence);
  return *items_;
}

const Tensor& Value::keys() const {
  if (kind_ != Kind::Map) wrong_kind(Kind::Map);
  return (*items_)[0].tensor_;
}

const Tensor& Value::values() const {
  if (kind_ != Kind::Map) wrong_kind(Kind::Map);
  return tensor_;
}

void Value::wrong_kind(Kind wanted) const {
  constexpr std::string_view kNames[] = {"no value", "a tensor", "a sequence", "a map"};
  fail("expected {}, but got {}", kNames[static_cast<int>(wanted)], *this);
}

std::string to_string(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::Tensor: return to_string(value.tensor());
    case Value::Kind::Sequence: return format("a sequence of {}", value.items().size());
    case Value::Kind::Map: return format("a map from {} to {}", value.keys().dtype(), value.values().dtype());
    default: return "no value";
  }
}

}  // namespace tercel
