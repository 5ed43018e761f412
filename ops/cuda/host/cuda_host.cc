// The device "cuda_host", for tests: the CUDA kernels, compiled for the host and run in its simulator.
//
// Passes treat it as they treat a GPU. Its kernels have the names of the GPU's, so one process cannot use both devices.
// Streams do their work at once. As on a GPU, a fault that a kernel finds is reported only when one is synchronised.
#include <chrono>
#include <cstring>
#include <map>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "ops/cuda/families.h"
#include "tandem/device.h"

namespace tandem::cuda::host {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr int kNotANumber = 0xff;

void* Allocate(size_t bytes) { return std::memset(operator new(bytes, kAlignment), kNotANumber, bytes); }
void Free(void* memory) { operator delete(memory, kAlignment); }

// A copy of a buffer in a heap block of its own, whose end AddressSanitizer watches. It keeps the buffer's alignment.
class Isolated {
 public:
  Isolated(void* original, int64_t bytes)
      : original_(original),
        bytes_(bytes),
        skipped_(reinterpret_cast<uintptr_t>(original) % static_cast<size_t>(kAlignment)),
        block_(Allocate(skipped_ + bytes), Free) {}

  char* data() const { return static_cast<char*>(block_.get()) + skipped_; }
  void CopyIn() const { std::memcpy(data(), original_, bytes_); }
  void CopyOut() const { std::memcpy(original_, data(), bytes_); }

 private:
  void* original_;
  int64_t bytes_;
  size_t skipped_;
  std::unique_ptr<void, void (*)(void*)> block_;
};

// From the first element of each buffer to its last: the operands', the results', and the workspace's.
std::vector<int64_t> BufferBytes(const KernelSetup& setup) {
  std::vector<int64_t> bytes;
  for (int i = 0; i < setup.op().operand_count(); ++i) {
    const Type type = setup.op().operand(i).type();
    const Shape strides = setup.strides(i);
    int64_t last = 0;
    for (int axis = 0; axis < type.rank(); ++axis) last += (type.shape[axis] - 1) * strides[axis];
    bytes.push_back(type.elements() == 0 ? 0 : (last + 1) * SizeOf(type.dtype));
  }
  for (const Value result : setup.op().results()) bytes.push_back(result.type().bytes());
  bytes.push_back(static_cast<int64_t>(setup.c().workspace_bytes));
  return bytes;
}

// In the planner's arena, a kernel that strayed would only meet its neighbours. So it gets each buffer apart, with NaNs
// in its results and workspace, and null for what is empty.
void RunIsolated(const Kernel& kernel, const std::vector<int64_t>& bytes, TdmLaunch launch) {
  std::vector<void*> buffers(launch.buffers, launch.buffers + launch.operand_count + launch.result_count);
  buffers.push_back(launch.workspace);
  std::map<std::pair<void*, int64_t>, Isolated> copies;
  std::vector<const Isolated*> results;
  for (int i = 0; i < std::ssize(buffers); ++i) {
    void* original = std::exchange(buffers[i], nullptr);
    if (bytes[i] == 0) continue;
    const Isolated& copy = copies.try_emplace({original, bytes[i]}, original, bytes[i]).first->second;
    buffers[i] = copy.data();
    if (i < launch.operand_count) {
      copy.CopyIn();
    } else if (i + 1 < std::ssize(buffers)) {
      results.push_back(&copy);
    }
  }
  launch.buffers = buffers.data();
  launch.workspace = buffers.back();
  kernel(Launch(&launch));
  for (const Isolated* result : results) result->CopyOut();
}

void AddIsolatedKernel(Registrar& registrar, const std::string& op, const KernelFactory& factory, uint32_t flags) {
  const auto prepare = [factory](const KernelSetup& setup) -> Kernel {
    const Kernel kernel = factory(setup);
    if (!kernel) return nullptr;
    return [kernel, bytes = BufferBytes(setup)](const Launch& launch) { RunIsolated(kernel, bytes, launch.c()); };
  };
  AddKernel(registrar, "cuda", op, prepare, flags);
}

// Kernels read a pointer to it as one to its DeviceContext.
class SimulatedGpu : public DeviceContext {
 public:
  struct Event {
    explicit Event(SimulatedGpu& owner) : gpu(owner) {}
    void Synchronize() const { gpu.ThrowFault(); }

    SimulatedGpu& gpu;
  };

  struct Stream {
    explicit Stream(SimulatedGpu& owner) : gpu(owner) {}
    void Launch(TdmLaunchFunction function, void* state, TdmLaunch launch) const {
      StreamContext context{.device = &gpu, .label = launch.label};
      launch.stream = &context;
      ThrowIfError(function(state, &launch));
    }
    static void Copy(int32_t /*direction*/, void* destination, const void* source, size_t bytes) {
      std::memmove(destination, source, bytes);
    }
    static void Record(Event& /*event*/) {}
    static void Wait(Event& /*event*/) {}
    static void Stamp(int64_t* time) {
      *time = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    }
    void Synchronize() const { gpu.ThrowFault(); }

    SimulatedGpu& gpu;
  };

  explicit SimulatedGpu(const DeviceOptions& options) {
    multiprocessors = 1;
    tf32 = options.tf32;
    fault = &slot_;
  }

  static size_t memory_bytes() { return size_t{1} << 32; }
  static void* Allocate(size_t bytes) { return host::Allocate(bytes); }
  static void Free(void* memory, size_t /*bytes*/) { host::Free(memory); }

 private:
  void ThrowFault() {
    const DeviceFault found = std::exchange(slot_, {});
    if (found.claimed != 0) Fail(static_cast<Code>(found.code), Describe(found));
  }

  DeviceFault slot_ = {};
};

}  // namespace
}  // namespace tandem::cuda::host

TANDEM_PLUGIN(registrar) {
  tandem::AddDevice<tandem::cuda::host::SimulatedGpu>(registrar, {.name = "cuda_host",
                                                                  .summary = "The CUDA kernels, simulated on the CPU.",
                                                                  .kernel_target = "cuda",
                                                                  .flags = TDM_DEVICE_HAS_16_BIT_ATTENTION});
  tandem::cuda::AddAllKernels(
      [&](const auto&... kernel) { tandem::cuda::host::AddIsolatedKernel(registrar, kernel...); });
}
