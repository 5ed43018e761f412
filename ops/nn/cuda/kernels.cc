// The CUDA kernels of the look-ups, the softmax and its kin, and rotary positions.
#include <optional>

#include "ops/common/convert.h"
#include "ops/cuda/families.h"
#include "ops/matmul/dims.h"
#include "ops/nn/analysis.h"
#include "ops/nn/cuda/layers.h"
#include "ops/nn/cuda/tables.h"

namespace tandem::cuda {
namespace {

constexpr char kBadId[] = "the id {} at position {} is outside the range [0, {})";
constexpr char kBadLabel[] = "the label {} at position {} is outside the range [0, {})";

// Operand 1.
Ids IdsOf(Op op, const Window& window, const char* complaint) {
  const Type type = op.operand(1).type();
  return {type.dtype == DType::kI64, type.elements(), window.start, window.size, window.vocabulary, complaint};
}

Ids Bound(const Ids& ids, const Launch& launch) { return ids.BoundTo(StreamOf(launch), launch.operand(1)); }

Kernel PrepareLookUp(const KernelSetup& setup) {
  const Op op = setup.op();
  const bool picks = op.is("pick");
  const Ids ids = IdsOf(op, OperandWindow(op, picks ? -1 : 0), kBadId);
  const int64_t width = picks ? 1 : LinesAlong(op.operand(0).shape(), 0).inner;
  return [=, dtype = op.result().dtype()](const Launch& launch) {
    Enqueue(StreamOf(launch),
            LookUpArgs{dtype, Bound(ids, launch), width, picks ? ids.size : 0, launch.operand(0), launch.result()});
  };
}

Kernel PrepareEmbeddingGrad(const KernelSetup& setup) {
  const Type table = setup.op().result().type();
  const Ids ids = IdsOf(setup.op(), ResultWindow(setup.op(), table.shape, 0), kBadId);
  const Lines line{1, ids.count, 1};
  setup.set_workspace_bytes(SortWorkspaceBytes(line));
  return [=, clear = FillKernel<DeviceFill>(setup, 0), width = LinesAlong(table.shape, 0).inner](const Launch& launch) {
    clear(launch);
    const SortEntry* entries = SortIds(StreamOf(launch), line, Bound(ids, launch), launch.workspace());
    Enqueue(StreamOf(launch), SumByIdArgs{table.dtype, ids.count, width, entries, launch.operand(0), launch.result()});
  };
}

Kernel PrepareSoftmax(const KernelSetup& setup) {
  if (SoftmaxAxis(setup.op()) != setup.op().operand(0).rank() - 1) return setup.Decline("it is not over the last axis");
  setup.MayOverwrite(0, 0);
  return [rows = RowsOfOperand(setup.op())](const Launch& launch) {
    Enqueue(StreamOf(launch), SoftmaxArgs{rows, launch.operand(0), launch.result()});
  };
}

// The elements from one row of operand 0 to the next. There is none unless the rows are evenly spaced and dense, as
// those of a padded product are, and the other operands are dense.
std::optional<int64_t> PitchOf(const KernelSetup& setup) {
  for (int operand = 1; operand < setup.op().operand_count(); ++operand) {
    if (!setup.is_dense(operand)) return std::nullopt;
  }
  const Shape shape = setup.op().operand(0).shape();
  if (setup.is_dense(0)) return shape.back();
  const Shape strides = setup.strides(0);
  if (strides.back() != 1) return std::nullopt;
  return MergedStride({shape.begin(), shape.end() - 1}, {strides.begin(), strides.end() - 1});
}

Kernel PrepareLogSumExp(const KernelSetup& setup) {
  const std::optional<int64_t> pitch = PitchOf(setup);
  if (!pitch) return nullptr;
  return [rows = RowsOfOperand(setup.op()), pitch = *pitch, dtype = setup.op().result().dtype()](const Launch& launch) {
    Enqueue(StreamOf(launch), LogSumExpArgs{rows, pitch, dtype, launch.operand(0), launch.result()});
  };
}

Kernel PrepareCrossEntropy(const KernelSetup& setup) {
  const std::optional<int64_t> pitch = PitchOf(setup);
  if (!pitch) return nullptr;
  const RowsOf rows = RowsOfOperand(setup.op());
  const Ids labels = IdsOf(setup.op(), {0, rows.length, rows.length}, kBadLabel);
  return [=, pitch = *pitch, dtype = setup.op().result().dtype()](const Launch& launch) {
    Enqueue(StreamOf(launch), LogSumExpArgs{rows, pitch, dtype, launch.operand(0), launch.result(1),
                                            Bound(labels, launch), launch.result(0)});
  };
}

Kernel PrepareCrossEntropyGrad(const KernelSetup& setup) {
  const Op op = setup.op();
  const std::optional<int64_t> pitch = PitchOf(setup);
  if (!pitch) return nullptr;
  const RowsOf rows = RowsOfOperand(op);
  const int64_t padding = op.result().dim(-1) - rows.length;
  const Ids labels = IdsOf(op, LogitsWindow(op), kBadLabel);
  setup.MayOverwrite(0, 0);
  return [=, pitch = *pitch, dtype = op.operand(2).dtype()](const Launch& launch) {
    Enqueue(StreamOf(launch),
            CrossEntropyGradArgs{rows, pitch, padding, dtype, launch.operand(0), Bound(labels, launch),
                                 launch.operand(2), launch.operand(3), launch.result()});
  };
}

Kernel PrepareRotary(const KernelSetup& setup) {
  const Op op = setup.op();
  const Type x = op.operand(0).type();
  RotaryArgs prepared{x.dtype, RowsOfOperand(op).count, x.shape[1], x.shape[2], x.shape[3] / 2, FirstPosition(op)};
  if (prepared.pairs > RotaryArgs::kMaxPairs)
    return setup.Decline(Str("its heads are wider than ", 2 * RotaryArgs::kMaxPairs));
  for (int64_t i = 0; i < prepared.pairs; ++i) prepared.frequencies[i] = Frequency(op, i);
  setup.set_workspace_bytes(x.shape[1] * x.shape[3] * SizeOf(ComputeType(x.dtype)));
  setup.MayOverwrite(0, 0);
  return [prepared](const Launch& launch) {
    RotaryArgs args = prepared;
    args.table = launch.workspace();
    args.x = launch.operand(0);
    args.y = launch.result();
    Enqueue(StreamOf(launch), args);
  };
}

}  // namespace

void AddLayerKernels(const AddFunction& add) {
  add("embedding", PrepareLookUp, 0);
  add("pick", PrepareLookUp, 0);
  add("embedding_grad", PrepareEmbeddingGrad, 0);
  add("softmax", PrepareSoftmax, 0);
  add("log_sum_exp", PrepareLogSumExp, TDM_KERNEL_ACCEPTS_STRIDES);
  add("cross_entropy", PrepareCrossEntropy, TDM_KERNEL_ACCEPTS_STRIDES);
  add("cross_entropy_grad", PrepareCrossEntropyGrad, TDM_KERNEL_ACCEPTS_STRIDES);
  add("fused_cross_entropy_grad", PrepareCrossEntropyGrad, TDM_KERNEL_ACCEPTS_STRIDES);
  add("rotary", PrepareRotary, 0);
  AddAttentionKernels(add);
  AddNormKernels(add);
}

}  // namespace tandem::cuda
