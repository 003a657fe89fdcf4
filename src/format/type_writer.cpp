#include "format/type_writer.h"

#include "format/onnx_fields.h"
#include "format/type_reader.h"

namespace tercel {
namespace {

Message encode_tensor_type(const Type& type) {
  Message message;
  message.integer(proto::TensorType::DataType, static_cast<int>(type.dtype));
  if (!type.shape) return message;
  Message shape;
  for (const Dim& dim : *type.shape) {
    Message dimension;
    if (dim.is_known()) dimension.integer(proto::Dimension::Value, dim.value());
    shape.message(proto::Holder::Element, dimension.optional_text(proto::Dimension::Name, dim.name()));
  }
  return message.message(proto::TensorType::Shape, shape);
}

}  // namespace

Message encode_type(const Type& type) {
  const auto holding = [&](uint32_t tag, Message holder) {
    return type.element ? holder.message(tag, encode_type(*type.element)) : holder;
  };
  using F = proto::Type;
  switch (type.kind) {
    case Type::Kind::Tensor: return Message().message(F::Tensor, encode_tensor_type(type));
    case Type::Kind::SparseTensor: return Message().message(F::SparseTensor, encode_tensor_type(type));
    case Type::Kind::Sequence: return Message().message(F::Sequence, holding(proto::Holder::Element, {}));
    case Type::Kind::Optional: return Message().message(F::Optional, holding(proto::Holder::Element, {}));
    case Type::Kind::Map:
      return Message().message(
          F::Map, holding(proto::MapType::ValueType,
                          Message().integer(proto::MapType::KeyType, static_cast<int>(type.dtype))));
    default: return {};
  }
}

Message encode_value_info(std::string_view name, const Type& type, std::string_view extra) {
  Message message;
  message.text(proto::ValueInfo::Name, name);
  bool needs_type = type.kind != Type::Kind::Unknown;
  for_fields(extra, [&](const Field& field) {
    if (field.tag == proto::ValueInfo::Type) {
      if (to_string(read_type(field.bytes())) != to_string(type)) return;
      needs_type = false;
    }
    message.encoded(field.whole);
  });
  return needs_type ? message.message(proto::ValueInfo::Type, encode_type(type)) : message;
}

}  // namespace tercel
