#include "format/type_reader.h"

#include "format/onnx_fields.h"
#include "format/protobuf.h"

namespace tercel {
namespace {

struct TypeReader {
  /// Whether the message has something that a Type cannot hold, such as a denotation.
  bool says_more = false;

  Dim dimension(std::string_view message) {
    std::optional<Dim> dim;
    for_fields(message, [&](const Field& field) {
      // Some exporters write -1 or an empty name for an unknown size.
      if (field.tag == proto::Dimension::Value && field.integer() >= 0) {
        dim = field.integer();
      } else if (field.tag == proto::Dimension::Name && !field.bytes().empty()) {
        dim = Dim::symbol(std::string(field.bytes()));
      } else {
        says_more = true;
      }
    });
    return dim ? *dim : Dim::unknown();
  }

  Dims shape(std::string_view message) {
    Dims dims;
    for_fields(message, [&](const Field& field) {
      if (field.tag == proto::Holder::Element) dims.push_back(dimension(field.bytes()));
      TERCEL_CHECK(dims.size() <= kMaxRank, ErrorCode::Unsupported, "its rank is above the limit of {}",
                   kMaxRank);
    });
    return dims;
  }

  static DType dtype(const Field& field) {
    return field.integer() == 0 ? DType::Undefined : dtype_from_onnx(field.integer());
  }

  Type tensor(Type::Kind kind, std::string_view message) {
    Type result = {kind};
    for_fields(message, [&](const Field& field) {
      if (field.tag == proto::TensorType::DataType) result.dtype = dtype(field);
      if (field.tag == proto::TensorType::Shape) result.shape = shape(field.bytes());
    });
    return result;
  }

  Type container(Type::Kind kind, std::string_view message, int depth) {
    const bool is_map = kind == Type::Kind::Map;
    DType key = DType::Undefined;
    Type element;
    for_fields(message, [&](const Field& field) {
      if (is_map && field.tag == proto::MapType::KeyType) {
        key = dtype(field);
      } else if (is_map ? field.tag == proto::MapType::ValueType : field.tag == proto::Holder::Element) {
        element = type(field.bytes(), depth + 1);
      }
    });
    return Type::holding(kind, std::move(element), key);
  }

  Type type(std::string_view message, int depth = 0) {
    TERCEL_CHECK(depth <= kMaxNesting, ErrorCode::Unsupported, "types nest deeper than the limit of {}",
                 kMaxNesting);
    Type result;
    for_fields(message, [&](const Field& field) {
      switch (field.tag) {
        case proto::Type::Tensor: result = tensor(Type::Kind::Tensor, field.bytes()); break;
        case proto::Type::SparseTensor: result = tensor(Type::Kind::SparseTensor, field.bytes()); break;
        case proto::Type::Sequence: result = container(Type::Kind::Sequence, field.bytes(), depth); break;
        case proto::Type::Optional: result = container(Type::Kind::Optional, field.bytes(), depth); break;
        case proto::Type::Map: result = container(Type::Kind::Map, field.bytes(), depth); break;
        default: says_more = true;
      }
    });
    return result;
  }
};

}  // namespace

Type read_type(std::string_view message) { return TypeReader().type(message); }

NamedType read_value_info(std::string_view message) {
  NamedType info;
  for_fields(message, [&](const Field& field) {
    if (field.tag == proto::ValueInfo::Name) {
      info.name = field.bytes();
    } else if (field.tag == proto::ValueInfo::Type) {
      TypeReader reader;
      info.type = in_context([&] { return reader.type(field.bytes()); },
                             [&] { return format("the type of \"{}\"", info.name); });
      if (reader.says_more) info.extra += field.whole;
    } else {
      info.extra += field.whole;
    }
  });
  return info;
}

}  // namespace tercel
