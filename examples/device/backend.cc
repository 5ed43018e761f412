// A plugin with a device and a communicator. docs/writing-a-device.md walks through it.
#include "async_device.h"
#include "file_communicator.h"

TANDEM_PLUGIN(registrar) {
  tandem::DeviceDefinition device;
  device.name = "example.async";
  device.summary = "Runs the host's kernels, each on a thread of its own.";
  device.kernel_target = "cpu";
  device.default_communicator = "example.files";
  tandem::AddDevice<example::AsyncDevice>(registrar, device);

  tandem::CommunicatorDefinition communicator;
  communicator.name = "example.files";
  communicator.summary = "Passes messages as files in the rendezvous folder.";
  communicator.flags = TDM_COMMUNICATOR_FIXED_SUM_ORDER;
  tandem::AddCommunicator<example::FileCommunicator>(registrar, communicator);
}
