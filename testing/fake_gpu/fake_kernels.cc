// Kernels for the fake GPU: the CPU's, queued on its streams. As on a GPU, a launch keeps the addresses that it was
// given, and an error goes through the fault slot.
#include <list>
#include <mutex>
#include <vector>

#include "plugins/devices/cuda/context.h"
#include "plugins/devices/cuda/runtime.h"
#include "tandem/op_definition.h"
#include "tandem/plugin.h"
#include "testing/fake_gpu/fake_runtime.h"

namespace tandem::fake {
namespace {

struct CpuKernel {
  TdmLaunchFunction launch;
  std::shared_ptr<void> state;
};

void Report(TdmError* error, cuda::DeviceFault& fault, const char* label) {
  static std::mutex mutex;
  static auto* messages = new std::list<std::string>;
  const std::lock_guard lock(mutex);
  fault = {1, Api().error_code(error), label, messages->emplace_back(Api().error_message(error)).c_str(), {}};
  Api().error_destroy(error);
}

TdmError* QueueCpuKernel(void* state, const TdmLaunch* given) {
  const auto& context = *static_cast<cuda::StreamContext*>(given->stream);
  std::vector<void*> buffers(given->buffers, given->buffers + given->operand_count + given->result_count);
  const auto run = [kernel = *static_cast<CpuKernel*>(state), fault = context.device->fault, given = *given, buffers] {
    if (fault->claimed != 0) return;
    TdmLaunch launch = given;
    launch.buffers = buffers.data();
    if (TdmError* error = kernel.launch(kernel.state.get(), &launch)) Report(error, *fault, launch.label);
  };
  return CatchErrors([&] {
    for (const void* buffer : buffers) Require(buffer == nullptr || IsOnDevice(buffer, 0), "a kernel got host memory");
    TANDEM_CUDA(Queue, context.stream, run);
  });
}

TdmError* Prepare(void* data, TdmPrepare* prepare) {
  const auto& cpu = *static_cast<const TdmKernel*>(data);
  TdmError* error = cpu.prepare(cpu.data, prepare);
  if (error != nullptr || prepare->launch == nullptr) return error;
  prepare->state = new CpuKernel{prepare->launch, {prepare->state, prepare->destroy}};
  prepare->destroy = [](void* state) { delete static_cast<CpuKernel*>(state); };
  prepare->launch = QueueCpuKernel;
  return nullptr;
}

}  // namespace
}  // namespace tandem::fake

TANDEM_PLUGIN(registrar) {
  for (const tandem::EntryInfo& entry : tandem::ListEntries()) {
    if (entry.interface != TDM_INTERFACE_KERNEL || !entry.name.starts_with("cpu:")) continue;
    const std::string op = entry.name.substr(std::string_view("cpu:").size());
    const auto* definition = tandem::FindEntry<TdmOpDefinition>(TDM_INTERFACE_OP, op);
    if (definition != nullptr && (definition->flags & TDM_OP_COMMUNICATES) != 0) continue;
    const auto& cpu = tandem::GetEntry<TdmKernel>(TDM_INTERFACE_KERNEL, entry.name);
    registrar.Add(
        TDM_INTERFACE_KERNEL, "cuda:" + op,
        TdmKernel{TDM_END_OF(TdmKernel, prepare), const_cast<TdmKernel*>(&cpu), cpu.flags, tandem::fake::Prepare});
  }
}
