// The device "cpu": the host.
#include "plugins/devices/common/threaded_device.h"
#include "tandem/device.h"

TANDEM_PLUGIN(registrar) {
  tandem::AddDevice<tandem::devices::ThreadedDevice>(registrar, {.name = "cpu",
                                                                 .summary = "The host's processors and memory.",
                                                                 .kernel_target = "cpu",
                                                                 .flags = TDM_DEVICE_IS_HOST});
  // Every build has this plugin, so it speaks for the one that a build may lack.
  registrar.Add(
      TDM_INTERFACE_OPTIONAL_DEVICE, "cuda",
      TdmOptionalDevice{TDM_END_OF(TdmOptionalDevice, remedy),
                        "this build of Tandem has no CUDA plugin; build with --config=cuda, or use --device cpu"});
}
