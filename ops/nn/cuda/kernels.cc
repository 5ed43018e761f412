// The CUDA kernels of the layers.
#include <algorithm>
#include <optional>

#include "ops/common/convert.h"
#include "ops/cuda/families.h"
#include "ops/nn/analysis.h"
#include "ops/nn/cuda/attention.h"
#include "ops/nn/cuda/rows.h"
#include "ops/nn/cuda/tables.h"
#include "ops/reduce/cuda/reducer.h"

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

// Of operand 0.
RowsOf RowsOfOperand(Op op) {
  const Type x = op.operand(0).type();
  const Lines lines = LinesAlong(x.shape, x.rank() - 1);
  return {x.dtype, lines.outer, lines.length};
}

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
  if (SoftmaxAxis(setup.op()) != setup.op().operand(0).rank() - 1) return nullptr;
  setup.MayOverwrite(0, 0);
  return [rows = RowsOfOperand(setup.op())](const Launch& launch) {
    Enqueue(StreamOf(launch), SoftmaxArgs{rows, launch.operand(0), launch.result()});
  };
}

Kernel PrepareLogSumExp(const KernelSetup& setup) {
  return [rows = RowsOfOperand(setup.op())](const Launch& launch) {
    Enqueue(StreamOf(launch), LogSumExpArgs{rows, launch.operand(0), launch.result()});
  };
}

Kernel PrepareCrossEntropy(const KernelSetup& setup) {
  const RowsOf rows = RowsOfOperand(setup.op());
  return [rows, labels = IdsOf(setup.op(), {0, rows.length, rows.length}, kBadLabel)](const Launch& launch) {
    Enqueue(StreamOf(launch),
            LogSumExpArgs{rows, launch.operand(0), launch.result(1), Bound(labels, launch), launch.result(0)});
  };
}

Kernel PrepareCrossEntropyGrad(const KernelSetup& setup) {
  const Op op = setup.op();
  setup.MayOverwrite(0, 0);
  return [rows = RowsOfOperand(op), labels = IdsOf(op, LogitsWindow(op), kBadLabel)](const Launch& launch) {
    Enqueue(StreamOf(launch), CrossEntropyGradArgs{rows, launch.operand(0), Bound(labels, launch), launch.operand(2),
                                                   launch.operand(3), launch.result()});
  };
}

Kernel PrepareNorm(const KernelSetup& setup) {
  const RowsOf rows = RowsOfOperand(setup.op());
  if (!rows.FitsBlock(NormArgs::kPacks)) return nullptr;
  setup.MayOverwrite(0, 0);
  return [rows, centered = IsCentered(setup.op()), epsilon = Epsilon(setup.op())](const Launch& launch) {
    Enqueue(StreamOf(launch), NormArgs{rows, epsilon, launch.operand(0), launch.operand(1),
                                       centered ? launch.operand(2) : nullptr, launch.result()});
  };
}

// Enough to keep a large GPU busy, but each with a few rows. They follow from the shape alone, as the sums' order does.
int64_t NormGradParts(const RowsOf& rows) {
  constexpr int64_t kThreads = 1 << 16;
  constexpr int64_t kFewestRows = 4;
  return std::min(CeilDiv(rows.count, kFewestRows), kThreads / rows.GridWith(NormGradArgs::kPacks).threads);
}

Kernel PrepareNormGrad(const KernelSetup& setup) {
  const RowsOf rows = RowsOfOperand(setup.op());
  if (rows.count * rows.length == 0 || !rows.FitsBlock(NormGradArgs::kPacks)) return nullptr;
  const bool centered = IsCentered(setup.op());
  const Type parts{ComputeType(rows.dtype), {NormGradParts(rows), rows.length}};
  const Reducer sum(Reduction::kSum, parts, {true, false}, rows.dtype);
  WorkspaceLayout layout;
  const int64_t dgain = layout.Add(parts.bytes());
  const int64_t dbias = layout.Add(centered ? parts.bytes() : 0);
  const int64_t spare = layout.Add(sum.workspace_bytes());
  setup.set_workspace_bytes(layout.bytes());
  setup.MayOverwrite(0, 2);
  return [=, epsilon = Epsilon(setup.op())](const Launch& launch) {
    char* workspace = launch.workspace<char>();
    Enqueue(StreamOf(launch),
            NormGradArgs{rows, epsilon, parts.shape[0], launch.operand(0), launch.operand(1), launch.operand(2),
                         launch.result(0), workspace + dgain, centered ? workspace + dbias : nullptr});
    sum(StreamOf(launch), workspace + dgain, launch.result(1), workspace + spare);
    if (centered) sum(StreamOf(launch), workspace + dbias, launch.result(2), workspace + spare);
  };
}

