// Collectives and messages. In Paddle as in Tandem, a peer or a root is a position in the ring.
#include "tandem/ops/communication.h"

#include "plugins/importers/paddle/node.h"

namespace tandem::importers::paddle_import {
namespace {

Ring RingOf(const Node& n) {
  // It only tells Paddle which gradient op to add.
  n.Ignore("use_model_parallel");
  const auto id = n.get<int64_t>("ring_id");
  const Ring ring = n.rings.Find(id);
  const auto size = n.get<int64_t>("nranks", ring.size);
  Require(size == ring.size, "it is for ", size, " ranks, but ring ", id, " has ", ring.size);
  return ring;
}

const char* ReductionOf(const Node& n) {
  constexpr const char* kReductions[] = {"sum", "max", "min", "product", "mean"};
  const auto type = n.get<int64_t>("reduce_type");
  Require(type >= 0 && type < std::ssize(kReductions), "the reduce_type ", type, " is not supported");
  return kReductions[type];
}

Value SumOverRing(const Node& n) { return AllReduce(n[0], "sum", RingOf(n).group); }

// A scalar is gathered into a vector.
Value GatherRows(const Node& n) { return AllGather(n[0].rank() == 0 ? Unsqueeze(n[0], 0) : n[0], 0, RingOf(n).group); }

Value GatherColumns(const Node& n) {
  // Paddle only checks that it is below `nranks`.
  n.Ignore("rank");
  return AllGather(n[0], -1, RingOf(n).group);
}

// It communicates only in its gradient, which is another op.
Value Identity(const Node& n) {
  n.Ignore("ring_id");
  n.Ignore("use_model_parallel");
  return n[0];
}

Values SendMessage(const Node& n) {
  n.Expect("dynamic_shape", false);
  Send(n[0], n.get<int>("peer"), RingOf(n).group);
  return {};
}

Value ReceiveMessage(const Node& n) {
  n.Expect("dynamic_shape", false);
  const Type type{n.get<DType>("dtype"), n.get<Shape>("out_shape")};
  Require(IsKnown(type.shape), "a message needs a fixed shape, unlike ", type);
  return Recv(n.program, type, n.get<int>("peer"), RingOf(n).group);
}

// What cross-entropy over a vocabulary that is split among a ring's ranks reads from its labels.
struct SplitTargets {
  int group;
  // Each broadcasts to this rank's scores.
  Value is_label;
  Value is_ignored;

  SplitTargets(const Node& n, Value scores, Value labels) : group(RingOf(n).group) {
    Require(
        IsInteger(labels.dtype()) && labels.shape() == Joined(Dims(scores, 0, NormalizeAxis(-1, scores.rank())), {1}),
        "it needs one label for each row of ", scores.type(), ", not ", labels.type());
    labels = As(labels, DType::kI64);
    const double first = n.get<int32_t>("rank") * static_cast<double>(scores.dim(-1));
    is_label = Equal(labels, Positions(n.program, scores.dim(-1)) + first);
    is_ignored = Equal(labels, Scalar(labels, n.get<int32_t>("ignore_index")));
  }
};

Values SplitCrossEntropy(const Node& n) {
  const Value logits = Widened(n[0]);
  const auto [group, is_label, is_ignored] = SplitTargets(n, logits, n[1]);
  const Value shifted = logits - AllReduce(Max(logits, {-1}, true), "max", group);
  const Value picked = AllReduce(Sum(Select(is_label, shifted, Scalar(shifted, 0)), {-1}, true), "sum", group);
  const Value powers = Exp(shifted);
  const Value total = AllReduce(Sum(powers, {-1}, true), "sum", group);
  return {powers / total, Select(is_ignored, Scalar(total, 0), Log(total) - picked)};
}

Value SplitCrossEntropyGradient(const Node& n) {
  const Value softmax = Widened(n[0]);
  const SplitTargets targets(n, softmax, n[1]);
  const Value gradient = (softmax - Cast(targets.is_label, softmax.dtype())) * Widened(n[2]);
  return Select(targets.is_ignored, Scalar(gradient, 0), gradient);
}

}  // namespace

Lowerings CommunicationLowerings() {
  using N = const Node&;
  const Variants in_place{.in_place = {0}};
  return {
      {"all_gather", 1, GatherRows},
      {"all_reduce", 1, [](N n) { return AllReduce(n[0], ReductionOf(n), RingOf(n).group); }, in_place},
      {"all_to_all", 1, [](N n) { return AllToAll(n[0], 0, 0, RingOf(n).group); }},
      {"broadcast", 1, [](N n) { return tandem::Broadcast(n[0], n.get<int>("root"), RingOf(n).group); }, in_place},
      {"c_allreduce_sum", 1, SumOverRing, in_place},
      {"c_concat", 1, GatherColumns},
      {"c_identity", 1, Identity, in_place},
      {"c_softmax_with_cross_entropy", 2, SplitCrossEntropy},
      {"c_softmax_with_cross_entropy_grad", 3, SplitCrossEntropyGradient},
      {"mp_allreduce_sum", 1, SumOverRing, in_place},
      {"recv_v2", 0, ReceiveMessage},
      {"reduce_scatter", 1, [](N n) { return ReduceScatter(n[0], 0, "sum", RingOf(n).group); }},
      {"send_v2", 1, SendMessage},
  };
}

}  // namespace tandem::importers::paddle_import
