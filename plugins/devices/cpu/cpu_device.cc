// The device "cpu": the host.
#include "plugins/devices/common/threaded_device.h"
#include "tandem/plugin.h"

TANDEM_PLUGIN(registrar) {
  using tandem::devices::ThreadedDevice;
  registrar.Add(TDM_INTERFACE_DEVICE, "cpu",
                ThreadedDevice::Entry<ThreadedDevice>("The host's processors and memory.", TDM_DEVICE_IS_HOST));
}
