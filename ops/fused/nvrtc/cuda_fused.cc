// The CUDA kernel of fused_elementwise, which is generated for each op.
#include <algorithm>
#include <limits>
#include <map>
#include <mutex>

#include "ops/fused/nvrtc/generator.h"
#include "plugins/devices/cuda/context.h"
#include "plugins/devices/cuda/runtime.h"
#include "tandem/kernel.h"

namespace tandem::cuda {
namespace {

// The pointers are a kernel's argument, which every GPU allows 4 KiB.
constexpr int kMaxBuffers = 4096 / sizeof(void*) - 1;

// The layers of a model repeat, so most ops find their kernel here. A library serves every GPU, and stays loaded.
cudaKernel_t Load(const std::string& source, int buffer_count, int compute_capability) {
  struct Loaded {
    // CUDA may read it only when the kernel first runs.
    std::string cubin;
    cudaKernel_t kernel = nullptr;
  };
  static std::mutex mutex;
  static auto* cache = new std::map<std::pair<int, std::string>, Loaded>;
  const std::lock_guard lock(mutex);
  Loaded& loaded = (*cache)[{compute_capability, source}];
  if (loaded.kernel != nullptr) return loaded.kernel;
  if (loaded.cubin.empty()) loaded.cubin = CompileToCubin(source, buffer_count, compute_capability);
  cudaLibrary_t library = nullptr;
  TANDEM_CUDA(cudaLibraryLoadData, &library, loaded.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  TANDEM_CUDA(cudaLibraryGetKernel, &loaded.kernel, library, kEntryName);
  return loaded.kernel;
}

// The planner prepares an op several times, for different strides, so compiling waits for the first launch.
Kernel Prepare(const KernelSetup& setup) {
  const Op op = setup.op();
  const int buffer_count = op.operand_count() + op.result_count();
  std::vector<Shape> strides(op.operand_count());
  for (int operand = 0; operand < op.operand_count(); ++operand) strides[operand] = setup.strides(operand);
  std::optional<GeneratedKernel> generated = Generate(op, strides);
  if (!generated || buffer_count > kMaxBuffers) return nullptr;
  if (generated->items == 0) return [](const Launch&) {};
  for (int result = 0; result < op.result_count(); ++result) {
    for (int operand = 0; operand < op.operand_count(); ++operand) {
      if (setup.is_dense(operand) && op.operand(operand).type() == op.result(result).type())
        setup.MayOverwrite(result, operand);
    }
  }
  const auto blocks = static_cast<unsigned int>(std::min<int64_t>(
      (generated->items + kGeneratedBlockThreads - 1) / kGeneratedBlockThreads, std::numeric_limits<int>::max()));
  return [=, source = std::move(generated->source), kernel = cudaKernel_t{},
          pointers = std::vector<void*>(buffer_count + 1)](const Launch& launch) mutable {
    const auto& context = *static_cast<const StreamContext*>(launch.c().stream);
    if (kernel == nullptr) kernel = Load(source, buffer_count, context.device->compute_capability);
    std::copy_n(launch.c().buffers, buffer_count, pointers.begin());
    pointers.back() = &context.device->fault->claimed;
    void* arguments[] = {pointers.data()};
    TANDEM_CUDA(cudaLaunchKernel, kernel, dim3(blocks), dim3(kGeneratedBlockThreads), arguments, 0, context.stream);
  };
}

}  // namespace
}  // namespace tandem::cuda

TANDEM_PLUGIN(registrar) {
  tandem::AddKernel(registrar, "cuda", "fused_elementwise", tandem::cuda::Prepare, TDM_KERNEL_ACCEPTS_STRIDES);
}
