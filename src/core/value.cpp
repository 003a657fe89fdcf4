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

Value Value::map(const Tensor& keys, const Tensor& values) {
  TERCEL_CHECK(keys.rank() == 1 && keys.shape() == values.shape(), "a map cannot pair keys {} with values {}",
               keys, values);
  Value value = sequence({keys, values});
  value.kind_ = Kind::Map;
  return value;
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
  return (*items_)[1].tensor_;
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
