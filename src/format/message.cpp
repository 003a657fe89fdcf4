#include "format/message.h"

#include <protozero/pbf_writer.hpp>

#include "core/os_files.h"
#include "format/onnx_fields.h"

namespace tercel {

Message& Message::integer(uint32_t tag, int64_t value) {
  protozero::pbf_writer(encoded_).add_int64(tag, value);
  return *this;
}

Message& Message::number(uint32_t tag, float value) {
  protozero::pbf_writer(encoded_).add_float(tag, value);
  return *this;
}

Message& Message::text(uint32_t tag, std::string_view value) {
  return encoded(field_header(tag, value.size())).encoded(value);
}

Message& Message::bytes(uint32_t tag, const Tensor& dense) {
  if (dense.bytes() <= kLargestCopiedBytes) return text(tag, as_text(dense));
  encoded(field_header(tag, dense.bytes()));
  tensors_.emplace_back(encoded_.size(), dense);
  tensor_bytes_ += dense.bytes();
  return *this;
}

Message& Message::message(uint32_t tag, const Message& inner) {
  encoded(field_header(tag, inner.size()));
  for (const auto& [offset, tensor] : inner.tensors_) tensors_.emplace_back(encoded_.size() + offset, tensor);
  tensor_bytes_ += inner.tensor_bytes_;
  return encoded(inner.encoded_);
}

Message& Message::entry(uint32_t tag, std::string_view key, std::string_view value) {
  return message(tag, Message().text(proto::Entry::Key, key).text(proto::Entry::Value, value));
}

Message& Message::encoded(std::string_view fields) {
  encoded_ += fields;
  return *this;
}

void Message::emit(FunctionRef<void(std::string_view)> sink) const {
  const std::string_view text = encoded_;
  size_t done = 0;
  for (const auto& [offset, tensor] : tensors_) {
    sink(text.substr(done, offset - done));
    sink(as_text(tensor));
    done = offset;
  }
  sink(text.substr(done));
}

void Message::save(const std::string& path) const {
  os::NewFile file(path);
  emit([&](std::string_view piece) { file.write(piece); });
  file.commit();
}

}  // namespace tercel
