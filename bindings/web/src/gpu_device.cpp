#include "gpu_device.h"

#include "api/providers.h"

using emscripten::EM_VAL;
using emscripten::val;

// In suspend.js.
extern "C" EM_VAL tercel_await(EM_VAL promise);
extern "C" EM_VAL tercel_promising(EM_VAL (*enter)(tercel::Call, EM_VAL), tercel::Call call);

namespace tercel {
namespace {

val open_device;

/// Suspends the call that is under way until the promise settles, and throws if that is a failure.
val await(const val& promise) {
  val result = val::take_ownership(tercel_await(promise.as_handle()));
  if (result.instanceof(val::global("Error")))
    throw Error(ErrorCode::Failed, result["message"].as<std::string>());
  return result;
}

/// Frees its object on the GPU at once, rather than when JavaScript next collects garbage.
template <class Base>
struct Held final : Base {
  explicit Held(val object) : object(std::move(object)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() override { object.call<void>("destroy"); }

  static val of(const Base* base) { return base ? static_cast<const Held*>(base)->object : val::null(); }

  val object;
};

using Buffer = Held<gpu::Memory>;

template <class T>
val view(const T* data, size_t count) {
  return val(emscripten::typed_memory_view(count, data));
}

val describe(std::span<const gpu::Transfer> transfers) {
  val list = val::array();
  for (const auto& transfer : transfers) {
    if (transfer.bytes == 0) continue;
    val item = val::object();
    item.set("buffer", Buffer::of(transfer.memory));
    item.set("offset", transfer.offset);
    item.set("bytes", transfer.bytes);
    item.set("other", transfer.other ? Buffer::of(transfer.other)
                                     : view(static_cast<uint8_t*>(transfer.host), transfer.bytes));
    list.call<void>("push", item);
  }
  return list;
}

class BrowserGpu final : public gpu::Device {
 public:
  explicit BrowserGpu(val device) : device_(std::move(device)) {
    name = device_["name"].as<std::string>();
    max_buffer_bytes = device_["maxBufferBytes"].as<size_t>();
    max_bindings = device_["maxBindings"].as<int>();
    has_float16 = device_["hasFloat16"].as<bool>();
  }

  bool is_lost() const override { return !device_["loss"].isUndefined(); }

  std::shared_ptr<gpu::Memory> allocate(size_t bytes) override {
    auto memory = std::make_shared<Buffer>(device_.call<val>("allocate", bytes));
    memory->bytes = bytes;
    return memory;
  }

  std::unique_ptr<gpu::Commands> record(std::span<const gpu::Launch> launches) override {
    val list = val::array();
    for (const gpu::Launch& launch : launches) {
      val item = val::object(), buffers = val::array(), written = val::array();
      for (const auto& binding : launch.buffers) {
        buffers.call<void>("push", Buffer::of(binding.memory));
        written.call<void>("push", binding.is_written);
      }
      item.set("source", launch.source);
      item.set("buffers", buffers);
      item.set("written", written);
      item.set("parameters", view(launch.parameters.data(), launch.parameters.size()));
      item.set("groups", launch.groups);
      list.call<void>("push", item);
    }
    return std::make_unique<Held<gpu::Commands>>(await(device_.call<val>("record", list)));
  }

  void submit(std::span<const gpu::Transfer> in, const gpu::Commands* commands,
              std::span<const gpu::Transfer> out) override {
    await(device_.call<val>("submit", describe(in), Held<gpu::Commands>::of(commands), describe(out)));
  }

 private:
  val device_;
};

}  // namespace

void offer_webgpu(const val& open) {
  open_device = open;
  build_in_device("webgpu", [](const std::map<std::string, std::string>& options) -> gpu::Device* {
    val given = val::object();
    for (const auto& [key, value] : options) given.set(key, value);
    return new BrowserGpu(await(open_device(given)));
  });
}

val suspendable(Call call) {
  const auto enter = [](Call body, EM_VAL request) {
    return body(val::take_ownership(request)).release_ownership();
  };
  return val::take_ownership(tercel_promising(enter, call));
}

}  // namespace tercel
