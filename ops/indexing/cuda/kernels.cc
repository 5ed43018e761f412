// The CUDA kernels of the indexing ops.
#include "ops/cuda/families.h"
#include "ops/indexing/analysis.h"
#include "ops/indexing/cuda/lines.h"

namespace tandem::cuda {
namespace {

Lines OperandLines(Op op, int operand) { return LinesAlong(op.operand(operand).shape(), LineAxis(op)); }

Ids IndicesOf(Op op) {
  const Type type = op.operand(1).type();
  const int64_t bound = OperandLines(op, 0).length;
  return {type.dtype == DType::kI64,
          type.elements(),
          0,
          bound,
          bound,
          "the index {} at position {} is outside the range [0, {})"};
}

Kernel PrepareGather(const KernelSetup& setup) {
  const Op op = setup.op();
  return [dtype = op.result().dtype(), lines = OperandLines(op, 1), indices = IndicesOf(op)](const Launch& launch) {
    const StreamContext& stream = StreamOf(launch);
    Enqueue(stream,
            GatherArgs{dtype, lines, indices.BoundTo(stream, launch.operand(1)), launch.operand(0), launch.result()});
  };
}

Kernel PrepareScatter(const KernelSetup& setup) {
  const Op op = setup.op();
  const Type type = op.result().type();
  const Layout dense{0, DenseStrides(type.shape)};
  const Lines lines = OperandLines(op, 1);
  setup.set_workspace_bytes(SortWorkspaceBytes(lines));
  setup.MayOverwrite(0, 0);
  return [lines, dtype = type.dtype, copy = DeviceCopy(type, dense, dense), indices = IndicesOf(op),
          reduction = ScatterReductionOf(op)](const Launch& launch) {
    const StreamContext& stream = StreamOf(launch);
    if (launch.result() != launch.operand(0)) copy(launch, launch.operand(0), launch.result());
    const SortEntry* entries = SortIds(stream, lines, indices.BoundTo(stream, launch.operand(1)), launch.workspace());
    Enqueue(stream, ScatterArgs{dtype, reduction, lines, indices.size, entries, launch.operand(2), launch.result()});
  };
}

Kernel PrepareCumSum(const KernelSetup& setup) {
  const Op op = setup.op();
  setup.MayOverwrite(0, 0);
  return [dtype = op.result().dtype(), lines = OperandLines(op, 0),
          reverse = op.get("reverse", false)](const Launch& launch) {
    Enqueue(StreamOf(launch), CumSumArgs{dtype, lines, reverse, launch.operand(0), launch.result()});
  };
}

Kernel PrepareArgSort(const KernelSetup& setup) {
  const Op op = setup.op();
  const Lines lines = OperandLines(op, 0);
  setup.set_workspace_bytes(SortWorkspaceBytes(lines));
  return [lines, dtype = op.operand(0).dtype(), descending = op.get("descending", false)](const Launch& launch) {
    const SortEntry* entries =
        SortValues(StreamOf(launch), lines, dtype, launch.operand(0), descending, launch.workspace());
    Enqueue(StreamOf(launch), OrderArgs{lines, entries, launch.result<int64_t>()});
  };
}

}  // namespace

void AddIndexingKernels(const AddFunction& add) {
  add("gather", PrepareGather, 0);
  add("scatter", PrepareScatter, 0);
  add("cumsum", PrepareCumSum, 0);
  add("arg_sort", PrepareArgSort, 0);
}

}  // namespace tandem::cuda
