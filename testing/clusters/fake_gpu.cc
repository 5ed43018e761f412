// A device that is counted as GPUs are, and is otherwise `sim`. The host has FAKE_GPUS of them, or no driver.
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "tandem/c/runtime.h"
#include "tandem/plugin.h"

namespace tandem {
namespace {

const TdmDevice& Sim() { return GetEntry<TdmDevice>(TDM_INTERFACE_DEVICE, "sim"); }

// Like NVIDIA's driver, it stops at the first item that it cannot use.
std::vector<int> VisibleGpus() {
  const char* installed = std::getenv("FAKE_GPUS");
  if (installed == nullptr) Fail(Code::kUnavailable, "there is no driver");
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  std::vector<int> gpus;
  for (int gpu = 0; list == nullptr && gpu < std::stoi(installed); ++gpu) gpus.push_back(gpu);
  std::istringstream items(list == nullptr ? "" : list);
  for (std::string item; std::getline(items, item, ',');) {
    if (item.empty() || item.find_first_not_of("0123456789") != std::string::npos) break;
    if (std::stoi(item) >= std::stoi(installed)) break;
    gpus.push_back(std::stoi(item));
  }
  return gpus;
}

TdmError* Count(int32_t* count) {
  return CatchErrors([&] { *count = static_cast<int32_t>(VisibleGpus().size()); });
}

// The harness gives rank R the seed plus R, and shows warnings.
TdmError* Open(TdmAttr raw_options, void** self) {
  return CatchErrors([&] {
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

  // This is `shm`, but says that it queues its calls as NCCL does.
  const auto& shm = tandem::GetEntry<TdmCommunicator>(TDM_INTERFACE_COMMUNICATOR, "shm");
  TdmCommunicator queue{};
  std::memcpy(&queue, &shm, shm.size);
  queue.flags |= TDM_COMMUNICATOR_QUEUES_ON_GPU;
  registrar.Add(TDM_INTERFACE_COMMUNICATOR, "fake_queue", queue);
}
