// A device that is counted as GPUs are, and is otherwise `sim`. The host has FAKE_GPUS of them, or no driver. As under
// Slurm's ConstrainDevices, FAKE_ALLOWED_GPUS hides all but the listed ones. With FAKE_GPU_HANGS, opening one never
// ends.
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <numeric>
#include <sstream>

#include "plugins/devices/common/device_uuid.h"
#include "tandem/c/runtime.h"
#include "tandem/plugin.h"

namespace tandem {
namespace {

const TdmDevice& Sim() { return GetEntry<TdmDevice>(TDM_INTERFACE_DEVICE, "sim"); }

// Keeps the GPUs whose positions the variable lists. Like NVIDIA's driver, it stops at the first item that it cannot
// use.
std::vector<int> Narrowed(const std::vector<int>& gpus, const char* variable) {
  const char* list = std::getenv(variable);
  if (list == nullptr) return gpus;
  std::vector<int> kept;
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    if (item.empty() || item.find_first_not_of("0123456789") != std::string::npos) break;
    if (std::stoul(item) >= gpus.size()) break;
    kept.push_back(gpus[std::stoul(item)]);
  }
  return kept;
}

std::vector<int> VisibleGpus() {
  const char* installed = std::getenv("FAKE_GPUS");
  if (installed == nullptr) Fail(Code::kUnavailable, "there is no driver");
  std::vector<int> gpus(std::stoi(installed));
  std::iota(gpus.begin(), gpus.end(), 0);
  return Narrowed(Narrowed(gpus, "FAKE_ALLOWED_GPUS"), "CUDA_VISIBLE_DEVICES");
}

TdmError* GetUuid(int32_t index, char* uuid) {
  return CatchErrors([&] {
    std::string machine;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> machine;
    std::string text = Str(VisibleGpus().at(index), "-", machine);
    text.resize(devices::kUuidBytes);
    text.copy(uuid, text.size());
  });
}

TdmError* Count(int32_t* count) {
  return CatchErrors([&] { *count = static_cast<int32_t>(VisibleGpus().size()); });
}

// The harness gives rank R the seed plus R, and shows warnings.
TdmError* Open(TdmAttr raw_options, void** self) {
  return CatchErrors([&] {
    while (std::getenv("FAKE_GPU_HANGS") != nullptr) pause();
    const Attrs options = Attr::FromC(raw_options).AsDict();
    TANDEM_LOG(TDM_LOG_WARNING, "seed ", options.get<int64_t>("seed"), " has GPU ",
               VisibleGpus().at(options.get<int>("index")));
    ThrowIfError(Sim().open(raw_options, self));
  });
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  TdmDevice device{};
  std::memcpy(&device, &tandem::Sim(), tandem::Sim().size);
  device.size = TDM_END_OF(TdmDevice, count);
  device.count = tandem::Count;
  device.open = tandem::Open;
  registrar.Add(TDM_INTERFACE_DEVICE, "fake_gpu", device);
  using tandem::devices::DeviceUuid;
  registrar.Add(tandem::devices::kDeviceUuidInterface, "fake_gpu",
                DeviceUuid{TDM_END_OF(DeviceUuid, get), tandem::GetUuid});

  // This is `shm`, but says that it queues its calls as NCCL does.
  const auto& shm = tandem::GetEntry<TdmCommunicator>(TDM_INTERFACE_COMMUNICATOR, "shm");
  TdmCommunicator queue{};
  std::memcpy(&queue, &shm, shm.size);
  queue.flags |= TDM_COMMUNICATOR_QUEUES_ON_GPU;
  registrar.Add(TDM_INTERFACE_COMMUNICATOR, "fake_queue", queue);
}
