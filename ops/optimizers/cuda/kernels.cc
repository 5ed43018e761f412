// The CUDA kernels of the optimizers' steps.
#include <algorithm>
#include <vector>

#include "ops/cuda/families.h"
#include "ops/optimizers/analysis.h"
#include "ops/optimizers/cuda/update.h"

namespace tandem::cuda {
namespace {

UpdatedTensor TensorOf(const Launch& launch, const UpdateLayout& layout, int weight, int64_t elements) {
  UpdatedTensor tensor{elements, launch.operand(layout.first_operand(weight) + 1), {}, {}};
  for (int k = 0; k <= layout.states; ++k) {
    tensor.now[k] = launch.operand(layout.first_operand(weight) + OperandOf(k));
    tensor.next[k] = launch.result(layout.first_result(weight) + k);
  }
  return tensor;
}

Kernel PrepareUpdate(const KernelSetup& setup) {
  const Op op = setup.op();
  const UpdateLayout layout(op);
  const bool is_adamw = UpdateName(op) == "adamw";
  const UpdateArgs prepared{op.result(0).dtype(), layout.states, is_adamw ? SgdOptions() : ReadSgd(op),
                            is_adamw ? ReadAdamW(op) : AdamWOptions()};
  std::vector<int64_t> sizes;
  for (int weight = 0; weight < layout.weights; ++weight) {
    sizes.push_back(op.result(layout.first_result(weight)).type().elements());
    for (int k = 0; k <= layout.states; ++k) {
      setup.MayOverwrite(layout.first_result(weight) + k, layout.first_operand(weight) + OperandOf(k));
    }
  }
  return [=](const Launch& launch) {
    UpdateArgs args = prepared;
    if (layout.states > 0) args.step = launch.operand<int64_t>(layout.operand_count() - 1);
    for (int first = 0; first < layout.weights; first += args.count) {
      args.count = std::min(UpdateArgs::kMaxTensors, layout.weights - first);
      for (int i = 0; i < args.count; ++i) args.tensors[i] = TensorOf(launch, layout, first + i, sizes[first + i]);
      Enqueue(StreamOf(launch), args);
    }
  };
}

}  // namespace

void AddOptimizerKernels(const AddFunction& add) {
  for (const char* op : {"sgd", "momentum", "adamw", "fused_sgd", "fused_momentum", "fused_adamw"}) {
    add(op, PrepareUpdate, 0);
  }
}

}  // namespace tandem::cuda
