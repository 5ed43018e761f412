#include "plugins/passes/differentiate/replicas.h"

#include <algorithm>

#include "tandem/kernel.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"

namespace tandem {
namespace {

constexpr const char* kRemedy =
    "; make the loss one number for the whole group, as its last step, with an all_reduce of the members' losses";

int RingOf(Op op) { return op.get<int>("ring_id", 0); }

// Differences that come of rounding pass, and so does a NaN. Every member must take part, but one that does not need the
// gradient has no reason to fail.
void AssertEqualOnAllMembers(Op op, Value gradient, bool is_needed_here) {
  if (gradient.type().elements() == 0) return;
  const double tolerance = SizeOf(gradient.dtype()) == 2 ? 0x1p-6 : gradient.dtype() == DType::kF32 ? 0x1p-16 : 0x1p-40;
  const Values extremes = AllReduce({gradient, gradient * -1.0}, "max", RingOf(op));
  if (!is_needed_here) return;
  const Shape axes = AllAxes(gradient);
  const Value differs = Less(Max(Abs(extremes[0]), axes) * tolerance, Max(extremes[0] + extremes[1], axes));
  const std::string message = Str("the ranks use the result of ", op,
                                  " in different ways, so their losses differ and its gradient is ambiguous", kRemedy);
  op.program().Create("assert", {Not(differs)}, {{"message", message}, {"device", "cpu"}});
}

}  // namespace

void Crossings::AddOtherPaths(const Crossings& other) {
  on_some_path.insert(other.on_some_path.begin(), other.on_some_path.end());
  std::erase_if(on_every_path, [&](int ring_id) { return !other.on_every_path.contains(ring_id); });
}

void Crossings::Cross(Op op) {
  if (!op.communicates()) return;
  on_some_path.insert(RingOf(op));
  on_every_path.insert(RingOf(op));
}

bool Replicates(Op op) {
  return (op.is("all_reduce") || op.is("all_gather") || op.is("broadcast")) &&
         op.program().module().Group(RingOf(op)).size() > 1;
}

Value WholeGradient(Op op, Value gradient, const Crossings& crossings, bool is_needed_here) {
  const Module module = op.program().module();
  const std::vector<int> members = module.Group(RingOf(op));
  const std::set<int> group(members.begin(), members.end());
  const auto members_in = [&](int ring_id) {
    return std::ranges::count_if(module.Group(ring_id), [&](int rank) { return group.contains(rank); });
  };
  if (std::ranges::any_of(crossings.on_every_path, [&](int ring) { return members_in(ring) == std::ssize(group); })) {
    return AllReduce(gradient, "sum", RingOf(op));
  }
  if (std::ranges::any_of(crossings.on_some_path, [&](int ring) { return members_in(ring) > 1; })) {
    Fail(Code::kUnimplemented, "the loss depends on its result both through a later collective and directly", kRemedy);
  }
  AssertEqualOnAllMembers(op, gradient, is_needed_here);
  return gradient;
}

void AddAssertOp(Registrar& registrar) {
  const auto types = [](Op op) {
    RequireOperands(op, 1);
    Require(op.operand(0).type() == Type{DType::kBool, {}}, "the condition must be bool[], not ", op.operand(0).type());
    op.get<std::string>("message");
    return Types();
  };
  AddOp(registrar, "assert", "Fails with a `message` unless its operand is true.", types, TDM_OP_HAS_EFFECT);
  AddKernel(registrar, "cpu", "assert", [](const KernelSetup& setup) -> Kernel {
    return [message = setup.op().get<std::string>("message")](const Launch& launch) {
      Require(*launch.operand<bool>(0), message);
    };
  });
}

}  // namespace tandem
