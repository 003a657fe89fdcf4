#include "format/value_proto.h"

#include "core/convert.h"
#include "core/strided.h"
#include "format/onnx_fields.h"
#include "format/tensor_reader.h"
#include "format/tensor_writer.h"
#include "format/type_reader.h"

namespace tercel {
namespace {

using C = proto::Container;

/// Makes one vector of a map's values.
Tensor stack_scalars(const std::vector<Value>& items) {
  const DType dtype = items.empty() ? DType::Float32 : items[0].tensor().dtype();
  Tensor stacked = Tensor::empty(dtype, {static_cast<int64_t>(items.size())});
  for (int64_t i = 0; i < stacked.size(); ++i) {
    const Tensor& item = items[i].tensor();
    TERCEL_CHECK(item.dtype() == dtype && item.size() == 1, ErrorCode::Unsupported,
                 "a map's values must be single values of one type, but one is {}", item);
    copy(item.reshaped({1}), narrow(stacked, 0, i, 1));
  }
  return stacked;
}

struct ValueReader {
  TensorReader tensors;

  Value map(std::string_view message, int depth) {
    DType key_type = DType::Int64;
    Shape numbers;
    std::vector<std::string> texts;
    for_fields(message, [&](const Field& field) {
      if (field.tag == proto::Map::KeyType) key_type = dtype_from_onnx(field.integer());
      if (field.tag == proto::Map::Keys) field.append_to(numbers);
      if (field.tag == proto::Map::StringKeys) texts.emplace_back(field.bytes());
    });
    const Value values = read(C::Sequence, find_field(message, proto::Map::Values).value_or(""), depth + 1);
    return Value::map(key_type == DType::String ? Tensor::of(texts) : cast(Tensor::of(numbers), key_type),
                      stack_scalars(values.items()));
  }

  /// `tag` is the field of a container that would hold such a message.
  Value read(uint32_t tag, std::string_view message, int depth = 0) {
    TERCEL_CHECK(depth <= kMaxNesting, ErrorCode::Unsupported, "values nest deeper than the limit of {}",
                 kMaxNesting);
    if (tag == C::Tensor) return tensors.read(message).tensor.dense();
    if (tag == C::SparseTensor) return tensors.read_sparse(message).tensor;
    if (tag == C::Map) return map(message, depth);
    std::vector<Value> items;
    for_fields(message, [&](const Field& field) {
      if (field.tag > C::Optional) throw Malformed(false);
      if (field.tag >= C::Tensor) items.push_back(read(field.tag, field.bytes(), depth + 1));
    });
    if (tag == C::Sequence) return Value::sequence(std::move(items));
    return items.empty() ? Value() : items.back();
  }
};

uint32_t tag_of(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::Tensor: return C::Tensor;
    case Value::Kind::Sequence: return C::Sequence;
    case Value::Kind::Map: return C::Map;
    default: return C::Optional;
  }
}

Message encode_container(std::span<const Value> items, std::string_view name) {
  Message message;
  message.optional_text(C::Name, name)
      .integer(C::Kind, (items.empty() ? uint32_t{C::Tensor} : tag_of(items[0])) - 2);
  for (const Value& item : items) message.message(tag_of(item), encode_value(item, {}, Type::Kind::Unknown));
  return message;
}

Message encode_map(const Tensor& keys, const Tensor& values, std::string_view name) {
  Message message;
  message.optional_text(proto::Map::Name, name).integer(proto::Map::KeyType, static_cast<int>(keys.dtype()));
  std::vector<Value> items;
  for (int64_t i = 0; i < keys.size(); ++i) {
    const Tensor key = narrow(keys, 0, i, 1);
    if (keys.dtype() == DType::String) {
      message.text(proto::Map::StringKeys, *key.data<std::string>());
    } else {
      message.integer(proto::Map::Keys, to_scalar<int64_t>(key));
    }
    items.emplace_back(narrow(values, 0, i, 1).reshaped({}));
  }
  return message.message(proto::Map::Values, encode_container(items, {}));
}

}  // namespace

std::pair<std::string, Value> read_value_proto(const std::string& path, Type::Kind kind) {
  const os::Bytes file = os::map_file(path);
  const uint32_t tag = kind == Type::Kind::Sequence   ? C::Sequence
                       : kind == Type::Kind::Map      ? C::Map
                       : kind == Type::Kind::Optional ? C::Optional
                                                      : C::Tensor;
  try {
    Value value = ValueReader{{file.owner, ExternalData::beside(path)}}.read(tag, as_text(file));
    const uint32_t name_tag = tag == C::Tensor ? uint32_t{proto::Tensor::Name} : uint32_t{C::Name};
    return {std::string(find_field(as_text(file), name_tag).value_or("")), std::move(value)};
  } catch (const Malformed& fault) {
    fail(fault.code(), "{}, or does not hold an ONNX {}", fault.what(),
         tag == C::Tensor ? "tensor" : "container");
  }
}

Message encode_value(const Value& value, std::string_view name, Type::Kind kind) {
  if (value.is_none()) return encode_container({}, name);
  if (kind == Type::Kind::Optional) return encode_container({&value, 1}, name);
  if (value.is_tensor()) return encode_tensor(value.tensor(), name);
  if (value.kind() == Value::Kind::Map) return encode_map(value.keys(), value.values(), name);
  return encode_container(value.items(), name);
}

}  // namespace tercel
