// The browser's WebGPU as a gpu::Device.
#pragma once

#include <emscripten/val.h>

namespace tercel {

using Call = emscripten::val (*)(const emscripten::val& request);

/// Offers the provider "webgpu" on the devices that `open`, of webgpu.ts, gives.
void offer_webgpu(const emscripten::val& open);
/// `call` as an asynchronous function. Only inside one may a session use the GPU.
emscripten::val suspendable(Call call);

}  // namespace tercel
