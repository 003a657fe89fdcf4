// Reads any bytes as each kind of file. Only tercel::Error may come out, or a lack of memory.
#include <cstdio>

#include "format/npy.h"
#include "format/onnx_reader.h"
#include "memory_cap.h"
#include "ops/image/decode.h"
#include "tercel/tensor_file.h"

namespace tercel {
namespace {

void attempt(FunctionRef<void()> read) {
  try {
    read();
  } catch (const Error&) {
    return;
  } catch (const std::bad_alloc&) {
    return;
  }
}

/// Some readers take only a path. The file lies in the working folder.
std::string as_file(std::span<const std::byte> bytes, std::string_view ending) {
  std::string path = format("input.{}", ending);
  std::remove(path.c_str());  // Some file systems wait for the disk when a file is overwritten.
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "wb"), std::fclose);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size()) std::abort();
  return path;
}

void read_all(std::span<const std::byte> bytes) {
  attempt([&] { read_model(os::Bytes{bytes}); });
  attempt([&] { decode_npy({bytes}); });
  attempt([&] { decode_image({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()}); });
  if (!bytes.empty() && bytes[0] == std::byte{'P'})
    return attempt([&] { read_values(as_file(bytes, "npz")); });
  const std::string path = as_file(bytes, "pb");
  using Kind = ValueType::Kind;
  for (const Kind kind : {Kind::Tensor, Kind::Sequence, Kind::Map, Kind::Optional})
    attempt([&] { read_values(path, kind); });
}

}  // namespace
}  // namespace tercel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const tercel::MemoryCap cap;
  tercel::read_all(std::as_bytes(std::span(data, size)));
  return 0;
}
