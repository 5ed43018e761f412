// The type rules of the communication ops, and the plugin's entry point.
#include "distributed/communication/attributes.h"
#include "distributed/communication/kernels.h"
#include "distributed/communication/registration.h"
#include "tandem/collectives.h"

namespace tandem::communication {
namespace {

Type OnlyOperand(Op op) {
  RequireOperands(op, 1);
  return op.operand(0).type();
}

Type Reduced(Op op, Type type) {
  Require(ReductionOf(op) != TDM_MEAN || type.dtype != DType::kBool, "bool has no mean; cast it first");
  return type;
}

Type Joined(Type type, int axis, const Group& group) {
  int64_t& dim = type.shape[axis];
  if (dim == kUnknownDim || group.size() == Group::kUnknown) {
    dim = kUnknownDim;
  } else {
    dim = ElementCount({dim, group.size()});
  }
  return type;
}

Type Parted(Type type, int axis, const Group& group) {
  int64_t& dim = type.shape[axis];
  if (dim == kUnknownDim || group.size() == Group::kUnknown) {
    dim = kUnknownDim;
  } else {
    Require(dim % group.size() == 0, "axis ", axis, " of ", type, " does not part evenly among ", group.size(),
            " ranks; pad it, or use an exchange");
    dim /= group.size();
  }
  return type;
}

// For the collectives that take any number of operands, and so can be merged into buckets.
Types BucketOperands(Op op) {
  Require(op.operand_count() > 0, "expected at least one operand");
  op.get<bool>("starts_bucket", false);
  Types types;
  for (const Value operand : op.operands()) types.push_back(operand.type());
  return types;
}

Types InferAllReduce(Op op, const Group&) {
  Types types = BucketOperands(op);
  for (Type& type : types) type = Reduced(op, type);
  return types;
}

Types InferAllGather(Op op, const Group& group) {
  Types types = BucketOperands(op);
  const std::vector<int> axes = OperandAxes(op);
  for (size_t i = 0; i < types.size(); ++i) types[i] = Joined(types[i], axes[i], group);
  return types;
}

Types InferReduceScatter(Op op, const Group& group) {
  Types types = BucketOperands(op);
  const std::vector<int> axes = OperandAxes(op);
  for (size_t i = 0; i < types.size(); ++i) types[i] = Parted(Reduced(op, types[i]), axes[i], group);
  return types;
}

Types InferBroadcast(Op op, const Group& group) {
  group.RequireMember("root", op.get<int>("root"));
  return {OnlyOperand(op)};
}

Types InferReduce(Op op, const Group& group) { return {Reduced(op, InferBroadcast(op, group)[0])}; }

// Checks a list that has a size for each member, and gives their sum.
int64_t TotalSize(Op op, const char* name, const Group& group) {
  const auto sizes = op.get<Shape>(name);
  Require(group.size() == Group::kUnknown || std::ssize(sizes) == group.size(), "'", name, "' has ", sizes.size(),
          " entries, but the group has ", group.size(), " members; give one for each");
  int64_t total = 0;
  for (const int64_t size : sizes) {
    Require(size >= 0 && !__builtin_add_overflow(total, size, &total), "'", name, "' cannot have the size ", size);
  }
  return total;
}

Type Redistributed(Op op, Type type, const Group& group) {
  const int axis = AxisOf(op, "split_axis");
  Require(axis == AxisOf(op, "concat_axis"), "with 'send_sizes', 'split_axis' and 'concat_axis' must be the same");
  const int64_t sent = TotalSize(op, "send_sizes", group);
  Require(Compatible(sent, type.shape[axis]), "the 'send_sizes' add up to ", sent, ", which is not the length of axis ",
          axis, " of ", type);
  type.shape[axis] = TotalSize(op, "recv_sizes", group);
  if (group.self() == Group::kUnknown || group.size() == Group::kUnknown) return type;
  const int64_t to_self = op.get<Shape>("send_sizes").at(group.self());
  const int64_t from_self = op.get<Shape>("recv_sizes").at(group.self());
  Require(to_self == from_self, "this rank sends itself a part of size ", to_self, ", but expects one of ", from_self,
          "; make 'send_sizes' and 'recv_sizes' agree at position ", group.self());
  return type;
}

Types InferAllToAll(Op op, const Group& group) {
  const Type type = OnlyOperand(op);
  if (IsUneven(op)) return {Redistributed(op, type, group)};
  return {Joined(Parted(type, AxisOf(op, "split_axis"), group), AxisOf(op, "concat_axis"), group)};
}

Types InferBarrier(Op op, const Group&) {
  RequireOperands(op, 0);
  return {};
}

void RequireOtherPeer(Op op, const Group& group) {
  const int peer = op.get<int>("peer");
  group.RequireMember("peer", peer);
  Require(peer != group.self(), "the peer ", peer, " is this rank, which would wait for itself; use an exchange");
}

Type Expected(DType dtype, const Shape& shape) {
  const Type type{dtype, shape};
  Require(IsKnown(shape), "cannot receive ", type, "; give every dimension, or use a recv with dynamic_shape");
  return type;
}

// Only differentiation reads the attribute, but a type rule must ask for each one that its op takes.
void AcceptDifferentiable(Op op) { op.get<bool>("differentiable", true); }

Types InferSend(Op op, const Group& group) {
  AcceptDifferentiable(op);
  OnlyOperand(op);
  RequireOtherPeer(op, group);
  IsDynamic(op);
  return {};
}

Types InferRecv(Op op, const Group& group) {
  AcceptDifferentiable(op);
  RequireOperands(op, 0);
  RequireOtherPeer(op, group);
  const auto dtype = op.get<DType>("dtype", DType::kF32);
  if (!IsDynamic(op)) return {Expected(dtype, op.get<Shape>("out_shape"))};
  const auto out_shape = op.get<Shape>("out_shape", {});
  if (op.get<bool>("resolved", false) && op.result_count() == 1) return {Type{dtype, op.result().shape()}};
  return {Type{dtype, Shape(std::max<size_t>(out_shape.size(), 1), kUnknownDim)}};
}

Types InferExchange(Op op, const Group& group) {
  AcceptDifferentiable(op);
  const auto send_peers = op.get<std::vector<int>>("send_peers", {});
  const auto recv_peers = op.get<std::vector<int>>("recv_peers", {});
  const auto shapes = op.get<std::vector<Shape>>("out_shapes", {});
  const auto dtypes = op.get<std::vector<DType>>("dtypes", {});
  RequireOperands(op, static_cast<int>(send_peers.size()));
  Require(shapes.size() == recv_peers.size() && dtypes.size() == recv_peers.size(), "there are ", recv_peers.size(),
          " recv_peers, but ", shapes.size(), " out_shapes and ", dtypes.size(), " dtypes; give one of each a receive");
  Types to_self;
  for (int i = 0; i < op.operand_count(); ++i) {
    group.RequireMember("peer", send_peers[i]);
    const Type type = op.operand(i).type();
    if (send_peers[i] == group.self()) to_self.push_back(type);
  }
  Types types;
  Types from_self;
  for (size_t i = 0; i < recv_peers.size(); ++i) {
    group.RequireMember("peer", recv_peers[i]);
    types.push_back(Expected(dtypes[i], shapes[i]));
    if (recv_peers[i] == group.self()) from_self.push_back(types.back());
  }
  Require(std::equal(to_self.begin(), to_self.end(), from_self.begin(), from_self.end(),
                     [](const Type& a, const Type& b) { return Compatible(a, b); }),
          "this rank sends itself ", to_self, ", but expects ", from_self, " from itself; make the two agree");
  return types;
}

void AddOps(Registrar& registrar) {
  const auto add = [&](const char* name, const char* summary, Types (*infer)(Op, const Group&),
                       const ShapeResolver& resolve = nullptr) {
    AddOp(registrar, name, summary, [infer](Op op) { return infer(op, Group(op)); }, TDM_OP_COMMUNICATES, resolve);
  };
  add("all_reduce", "Gives every member of a group the reduction of each operand over the group.", InferAllReduce);
  add("all_gather", "Joins the members' parts of each operand along an axis.", InferAllGather);
  add("reduce_scatter", "Reduces each operand over a group, and gives each member a part of it.", InferReduceScatter);
  add("broadcast", "Gives every member of a group the root's operand.", InferBroadcast);
  add("reduce", "Gives the root the reduction over a group, and the other members zeros.", InferReduce);
  add("all_to_all", "Sends each member a part along one axis, and joins what comes along another.", InferAllToAll);
  add("barrier", "Waits for all members of a group.", InferBarrier);
  add("send", "Sends its operand to a peer.", InferSend);
  add("recv", "Receives a tensor from a peer.", InferRecv, ReceiveShape);
  add("exchange", "Sends and receives several tensors at once.", InferExchange);
}

}  // namespace
}  // namespace tandem::communication

TANDEM_PLUGIN(registrar) {
  tandem::communication::AddOps(registrar);
  tandem::communication::AddKernels(registrar, "cpu", *registrar.Keep(tandem::communication::Memory()));
  tandem::communication::AddGradients(registrar);
  tandem::communication::AddMessageGradients(registrar);
}
