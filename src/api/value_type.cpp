#include "api/value_type.h"

namespace tercel {
namespace {

using Kind = ValueType::Kind;
static_assert(static_cast<int>(Kind::SparseTensor) == static_cast<int>(Type::Kind::SparseTensor));

const ValueType& element_of(const ValueType& type) {
  static const ValueType unknown;
  return type.element ? *type.element : unknown;
}

bool dtype_fits(const Tensor& tensor, const ValueType& type) {
  return tensor.dtype() == type.dtype ||
         (type.dtype == DType::Undefined && tensor.dtype() != DType::Undefined);
}

bool shape_fits(const Shape& shape, const ValueType& type) {
  const auto fits = [](int64_t size, const Dimension& dim) { return dim.size < 0 || dim.size == size; };
  return !type.shape || std::equal(shape.begin(), shape.end(), type.shape->begin(), type.shape->end(), fits);
}

bool conforms(const Value& value, const ValueType& type, bool any_shape) {
  const ValueType& element = element_of(type);
  switch (type.kind) {
    case Kind::Tensor:
    case Kind::SparseTensor:
      return value.is_tensor() && dtype_fits(value.tensor(), type) &&
             (any_shape || shape_fits(value.tensor().shape(), type));
    case Kind::Sequence:
      return value.kind() == Value::Kind::Sequence &&
             std::all_of(value.items().begin(), value.items().end(),
                         [&](const Value& item) { return conforms(item, element, true); });
    case Kind::Map:
      return value.kind() == Value::Kind::Map && dtype_fits(value.keys(), type) &&
             dtype_fits(value.values(), element);
    case Kind::Optional: return value.is_none() || conforms(value, element, any_shape);
    default: return !value.is_none();
  }
}

}  // namespace

bool conforms(const Value& value, const ValueType& type) { return conforms(value, type, false); }

ValueType to_value_type(const Type& type) {
  ValueType result{static_cast<Kind>(type.kind), type.dtype};
  if (type.element) result.element = std::make_shared<const ValueType>(to_value_type(*type.element));
  if (!type.shape) return result;
  result.shape.emplace();
  for (const Dim& dim : *type.shape) result.shape->push_back({dim.is_known() ? dim.value() : -1, dim.name()});
  return result;
}

Type to_graph_type(const ValueType& type) {
  Type result{static_cast<Type::Kind>(type.kind), type.dtype};
  if (type.element) result.element = std::make_shared<const Type>(to_graph_type(*type.element));
  if (!type.shape) return result;
  result.shape.emplace();
  for (const Dimension& dim : *type.shape) result.shape->push_back(dim.size < 0 ? Dim::unknown() : dim.size);
  return result;
}

std::string to_string(const ValueType& type) {
  if (type.kind != Kind::Tensor || !type.shape) return to_string(to_graph_type(type));
  std::vector<std::string> sizes;
  for (const auto& [size, name] : *type.shape) {
    sizes.push_back(size >= 0 ? std::to_string(size) : name.empty() ? "?" : name);
  }
  return format("{}[{}]", type.dtype, join(sizes, ","));
}

std::string onnx_name_of(const ValueType& type) {
  const std::string_view dtype = onnx_name_of(type.dtype);
  switch (type.kind) {
    case Kind::Tensor: return format("tensor({})", dtype);
    case Kind::SparseTensor: return format("sparse_tensor({})", dtype);
    case Kind::Sequence: return format("seq({})", onnx_name_of(element_of(type)));
    case Kind::Optional: return format("optional({})", onnx_name_of(element_of(type)));
    case Kind::Map: return format("map({},{})", dtype, onnx_name_of(element_of(type)));
    default: return "unknown";
  }
}

}  // namespace tercel
