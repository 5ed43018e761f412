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

// The members of the op's group that are also in the other one.
std::set<int> SharedMembers(int ring_id, Op op) {
  const Module module = op.program().module();
  const std::vector<int> own = module.Group(RingOf(op));
  const std::vector<int> other = module.Group(ring_id);
  std::set<int> shared;
  std::ranges::set_intersection(std::set(own.begin(), own.end()), std::set(other.begin(), other.end()),
                                std::inserter(shared, shared.end()));
  return shared;
}

// Whether collectives over these groups join all members of the op's: one has them all, or they are the axes of a grid.
bool Covers(const std::set<int>& ring_ids, Op op) {
  const size_t size = op.program().module().Group(RingOf(op)).size();
  std::set<int> reached;
  size_t grid = 1;
  size_t others = 0;
  for (const int ring_id : ring_ids) {
    const std::set<int> shared = SharedMembers(ring_id, op);
    if (shared.size() == size) return true;
    reached.insert(shared.begin(), shared.end());
    grid *= shared.size();
    others += shared.size() - 1;
  }
  return grid == size && reached.size() == others + 1;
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
  if (Covers(crossings.on_every_path, op)) return AllReduce(gradient, "sum", RingOf(op));
  if (std::ranges::any_of(crossings.on_some_path, [&](int ring_id) { return SharedMembers(ring_id, op).size() > 1; })) {
    if (!is_needed_here) return gradient;
    Fail(Code::kUnimplemented,
         "the loss depends on its result both through a later collective and directly, or through ",
         "a collective of only some of its group", kRemedy);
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
