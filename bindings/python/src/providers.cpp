// The providers, where they put a model's nodes, and tensors on their devices.
#include "session.h"
#include "tercel/device.h"

namespace tercel::python {
namespace {

nb::list placement_of(nb::handle session) {
  nb::list list;
  for (const NodePlacement& placement : session_of(session).placement()) {
    nb::dict entry;
    entry["node"] = to_text(placement.node);
    entry["op_type"] = to_text(placement.op_type);
    entry["origins"] = texts_of(placement.origins);
    entry["provider"] = to_text(placement.provider);
    entry["device"] = to_text(placement.device);
    entry["piece"] = placement.piece;
    entry["reason"] = to_text(placement.reason);
    list.append(entry);
  }
  return list;
}

}  // namespace

void bind_providers(nb::module_& module) {
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def_prop_ro("dtype", [](const DeviceTensor& self) { return to_numpy_dtype(self.tensor.dtype()); })
      .def_prop_ro("device", [](const DeviceTensor& self) { return to_text(device_of(self.tensor)); })
      .def_prop_ro("shape",
                   [](const DeviceTensor& self) {
                     nb::list sizes;
                     for (const int64_t size : self.tensor.shape()) sizes.append(size);
                     return nb::tuple(sizes);
                   })
      .def("copy",
           [](const DeviceTensor& self) { return to_object(unlocked([&] { return to_host(self.tensor); })); })
      .def("update", [](const DeviceTensor& self, nb::handle array) {
        Lenders lenders;
        update_on_device(self.tensor, to_value(array, {}, lenders).tensor());
      });
  module.def("to_device", [](nb::handle array, nb::handle provider) {
    Lenders lenders;
    return DeviceTensor{to_device(to_value(array, {}, lenders).tensor(), from_text(provider))};
  });
  module.def("available_providers", [] { return texts_of(available_providers()); });
  module.def("placement", placement_of);
}

}  // namespace tercel::python
