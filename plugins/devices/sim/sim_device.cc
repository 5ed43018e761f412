// The device "sim": an accelerator simulated on the host, which turns a missing copy or event into a wrong result.
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "plugins/devices/common/threaded_device.h"
#include "plugins/devices/sim/fenced_memory.h"
#include "tandem/device.h"

namespace tandem::devices {
namespace {

constexpr Delay kShortestDelay(1000);
constexpr Delay kLongestDelay(3000);
constexpr int kOddsOfNewPace = 8;
constexpr int kOddsOfNoDelay = 4;

class SimDevice final : public ThreadedDevice {
 public:
  explicit SimDevice(const DeviceOptions& options)
      : ThreadedDevice(options), random_(options.seed ^ (static_cast<uint64_t>(options.index) << 32)) {}

  void* Allocate(size_t bytes) override { return memory_.Allocate(bytes); }
  void Free(void* memory, size_t /*bytes*/) override { memory_.Free(memory); }

  void Launch(TdmLaunchFunction function, void* state, TdmLaunch launch) override {
    thread_local std::vector<void*> buffers;
    buffers.clear();
    for (int i = 0; i < launch.operand_count + launch.result_count; ++i) {
      const bool is_operand = i < launch.operand_count;
      buffers.push_back(KernelBuffer(launch.buffers[i], is_operand ? "operand" : "result",
                                     is_operand ? i : i - launch.operand_count));
    }
    launch.buffers = buffers.data();
    launch.workspace = KernelBuffer(launch.workspace, "workspace", std::nullopt);
    ThreadedDevice::Launch(function, state, launch);
  }

  void Copy(const CopyWork& copy) override {
    ThreadedDevice::Copy(
        {copy.direction, CopyEnd(copy.destination, copy.bytes, copy.direction != TDM_DEVICE_TO_HOST, "destination"),
         CopyEnd(copy.source, copy.bytes, copy.direction != TDM_HOST_TO_DEVICE, "source"), copy.bytes});
  }

  // A stream keeps its pace for a stretch of work. If each launch drew its own delay, all streams would advance at one
  // average rate, and none would get far enough ahead of another to meet most races.
  Delay NextDelay(std::optional<Delay> previous) override {
    if (previous && random_() % kOddsOfNewPace != 0) return *previous;
    if (random_() % kOddsOfNoDelay == 0) return Delay::zero();
    return kShortestDelay + Delay(random_() % (kLongestDelay - kShortestDelay).count());
  }

 private:
  void* KernelBuffer(void* address, const char* role, std::optional<int> index) const {
    if (address == nullptr) return nullptr;
    void* storage = memory_.Translate(address, 0);
    if (storage == nullptr) {
      Fail(Code::kInvalidArgument, "a launch on sim was handed host memory, or freed memory, as its ", role,
           index ? Str(" ", *index) : "", "; allocate it on the device, and copy the data there");
    }
    return storage;
  }

  void* CopyEnd(const void* address, size_t bytes, bool on_device, const char* role) const {
    if (!on_device) {
      Require(memory_.Translate(address, 1) == nullptr, "the ", role,
              " of a copy is sim's memory, but its direction says the host's");
      return const_cast<void*>(address);
    }
    void* storage = memory_.Translate(address, bytes);
    Require(storage != nullptr, "the ", role, " of a copy of ", bytes,
            " bytes does not lie within a block of sim's memory; check its direction and size");
    return storage;
  }

  FencedMemory memory_;
  std::mt19937_64 random_;
};

}  // namespace
}  // namespace tandem::devices

TANDEM_PLUGIN(registrar) {
  tandem::AddDevice<tandem::devices::SimDevice>(
      registrar, {.name = "sim",
                  .summary = "An accelerator simulated on the CPU, for finding stream races.",
                  .kernel_target = "cpu",
                  .flags = TDM_DEVICE_VARIES_SCHEDULES});
}
