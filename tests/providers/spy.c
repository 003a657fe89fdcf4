// Preloaded in front of wgpu-native: counts calls, and reports the loss of a device on request.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <webgpu.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int submissions, transfers;
static WGPUDeviceLostCallbackInfo on_loss;

void lose_device(void) {
  const WGPUStringView message = {"unplugged", WGPU_STRLEN};
  on_loss.callback(NULL, WGPUDeviceLostReason_Unknown, message, on_loss.userdata1, on_loss.userdata2);
}

WGPUFuture wgpuAdapterRequestDevice(WGPUAdapter adapter, const WGPUDeviceDescriptor* descriptor,
                                    WGPURequestDeviceCallbackInfo callback) {
  on_loss = descriptor->deviceLostCallbackInfo;
  return REAL(wgpuAdapterRequestDevice)(adapter, descriptor, callback);
}

void wgpuQueueSubmit(WGPUQueue queue, size_t count, const WGPUCommandBuffer* commands) {
  ++submissions;
  REAL(wgpuQueueSubmit)(queue, count, commands);
}

void wgpuQueueWriteBuffer(WGPUQueue queue, WGPUBuffer buffer, uint64_t offset, const void* data,
                          size_t bytes) {
  ++transfers;
  REAL(wgpuQueueWriteBuffer)(queue, buffer, offset, data, bytes);
}

void wgpuBufferUnmap(WGPUBuffer buffer) {
  ++transfers;
  REAL(wgpuBufferUnmap)(buffer);
}
