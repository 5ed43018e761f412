// The device "cpu": the host.
#include "plugins/devices/common/threaded_device.h"
#include "tandem/plugin.h"

TANDEM_PLUGIN(registrar) {
  using tandem::devices::ThreadedDevice;
  registrar.Add(TDM_INTERFACE_DEVICE, "cpu",
                ThreadedDevice::Entry<ThreadedDevice>("The host's processors and memory.", TDM_DEVICE_IS_HOST));
  // Every build has this plugin, so it speaks for the one that a build may lack.
  registrar.Add(
      TDM_INTERFACE_OPTIONAL_DEVICE, "cuda",
      TdmOptionalDevice{TDM_END_OF(TdmOptionalDevice, remedy),
                        "this build of Tandem has no CUDA plugin; build with --config=cuda, or use --device cpu"});
}
