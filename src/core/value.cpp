#include "tercel/value.h"

#include <mutex>

#include "core/check.h"

namespace tercel {
namespace {

Tensor kept(const Tensor& tensor) { return tensor.owner() && tensor.is_dense() ? tensor : tensor.clone(); }

}  // namespace

struct Value::Contents {
  Tensor keys;
  std::vector<Value> items;
  /// Guards the making of a table's items.
  std::mutex mutex;
};

Value Value::sequence(std::vector<Value> items) {
  for (Value& item : items) {
    if (item.is_tensor() && !(item.tensor_.owner() && item.tensor_.is_dense()))
      item.tensor_ = item.tensor_.clone();
  }
  Value value;
  value.kind_ = Kind::Sequence;
  value.contents_ = std::make_shared<Contents>();
  value.contents_->items = std::move(items);
  return value;
}

Value Value::map(const Tensor& keys, const Tensor& values) {
  if (values.rank() == 2) return table(keys, values);
  TERCEL_CHECK(keys.rank() == 1 && values.shape() == keys.shape(), "a map cannot pair keys {} with values {}",
               keys, values);
  Value value = kept(values);
  value.kind_ = Kind::Map;
  value.contents_ = std::make_shared<Contents>();
  value.contents_->keys = kept(keys);
  return value;
}

Value Value::table(const Tensor& keys, const Tensor& values) {
  TERCEL_CHECK(keys.rank() == 1 && values.rank() == 2 && values.dim(1) == keys.size(),
               "a table cannot pair keys {} with the rows of {}", keys, values);
  Value value = sequence({});
  value.tensor_ = kept(values);
  value.contents_->keys = kept(keys);
  return value;
}

const std::vector<Value>& Value::items() const {
  if (kind_ != Kind::Sequence) wrong_kind(Kind::Sequence);
  if (!is_table()) return contents_->items;
  const std::scoped_lock lock(contents_->mutex);
  if (contents_->items.size() == length()) return contents_->items;
  const auto row = [&](int64_t i) { return tensor_.view(keys().shape(), {1}, i * keys().size()); };
  std::vector<Value> maps(length(), map(keys(), row(0)));
  for (int64_t i = 1; i < std::ssize(maps); ++i) maps[i].tensor_ = row(i);
  return contents_->items = std::move(maps);
}

size_t Value::length() const { return is_table() ? static_cast<size_t>(tensor_.dim(0)) : items().size(); }

const Tensor& Value::keys() const {
  if (kind_ != Kind::Map && !is_table()) wrong_kind(Kind::Map);
  return contents_->keys;
}

const Tensor& Value::values() const {
  if (kind_ != Kind::Map && !is_table()) wrong_kind(Kind::Map);
  return tensor_;
}

void Value::wrong_kind(Kind wanted) const {
  constexpr std::string_view kNames[] = {"no value", "a tensor", "a sequence", "a map"};
  fail("expected {}, but got {}", kNames[static_cast<int>(wanted)], *this);
}

std::string to_string(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::Tensor: return to_string(value.tensor());
    case Value::Kind::Sequence: return format("a sequence of {}", value.length());
    case Value::Kind::Map: return format("a map from {} to {}", value.keys().dtype(), value.values().dtype());
    default: return "no value";
  }
}

}  // namespace tercel
