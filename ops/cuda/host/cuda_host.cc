// The device "cuda_host", for tests: the CUDA kernels, compiled for the host and run in its simulator.
//
// Streams do their work at once. As on a GPU, a fault that a kernel finds is reported only when one is synchronised.
#include <chrono>
#include <cstring>
#include <map>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "ops/cuda/families.h"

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
  AddKernel(registrar, "cuda_host", op, prepare, flags);
}

// It is also each of its streams and events.
struct Device : DeviceContext {
  DeviceFault slot = {};
  TdmThreadPool pool = {TDM_END_OF(TdmThreadPool, run), nullptr, 1, nullptr};
};

Device& AsDevice(void* self) { return *static_cast<Device*>(self); }

TdmError* Open(TdmAttr options, void** self) {
  return CatchErrors([&] {
    const Attr fields = Attr::FromC(options);
    auto device = std::make_unique<Device>();
    device->multiprocessors = 1;
    device->tf32 = !fields.is_none() && fields.AsDict().get<bool>("tf32", false);
    device->fault = &device->slot;
    *self = device.release();
  });
}

TdmError* Synchronize(void* self) {
  const DeviceFault fault = std::exchange(AsDevice(self).slot, {});
  return fault.claimed == 0 ? nullptr : Api().error_create(fault.code, Describe(fault).c_str());
}

TdmDevice DeviceEntry() {
  TdmDevice entry{};
  entry.size = TDM_END_OF(TdmDevice, stamp);
  entry.summary = "The CUDA kernels, simulated on the CPU.";
  entry.kernel_target = "cuda_host";
  entry.default_communicator = "shm";
  entry.open = Open;
  entry.close = [](void* self) { delete &AsDevice(self); };
  entry.memory_bytes = [](void*) { return size_t{1} << 32; };
  entry.thread_pool = [](void* self) -> const TdmThreadPool* { return &AsDevice(self).pool; };
  entry.allocate = [](void*, size_t bytes, void** memory) { return CatchErrors([&] { *memory = Allocate(bytes); }); };
  entry.free = [](void*, void* memory, size_t) { Free(memory); };
  entry.stream_create = entry.event_create = [](void* self, void** made) -> TdmError* {
    *made = self;
    return nullptr;
  };
  entry.stream_destroy = entry.event_destroy = [](void*) {};
  entry.event_record = entry.event_wait = [](void*, void*) -> TdmError* { return nullptr; };
  entry.stream_synchronize = entry.event_synchronize = Synchronize;
  entry.launch = [](void* stream, TdmLaunchFunction function, void* state, const TdmLaunch* given) {
    StreamContext context{.device = &AsDevice(stream), .label = given->label};
    TdmLaunch launch = *given;
    launch.stream = &context;
    return function(state, &launch);
  };
  entry.copy = [](void*, int32_t, void* destination, const void* source, size_t bytes) -> TdmError* {
    if (bytes > 0) std::memmove(destination, source, bytes);
    return nullptr;
  };
  entry.stamp = [](void*, int64_t* time) -> TdmError* {
    *time = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    return nullptr;
  };
  return entry;
}

}  // namespace
}  // namespace tandem::cuda::host

TANDEM_PLUGIN(registrar) {
  registrar.Add(TDM_INTERFACE_DEVICE, "cuda_host", tandem::cuda::host::DeviceEntry());
  tandem::cuda::AddAllKernels(
      [&](const auto&... kernel) { tandem::cuda::host::AddIsolatedKernel(registrar, kernel...); });
}
