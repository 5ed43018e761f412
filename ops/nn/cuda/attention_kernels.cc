// Prepares the CUDA kernels of attention and of its gradient.
#include <algorithm>
#include <array>
#include <string>

#include "ops/common/broadcast.h"
#include "ops/nn/analysis.h"
#include "ops/nn/cuda/attention.h"
#include "ops/nn/cuda/layers.h"

namespace tandem::cuda {
namespace {

HeadsOf HeadsWith(const Shape& shape, const Shape& strides) {
  return {shape[1], shape[2], static_cast<int>(shape[3]), strides[0], strides[1], strides[2]};
}

HeadsOf DenseHeads(Value x) { return HeadsWith(x.shape(), DenseStrides(x.shape())); }

HeadsOf OperandHeads(const KernelSetup& setup, int operand) {
  return HeadsWith(setup.op().operand(operand).shape(), setup.strides(operand));
}

// Says why tensor cores cannot take these operands, or gives "".
std::string Obstacle(const KernelSetup& setup, const std::vector<int>& operands) {
  for (const int operand : operands) {
    const Type type = setup.op().operand(operand).type();
    if (SizeOf(type.dtype) != 2) return Str("its kernel takes f16 and bf16, not ", type.dtype, "; see the pass amp");
    if (type.elements() == 0) return "it is empty";
    if (type.shape[3] > AttentionArgs::kMaxDim) return Str("its heads are wider than ", AttentionArgs::kMaxDim);
    if (type.shape[3] != 1 && setup.strides(operand)[3] != 1) return "the elements of a head are not neighbours";
  }
  return "";
}

MaskOf PlanMask(const KernelSetup& setup, const AttentionSizes& sizes) {
  if (!sizes.masked) return {};
  const int last = setup.op().operand_count() - 1;
  const Type type = setup.op().operand(last).type();
  MaskOf mask{type.dtype == DType::kF32, sizes.mask_hides};
  std::ranges::copy(BroadcastStrides(type.shape, setup.strides(last), Shape(4)), mask.strides);
  return mask;
}

// Leaves out the result and the log-sum-exp.
AttentionArgs PlanAttention(const KernelSetup& setup) {
  const AttentionSizes sizes = Sizes(setup.op());
  return {setup.op().operand(0).dtype(),
          sizes.batch,
          sizes.causal,
          sizes.nan_to_zero,
          static_cast<float>(sizes.scale()),
          OperandHeads(setup, 0),
          OperandHeads(setup, 1),
          OperandHeads(setup, 2),
          PlanMask(setup, sizes)};
}

void BindOperands(const Launch& launch, bool is_masked, AttentionArgs& args) {
  void* const* buffer = launch.c().buffers;
  for (HeadsOf* tensor : {&args.q, &args.k, &args.v}) tensor->data = *buffer++;
  if (is_masked) args.mask.data = launch.operand(launch.c().operand_count - 1);
}

Kernel PrepareAttention(const KernelSetup& setup) {
  if (const std::string obstacle = Obstacle(setup, {0, 1, 2}); !obstacle.empty()) return setup.Decline(obstacle);
  AttentionArgs prepared = PlanAttention(setup);
  prepared.out = DenseHeads(setup.op().result(0));
  prepared.lse_dtype = setup.op().result(1).dtype();
  return [prepared, is_masked = IsMasked(setup.op())](const Launch& launch) {
    AttentionArgs args = prepared;
    BindOperands(launch, is_masked, args);
    args.out.data = launch.result(0);
    args.lse = launch.result(1);
    Enqueue(StreamOf(launch), args);
  };
}

// Where the gradient of q, k or v goes.
struct GradientPlace {
  HeadsOf heads;
  int result;
  int64_t offset_bytes;
};

// The fused op has one result, each row of which holds a row of all three gradients.
std::array<GradientPlace, 3> PlaceGradients(Op op) {
  std::array<GradientPlace, 3> places{};
  int64_t offset = 0;
  for (int i = 0; i < 3; ++i) {
    const Type type = op.operand(i).type();
    places[i] = {DenseHeads(op.operand(i)), i, 0};
    if (op.result_count() == 3) continue;
    const int64_t width = op.result().dim(2);
    places[i] = {HeadsWith(type.shape, {type.shape[1] * width, width, type.shape[3]}), 0, offset};
    offset += type.shape[2] * type.shape[3] * SizeOf(type.dtype);
  }
  return places;
}

Kernel PrepareAttentionGrad(const KernelSetup& setup) {
  const Op op = setup.op();
  const AttentionGradOperands at(op);
  std::vector<int> by_head = {0, 1, 2, 4};
  if (at.result >= 0) by_head.push_back(at.result);
  if (const std::string obstacle = Obstacle(setup, by_head); !obstacle.empty()) return setup.Decline(obstacle);
  if (!setup.is_dense(3) || (at.dlse >= 0 && !setup.is_dense(at.dlse))) return nullptr;
  const AttentionSizes sizes = Sizes(op);
  const std::array<GradientPlace, 3> places = PlaceGradients(op);
  AttentionGradArgs prepared{PlanAttention(setup), OperandHeads(setup, 4), places[0].heads, places[1].heads,
                             places[2].heads};
  if (at.result >= 0) prepared.out = OperandHeads(setup, at.result);
  prepared.lse_dtype = op.operand(3).dtype();
  if (at.result < 0 || !sizes.weights_follow_from_lse()) setup.Remark("with a third sweep, for the softmax's totals");
  setup.set_workspace_bytes(op.operand(3).type().elements() * static_cast<int64_t>(sizeof(QueryTotals)));
  return [=](const Launch& launch) {
    AttentionGradArgs args = prepared;
    void* const* buffers = launch.c().buffers;
    BindOperands(launch, sizes.masked, args);
    if (sizes.weights_follow_from_lse()) args.lse = buffers[3];
    args.dout.data = buffers[4];
    if (at.result >= 0) args.out.data = buffers[at.result];
    if (at.dlse >= 0) args.dlse = buffers[at.dlse];
    const GradientPlace* place = places.data();
    for (HeadsOf* gradient : {&args.dq, &args.dk, &args.dv}) {
      gradient->data = launch.result<char>(place->result) + place->offset_bytes;
      ++place;
    }
    args.totals = launch.workspace<QueryTotals>();
    Enqueue(StreamOf(launch), args);
  };
}

}  // namespace

void AddAttentionKernels(const AddFunction& add) {
  add("attention", PrepareAttention, TDM_KERNEL_ACCEPTS_STRIDES);
  add("attention_grad", PrepareAttentionGrad, TDM_KERNEL_ACCEPTS_STRIDES);
  add("fused_attention_grad", PrepareAttentionGrad, TDM_KERNEL_ACCEPTS_STRIDES);
}

}  // namespace tandem::cuda