Kernel PrepareRotary(const KernelSetup& setup) {
  const Op op = setup.op();
  const Type x = op.operand(0).type();
  RotaryArgs prepared{x.dtype, RowsOfOperand(op).count, x.shape[1], x.shape[2], x.shape[3] / 2, FirstPosition(op)};
  if (prepared.pairs > RotaryArgs::kMaxPairs) return nullptr;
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

HeadsOf HeadsWith(const Shape& shape, const Shape& strides) {
  return {shape[1], shape[2], static_cast<int>(shape[3]), strides[0], strides[1], strides[2]};
}

HeadsOf DenseHeads(Value x) { return HeadsWith(x.shape(), DenseStrides(x.shape())); }

bool SuitsTensorCores(const KernelSetup& setup, int operand) {
  const Type type = setup.op().operand(operand).type();
  return SizeOf(type.dtype) == 2 && type.elements() > 0 && type.shape[3] <= AttentionArgs::kMaxDim &&
         (type.shape[3] == 1 || setup.strides(operand)[3] == 1);
}

// All but `out`.
std::optional<AttentionArgs> PlanAttention(const KernelSetup& setup) {
  const Op op = setup.op();
  const AttentionSizes sizes = Sizes(op);
  if (sizes.masked || sizes.nan_to_zero) return std::nullopt;
  if (!SuitsTensorCores(setup, 0) || !SuitsTensorCores(setup, 1) || !SuitsTensorCores(setup, 2)) return std::nullopt;
  const auto heads = [&](int operand) { return HeadsWith(op.operand(operand).shape(), setup.strides(operand)); };
  return AttentionArgs{op.operand(0).dtype(),
                       sizes.batch,
                       sizes.causal,
                       static_cast<float>(sizes.scale()),
                       heads(0),
                       heads(1),
                       heads(2),
                       {}};
}

Kernel PrepareAttention(const KernelSetup& setup) {
  std::optional<AttentionArgs> planned = PlanAttention(setup);
  if (!planned) return nullptr;
  planned->out = DenseHeads(setup.op().result(0));
  return [prepared = *planned](const Launch& launch) {
    AttentionArgs args = prepared;
    void* const* buffer = launch.c().buffers;
    for (HeadsOf* tensor : {&args.q, &args.k, &args.v, &args.out}) tensor->data = *buffer++;
    args.lse = launch.result(1);
    Enqueue(StreamOf(launch), args);
  };
}

Kernel PrepareAttentionGrad(const KernelSetup& setup) {
  const Op op = setup.op();
  std::optional<AttentionArgs> planned = PlanAttention(setup);
  const bool has_dlse = op.operand_count() == 6;
  if (!planned || !SuitsTensorCores(setup, 4) || (has_dlse && !setup.is_dense(5))) return nullptr;
  planned->out = HeadsWith(op.operand(4).shape(), setup.strides(4));
  setup.set_workspace_bytes(op.operand(3).type().elements() * static_cast<int64_t>(sizeof(QueryTotals)));
  const AttentionGradArgs prepared{*planned, DenseHeads(op.result(0)), DenseHeads(op.result(1)),
                                   DenseHeads(op.result(2))};
  return [=](const Launch& launch) {
    AttentionGradArgs args = prepared;
    void* const* buffers = launch.c().buffers;
    args.q.data = buffers[0];
    args.k.data = buffers[1];
    args.v.data = buffers[2];
    args.out.data = buffers[4];
    args.lse = has_dlse ? buffers[5] : nullptr;
    args.dq.data = launch.result(0);
    args.dk.data = launch.result(1);
    args.dv.data = launch.result(2);
    args.totals = launch.workspace<QueryTotals>();
    Enqueue(StreamOf(launch), args);
  };
}

}  // namespace

void AddLayerKernels(const AddFunction& add) {
  add("embedding", PrepareLookUp, 0);
  add("pick", PrepareLookUp, 0);
  add("embedding_grad", PrepareEmbeddingGrad, 0);
  add("softmax", PrepareSoftmax, 0);
  add("log_sum_exp", PrepareLogSumExp, 0);
  add("cross_entropy", PrepareCrossEntropy, 0);
  add("cross_entropy_grad", PrepareCrossEntropyGrad, 0);
  add("layer_norm", PrepareNorm, 0);
  add("rms_norm", PrepareNorm, 0);
  add("layer_norm_grad", PrepareNormGrad, 0);
  add("rms_norm_grad", PrepareNormGrad, 0);
  add("rotary", PrepareRotary, 0);
  add("attention", PrepareAttention, TDM_KERNEL_ACCEPTS_STRIDES);
  add("attention_grad", PrepareAttentionGrad, TDM_KERNEL_ACCEPTS_STRIDES);
}

}  // namespace tandem::cuda
