// Providers and devices: there is one of each, the CPU.
#include "objects.h"

namespace tercel::ort {
namespace {

constexpr const char* kProvider = "CPUExecutionProvider";

struct OrtHardwareDevice {};
struct OrtEpDevice {};

constexpr OrtHardwareDevice kHardware;
constexpr OrtEpDevice kDevice;
constexpr const OrtEpDevice* kDevices[] = {&kDevice};

const OrtKeyValuePairs* no_pairs() {
  static const OrtKeyValuePairs pairs;
  return &pairs;
}

template <class T>
void fill(const T** first, size_t count, const T& item) {
  std::fill_n(array_of(first, count).begin(), count, &item);
}

}  // namespace

void serve_devices(Table& table) {
  table.serve("GetAvailableProviders", [](char**& names, int& count) {
    static char* providers[] = {const_cast<char*>(kProvider)};
    names = providers;
    count = 1;
  });
  table.serve("SessionOptionsAppendExecutionProvider", [](OrtSessionOptions&, std::string_view name,
                                                          const char* const*, const char* const*, size_t) {
    if (name == "CPU" || name == kProvider) return;
    refuse("Tercel has no provider \"" + std::string(name) + "\"; leave it out to run on the CPU");
  });

  table.serve("GetEpDevices", [](const OrtEnv&, const OrtEpDevice* const*& devices, size_t& count) {
    devices = kDevices;
    count = std::size(kDevices);
  });
  table.serve_plain("EpDevice_EpName", [](const OrtEpDevice*) { return kProvider; });
  table.serve_plain("EpDevice_EpVendor", [](const OrtEpDevice*) { return "Tercel"; });
  table.serve_plain("EpDevice_EpMetadata", [](const OrtEpDevice*) { return no_pairs(); });
  table.serve_plain("EpDevice_EpOptions", [](const OrtEpDevice*) { return no_pairs(); });
  table.serve_plain("EpDevice_Device", [](const OrtEpDevice*) { return &kHardware; });
  table.serve_plain("EpDevice_MemoryInfo", [](const OrtEpDevice*, int) { return &cpu_memory(); });

  table.serve("GetNumHardwareDevices", [](const OrtEnv&) { return size_t{1}; });
  table.serve("GetHardwareDevices", [](const OrtEnv&, const OrtHardwareDevice** devices, size_t count) {
    fill(devices, count, kHardware);
  });
  table.serve_plain("HardwareDevice_Vendor", [](const OrtHardwareDevice*) { return ""; });
  table.serve_plain("HardwareDevice_Metadata", [](const OrtHardwareDevice*) { return no_pairs(); });
  for (const char* name : {"HardwareDevice_VendorId", "HardwareDevice_DeviceId"}) {
    table.serve_plain(name, [](const OrtHardwareDevice*) { return uint32_t{0}; });
  }
  table.serve_plain("HardwareDevice_Type", [](const OrtHardwareDevice*) { return 0; });

  const auto memories = [](const OrtSession&, const OrtMemoryInfo** items, size_t count) {
    fill(items, count, cpu_memory());
  };
  table.serve("SessionGetMemoryInfoForInputs", memories);
  table.serve("SessionGetMemoryInfoForOutputs", memories);
  const auto devices = [](const OrtSession&, const OrtEpDevice** items, size_t count) {
    fill(items, count, kDevice);
  };
  table.serve("SessionGetEpDeviceForInputs", devices);
  table.serve("SessionGetEpDeviceForOutputs", devices);

  // Whatever these choose among the devices that there are, it is the CPU.
  table.accept({"SessionOptionsAppendExecutionProvider_V2", "SessionOptionsSetEpSelectionPolicy",
                "SessionOptionsSetEpSelectionPolicyDelegate", "SetEpDynamicOptions"});
}

}  // namespace tercel::ort
