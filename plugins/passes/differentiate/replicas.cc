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

std::set<int> SharedMembers(const Module& module, int first_ring, int second_ring) {
  const std::vector<int> first = module.Group(first_ring);
  const std::vector<int> second = module.Group(second_ring);
  std::set<int> shared;
  std::ranges::set_intersection(std::set(first.begin(), first.end()), std::set(second.begin(), second.end()),
                                std::inserter(shared, shared.end()));
  return shared;
}

// Differences that come of rounding pass, and so does a NaN. Every member must take part, but one that does not need
// the gradient has no reason to fail.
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
  has_own_path |= other.has_own_path;
  has_message |= other.has_message;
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

// One of the groups that every path crosses has all the members, or those groups are the axes of a grid of them.
bool Covers(const Crossings& crossings, const Module& module, int ring_id) {
  const size_t size = module.Group(ring_id).size();
  std::set<int> reached;
  size_t grid = 1;
  size_t others = 0;
  for (const int crossed : crossings.on_every_path) {
    const std::set<int> shared = SharedMembers(module, crossed, ring_id);
    if (shared.size() == size) return true;
    reached.insert(shared.begin(), shared.end());
    grid *= shared.size();
    others += shared.size() - 1;
  }
  return size == 1 || (grid == size && reached.size() == others + 1);
}

void RefuseAmbiguousLoss(const char* problem) { Fail(Code::kUnimplemented, problem, kRemedy); }

Value WholeGradient(Op op, Value gradient, const Crossings& crossings, bool is_needed_here) {
  const Module module = op.program().module();
  if (Covers(crossings, module, RingOf(op))) return AllReduce(gradient, "sum", RingOf(op));
  const auto meets_group = [&](int ring_id) { return SharedMembers(module, ring_id, RingOf(op)).size() > 1; };
  if (crossings.has_message || std::ranges::any_of(crossings.on_some_path, meets_group)) {
    if (!is_needed_here) return gradient;
    RefuseAmbiguousLoss(crossings.has_message
                            ? "its result is sent on, and this rank cannot see whether the members share the loss"
                            : "the loss depends on its result both through a later collective and directly, or "
                              "through a collective of only some of its group");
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
