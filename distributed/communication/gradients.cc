// The gradients of collectives, for programs that are written per rank.
//
// A result that is equal on all members is one value, and these rules are given the whole of its gradient on every
// member. The pass `differentiate` sees to that.
#include "distributed/communication/attributes.h"
#include "distributed/communication/registration.h"
#include "tandem/collectives.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/shape.h"

namespace tandem::communication {
namespace {

// The gradient of this member's `addend`, given that of the whole reduction.
Value AddendGradient(Op op, Value addend, Value gradient) {
  const int reduction = ReductionOf(op);
  if (reduction == TDM_SUM) return gradient;
  if (reduction == TDM_MEAN) return gradient / static_cast<double>(Group(op).size());
  if (reduction == TDM_PRODUCT) {
    Fail(Code::kUnimplemented, "a product over ranks has no gradient; all_gather the factors and multiply them");
  }
  // Members that tie share the gradient.
  const Value extreme = AllReduce(addend, op.get<std::string>("reduction"), RingOf(op));
  const Value wins = Cast(Equal(addend, extreme), addend.dtype());
  return gradient * wins / AllReduce(wins, "sum", RingOf(op));
}

Values AllReduceGradient(const GradientRequest& request) {
  Values gradients(request.needed.size());
  for (int i = 0; i < request.op.operand_count(); ++i) {
    if (!request.needed[i] || !request.result_gradients[i]) continue;
    gradients[i] = AddendGradient(request.op, request.op.operand(i), request.result_gradients[i]);
  }
  return gradients;
}

Values AllGatherGradient(const GradientRequest& request) {
  const std::vector<int> axes = OperandAxes(request.op);
  const int self = Group(request.op).self();
  Values gradients(request.needed.size());
  for (int i = 0; i < request.op.operand_count(); ++i) {
    if (!request.needed[i] || !request.result_gradients[i]) continue;
    const int64_t length = request.op.operand(i).dim(axes[i]);
    gradients[i] = Slice(request.result_gradients[i], axes[i], self * length, (self + 1) * length);
  }
  return gradients;
}

// Another member may use or need a gradient that this one does not, so those of all float operands are gathered.
Values ReduceScatterGradient(const GradientRequest& request) {
  const Op op = request.op;
  const std::vector<int> all_axes = OperandAxes(op);
  std::vector<int> indices;
  std::vector<int> axes;
  Values parts;
  for (int i = 0; i < op.operand_count(); ++i) {
    if (!IsFloat(op.operand(i).dtype())) continue;
    const Value part = request.result_gradients[i];
    indices.push_back(i);
    axes.push_back(all_axes[i]);
    parts.push_back(part ? part : Zeros(op.program(), op.result(i).type()));
  }
  const Values wholes = AllGather(parts, axes, RingOf(op));
  Values gradients(request.needed.size());
  for (size_t k = 0; k < indices.size(); ++k) {
    gradients[indices[k]] = AddendGradient(op, op.operand(indices[k]), wholes[k]);
  }
  return gradients;
}

// The other members give zeros, and so take part in the collectives that the root's gradient goes on to.
Values BroadcastGradient(const GradientRequest& request) {
  const Op op = request.op;
  return Group(op).self() == op.get<int>("root") ? request.result_gradients
                                                 : Values{Zeros(op.program(), op.operand(0).type())};
}

Values ReduceGradient(const GradientRequest& request) {
  const Op op = request.op;
  return {AddendGradient(op, op.operand(0), Broadcast(request.result_gradients[0], op.get<int>("root"), RingOf(op)))};
}

Values AllToAllGradient(const GradientRequest& request) {
  const Op op = request.op;
  if (IsUneven(op)) {
    return {UnevenAllToAll(request.result_gradients[0], AxisOf(op, "split_axis"), op.get<Shape>("recv_sizes"),
                           op.get<Shape>("send_sizes"), RingOf(op))};
  }
  return {AllToAll(request.result_gradients[0], AxisOf(op, "concat_axis"), AxisOf(op, "split_axis"), RingOf(op))};
}

}  // namespace

void AddGradients(Registrar& registrar) {
  AddGradient(registrar, "all_reduce", AllReduceGradient);
  AddGradient(registrar, "all_gather", AllGatherGradient);
  AddGradient(registrar, "reduce_scatter", ReduceScatterGradient);
  AddGradient(registrar, "broadcast", BroadcastGradient);
  AddGradient(registrar, "reduce", ReduceGradient);
  AddGradient(registrar, "all_to_all", AllToAllGradient);
}

}  // namespace tandem::communication
