#include "format/tensor_writer.h"

#include "core/shape.h"
#include "format/onnx_fields.h"

namespace tercel {

Message tensor_header(const Tensor& tensor, std::string_view name) {
  Message message;
  for (const int64_t size : tensor.shape()) message.integer(proto::Tensor::Dims, size);
  message.integer(proto::Tensor::DataType, static_cast<int>(tensor.dtype()))
      .optional_text(proto::Tensor::Name, name);
  return message;
}

Tensor packed_elements(const Tensor& tensor) {
  Tensor dense = tensor.is_dense() ? tensor : tensor.clone();
  const int bits = bits_of(tensor.dtype());
  if (bits >= 8) return dense;
  Tensor packed = Tensor::empty(DType::UInt8, {ceil_div(tensor.size() * bits, 8)});
  auto* to = packed.data<uint8_t>();
  uint32_t window = 0;
  int held = 0;
  for (const char element : as_text(dense)) {
    window |= (element & ((1U << bits) - 1)) << held;
    held += bits;
    if (held < 8) continue;
    *to++ = static_cast<uint8_t>(window);
    window >>= 8;
    held -= 8;
  }
  if (held > 0) *to = static_cast<uint8_t>(window);
  return packed;
}

Message encode_tensor(const Tensor& tensor, std::string_view name) {
  Message message = tensor_header(tensor, name);
  if (tensor.dtype() == DType::String) {
    const Tensor dense = tensor.dense();
    for (const std::string& text : dense.span<std::string>()) message.text(proto::Tensor::Strings, text);
  } else {
    message.bytes(proto::Tensor::Raw, packed_elements(tensor));
  }
  return message;
}

}  // namespace tercel
