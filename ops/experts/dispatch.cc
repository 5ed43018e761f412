// dispatch and combine, which move rows between tokens and the experts' buffers. Each is the other's gradient. The
// second operand of both has the slots, and an optional third has a weight for each.
#include <algorithm>

#include "ops/common/checks.h"
#include "ops/common/tasks.h"
#include "ops/experts/experts.h"
#include "ops/nn/composite.h"
#include "tandem/ops/indexing.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"

namespace tandem::experts {
namespace {

bool IsWeighted(Op op) { return op.operand_count() == 3; }

// `list`, with another last item.
template <class List>
List EndingIn(List list, typename List::value_type last) {
  list.back() = std::move(last);
  return list;
}

// Checks what the two ops share, and gives the shape of the slots.
Shape SlotsShape(Op op) {
  Require(op.operand_count() == 2 || IsWeighted(op), "expected 2 operands, or 3 with weights, but got ",
          op.operand_count());
  RequireFloat(op.operand(0).dtype());
  const Type slots = op.operand(1).type();
  Require(slots.dtype == DType::kI64 && slots.rank() >= 2, "the slots must be i64[batch, tokens..., k], not ", slots,
          "; take them from a route");
  return IsWeighted(op) ? RequireFits("the weights", op.operand(2), {op.operand(0).dtype(), slots.shape}) : slots.shape;
}

// Slots that were counted for other buffers would put tokens with the wrong experts.
void RequireRoutedFor(Value slots, int64_t groups, int64_t capacity) {
  const Op route = slots.producer();
  if (!route.is("route")) return;
  const Shape routed = {GroupsOf(route), CapacityOf(route, route.operand(0))};
  Require(Compatible(routed, {groups, capacity}), "the buffers have ", groups, " groups of ", capacity,
          " rows, but the slots are for ", routed[0], " of ", routed[1],
          "; give route and dispatch the same 'groups' and 'capacity'");
}

Types InferDispatch(Op op) {
  const Shape wanted = EndingIn(SlotsShape(op), kUnknownDim);
  const DType dtype = op.operand(0).dtype();
  const Shape tokens = RequireFits("the tokens", op.operand(0), {dtype, wanted});
  RequireRoutedFor(op.operand(1), GroupsOf(op), CapacityOf(op, op.operand(1)));
  return {{dtype, {tokens[0], GroupsOf(op), CapacityOf(op, op.operand(1)), tokens.back()}}};
}

Types InferCombine(Op op) {
  Shape shape = SlotsShape(op);
  const Value buffers = op.operand(0);
  Require(buffers.rank() == 4 && Compatible(buffers.dim(0), shape[0]),
          "the buffers must be [batch, groups, capacity, width] with the batch of the slots ", op.operand(1).type(),
          ", not ", buffers.type());
  RequireRoutedFor(op.operand(1), buffers.dim(1), buffers.dim(2));
  shape[0] = std::max(shape[0], buffers.dim(0));
  return {{buffers.dtype(), EndingIn(shape, buffers.dim(3))}};
}

// In the decompositions, each batch row's buffers are one table, with a first row added for the slot -1. This gives the
// indices [B, choices, width] into that table.
Value TableIndices(Value slots, int64_t width) {
  const Value rows = Reshape(slots + Scalar(slots, 1), {slots.dim(0), ElementsPerRow(slots), 1});
  return BroadcastTo(rows, EndingIn(rows.shape(), width));
}

Values DecomposeDispatch(Op op, const Values& operands) {
  const Shape shape = op.result().shape();
  const Value indices = TableIndices(operands[1], shape[3]);
  Shape copies_shape = operands[1].shape();
  copies_shape.push_back(shape[3]);
  Value copies = BroadcastTo(Unsqueeze(operands[0], -2), copies_shape);
  if (IsWeighted(op)) copies = copies * Unsqueeze(operands[2], -1);
  const int64_t rows = 1 + shape[1] * shape[2];
  const Value zeros = Zeros(op.program(), {copies.dtype(), {shape[0], rows, shape[3]}});
  const Value table = ScatterAlong(zeros, indices, Reshape(copies, indices.shape()), 1, "sum");
  return {Reshape(Slice(table, 1, 1, rows), shape)};
}

Values DecomposeCombine(Op op, const Values& operands) {
  const Shape shape = operands[0].shape();
  const Value slots = operands[1];
  const Value table = Pad(Reshape(operands[0], {shape[0], shape[1] * shape[2], shape[3]}), 1, 1, 0);
  Shape rows_shape = slots.shape();
  rows_shape.push_back(shape[3]);
  Value rows = Reshape(GatherAlong(table, TableIndices(slots, shape[3]), 1), rows_shape);
  if (IsWeighted(op)) {
    // A choice that has no slot adds nothing, even if its weight is not finite.
    const Value is_dropped = Less(slots, Scalar(slots, 0));
    rows = rows * Unsqueeze(Select(is_dropped, Scalar(rows, 0), operands[2]), -1);
  }
  return {Sum(rows, {-2})};
}

// For each choice, the dot product of its token's row and its slot's.
Value WeightsGradient(Value tokens, Value buffers, Value slots) {
  const Value rows = Build("combine", buffers, {Unsqueeze(slots, -1)}).result();
  return Sum(rows * Unsqueeze(tokens, -2), {-1});
}

Values SlotsAndWeights(Op op) {
  const Values operands = op.operands();
  return {operands.begin() + 1, operands.end()};
}

Values DifferentiateDispatch(const GradientRequest& request) {
  const Op op = request.op;
  const Value dy = ShardedLike(request.result_gradients[0], op.result());
  Values gradients(op.operand_count());
  if (request.needed[0]) gradients[0] = Build("combine", dy, SlotsAndWeights(op)).result();
  if (IsWeighted(op) && request.needed[2]) gradients[2] = WeightsGradient(op.operand(0), dy, op.operand(1));
  return gradients;
}

Values DifferentiateCombine(const GradientRequest& request) {
  const Op op = request.op;
  const Value buffers = op.operand(0);
  const Value dy = request.result_gradients[0];
  Values gradients(op.operand_count());
  if (request.needed[0] && buffers.dim(1) > 0) {
    const Attrs attrs{{"groups", buffers.dim(1)}, {"capacity", buffers.dim(2)}};
    gradients[0] = ShardedLike(Build("dispatch", dy, SlotsAndWeights(op), attrs).result(), buffers);
  }
  if (IsWeighted(op) && request.needed[2]) gradients[2] = WeightsGradient(dy, buffers, op.operand(1));
  return gradients;
}

// A slot may be in any group's buffer, so both ops need all groups of their batch rows. Splitting the groups before or
// after them is what sends tokens to their experts' ranks.
ShardingRule DescribeMove(Op op) {
  const bool combines = op.is("combine");
  const Value slots = op.operand(1);
  ShardingRule rule;
  ShardingRule::TensorFactors choices(slots.rank());
  for (int axis = 0; axis < (combines ? slots.rank() - 1 : 1); ++axis)
    choices[axis] = {rule.AddFactor(slots.dim(axis))};
  const int width = rule.AddFactor(op.operand(0).dim(-1));
  const ShardingRule::TensorFactors tokens = EndingIn(choices, {width});
  const ShardingRule::TensorFactors buffers = {choices[0], {}, {}, {width}};
  rule.operands.assign(op.operand_count(), choices);
  rule.operands[0] = combines ? buffers : tokens;
  rule.results = {combines ? tokens : buffers};
  rule.linear = {{0}};
  return rule;
}

template <class T>
Kernel PrepareMove(const KernelSetup& setup) {
  const Op op = setup.op();
  const bool combines = op.is("combine");
  const bool is_weighted = IsWeighted(op);
  const Shape buffers = (combines ? op.operand(0) : op.result()).shape();
  const int64_t batch = buffers[0];
  const int64_t slot_count = buffers[1] * buffers[2];
  const int64_t width = buffers[3];
  const int64_t choices = ElementsPerRow(op.operand(1));
  const int64_t k = op.operand(1).dim(-1);
  const int64_t row_elements = ElementsPerRow(op.result());
  return [=](const Launch& launch) {
    const auto* slots = launch.operand<int64_t>(1);
    for (int64_t i = 0; i < batch * choices; ++i) {
      Require(slots[i] >= -1 && slots[i] < slot_count, "the slot ", slots[i], " at position ", i,
              " is outside the range [-1, ", slot_count, "); give route and dispatch the same 'groups' and 'capacity'");
    }
    ParallelRanges(launch, batch, ItemsPerTask(row_elements), [&](int64_t begin, int64_t end, int) {
      std::fill(launch.result<T>() + begin * row_elements, launch.result<T>() + end * row_elements, T{0});
      for (int64_t i = begin * choices; i < end * choices; ++i) {
        if (slots[i] < 0) continue;
        const int64_t token = i / k;
        const int64_t slot = i / choices * slot_count + slots[i];
        const T* from = launch.operand<T>(0) + (combines ? slot : token) * width;
        T* to = launch.result<T>() + (combines ? token : slot) * width;
        const T weight = is_weighted ? launch.operand<T>(2)[i] : T{1};
        for (int64_t column = 0; column < width; ++column) to[column] += weight * from[column];
      }
    });
  };
}

}  // namespace

void AddDispatchOps(Registrar& registrar) {
  AddComposite(registrar,
               {"dispatch", "Puts tokens in their slots of the experts' buffers.", InferDispatch, DecomposeDispatch,
                DescribeMove, PrepareMove<float>, PrepareMove<double>, DifferentiateDispatch});
  AddComposite(registrar,
               {"combine", "For each token, the weighted sum of the rows in its slots.", InferCombine, DecomposeCombine,
                DescribeMove, PrepareMove<float>, PrepareMove<double>, DifferentiateCombine});
}

}  // namespace tandem::experts
