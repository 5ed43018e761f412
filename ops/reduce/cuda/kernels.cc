// The CUDA kernels of the reductions.
#include <utility>

#include "ops/common/convert.h"
#include "ops/cuda/families.h"
#include "ops/reduce/analysis.h"
#include "ops/reduce/cuda/reducer.h"

namespace tandem::cuda {
namespace {

// Passes are built for the types that models spend time on.
bool IsWidenedFirst(DType dtype) { return !IsFloat(dtype) && dtype != ComputeType(dtype); }

Kernel PrepareReduction(const KernelSetup& setup, Reduction reduction) {
  const Type operand = setup.op().operand(0).type();
  const Type result = setup.op().result().type();
  if (operand.elements() == 0) return FillKernel<DeviceFill>(setup, Identity(reduction, operand.dtype));
  if (operand.elements() == result.elements()) return ViewKernel<DeviceCopy>(setup, {{0, DenseStrides(result.shape)}});
  const Reducer reduce(reduction, operand, ReducedAxes(setup.op()), result.dtype);
  setup.set_workspace_bytes(reduce.workspace_bytes());
  return [reduce](const Launch& launch) {
    reduce(StreamOf(launch), launch.operand(0), launch.result(), launch.workspace<char>());
  };
}

}  // namespace

Reducer::Reducer(Reduction reduction, const Type& from, const std::vector<bool>& reduced, DType to)
    : reduction_(reduction), from_(from), to_(to), passes_(PlanPasses<ReductionPass>(from.shape, reduced)) {
  if (passes_.empty()) passes_.push_back({1, 1, from.elements()});
  const int64_t size = SizeOf(ComputeType(from.dtype));
  WorkspaceLayout layout;
  offsets_.push_back(layout.Add(IsWidenedFirst(from.dtype) ? from.elements() * size : 0));
  for (size_t i = 0; i + 1 < passes_.size(); ++i) offsets_.push_back(layout.Add(passes_[i].results() * size));
  workspace_bytes_ = layout.bytes();
}

void Reducer::operator()(const StreamContext& stream, const void* from, void* to, char* workspace) const {
  const DType wide = ComputeType(from_.dtype);
  DType dtype = from_.dtype;
  if (IsWidenedFirst(dtype)) {
    const Walk<2> walk{.rank = 1, .rows = 1, .sizes = {from_.elements()}, .strides = {{1, 1}}};
    Enqueue(stream, CastArgs{.from_dtype = dtype, .to_dtype = wide, .walk = walk, .from = from, .to = workspace});
    from = workspace;
    dtype = wide;
  }
  for (size_t i = 0; i < passes_.size(); ++i) {
    const bool is_last = i + 1 == passes_.size();
    void* next = is_last ? to : workspace + offsets_[i + 1];
    Enqueue(stream, ReduceArgs{reduction_, passes_[i], dtype, is_last ? to_ : wide, from, next});
    from = next;
    dtype = wide;
  }
}

void AddReductionKernels(const AddFunction& add) {
  for (const auto& [name, reduction] :
       {std::pair{"reduce_sum", Reduction::kSum}, {"reduce_max", Reduction::kMax}, {"reduce_min", Reduction::kMin}}) {
    add(name, [reduction](const KernelSetup& setup) { return PrepareReduction(setup, reduction); }, 0);
  }
}

}  // namespace tandem::cuda
